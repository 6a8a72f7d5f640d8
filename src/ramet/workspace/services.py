"""Constructs the parts of a workspace that run commands and change files.

`Workspace` imports this module on first use, and through it everything that a team without file access never needs.
"""

from pathlib import Path

from ramet.changes.detection.recorder import CommandRecorder
from ramet.changes.detection.recovery import record_interrupted_writes
from ramet.changes.notifications import ChangeNotifier
from ramet.changes.peer_teams import PeerTeams
from ramet.changes.tracker import ChangeTracker
from ramet.changes.transaction import roll_back_interrupted_edits
from ramet.changes.write_locks import DirectoryLock
from ramet.editing.file_editor import FileEditor
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.database import Database
from ramet.store.writer_registry import WriterRegistry
from ramet.workspace.overflow_files import OverflowFiles
from ramet.workspace.shell import Shell
from ramet.worktrees.manager import WorktreeManager


class WorkspaceServices:
    def __init__(
        self, sandbox: Sandbox, database: Database, team_directory: Path, overflow_files: OverflowFiles
    ) -> None:
        """Rolls back any patch or merge that a crash interrupted."""
        self._sandbox = sandbox
        self.tracker = ChangeTracker(database)
        self.recorder = CommandRecorder(self.tracker, sandbox)
        registry = WriterRegistry(sandbox.config.home, team_directory)
        registry.register_team()
        self.peers = PeerTeams(registry)
        self.tracker.change_log.peers = self.peers
        self.tracker.path_locks.directory_lock = DirectoryLock(registry.lock_path)
        self.notifier = ChangeNotifier(self.tracker, overflow_files.write_file_copy)
        self.worktrees = WorktreeManager(self.tracker, sandbox, team_directory)
        roll_back_interrupted_edits(self.tracker)
        record_interrupted_writes(self.tracker, sandbox.config.home)

    def create_shell(self, agent: str, directory: Path, permissions: Permissions) -> Shell:
        return Shell(
            agent, directory, permissions, sandbox=self._sandbox, recorder=self.recorder, worktrees=self.worktrees
        )

    def create_editor(self, agent: str, policy: SandboxPolicy, base_directory: Path) -> FileEditor:
        return FileEditor(self.tracker, agent, policy, self._sandbox.secrets, base_directory)
