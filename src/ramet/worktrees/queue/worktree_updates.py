"""Changes the files of a worktree whose work the queue has rejected, so that its agent can continue."""

from functools import partial
from pathlib import PurePath

from ramet.sandbox.sandbox import Sandbox
from ramet.store.worktree_store import WorktreeRecord
from ramet.worktrees.checkout import TreeDiffEntry
from ramet.worktrees.git_worktree import get_child_checkout
from ramet.worktrees.merge import Work, WorktreeMerger, format_names
from ramet.worktrees.queue.entries import CheckFailure, MergeClient, Rebase
from ramet.worktrees.rebase import WorktreeRebaser
from ramet.worktrees.resolution_guard import restore_dropped_changes
from ramet.worktrees.tree_diff import format_tree_diff


class WorktreeUpdater:
    """The caller holds the worktree's lock. The client records each update in the transaction that writes its files."""

    def __init__(
        self,
        client: MergeClient,
        merger: WorktreeMerger,
        rebaser: WorktreeRebaser,
        sandbox: Sandbox,
    ) -> None:
        self._client = client
        self._merger = merger
        self._rebaser = rebaser
        self._sandbox = sandbox

    async def restore_dropped_changes(self, worktree: WorktreeRecord, child_tree: str) -> bool:
        """Write back the changes that the child's resolution has dropped, and return whether there were any."""
        includes_own = not self._client.may_drop_own_changes
        restored_tree = await restore_dropped_changes(worktree, child_tree, includes_own=includes_own)
        if restored_tree == child_tree:
            return False
        entries = await get_child_checkout(worktree).diff_trees(child_tree, restored_tree)
        diff = await format_tree_diff(self._sandbox, worktree, entries)
        async with self._merger.lock_child_files(worktree):
            await self._merger.write_child_files(worktree, child_tree, restored_tree)
            self._client.record_restored_changes(diff)
        return True

    async def rebase_worktree(self, work: Work, failure: CheckFailure | None, landed_agents: list[str]) -> bool:
        """Merge the parent's current files into the worktree. Return False if they have not changed since its base."""
        # After a failure, the checks have already rejected the candidates.
        plan = await self._rebaser.plan_rebase(work, uses_candidates=not failure)
        if not plan:
            return False
        worktree = plan.worktree
        checkout = get_child_checkout(worktree)
        parent_changes = await checkout.diff_trees(work.base_tree, plan.parent_commit)
        own_changes = await checkout.diff_trees(plan.parent_commit, plan.merged_tree)
        resolved_changes = [entry for entry in own_changes if entry.name in plan.resolved_names]
        rebase = Rebase(
            failure=failure,
            landed_agents=landed_agents,
            parent_diff=await format_tree_diff(
                self._sandbox, worktree, _sort_by_relevance(parent_changes, work, failure)
            ),
            marked_files=plan.marked_files,
            resolved_files=format_names(worktree, plan.resolved_names),
            resolution_diff=await format_tree_diff(self._sandbox, worktree, resolved_changes),
        )
        await self._rebaser.apply_rebase(plan, on_applied=partial(self._client.record_rebase, rebase))
        return True


def _sort_by_relevance(entries: list[TreeDiffEntry], work: Work, failure: CheckFailure | None) -> list[TreeDiffEntry]:
    """A file is more relevant if the child has changed it too, and if the output of the failed check names it."""
    changed_names = set(work.changed_names)
    output = failure.output if failure else ""

    def compute_relevance(entry: TreeDiffEntry) -> int:
        return (entry.name in changed_names) + (PurePath(entry.name).stem in output)

    return sorted(entries, key=compute_relevance, reverse=True)
