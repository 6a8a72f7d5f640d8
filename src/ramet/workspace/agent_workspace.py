"""One agent's directory, sandbox policy, shell and editor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions

if TYPE_CHECKING:
    from ramet.editing.file_editor import EditResult, FileEditor
    from ramet.sandbox.piped_process import PipedProcess
    from ramet.sandbox.policy import SandboxPolicy
    from ramet.workspace.command_result import CommandExit
    from ramet.workspace.services import WorkspaceServices
    from ramet.workspace.shell import Shell

_READ_ONLY = Permissions("read-only")


class AgentWorkspace:
    """What an agent's tools act on. Construction is cheap: `load_services` is called only when a tool needs it."""

    def __init__(
        self,
        agent: str,
        directory: Path,
        permissions: Permissions,
        *,
        read_only_shell: bool,
        sandbox: Sandbox,
        load_services: Callable[[], WorkspaceServices],
        restore_worktree: Callable[[Path], Awaitable[None]],
        report_exit: Callable[[CommandExit], None],
    ) -> None:
        self.agent = agent
        self.directory = directory
        self.permissions = permissions
        self.can_leave_sandbox = True
        """Whether a command that the user has approved may run unconfined. A cluster worker can forbid it."""
        self._shell_permissions = permissions.intersect(_READ_ONLY) if read_only_shell else permissions
        self._sandbox = sandbox
        self._load_services = load_services
        self._restore_worktree = restore_worktree
        self._report_exit = report_exit
        self._shell: Shell | None = None

    @cached_property
    def policy(self) -> SandboxPolicy:
        """The policy for edits. The shell has a stricter one if `read_only_shell` is set."""
        return self._sandbox.build_policy(self.directory, self.permissions)

    @property
    def shell(self) -> Shell:
        if self._shell is None:
            self._shell = self._load_services().create_shell(self.agent, self.directory, self._shell_permissions)
            self._shell.report_exit = self._report_exit
        return self._shell

    @property
    def has_shell(self) -> bool:
        """Whether `shell` has been created. Until then, the agent has no command to list or kill."""
        return self._shell is not None

    async def apply_patch(self, text: str, base_directory: Path = Path()) -> EditResult:
        """Apply a patch atomically, or raise `Refused`. Its paths are relative to `directory / base_directory`."""
        from ramet.editing.patch.apply import apply_patch  # Deferred, as are the services.

        return await apply_patch(await self._open_editor(base_directory), text)

    async def edit_file(self, name: str, old_string: str, new_string: str, replace_all: bool = False) -> EditResult:
        """Replace the only occurrence of `old_string` in a file, or all of them. Raises `Refused`."""
        from ramet.editing.string_edit import edit_file

        return await edit_file(await self._open_editor(), name, old_string, new_string, replace_all)

    async def write_file(self, name: str, content: str) -> EditResult:
        """Create a file, or replace its text. Raises `Refused`."""
        from ramet.editing.string_edit import write_file

        return await write_file(await self._open_editor(), name, content)

    async def resolve_readable_path(self, name: str) -> Path:
        """Resolve `name`, which may start with `~` or `$TMPDIR`. Raises `Refused` if the agent may not read it."""
        await self._restore_worktree(self.directory)
        prefix, _, relative_name = name.partition("/")
        if prefix in ("$TMPDIR", "${TMPDIR}"):
            return self.policy.check_read(self.policy.temporary_directory / relative_name)
        return self.policy.check_read(Path.home() / relative_name if prefix == "~" else Path(name))

    async def spawn_process(self, argv: Sequence[str]) -> PipedProcess:
        """Start one of ramet's own programs that runs model-written code. It is read-only if the agent is confined."""
        await self._restore_worktree(self.directory)
        permissions = self.permissions if self.permissions.mode == "danger-full-access" else _READ_ONLY
        policy = replace(self._sandbox.build_policy(self.directory, permissions), uses_separate_supervisor=True)
        return await self._sandbox.launcher.spawn_process(argv, policy, policy.directory)

    async def _open_editor(self, base_directory: Path = Path()) -> FileEditor:
        await self._restore_worktree(self.directory)
        return self._load_services().create_editor(self.agent, self.policy, base_directory)
