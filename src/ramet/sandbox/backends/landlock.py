"""The Landlock backend, which needs no installed program and no privilege.

Landlock rules only grant rights, and a right on a directory applies to all of its descendants. ramet's home is
therefore hidden by granting rights on every path around it. A read-only `.git` in a writable directory cannot be
expressed, so `ProtectedPathMonitor` reverts changes to it.
"""

import os
import socket
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from landlockpy import AccessFS, AccessNet, Ruleset, Scope, abi_version, fs_for_abi

from ramet.errors import Refused
from ramet.sandbox.backends import seccomp
from ramet.sandbox.backends.base import BackendUnavailableError, ConfinementSpec, Limitation, SandboxBackend
from ramet.sandbox.policy import SandboxPolicy
from ramet.system.paths import find_deepest_ancestor
from ramet.text.formatting import join_names

_MIN_ABI = 3
"""Earlier versions cannot prevent the truncation of files."""
_UNIX_SOCKET_ABI = 9
"""The first version that controls connections to Unix socket files."""
_MAX_LISTED_PATHS = 3
_MAX_CACHED_RULESETS = 16

_DEVICES = [Path("/dev", name) for name in ("null", "zero", "full", "random", "urandom", "tty")]
_SHARED_MEMORY_DIRECTORY = Path("/dev/shm")
"""POSIX semaphores, which process pools need, are files in it."""
_READ_RIGHTS = AccessFS.READ_FILE | AccessFS.EXECUTE
_FILE_RIGHTS = _READ_RIGHTS | AccessFS.WRITE_FILE | AccessFS.TRUNCATE | AccessFS.IOCTL_DEV
_MAKE_DEVICE_RIGHTS = AccessFS.MAKE_CHAR | AccessFS.MAKE_BLOCK
_TERMINALS_DIRECTORY = Path("/dev/pts")

_SOCKET_ERROR_PATTERN = r"(?is)(?:socket|listen|bind).{0,300}(?:permission denied|EACCES)"
_UNIX_SOCKET_LIMITATION = Limitation(
    "This kernel's Landlock cannot confine Unix sockets, so commands cannot create them. Python's multiprocessing "
    "works with fork and spawn, but not with forkserver or Manager.",
    r"(?is)(?:multiprocessing|unix|\.sock\b).{0,600}(?:permission denied|EACCES)",
)
_LOOPBACK_LIMITATION = Limitation(
    "Under Landlock, commands cannot use TCP sockets, even on localhost. The user can install bubblewrap, or set "
    "network_access = true.",
    _SOCKET_ERROR_PATTERN,
)
_DENIED_FILE_LIMITATION = Limitation(
    "A rule denies reading a path in the project. Under Landlock, a command also cannot read what it has itself just "
    "created beside or above that path. The next command can.",
    r"(?i)permission denied|EACCES",
)
_WRITE_DENIAL_LIMITATION = Limitation(
    "Under Landlock, only tracing stops a command from changing or moving a denied path in the project. With "
    'change_detection = "scan", or where tracing is unavailable, install bubblewrap.',
    r"(?!)",  # It makes no command fail.
)
_TERMINAL_LIMITATION = Limitation(
    "Under Landlock, commands cannot open new terminals, because that would expose the user's. A command started with "
    "tty has one. The user can install bubblewrap, or add /dev/pts to writable_roots.",
    r"(?i)out of pty devices|openpty|forkpty|/dev/ptmx|pseudo-?terminal|no more ptys",
)


def get_kernel_abi() -> int:
    """Return the kernel's Landlock ABI version, or 0 if Landlock is unavailable."""
    try:
        return abi_version()
    except OSError:  # A container's seccomp filter can deny the system call.
        return 0


def build_ipc_confinement(abi: int, *, allow_ip_sockets: bool) -> ConfinementSpec:
    """Deny access to Unix sockets and processes outside the sandbox, and allow it between commands.

    Before `_UNIX_SOCKET_ABI`, the kernel cannot distinguish the two cases, so commands can open no Unix socket.
    """
    socket_families = [socket.AF_NETLINK]
    if allow_ip_sockets:
        socket_families += [socket.AF_INET, socket.AF_INET6]
    handled_rights = AccessFS.REFER
    if abi >= _UNIX_SOCKET_ABI:
        socket_families.append(socket.AF_UNIX)
        handled_rights |= AccessFS.RESOLVE_UNIX
    ruleset = None
    if abi >= _MIN_ABI:
        ruleset = Ruleset(
            handled_fs=handled_rights, handled_net=AccessNet.NONE, scoped=Scope.SIGNAL | Scope.ABSTRACT_UNIX_SOCKET
        )
        # Every ruleset denies moving files between directories, unless it explicitly allows that.
        ruleset.allow_path("/", AccessFS.REFER)
    return ConfinementSpec(ruleset=ruleset, seccomp_filter=seccomp.build_socket_filter(socket_families))


def list_ipc_limitations(abi: int) -> list[Limitation]:
    return [] if abi >= _UNIX_SOCKET_ABI else [_UNIX_SOCKET_LIMITATION]


class _CachedRuleset(NamedTuple):
    ancestor_mtimes: list[int]
    """The modification times of the ancestors of the hidden paths when the ruleset was built."""
    ruleset: Ruleset


class LandlockBackend(SandboxBackend):
    name = "landlock"
    needs_monitor = True

    def __init__(self, abi: int) -> None:
        if abi < _MIN_ABI:
            raise BackendUnavailableError("it requires Linux 6.2 or later, with Landlock enabled")
        seccomp.get_architecture()  # Raises `BackendUnavailableError` on an unsupported machine.
        self._abi = abi
        self._ruleset_cache: dict[SandboxPolicy, _CachedRuleset] = {}
        """Least recently used first."""

    def build_confinement(self, policy: SandboxPolicy, read_only_paths: Collection[Path]) -> ConfinementSpec:
        return build_ipc_confinement(self._abi, allow_ip_sockets=policy.allows_network)

    def get_command_ruleset(self, policy: SandboxPolicy, terminal_path: str | None) -> Ruleset:
        if terminal_path:
            return self._build_ruleset(policy, [*_DEVICES, Path(terminal_path)])
        # The ruleset lists each sibling of a hidden path and of its ancestors, so a new sibling invalidates it.
        ancestors = {ancestor for path in (policy.home, *policy.unreadable_paths) for ancestor in path.parents}
        ancestors.update(path.parent for path in policy.read_only_paths)
        ancestor_mtimes = [ancestor.stat().st_mtime_ns for ancestor in sorted(ancestors)]
        cached = self._ruleset_cache.pop(policy, None)
        if cached is None or cached.ancestor_mtimes != ancestor_mtimes:
            cached = _CachedRuleset(ancestor_mtimes, self._build_ruleset(policy, _DEVICES))
        self._ruleset_cache[policy] = cached
        if len(self._ruleset_cache) > _MAX_CACHED_RULESETS:
            del self._ruleset_cache[next(iter(self._ruleset_cache))]
        return cached.ruleset

    def check_policy(self, policy: SandboxPolicy) -> None:
        if policy.allowed_domains and not policy.uses_separate_supervisor:
            raise Refused(
                "allowed_domains cannot be enforced under Landlock, which restricts ports but not addresses, so a "
                "command could bypass the proxy. Install bubblewrap, or remove allowed_domains."
            )

    def list_limitations(self, policy: SandboxPolicy) -> Sequence[Limitation]:
        limitations = list_ipc_limitations(self._abi)
        if not policy.allows_network:
            limitations.append(_LOOPBACK_LIMITATION)
        if _TERMINALS_DIRECTORY not in policy.writable_roots:
            limitations.append(_TERMINAL_LIMITATION)
        denials = [
            denial for denial in policy.denials if find_deepest_ancestor(Path(denial.pattern), policy.writable_roots)
        ]
        if not all(denial.is_readable for denial in denials):
            limitations.append(_DENIED_FILE_LIMITATION)
        if denials:
            limitations.append(_WRITE_DENIAL_LIMITATION)
        for directory in policy.shared_directories:
            if policy.read_only_paths and directory not in policy.writable_roots:
                description = (
                    f"Under Landlock, commands cannot create entries directly in {directory}, because it contains "
                    "the project, ramet or a home directory. Use $TMPDIR."
                )
                limitations.append(Limitation(description, rf"{directory}/[^/\n]*Permission denied"))
        return limitations

    def list_notices(self, policy: SandboxPolicy, *, is_traced: bool) -> Sequence[str]:
        notices = [
            f"Commands cannot add or remove entries directly in {root}, because it contains ramet's home directory. "
            "They can in its other subdirectories, and patches can anywhere."
            for root in policy.writable_roots
            if policy.home.is_relative_to(root)
        ]
        if is_traced or policy.uses_separate_supervisor:
            return notices
        denied_names = [str(denied.path) for denied in policy.denied_paths if policy.is_in_writable_path(denied.path)]
        if denied_names:
            names = join_names(denied_names, _MAX_LISTED_PATHS)
            notices.append(f"A rule forbids changing or moving {names}, which Landlock cannot enforce for commands.")
        return notices

    def close(self) -> None:
        for cached in self._ruleset_cache.values():
            cached.ruleset.close()
        self._ruleset_cache.clear()

    def _build_ruleset(self, policy: SandboxPolicy, devices: list[Path]) -> Ruleset:
        handled_rights = fs_for_abi(self._abi) & ~AccessFS.RESOLVE_UNIX
        # Through /dev, root could read the home from a block device, and any user could read another terminal's input.
        hidden_paths = [policy.home, Path("/dev")]
        unreadable_paths = policy.unreadable_paths
        writable_roots = (*policy.writable_paths, _SHARED_MEMORY_DIRECTORY)
        all_roots = (Path("/"), *policy.readable_paths, *writable_roots)
        readable_roots = [root for root in all_roots if not find_deepest_ancestor(root, unreadable_paths)]
        readable_paths = _walk_covering_paths(readable_roots, [*hidden_paths, *unreadable_paths])
        writable_paths = _walk_covering_paths(writable_roots, [*hidden_paths, *policy.read_only_paths])
        grants = [(path, _READ_RIGHTS) for path in readable_paths]
        grants += [(path, handled_rights & ~_MAKE_DEVICE_RIGHTS & ~_READ_RIGHTS) for path in writable_paths]
        grants.append((Path("/"), AccessFS.READ_DIR))
        if _TERMINALS_DIRECTORY in policy.writable_roots:
            devices = [*devices, Path("/dev/ptmx")]
        grants += [(device, _FILE_RIGHTS) for device in devices]
        ruleset = Ruleset(handled_fs=handled_rights, handled_net=AccessNet.NONE)
        for path, rights in grants:
            with suppress(OSError):  # A missing or inaccessible path needs no rule.
                _grant_rights(ruleset, path, rights)
        return ruleset


def _walk_covering_paths(roots: Iterable[Path], hidden_paths: Collection[Path]) -> Iterator[Path]:
    """Yield the smallest set of paths that contains everything in `roots` except `hidden_paths`."""
    for root in roots:
        hidden_descendants = [path for path in hidden_paths if path.is_relative_to(root)]
        if not hidden_descendants:
            yield root
        elif root not in hidden_descendants:
            with suppress(OSError):
                yield from _walk_covering_paths(root.iterdir(), hidden_descendants)


def _grant_rights(ruleset: Ruleset, path: Path, rights: AccessFS) -> None:
    """Grant `rights` on `path` without following symlinks, any of which could point into ramet's home."""
    fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        fd_path = Path(f"/proc/self/fd/{fd}")
        if fd_path.readlink() == path:
            ruleset.allow_path(fd_path, rights if fd_path.is_dir() else rights & _FILE_RIGHTS)
    finally:
        os.close(fd)
