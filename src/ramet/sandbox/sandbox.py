"""A team's sandbox, which builds each agent's policy and owns the launcher of its commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.policy_factory import PolicyFactory
from ramet.sandbox.secrets import KnownSecrets
from ramet.settings.permissions import Permissions

if TYPE_CHECKING:
    from ramet.sandbox.launcher import JobLauncher


class Sandbox:
    """No backend is probed, and no directory or process is created, before the first command."""

    def __init__(self, config: SandboxConfig) -> None:
        self.config = replace(config, home=config.home.resolve(), shared_directory=config.shared_directory.resolve())
        self.secrets = KnownSecrets(self.config)
        self._policy_factory = PolicyFactory(self.config)
        self._launcher: JobLauncher | None = None
        self._is_closed = False

    @property
    def launcher(self) -> "JobLauncher":
        if self._launcher is None:
            # Deferred to keep start-up fast, because many teams never run a command.
            from ramet.sandbox.launcher import JobLauncher

            self._launcher = JobLauncher(
                self.config,
                self._policy_factory.resolved_roots,
                self._policy_factory.denied_path_finder,
            )
            if self._is_closed:
                self._launcher.refuse_new_jobs()
        return self._launcher

    def build_policy(self, directory: Path, permissions: Permissions) -> SandboxPolicy:
        """Return the policy of an agent that works in `directory`."""
        return self._policy_factory.build_policy(directory, permissions)

    def list_unreadable_patterns(self, directory: Path) -> list[str]:
        """Return the glob patterns of the paths that a confined agent in `directory` may not read."""
        denials = self._policy_factory.denied_path_finder.list_denials(directory, is_confined=True)
        return [denial.pattern for denial in denials if not denial.is_readable]

    def add_readable_paths(self, root: Path, paths: Sequence[Path]) -> None:
        """Make the resolved `paths` readable in all later policies whose directory is in `root`."""
        self._policy_factory.readable_paths_by_root[root] = paths

    def resolve_root(self, root: Path) -> Path:
        """Return the resolved path that policies use for the working directory or writable root `root`."""
        return self._policy_factory.resolve_root(root)

    async def get_backend_name(self) -> str:
        """Return the name of the effective backend. Raises `Refused`, with the fix, if none works."""
        backend = await self.launcher.get_backend()
        return backend.name

    async def list_limitations(self, policy: SandboxPolicy) -> list[str]:
        """Describe what the backend denies although `policy` does not. Raises `Refused` if it cannot enforce it."""
        backend = await self.launcher.get_backend()
        backend.check_policy(policy)
        return [limitation.description for limitation in backend.list_limitations(policy)]

    async def close(self) -> None:
        """Terminate every process. The temporary directories remain, because the team can be resumed."""
        self._is_closed = True
        if self._launcher:
            await self._launcher.close()
