"""The Seatbelt backend, for macOS. The profile is tested as text, and has not been run on a Mac."""

import os
from collections.abc import Sequence
from pathlib import Path

from ramet.sandbox.backends.base import BackendUnavailableError, Limitation, SandboxBackend
from ramet.sandbox.git_directories import EXECUTABLE_ENTRY_NAMES
from ramet.sandbox.policy import SandboxPolicy

_SANDBOX_EXEC_PATH = "/usr/bin/sandbox-exec"

# No rule allows kern.procargs2, which exposes the arguments and environment of other processes.
_BASE_RULES = """\
(version 1)
(deny default)
(allow process-exec process-fork pseudo-tty ipc-posix-sem user-preference-read)
(allow signal process-info* (target same-sandbox))
(allow sysctl-read (sysctl-name-regex #"^(hw|machdep|vm|sysctl|net)\\.")
  (sysctl-name-regex #"^kern\\.(os|version|hostname|argmax|max|ngroups|usrstack|secure_kernel|boottime)")
  (sysctl-name "kern.sysv.semmns") (sysctl-name-prefix "kern.proc.pid.") (sysctl-name-prefix "kern.proc.pgrp."))
(allow sysctl-write (sysctl-name "kern.grade_cputype"))
(allow ipc-posix-shm (ipc-posix-name-regex #"^/(__KMP_REGISTERED_LIB_[0-9]+|psm_[0-9a-f]+)$"))
(allow mach-lookup (global-name "com.apple.system.opendirectoryd.libinfo"))
(allow file-read*)
(allow file-write-data file-ioctl (regex #"^/dev/(null|zero|tty|ptmx|fd/[0-9]+)$"))
(allow file-write-data file-ioctl (require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty")))
(allow file-ioctl (regex #"^/dev/ttys[0-9]+$"))
(allow system-socket (socket-domain AF_UNIX))"""

_NETWORK_RULES = """\
(allow system-socket)
(allow network-bind network-inbound (local ip))
(allow network-outbound (remote ip) (literal "/private/var/run/mDNSResponder"))"""

_NETWORK_SERVICE_RULES = """\
(allow mach-lookup (global-name "com.apple.SecurityServer" "com.apple.trustd.agent" "com.apple.networkd"
  "com.apple.bsd.dirhelper" "com.apple.system.opendirectoryd.membership" "com.apple.ocspd"
  "com.apple.SystemConfiguration.configd" "com.apple.SystemConfiguration.DNSConfiguration"))"""

PROTECTED_NAMES_FILTER = '(regex #"/\\.([Gg][Ii][Tt]|[Rr][Aa][Mm][Ee][Tt])(/|$)")'
_GIT_NAME_FILTER = '(regex #"/\\.[Gg][Ii][Tt](/|$)")'
_WORKTREE_ENTRIES_FILTER = '(regex #"/worktrees(/[^/]+(/(commondir|gitdir|config\\.worktree))?)?$")'
_LOOPBACK_LIMITATION = Limitation(
    "Under Seatbelt, commands cannot use localhost, because it is shared with the user's services. The user can set "
    "network_access = true.",
    r"(?is)(?:socket|listen|bind).{0,300}(?:operation not permitted|EPERM)",
)


class SeatbeltBackend(SandboxBackend):
    name = "seatbelt"
    denies_git_config_writes = True

    def __init__(self) -> None:
        if not os.access(_SANDBOX_EXEC_PATH, os.X_OK):
            raise BackendUnavailableError(f"{_SANDBOX_EXEC_PATH} does not exist")

    def wrap_command(self, argv: Sequence[str], policy: SandboxPolicy, proxy_port: int) -> Sequence[str]:
        return [_SANDBOX_EXEC_PATH, "-p", build_profile(policy, proxy_port), "--", *argv]

    def list_limitations(self, policy: SandboxPolicy) -> Sequence[Limitation]:
        return [] if policy.allows_network else [_LOOPBACK_LIMITATION]


def build_profile(policy: SandboxPolicy, proxy_port: int = 0) -> str:
    """Translate `policy` to a Seatbelt profile. The last matching rule applies, so ancestors precede descendants."""
    rules = [_BASE_RULES]
    if policy.allows_network:
        rules += [_NETWORK_RULES, _NETWORK_SERVICE_RULES]
    elif proxy_port:
        proxy_rule = f'(allow network-outbound (remote tcp "localhost:{proxy_port}"))'
        rules += ["(allow system-socket (socket-domain AF_INET))", proxy_rule, _NETWORK_SERVICE_RULES]
    for path in sorted({policy.home, *policy.writable_paths, *policy.read_only_paths, *policy.readable_paths}):
        rules += _build_path_rules(path, policy)
    for path in policy.protected_paths:
        rules.append(f"(deny file-write* (subpath {_quote_path(path)}))")
    for path in policy.git_directories:
        rules += _build_git_directory_rules(path)
    for denied in policy.denied_paths:
        operations = "file-write*" if denied.is_readable else "file-read-data file-write*"
        rules.append(f"(deny {operations} (subpath {_quote_path(denied.path)}))")
    denied_ancestors = sorted({ancestor for denied in policy.denied_paths for ancestor in denied.path.parents})
    # Rules match paths, so they would no longer apply to a directory after it was renamed.
    for path in (*policy.writable_paths, *policy.home.parents, *denied_ancestors):
        rules.append(f"(deny file-write-unlink (literal {_quote_path(path)}))")
    return "\n".join(rules)


def _build_path_rules(path: Path, policy: SandboxPolicy) -> list[str]:
    subpath_filter = f"(subpath {_quote_path(path)})"
    if path == policy.home:
        # Resolving the path of a worktree requires the metadata of its ancestors.
        return [f"(deny file-read* file-write* {subpath_filter})", f"(allow file-read-metadata {subpath_filter})"]
    if path in policy.read_only_paths:
        return [f"(deny file-write* {subpath_filter})"]
    if path == policy.cache_directory or path in policy.shared_directories:
        return [f"(allow file-read* file-write* {subpath_filter})"]
    if path == policy.temporary_directory:
        return [f"(allow file-read* file-write* network-bind network-outbound {subpath_filter})"]
    if path in policy.writable_roots:
        # The regular expression is matched against the absolute path, and that of a worktree contains `.ramet`.
        name_filter = _GIT_NAME_FILTER if ".ramet" in path.parts else PROTECTED_NAMES_FILTER
        return [
            f"(allow file-read* file-write* {subpath_filter})",
            f"(deny file-write* (require-all {subpath_filter} {name_filter}))",
            f"(deny file-write* (subpath {_quote_path(path / '.ramet')}) (literal {_quote_path(path / 'HEAD')}))",
        ]
    return [f"(allow file-read* {subpath_filter})"]


def _build_git_directory_rules(path: Path) -> list[str]:
    """Allow writes to the git directory `path`, except to entries that git executes and to their ancestors."""
    subpath_filter = f"(subpath {_quote_path(path)})"
    denied_filters = [f"(subpath {_quote_path(path / name)})" for name in (*EXECUTABLE_ENTRY_NAMES, "modules")]
    return [
        f"(allow file-read* file-write* {subpath_filter})",
        f"(deny file-write* (literal {_quote_path(path)}) {' '.join(denied_filters)})",
        f"(deny file-write* (require-all (subpath {_quote_path(path / 'worktrees')}) {_WORKTREE_ENTRIES_FILTER}))",
    ]


def _quote_path(path: Path) -> str:
    return '"' + str(path).replace("\\", "\\\\").replace('"', '\\"') + '"'
