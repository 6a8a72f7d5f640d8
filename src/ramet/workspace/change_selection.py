"""Selects the recorded changes that a diff or a revert covers."""

from collections import defaultdict
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from ramet.changes.authors import format_authors
from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import FileChange
from ramet.store.worktree_store import WorktreeRecord, WorktreeStore
from ramet.text.formatting import format_relative_path


class ChangeSelection:
    """The unreverted changes that are certainly by `agent`, or by the team if `agent` is None.

    Only changes with an id above `after_id` are considered. `include_uncertain` adds those of which `agent` or the team
    is only a possible author.
    """

    def __init__(
        self,
        tracker: ChangeTracker,
        directory: Path,
        agent: str | None = None,
        *,
        after_id: int = 0,
        include_uncertain: bool = False,
    ) -> None:
        all_worktrees = WorktreeStore(tracker.store.database).load_worktrees().values()
        self.directory = directory.resolve()
        self.worktrees = [worktree for worktree in all_worktrees if agent in (None, worktree.agent)]
        """Their merges and unmerged work represent the changes made inside them, which are not selected."""
        self.changes_by_path = defaultdict[Path, list[FileChange]](list)
        """Keyed by the path that holds the change now, after any merges."""
        self.directory_changes: list[FileChange] = []
        """The selected changes of directories, each with the path that holds it now."""
        self.uncertain_changes: list[FileChange] = []
        """The changes that are not selected because their author is uncertain."""
        self.notes: list[str] = []
        """One line for each file with an uncertain change."""
        self.reverted_paths: set[Path] = set()
        """The files with changes that are not selected because they were reverted."""
        self.agent = agent
        self._worktrees_by_root_parts = {worktree.root_directory.parts: worktree for worktree in all_worktrees}
        self._root_depths = set(map(len, self._worktrees_by_root_parts))
        self._select_changes(tracker, after_id, include_uncertain)

    def find_worktree_containing(self, path: Path) -> WorktreeRecord | None:
        for depth in self._root_depths:
            worktree = self._worktrees_by_root_parts.get(path.parts[:depth])
            if worktree:
                return worktree
        return None

    def format_path(self, path: Path, base_directory: Path | None = None) -> str:
        """Return the name of the corresponding file of the user, relative to `base_directory` or the team's."""
        worktree = self.find_worktree_containing(path)
        if worktree:
            return self.format_path(_map_to_parent(path, worktree), base_directory)
        return format_relative_path(path, base_directory or self.directory)

    def _select_changes(self, tracker: ChangeTracker, after_id: int, include_uncertain: bool) -> None:
        change_log = tracker.change_log
        reverted_ids = tracker.store.load_reverted_ids()
        uncertain_changes = defaultdict[Path, list[FileChange]](list)
        for change in chain(change_log.get_changes(after_id), change_log.get_directory_changes(after_id)):
            is_candidate = self.agent in change.agents if self.agent else bool(change.agents)
            if not is_candidate or self._is_in_selected_worktree(change.path):
                continue
            if change.id in reverted_ids:
                if not change.is_directory_change:
                    self.reverted_paths.add(change.path)
                continue
            is_certain = change.is_authored_by(self.agent) if self.agent else change.source != "guess"
            is_selected = is_certain or include_uncertain
            path = self._follow_merges(change.path, change.timestamp)
            if not change.is_directory_change:
                destination = self.changes_by_path if is_selected else uncertain_changes
                destination[path].append(change)
            elif is_selected and not self.find_worktree_containing(path):
                self.directory_changes.append(replace(change, path=path))
        for path, changes in uncertain_changes.items():
            self.notes.append(f"Left out: a change to {self.format_path(path)} by {format_authors(changes, '')}.")
            self.uncertain_changes += changes
        if uncertain_changes:
            self.notes.append("`ramet diff` and `ramet revert` include those changes with --include-uncertain.")

    def _is_in_selected_worktree(self, path: Path) -> bool:
        worktree = self.find_worktree_containing(path)
        return worktree is not None and self.agent in (None, worktree.agent)

    def _follow_merges(self, path: Path, changed_at: float) -> Path:
        """Return the path to which later merges have copied a change that was made at `path`."""
        worktree = self.find_worktree_containing(path)
        if worktree and worktree.merged_at >= changed_at:
            return self._follow_merges(_map_to_parent(path, worktree), changed_at)
        return path


def _map_to_parent(path: Path, worktree: WorktreeRecord) -> Path:
    return worktree.parent_root_directory / path.relative_to(worktree.root_directory)
