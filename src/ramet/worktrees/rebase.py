"""Merges the parent's current files into a worktree, whose work is then measured against them."""

from collections.abc import Callable

from msgspec import Struct

from ramet.store.worktree_store import WorktreeRecord
from ramet.worktrees.candidate_trees import find_file_candidates, generate_candidate_trees
from ramet.worktrees.git_worktree import get_child_checkout
from ramet.worktrees.merge import Work, WorktreeMerger, format_names
from ramet.worktrees.registry import WorktreeRegistry


class RebasePlan(Struct, frozen=True):
    """File names are relative to the repository root."""

    worktree: WorktreeRecord
    work_tree: str
    parent_commit: str
    merged_tree: str
    resolved_names: list[str]
    """The conflicting files that have their best merge candidate."""
    marked_names: list[str]
    unmarked_conflicts: dict[str, str]
    """By file name, git's messages for the conflicts that markers cannot show."""

    @property
    def marked_files(self) -> list[str]:
        """The files that will contain conflict markers, relative to the agent's directory."""
        conflict_file_names = [f"{name}.conflict" for name in self.unmarked_conflicts]
        return format_names(self.worktree, [*self.marked_names, *conflict_file_names])


class WorktreeRebaser:
    """The caller holds the worktree's lock."""

    def __init__(self, merger: WorktreeMerger, registry: WorktreeRegistry) -> None:
        self._merger = merger
        self._registry = registry

    async def write_conflict_markers(self, worktree: WorktreeRecord) -> list[str]:
        """Rebase with git alone, unless markers remain from an earlier rebase. Return the files that have markers."""
        child_tree = await self._merger.snapshot_child(worktree)
        conflict_result = await self._merger.find_unresolved_conflicts(worktree, child_tree)
        if conflict_result:
            return conflict_result.conflicts
        plan = await self.plan_rebase(await self._merger.prepare_work(worktree, child_tree), uses_candidates=False)
        if not plan:
            return []
        await self.apply_rebase(plan)
        return plan.marked_files

    async def plan_rebase(self, work: Work, *, uses_candidates: bool) -> RebasePlan | None:
        """Commit `work` to the worktree's ref. Return None if the parent's files have not changed since its base."""
        worktree = await self._merger.commit_to_ref(work.worktree, work.tree)
        checkout = get_child_checkout(worktree)
        parent_commit = await self._merger.commit_parent_files(
            worktree, work.changed_names, should_skip_large_files=True
        )
        parent_tree = await checkout.get_commit_tree(parent_commit)
        if parent_tree == work.base_tree:
            return None
        merged_tree, conflicts = await checkout.merge_trees(work.base_tree, work.tree, parent_tree)
        resolved_names = []
        if conflicts and uses_candidates:
            candidates = await find_file_candidates(checkout, work.base_tree, work.tree, parent_tree, conflicts, 1)
            [merged_tree] = [tree async for tree in generate_candidate_trees(checkout, merged_tree, candidates, 1)]
            resolved_names = list(candidates)
        marked_names = await checkout.find_conflict_markers(parent_tree, merged_tree)
        handled_names = {*resolved_names, *marked_names}
        return RebasePlan(
            worktree=worktree,
            work_tree=work.tree,
            parent_commit=parent_commit,
            merged_tree=merged_tree,
            resolved_names=resolved_names,
            marked_names=marked_names,
            unmarked_conflicts={name: messages for name, messages in conflicts.items() if name not in handled_names},
        )

    async def apply_rebase(self, plan: RebasePlan, on_applied: Callable[[], None] = lambda: None) -> None:
        """What `on_applied` stores is in the same transaction as the files and the new base.

        `base_change_id` stays, because the checks of the work that has landed since then have yet to pass.
        """
        async with self._merger.lock_child_files(plan.worktree):
            await self._merger.write_child_files(
                plan.worktree, plan.work_tree, plan.merged_tree, plan.unmarked_conflicts
            )
            worktree = self._registry.save_record(plan.worktree, state="working", base_commit=plan.parent_commit)
            on_applied()
        await self._merger.reset_child_head(worktree)
