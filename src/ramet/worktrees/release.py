"""Frees the checkout of an agent whose turn has ended, unless it holds something that would be lost."""

from collections.abc import Callable

from ramet.changes.tracker import ChangeTracker
from ramet.store.worktree_store import WorktreeRecord
from ramet.worktrees.git_worktree import has_unmerged_work, is_checked_out
from ramet.worktrees.ignored_files import list_installed_paths, preserve_ignored_files
from ramet.worktrees.registry import WorktreeRegistry


async def mark_absent_if_unused(
    worktree: WorktreeRecord, registry: WorktreeRegistry, tracker: ChangeTracker, is_idle: Callable[[], bool]
) -> bool:
    """Commit the state "absent" and return True if the worktree's files can go. The caller holds its lock."""
    if await has_unmerged_work(worktree, tracker):
        return False
    if worktree.state == "working" and (await preserve_ignored_files(worktree) or await list_installed_paths(worktree)):
        return False
    has_checked_out_child = any(
        other.parent_root_directory == worktree.root_directory and (is_checked_out(other) or other.unmerged_commit)
        for other in registry.records.values()
    )
    if has_checked_out_child or not is_idle():
        return False
    registry.save_record(worktree, state="absent")
    await registry.wait_for_commit()
    return True
