"""A team's worktree records, in memory and in the store."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from ramet.changes.tracker import ChangeTracker
from ramet.store.worktree_store import WorktreeRecord, WorktreeStore


class WorktreeRegistry:
    def __init__(self, tracker: ChangeTracker) -> None:
        self._database = tracker.store.database
        self._store = WorktreeStore(self._database)
        self._removed_roots = tracker.removed_worktree_roots
        self.records = self._store.load_worktrees()
        """By agent path. Only the registry's methods modify it."""

    def find_worktree_containing(self, directory: Path) -> WorktreeRecord | None:
        directory_prefix = f"{directory}/"
        for worktree in self.records.values():
            if directory_prefix.startswith(f"{worktree.root_directory}/"):
                return worktree
        return None

    def list_ancestry(self, worktree: WorktreeRecord) -> list[WorktreeRecord]:
        """Return the worktrees from which `worktree` derives, outermost first, and then `worktree`."""
        parent_worktree = self.find_worktree_containing(worktree.parent_root_directory)
        return [*self.list_ancestry(parent_worktree), worktree] if parent_worktree else [worktree]

    def find_project_root(self, worktree: WorktreeRecord) -> Path:
        """Return the root of the user's working tree."""
        return self.list_ancestry(worktree)[0].parent_root_directory

    def save_record(self, worktree: WorktreeRecord, **changed_fields: Any) -> WorktreeRecord:
        """Store and return `worktree` with `changed_fields` replaced."""
        worktree = replace(worktree, **changed_fields)
        self.records[worktree.agent] = worktree
        self._store.save_worktree(worktree)
        if worktree.state == "absent":
            self._removed_roots.add(worktree.root_directory)
        else:
            self._removed_roots.discard(worktree.root_directory)
        return worktree

    def delete_record(self, agent: str) -> None:
        del self.records[agent]
        self._store.delete_worktree(agent)

    async def wait_for_commit(self) -> None:
        await self._database.wait_for_commit()
