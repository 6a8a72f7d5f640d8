"""The interface of a sandbox backend."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ramet.sandbox.policy import SandboxPolicy

if TYPE_CHECKING:
    from landlockpy import Ruleset


class BackendUnavailableError(Exception):
    """A backend does not work on this machine. The message gives the reason."""


class ConfinementSpec(Struct, frozen=True):
    """The restrictions on a supervisor, which all of its commands inherit. The default restricts nothing."""

    wrapper_argv: Sequence[str] = ()
    """The command that is prepended to the supervisor's."""
    ruleset: "Ruleset | None" = None
    seccomp_filter: bytes = b""


class Limitation(Struct, frozen=True):
    """An operation that a backend denies, although the policy does not."""

    description: str
    error_pattern: str
    """Matches the output of a command that the limitation has made fail."""


class SandboxBackend:
    """The backend of unconfined commands. Each confining backend overrides the members that it needs."""

    name = "none"
    needs_monitor = False
    """Whether commands can modify a `.git` or a `.ramet`, so that `ProtectedPathMonitor` must revert the changes."""
    supports_read_only_mounts = False
    """Whether `build_confinement` enforces its `read_only_paths`."""
    denies_git_config_writes = False
    """Whether a write to a repository's configuration fails, instead of being reverted afterwards."""
    has_network_namespace = False
    """Whether commands without network access have a loopback interface of their own."""

    def check_policy(self, policy: SandboxPolicy) -> None:
        """Raise `Refused` if this backend cannot enforce `policy`."""

    def build_confinement(self, policy: SandboxPolicy, read_only_paths: Collection[Path]) -> ConfinementSpec:
        """Return the restrictions for a new supervisor."""
        return ConfinementSpec()

    def wrap_command(self, argv: Sequence[str], policy: SandboxPolicy, proxy_port: int) -> Sequence[str]:
        """Return the command that the supervisor runs in place of `argv`. `proxy_port` is 0 if there is no proxy."""
        return argv

    def get_command_ruleset(self, policy: SandboxPolicy, terminal_path: str | None) -> "Ruleset | None":
        """Return the Landlock ruleset for one command. It stays open while a reference to it exists."""
        return None

    def list_notices(self, policy: SandboxPolicy, *, is_traced: bool) -> Sequence[str]:
        """Return the notices that accompany every command, about unexpected file access under `policy`."""
        return ()

    def list_limitations(self, policy: SandboxPolicy) -> Sequence[Limitation]:
        """Return the limitations that `ramet doctor` shows, and that the agent learns when a command fails."""
        return ()

    def close(self) -> None:
        """Release cached resources."""
