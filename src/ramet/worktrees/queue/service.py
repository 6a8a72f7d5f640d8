"""Submits a worktree to its parent's queue, and returns rejected work to the worktree with the parent's changes."""

from functools import partial
from pathlib import Path

from ramet.changes.tracker import ChangeTracker
from ramet.errors import Refused
from ramet.sandbox.sandbox import Sandbox
from ramet.store.worktree_store import WorktreeRecord
from ramet.worktrees.checkout_pool import CheckoutPool
from ramet.worktrees.merge import Landing, MergeResult, Work, WorktreeMerger, build_conflict_result
from ramet.worktrees.parent_head import ensure_same_head
from ramet.worktrees.queue.batches import BatchQueue
from ramet.worktrees.queue.checks import BatchVerifier
from ramet.worktrees.queue.entries import (
    MergeClient,
    QueueClient,
    QueueEntry,
    Rejection,
    SubmissionResult,
    WorktreeUpdated,
)
from ramet.worktrees.queue.reservations import FileReservations
from ramet.worktrees.queue.worktree_updates import WorktreeUpdater
from ramet.worktrees.rebase import WorktreeRebaser
from ramet.worktrees.registry import WorktreeRegistry
from ramet.worktrees.resolution_guard import restore_dropped_changes


class MergeQueue:
    """Has one `BatchQueue` for each directory that worktrees are merged into."""

    def __init__(
        self,
        merger: WorktreeMerger,
        rebaser: WorktreeRebaser,
        pool: CheckoutPool,
        registry: WorktreeRegistry,
        tracker: ChangeTracker,
        sandbox: Sandbox,
    ) -> None:
        self._merger = merger
        self._rebaser = rebaser
        self._pool = pool
        self._registry = registry
        self._tracker = tracker
        self._sandbox = sandbox
        self._queues: dict[Path, BatchQueue] = {}
        self._reservations = FileReservations()

    async def submit_worktree(self, client: MergeClient, worktree: WorktreeRecord) -> SubmissionResult:
        """The caller holds the worktree's lock. An error raises `Refused`, which names the location of the work."""
        child_tree = await self._merger.snapshot_child(worktree)
        conflict_result = await self._merger.find_unresolved_conflicts(worktree, child_tree)
        if conflict_result:
            return conflict_result
        updater = WorktreeUpdater(client, self._merger, self._rebaser, self._sandbox)
        if await updater.restore_dropped_changes(worktree, child_tree):
            return WorktreeUpdated()
        async with self._merger.retain_work_on_error(worktree, child_tree):
            work = await self._merger.prepare_work(worktree, child_tree)
            rejection = await self._merge_work(client, work, has_passed_check=True)
            if not rejection:
                return await self._merger.finish_merge(work)
            if worktree.unmerged_commit and not rejection.failure:
                await self._reserve_files(client, work)
            await ensure_same_head(worktree)  # A rebase must not bring in the files of another branch.
        landed_agents = [other.agent for other in self._get_queue(worktree).verifier.list_landed_worktrees(worktree)]
        has_rebased = await updater.rebase_worktree(work, rejection.failure, landed_agents)
        return rejection.failure if rejection.failure and not has_rebased else WorktreeUpdated()

    async def submit_for_user(self, client: QueueClient, worktree: WorktreeRecord) -> MergeResult:
        """As `submit_worktree`, but the agent's check has yet to run, and a failed check raises `Refused`."""
        child_tree = await self._merger.snapshot_child(worktree)
        conflict_result = await self._merger.find_unresolved_conflicts(worktree, child_tree)
        if conflict_result:
            return conflict_result
        restored_tree = await restore_dropped_changes(worktree, child_tree)
        if restored_tree != child_tree:
            async with self._merger.lock_child_files(worktree):
                await self._merger.write_child_files(worktree, child_tree, restored_tree)
        async with self._merger.retain_work_on_error(worktree, restored_tree):
            work = await self._merger.prepare_work(worktree, restored_tree)
            rejection = await self._merge_work(client, work, has_passed_check=False)
            if not rejection:
                return await self._merger.finish_merge(work)
            failure = rejection.failure
            if failure and not rejection.conflict_names:
                raise Refused(
                    f"The check `{failure.command}` of {failure.agent} failed on the merged tree. {failure.output}\n"
                    "Fix the work, or use --force to merge it without checks."
                )
        return build_conflict_result(await self._merger.commit_to_ref(worktree, work.tree), rejection.conflict_names)

    async def _merge_work(self, client: QueueClient, work: Work, *, has_passed_check: bool) -> Rejection | None:
        if work.changed_names:
            entry = QueueEntry(client, work, client.get_check(client.agent), has_passed_check)
            outcome = await self._get_queue(work.worktree).merge_entry(entry)
            return None if outcome == "merged" else outcome
        await self._merger.land_work([Landing(work, work.tree, work.tree)], client.parent_permissions)
        return None

    async def _reserve_files(self, client: MergeClient, work: Work) -> None:
        """The reservation lasts until the agent's turn stops, which it does when its work is merged."""
        client.report_status("waiting to resolve a conflict")
        paths = [work.worktree.parent_root_directory / name for name in work.changed_names]
        await self._reservations.reserve_files(client.agent, paths)
        client.add_stop_callback(partial(self._reservations.release_files, client.agent))

    def _get_queue(self, worktree: WorktreeRecord) -> BatchQueue:
        directory = worktree.parent_root_directory
        if directory not in self._queues:
            verifier = BatchVerifier(self._pool, self._registry, self._tracker.change_log)
            self._queues[directory] = BatchQueue(self._merger, verifier, self._tracker.change_log)
        return self._queues[directory]
