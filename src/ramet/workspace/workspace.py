"""A team's entry point to commands, edits, change tracking and worktrees."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ramet.events.agent_spec import ROOT
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.change_store import ChangeStore
from ramet.store.database import Database
from ramet.text.formatting import format_relative_path
from ramet.workspace.agent_workspace import AgentWorkspace
from ramet.workspace.command_result import CommandExit, ShellStatus
from ramet.workspace.overflow_files import OverflowFiles

if TYPE_CHECKING:
    from ramet.changes.tracker import ChangeTracker
    from ramet.workspace.services import WorkspaceServices
    from ramet.workspace.shell import Shell
    from ramet.worktrees.manager import WorktreeManager

logger = logging.getLogger(__name__)

_WORKTREE_REMOVAL_TIMEOUT_SECONDS = 10


class Workspace:
    """Construct it inside the event loop and under the team's lock, because it rolls back interrupted edits."""

    def __init__(self, sandbox: Sandbox, database: Database, team_directory: Path) -> None:
        self.secrets = sandbox.secrets
        self.overflow_files = OverflowFiles(sandbox.config.shared_directory, lambda: self.secrets.redactor)
        self.notify_user: Callable[[str, str], None] = lambda agent, text: None
        """Receives the path of an agent, and a notice about it for the user."""
        self.is_agent_active: Callable[[str], bool] = lambda agent: True
        """A warning for an agent that has no active turn also goes to an ancestor."""
        self.report_exit: Callable[[CommandExit], None] = lambda command_exit: None
        """Receives the exit of each command for which no call is waiting."""
        self.remote_shells: dict[str, ShellStatus] = {}
        """The latest status that a worker has reported for each agent that it runs."""
        self._sandbox = sandbox
        self._database = database
        self._team_directory = team_directory.resolve()
        self._agent_workspaces: dict[str, AgentWorkspace] = {}
        self._services: WorkspaceServices | None = None
        if ChangeStore(database).has_files():
            self._load_services()

    @property
    def tracker(self) -> ChangeTracker:
        return self._load_services().tracker

    @property
    def worktrees(self) -> WorktreeManager:
        return self._load_services().worktrees

    def get_agent_workspace(
        self, agent: str, directory: Path, permissions: Permissions, read_only_shell: bool = False
    ) -> AgentWorkspace:
        """Return the cached workspace. A new `directory` or `permissions` replaces it, and kills its commands."""
        agent_workspace = self._agent_workspaces.get(agent)
        if agent_workspace and agent_workspace.directory == directory and agent_workspace.permissions == permissions:
            return agent_workspace
        self.kill_commands(agent)
        agent_workspace = AgentWorkspace(
            agent,
            directory,
            permissions,
            read_only_shell=read_only_shell,
            sandbox=self._sandbox,
            load_services=self._load_services,
            restore_worktree=self._restore_worktree,
            report_exit=self.report_exit,
        )
        self._agent_workspaces[agent] = agent_workspace
        return agent_workspace

    async def prepare_change_notification(self, agent: str | None) -> None:
        """Search the changes of commands for lost work. None means for every agent. It suspends only after a change."""
        if self._services is not None:
            await self.tracker.record_observations_in_batches()
            await self._services.notifier.loss_warnings.find_losses(agent, self._is_awaiting_command)

    def take_change_notification(self, agent: str) -> str | None:
        """Return a note on others' changes to the agent's files, or None.

        Each change is reported only once, so the caller must store the note before its next `await`.
        """
        if self._services is None:
            return None
        self.tracker.record_observations()
        recent_paths = self.tracker.read_states.get_recent_paths(agent)
        self.tracker.detect_changes(recent_paths)
        self.secrets.scan_files(map(str, recent_paths))
        self._report_losses_to_user()
        note = self._services.notifier.take_notification(agent, self._get_agent_directory(agent), self.is_agent_active)
        return note and self.secrets.redactor.redact(note)

    def list_changed_files(self, agent: str, since: float = 0) -> list[str]:
        """Return the files that `agent` has changed since a `time.time()` value, relative to its directory."""
        if self._services is None:
            return []
        changes = [change for change in self.tracker.change_log.get_agent_changes(agent) if change.timestamp >= since]
        if not changes:
            return []
        directory = self._get_agent_directory(agent)
        worktree = self.worktrees.get_worktree(agent)
        merge_directory = worktree.parent_directory if worktree else directory
        names = {
            format_relative_path(change.path, merge_directory if change.source == "merge" else directory)
            for change in changes
        }
        return sorted(names)

    def list_running_commands(self, agent: str) -> list[str]:
        shell = self._get_existing_shell(agent)
        return list(shell.running_commands.values()) if shell else []

    def get_shell_status(self, agent: str) -> ShellStatus:
        """Return the background commands of `agent`, on its worker or else in this process."""
        if agent in self.remote_shells:
            return self.remote_shells[agent]
        shell = self._get_existing_shell(agent)
        return shell.status if shell else ShellStatus()

    def has_pending_exit(self, agent: str) -> bool:
        """Return whether `agent` has a running command whose exit `report_exit` is to receive."""
        return bool(self.get_shell_status(agent).pending_exit_ids)

    def kill_commands(self, agent: str) -> None:
        shell = self._get_existing_shell(agent)
        if shell:
            shell.kill_commands()

    async def wait_for_recording(self) -> None:
        """Wait until the change log contains the completed writes of all commands, including the killed ones."""
        if self._services is not None:
            await self._services.recorder.wait_for_killed_commands()

    async def close(self, should_remove_worktrees: bool = True) -> None:
        """Kill all commands, record the final file versions and, optionally, remove the merged worktrees."""
        if self._services is None:
            return
        for agent in self._agent_workspaces:
            self.kill_commands(agent)
        try:
            await self._finish_file_changes(should_remove_worktrees)
        finally:
            self._services.peers.close()
            await self.worktrees.cancel_releases()

    async def _finish_file_changes(self, should_remove_worktrees: bool) -> None:
        if self._database.failure:
            return
        await self.wait_for_recording()
        # The files of a directory that was renamed have not been deleted.
        if any(agent_workspace.directory.is_dir() for agent_workspace in self._agent_workspaces.values()):
            self.tracker.detect_changes(self.tracker.list_tracked_paths())
        await self.prepare_change_notification(None)
        self._report_losses_to_user()
        if not should_remove_worktrees:
            return
        try:
            async with asyncio.timeout(_WORKTREE_REMOVAL_TIMEOUT_SECONDS):
                await self.worktrees.remove_merged_worktrees()
        except TimeoutError:
            logger.debug("Timed out removing merged worktrees; the next run or `ramet rm` removes the rest")

    def _report_losses_to_user(self) -> None:
        services = self._load_services()
        services.peers.load_new_changes()
        for warning in services.notifier.loss_warnings.take_user_warnings():
            self.notify_user(ROOT, warning)

    def _is_awaiting_command(self, agent: str) -> bool:
        shell = self._get_existing_shell(agent)
        return shell is not None and shell.is_awaited

    def _load_services(self) -> WorkspaceServices:
        """The only deferred import of the workspace. Many teams use no file, and it would add about 25 ms to each."""
        if self._services is None:
            from ramet.workspace.services import WorkspaceServices

            self._services = WorkspaceServices(self._sandbox, self._database, self._team_directory, self.overflow_files)
            self._services.tracker.notify_user = lambda agent, text: self.notify_user(agent, text)
        return self._services

    async def _restore_worktree(self, directory: Path) -> None:
        if self._services is not None:  # A team that has a worktree has loaded them.
            await self.worktrees.restore_directory(directory)

    def _get_existing_shell(self, agent: str) -> Shell | None:
        agent_workspace = self._agent_workspaces.get(agent)
        return agent_workspace.shell if agent_workspace and agent_workspace.has_shell else None

    def _get_agent_directory(self, agent: str) -> Path:
        agent_workspace = self._agent_workspaces.get(agent)
        directory = agent_workspace.directory if agent_workspace else self.tracker.writer_directories.get(agent)
        return self._sandbox.resolve_root(directory) if directory else Path()
