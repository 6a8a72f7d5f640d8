"""The part of a rewind or a redo that concerns files: the user's, the worktrees, and what the agents have read."""

from collections import defaultdict
from pathlib import Path

from ramet.changes.revert import RevertPlan, apply_revert, plan_revert
from ramet.changes.tracker import ChangeTracker, ContentNotStoredError
from ramet.errors import Refused, RevertFailedError
from ramet.store.change_store import FileChange, FileReadState
from ramet.store.database import Database
from ramet.store.snapshot_store import Snapshot, SnapshotStore
from ramet.store.worktree_store import WorktreeRecord, WorktreeStore, decode_worktree_record
from ramet.text.formatting import format_relative_path
from ramet.workspace.change_selection import ChangeSelection
from ramet.workspace.team_revert import plan_selection_revert, remove_excluded_changes
from ramet.worktrees import rewind as worktree_rewind
from ramet.worktrees.git_worktree import WORKTREES_DIRECTORY_NAME

_ARCHIVE_DIRECTORY_NAME = "rewound"


class FileRewind:
    """Moves the files of an idle team to `snapshot`. For a redo, that is the snapshot of the rewind.

    Planning only reads. To apply a plan, close the team's workspace first, and call the other methods in their order.
    """

    def __init__(self, database: Database, directory: Path, team_directory: Path, snapshot: Snapshot) -> None:
        self.notes: list[str] = []
        self.reverted_change_ids: tuple[int, ...] = ()
        self.revert_change_ids: tuple[int, ...] = ()
        self._tracker = ChangeTracker(database)
        self._directory = directory.resolve()
        self._team_directory = team_directory.resolve()
        self._snapshot = snapshot
        self._later_changes = list(self._tracker.change_log.get_changes(snapshot.last_change_id))
        self._plan = RevertPlan(self._directory, [], [], {})
        self._worktree_store = WorktreeStore(database)
        rows = SnapshotStore(database).load_table_rows("worktrees", snapshot)
        self._earlier_worktrees = {agent: decode_worktree_record(data) for agent, data in rows}
        self._changed_worktrees: list[WorktreeRecord] = []
        self._absent_records: list[WorktreeRecord] = []
        self._worktree_change_ids: list[int] = []
        self._redone_change_ids: list[int] = []

    @property
    def file_names(self) -> list[str]:
        """The user's files that the plan changes."""
        return [format_relative_path(edit.path, self._directory) for edit in self._plan.edits]

    async def plan_rewind(
        self, *, keep_files: bool, include_uncertain: bool, excluded_paths: tuple[bytes, ...]
    ) -> None:
        """Plan to revert the team's changes since the snapshot. Raise `Refused` if a file cannot be reverted."""
        self._changed_worktrees = worktree_rewind.find_changed_worktrees(
            self._worktree_store.load_worktrees(), self._earlier_worktrees, self._later_changes
        )
        reverted_ids = self._tracker.store.load_reverted_ids()
        self._worktree_change_ids = [
            change.id
            for change in self._later_changes
            if change.id not in reverted_ids and self._is_in_worktree(change)
        ]
        if keep_files:
            return
        selection = ChangeSelection(
            self._tracker, self._directory, after_id=self._snapshot.last_change_id, include_uncertain=include_uncertain
        )
        self.notes = selection.notes
        remove_excluded_changes(selection, excluded_paths)
        plan = await plan_selection_revert(self._tracker, selection)
        self._set_plan(plan, "To leave a file as it is, add --exclude PATH. --keep-files leaves all files.")

    async def plan_redo(self, *, keep_files: bool) -> None:
        """Plan to revert the changes that the rewind made. Raise `Refused` if a file cannot be reverted."""
        if keep_files:
            return
        self._redone_change_ids = list(self._snapshot.reverted_change_ids)
        change_ids = set(self._snapshot.revert_change_ids)
        changes_by_path = defaultdict[Path, list[FileChange]](list)
        directory_changes = self._tracker.change_log.get_directory_changes(self._snapshot.last_change_id)
        for change in [*self._later_changes, *directory_changes]:
            if change.id in change_ids:
                changes_by_path[change.path].append(change)
        plan = await plan_revert(self._tracker, changes_by_path, self._directory)
        self._set_plan(plan, "Change those files back, or add --keep-files to leave all files as they are.")

    async def write_files(self) -> None:
        """Apply the plan. A crash rolls it back, unless the caller's writes up to its next `await` are committed."""
        try:
            await self._prepare_worktrees()
        except (OSError, ContentNotStoredError) as error:
            raise Refused(f"Cannot restore a worktree: {error}. Nothing was rewound.") from error
        revert_changes = await apply_revert(self._tracker, self._plan)
        self._tracker.store.set_reverted(self._worktree_change_ids, True)
        self._tracker.store.set_reverted(self._redone_change_ids, False)
        self.reverted_change_ids = (*(change.id for change in self._plan.changes), *self._worktree_change_ids)
        self.revert_change_ids = tuple(change.id for change in revert_changes)

    def update_restored_tables(self) -> None:
        """Adapt the snapshot's worktree records and read states to the files as they are now."""
        for record in self._absent_records:
            self._worktree_store.save_worktree(record)
        store = self._tracker.store
        for agent, path, read_state in store.load_read_states():
            unread_changes = [
                change
                for change in self._tracker.change_log.get_file_changes(path, read_state.last_read_id)
                if change.id > self._snapshot.last_change_id or not change.is_authored_by(agent)
            ]
            if unread_changes and unread_changes[0].old_version == unread_changes[-1].new_version:
                last_id = unread_changes[-1].id
                store.save_read_state(agent, path, FileReadState(last_id, last_id))

    def archive_worktrees(self, rewind_seq: int) -> None:
        """Move the outdated worktrees to where a redo finds them. Call this once the rewind is committed."""
        worktree_rewind.archive_worktrees(self._changed_worktrees, self._get_archive_directory(rewind_seq))

    async def _prepare_worktrees(self) -> None:
        # Only the snapshot of a rewind has an archive.
        archive_directory = self._get_archive_directory(self._snapshot.seq)
        await worktree_rewind.unarchive_worktrees(self._earlier_worktrees.values(), archive_directory)
        for worktree in self._changed_worktrees:
            earlier = self._earlier_worktrees.get(worktree.agent)
            if earlier:
                record = await worktree_rewind.build_absent_record(
                    earlier, self._tracker, self._snapshot.last_change_id
                )
                self._absent_records.append(record)

    def _set_plan(self, plan: RevertPlan, advice: str) -> None:
        try:
            plan.check_conflicts()
        except RevertFailedError as error:
            raise RevertFailedError("\n".join([str(error), *self.notes, advice])) from None
        self._plan = plan

    def _is_in_worktree(self, change: FileChange) -> bool:
        return change.path.is_relative_to(self._team_directory / WORKTREES_DIRECTORY_NAME)

    def _get_archive_directory(self, rewind_seq: int) -> Path:
        return self._team_directory / _ARCHIVE_DIRECTORY_NAME / str(rewind_seq)
