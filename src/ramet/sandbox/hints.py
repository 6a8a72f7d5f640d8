"""Explains a failure that the sandbox has probably caused, and names the remedy."""

import re
from collections.abc import Iterator

from ramet.sandbox.backends.base import SandboxBackend
from ramet.sandbox.policy import SandboxPolicy

_INSPECTED_CHARS = 4000
_DENIAL_PATTERN = r"Read-only file system|Permission denied|Operation not permitted|EROFS|EACCES"
_WRITE_PATTERN = rf"Read-only file system|EROFS|(?:/\S*\W.*(?:{_DENIAL_PATTERN})|(?:{_DENIAL_PATTERN}).*\W/\S)"
_GIT_CONFIG_PATTERN = r"could not (?:write|lock) config file|\.git/hooks\S* (?:Read-only|Operation not)"
_NETWORK_PATTERN = (
    r"(?i)could not resolve (?:host|proxy)|failure in name resolution|name or service not known|network is unreachable"
    r"|EAI_AGAIN|ENOTFOUND|dns error|UnknownHostException|failed to establish a new connection|dial (?:tcp|udp)"
    r"|couldn't (?:resolve|connect to)|nodename nor servname"
)
_ESCALATION = "If the task needs it, request escalation, or tell the user"


def find_hint(output: str, policy: SandboxPolicy, backend: SandboxBackend) -> str | None:
    """Return a note on the most specific restriction that explains the end of a failed command's `output`."""
    if not policy.is_confined:
        return None
    lines = [line[:500] for line in output[-_INSPECTED_CHARS:].splitlines()]
    tail = "\n".join(lines)
    return next(
        (f"Sandbox: {hint}" for pattern, hint in _list_hints(policy, backend) if re.search(pattern, tail)), None
    )


def _list_hints(policy: SandboxPolicy, backend: SandboxBackend) -> Iterator[tuple[str, str]]:
    """Yield `(pattern of the error, hint)`, the most specific first."""
    for limitation in backend.list_limitations(policy):
        yield limitation.error_pattern, limitation.description
    yield _GIT_CONFIG_PATTERN, f"git's config and hooks are read-only. `git -c` sets a value. {_ESCALATION}."
    if policy.allowed_domains:
        yield _NETWORK_PATTERN, "only programs that use $HTTPS_PROXY have network access, to allowed_domains."
    elif not policy.allows_network:
        yield _NETWORK_PATTERN, f"there is no network. {_ESCALATION} about allowed_domains or network_access."
    if policy.mode == "read-only":
        yield _WRITE_PATTERN, "you are read-only. Only $TMPDIR is writable, and credential files are unreadable."
    else:
        roots = ", ".join(map(str, (*policy.writable_roots, *policy.shared_directories)))
        yield (
            _WRITE_PATTERN,
            f"only {roots} and $TMPDIR are writable, and credential files are unreadable. {_ESCALATION} about "
            "writable_roots or allow_read.",
        )
