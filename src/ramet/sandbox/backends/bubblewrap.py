"""The bubblewrap backend, which gives commands private mount, PID, IPC and network namespaces."""

import asyncio
import os
import subprocess
from collections.abc import Collection, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from ramet.sandbox.backends import seccomp
from ramet.sandbox.backends.base import BackendUnavailableError, ConfinementSpec, Limitation, SandboxBackend
from ramet.sandbox.backends.landlock import build_ipc_confinement, list_ipc_limitations
from ramet.sandbox.policy import SandboxPolicy
from ramet.system.paths import find_deepest_ancestor

_Mounts = dict[Path, list[str | Path]]
"""The arguments of `bwrap` for each mount point."""

_SYSTEM_MOUNTS: _Mounts = {
    Path("/"): ["--ro-bind", "/", "/"],
    Path("/dev"): ["--dev", "/dev"],
    Path("/proc"): ["--proc", "/proc"],
}
_MAX_PLACEHOLDER_FILES = 200
_PRIVATE_TERMINALS_DIRECTORY = Path("/dev/pts")
_CAP_SYS_ADMIN = 1 << 21
_PROBE_TIMEOUT_SECONDS = 10


class BubblewrapBackend(SandboxBackend):
    name = "bubblewrap"
    needs_monitor = True
    supports_read_only_mounts = True
    has_network_namespace = True
    denies_git_config_writes = True

    def __init__(self, bwrap_path: str, landlock_abi: int) -> None:
        seccomp.get_architecture()  # Raises `BackendUnavailableError` on an unsupported machine.
        self._landlock_abi = landlock_abi
        self._base_argv = [bwrap_path, "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--die-with-parent"]
        self._base_argv += _build_privilege_arguments()

    async def check_availability(self, environment: Mapping[str, str]) -> None:
        """Raise `BackendUnavailableError` if a trial run fails, as it does under AppArmor and in most containers."""
        argv = [*self._base_argv, "--unshare-net", *_flatten_mounts(_SYSTEM_MOUNTS), "/bin/sh", "-c", ":"]
        try:
            result = await asyncio.to_thread(
                subprocess.run, argv, env=environment, input=b"", capture_output=True, timeout=_PROBE_TIMEOUT_SECONDS
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise BackendUnavailableError(f"a trial run failed with {type(error).__name__}") from error
        if result.returncode:
            error_message = " ".join(result.stderr.decode(errors="replace").split())
            raise BackendUnavailableError(error_message or "a trial run failed")

    def build_confinement(self, policy: SandboxPolicy, read_only_paths: Collection[Path]) -> ConfinementSpec:
        network_arguments = [] if policy.allows_network else ["--unshare-net"]
        mount_arguments = self._build_mount_arguments(policy, read_only_paths)
        # A read-only mount does not prevent connections to the Unix sockets on it.
        confinement = build_ipc_confinement(self._landlock_abi, allow_ip_sockets=True)
        return replace(confinement, wrapper_argv=[*self._base_argv, *network_arguments, *mount_arguments, "--"])

    def list_limitations(self, policy: SandboxPolicy) -> Sequence[Limitation]:
        return list_ipc_limitations(self._landlock_abi)

    def _build_mount_arguments(self, policy: SandboxPolicy, read_only_paths: Collection[Path]) -> list[str]:
        home = policy.home
        writable_paths = [path for path in policy.writable_paths if _exists_without_symlinks(path)]
        # A mount point cannot be renamed. Mounting the writable ancestors of a hidden path keeps it where it is.
        ancestors = {ancestor for path in (home, *policy.unreadable_paths) for ancestor in path.parents}
        writable_paths += filter(policy.is_in_writable_path, ancestors)
        mounts = dict(_SYSTEM_MOUNTS)
        for path in (*policy.read_only_paths, policy.directory, *policy.readable_paths):
            is_hidden = find_deepest_ancestor(path, [home, *writable_paths]) == home != path
            if (is_hidden or path in policy.read_only_paths) and _exists_without_symlinks(path):
                mounts[path] = ["--ro-bind", path, path]
        for path in set(writable_paths) - {_PRIVATE_TERMINALS_DIRECTORY}:
            mounts[path] = ["--dev-bind" if path.is_relative_to("/dev") else "--bind", path, path]
        mounts |= {path: ["--ro-bind", path, path] for path in read_only_paths}
        mounts = _apply_denials(mounts, policy)
        mounts[home] = ["--tmpfs", home]
        arguments = _flatten_mounts(mounts)
        # These are remounted last, because bwrap must first create mount points in them.
        for path in (home, *(denied.path for denied in policy.denied_paths if denied.is_directory)):
            arguments += ["--remount-ro", str(path)]
        return arguments


def _apply_denials(mounts: _Mounts, policy: SandboxPolicy) -> _Mounts:
    """Cover each denied path with a mount, and drop the mounts inside it, which would take precedence."""
    paths = [denied.path for denied in policy.denied_paths]
    mounts = {path: arguments for path, arguments in mounts.items() if not find_deepest_ancestor(path, paths)}
    for path, is_directory, is_readable, _ in policy.denied_paths:
        if is_readable:
            mounts[path] = ["--ro-bind", path, path]
        elif is_directory:
            mounts[path] = ["--perms", "0000", "--tmpfs", path]
            if os.geteuid() == 0 and find_deepest_ancestor(path, policy.writable_roots):
                # The mode does not stop root, whose git would commit the files of an empty directory as deleted.
                file_paths = (Path(parent, name) for parent, _, names in os.walk(path) for name in names)
                for file_path in islice(file_paths, _MAX_PLACEHOLDER_FILES):
                    mounts[file_path] = ["--ro-bind", os.devnull, file_path]
        else:  # Opening a device on a `nodev` mount fails with EACCES.
            mounts[path] = ["--ro-bind", os.devnull, path]
    return mounts


def _flatten_mounts(mounts: _Mounts) -> list[str]:
    """Order ancestors before descendants, because a later mount hides earlier mounts inside it."""
    return [str(argument) for path in sorted(mounts) for argument in mounts[path]]


def _exists_without_symlinks(path: Path) -> bool:
    """`path` was resolved earlier, so any symlink in it was created afterwards, possibly by a command."""
    return os.path.realpath(path) == str(path) and os.access(path, os.F_OK)


def _build_privilege_arguments() -> list[str]:
    process_status = Path("/proc/self/status").read_bytes()
    effective_capabilities = int(process_status.partition(b"CapEff:")[2].split()[0], 16)
    if os.getuid() != 0 or not effective_capabilities & _CAP_SYS_ADMIN:
        return ["--unshare-user", "--cap-drop", "ALL"]
    # In a user namespace, root could not write to a workspace that belongs to another user.
    return ["--cap-drop", "ALL", "--cap-add", "CAP_CHOWN", "--cap-add", "CAP_DAC_OVERRIDE", "--cap-add", "CAP_FOWNER"]
