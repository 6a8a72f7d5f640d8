"""Merges an agent's work at the user's request: on whatever is checked out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ramet.changes.tracker import ChangeTracker
from ramet.errors import Refused
from ramet.settings.permissions import Permissions
from ramet.text.formatting import format_relative_path, join_names
from ramet.worktrees.git_worktree import has_unmerged_work
from ramet.worktrees.manager import WorktreeManager
from ramet.worktrees.merge import MergeResult
from ramet.worktrees.parent_head import describe_head
from ramet.worktrees.queue.entries import Check


@dataclass
class UserMergeClient:
    """Implements `QueueClient`. With no `checks_by_agent`, the work is merged by git alone."""

    agent: str
    parent_permissions: Permissions
    checks_by_agent: Mapping[str, Check] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def get_check(self, agent: str) -> Check | None:
        return self.checks_by_agent.get(agent)

    def report_status(self, status: str) -> None:
        """An idle agent has no activity to report."""

    def record_merge(self, notes: list[str]) -> None:
        self.notes = notes


async def merge_for_user(manager: WorktreeManager, tracker: ChangeTracker, client: UserMergeClient) -> MergeResult:
    """Raises `Refused` if there is nothing to merge, if a check fails, or after writing conflict markers."""
    agent = client.agent
    async with manager.open_worktree(agent) as worktree:
        if not await has_unmerged_work(worktree, tracker):
            raise Refused(f"{agent} has no unmerged work.")
        manager.registry.save_record(worktree, parent_head=await describe_head(worktree), merged_paths=())
    result = await manager.submit_for_user(client)
    if result.conflicts:
        marked_files = await manager.write_conflict_markers(agent)
        raise Refused(
            f"Nothing was merged, because the work of {agent} conflicts in {join_names(marked_files)}. "
            f"Resolve the conflict markers in {format_relative_path(worktree.directory, Path())}, and merge again."
        )
    return result
