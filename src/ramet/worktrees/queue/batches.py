"""The queue of one parent directory: stacks the waiting entries into a batch, verifies it, and bisects a failure.

The queue has no task and no stored state. The task of the first entry serves the others, and the next one takes over if
it is cancelled. After a restart, each turn submits its answer again.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from typing import Literal

from ramet.changes.change_log import ChangeLog
from ramet.errors import Refused
from ramet.system.files import ConcurrentModificationError
from ramet.text.formatting import join_names
from ramet.worktrees.candidate_trees import find_file_candidates, generate_candidate_trees
from ramet.worktrees.checkout import TreeDiffEntry
from ramet.worktrees.git_worktree import get_child_checkout
from ramet.worktrees.merge import Landing, WorktreeMerger, format_names
from ramet.worktrees.queue.checks import BatchVerifier, Verdict
from ramet.worktrees.queue.entries import CheckFailure, MergeStep, QueueEntry, Rejection

logger = logging.getLogger(__name__)

_MAX_BATCH_SIZE = 64
_MAX_CANDIDATE_TREES = 8
_MAX_RETRIES = 8


class BatchQueue:
    def __init__(self, merger: WorktreeMerger, verifier: BatchVerifier, change_log: ChangeLog) -> None:
        self.verifier = verifier
        self._merger = merger
        self._change_log = change_log
        self._entries: list[QueueEntry] = []
        self._lock = asyncio.Lock()
        """It is acquired in the order of `_entries`, so its holder is always the first entry without an outcome."""
        self._base_change_id = 0
        """The last change before the parent's snapshot for the current batch."""
        self._suspect_count = 0
        """During a bisection, the number of leading entries that fail together."""

    async def merge_entry(self, entry: QueueEntry) -> Literal["merged"] | Rejection:
        self._entries.append(entry)
        self.verifier.clear_results()
        entry.client.report_status(f"position {len(self._list_pending_entries())} in the queue")
        try:
            async with self._lock:
                while entry.outcome is None:
                    await self._process_batch(entry)
                return entry.outcome
        finally:
            self._entries.remove(entry)

    def _list_pending_entries(self) -> list[QueueEntry]:
        return [entry for entry in self._entries if entry.outcome is None]

    async def _process_batch(self, leader: QueueEntry) -> None:
        batch_size = max(self._suspect_count // 2, 1) if self._suspect_count else _MAX_BATCH_SIZE
        entries = self._list_pending_entries()[:batch_size]
        names = {name for entry in entries for name in entry.work.changed_names}
        self._base_change_id = self._change_log.last_id
        parent_tree = await self._merger.snapshot_parent(leader.work.worktree, names, should_skip_large_files=True)
        steps = await self._stack_entries(entries, parent_tree)
        if not steps:
            _, conflicts = await _merge_with_git(leader, parent_tree)
            self._reject_entry(leader, Rejection(None, list(conflicts)))
            return
        self._report_positions()
        verdict = await self.verifier.verify_batch(steps)
        if not verdict.failure:
            await self._land_batch(steps, verdict, names)
        elif len(steps) > 1:
            self._suspect_count = len(steps)
        elif not await self._try_other_candidates(steps[0], names):
            await self._handle_check_failure(steps[0], verdict.failure)

    async def _handle_check_failure(self, step: MergeStep, failure: CheckFailure) -> None:
        """A failure that the work did not cause is not its agent's to fix, so it raises `Refused` for the parent."""
        if not await self.verifier.is_failure_preexisting(step, failure):
            self._reject_entry(step.entry, Rejection(failure, step.resolved_names))
            return
        self._suspect_count = 0
        raise Refused(
            f"The check `{failure.command}` of {failure.agent} fails with and without this work. {failure.output}\n"
            "Make it pass and submit the work again. If it is obsolete, apply the work by hand or with "
            "`ramet merge --force`."
        )

    async def _stack_entries(self, entries: Sequence[QueueEntry], parent_tree: str) -> list[MergeStep]:
        """Merge each entry into the result of the previous one, and skip those that conflict with that result.

        Return no steps if the first entry conflicts. An error of another entry is raised again when it is the first.
        """
        first_step = await anext(self._generate_steps(entries[0], parent_tree, max_count=1), None)
        if not first_step:
            return []
        steps = [first_step]
        for entry in entries[1:]:
            with suppress(OSError, Refused):
                steps += [step async for step in self._generate_steps(entry, steps[-1].new_tree, max_count=1)]
        return steps

    async def _generate_steps(self, entry: QueueEntry, old_tree: str, max_count: int) -> AsyncIterator[MergeStep]:
        """Yield git's merge or else, for an entry that has a check, up to `max_count` merges with candidates."""
        checkout = get_child_checkout(entry.work.worktree)
        merged_tree, conflicts = await _merge_with_git(entry, old_tree)
        if not conflicts:
            yield MergeStep(entry, old_tree, merged_tree, [])
            return
        if not entry.check:
            return
        candidates = await find_file_candidates(
            checkout, entry.work.base_tree, entry.work.tree, old_tree, conflicts, max_count
        )
        if len(candidates) == len(conflicts):
            async for tree in generate_candidate_trees(checkout, merged_tree, candidates, max_count):
                yield MergeStep(entry, old_tree, tree, list(conflicts))

    async def _try_other_candidates(self, failed_step: MergeStep, names: set[str]) -> bool:
        """Land the first candidate that passes, and return whether there was one."""
        async for step in self._generate_steps(failed_step.entry, failed_step.old_tree, _MAX_CANDIDATE_TREES):
            if step.new_tree == failed_step.new_tree:
                continue
            verdict = await self.verifier.verify_batch([step])
            if not verdict.failure:
                self._suspect_count = 0
                await self._land_batch([step], verdict, names)
                return True
        return False

    async def _land_batch(self, steps: Sequence[MergeStep], verdict: Verdict, names: set[str]) -> None:
        """Write all steps to the parent's directory atomically. If the verdict is outdated, write none."""
        leader = steps[0].entry
        async with self._merger.lock_parent_files(leader.work.worktree, names):
            unchecked_names = await self._list_unchecked_changes(steps[0], verdict, names)
            if unchecked_names:
                self._count_outdated_verdict(leader, unchecked_names)
                return
            if any(step.entry not in self._entries for step in steps):
                return  # An agent was interrupted, and the checks have not run without its work.
            landings = [Landing(step.entry.work, step.old_tree, step.new_tree) for step in steps]
            try:
                await self._merger.land_work(landings, leader.client.parent_permissions)
            except (OSError, Refused) as error:
                self._handle_write_error(steps, error)
                return
            self._suspect_count = max(self._suspect_count - len(steps), 0)
            for step in steps:
                step.entry.outcome = "merged"
                step.entry.client.record_merge(_describe_resolved_files(step))

    def _count_outdated_verdict(self, leader: QueueEntry, changed_names: list[str]) -> None:
        """Raises `Refused` after `_MAX_RETRIES`. Patches do not count, because they end with their agent's turn."""
        leader.volatile_names.update(changed_names)
        worktree = leader.work.worktree
        for name in changed_names:
            changes = self._change_log.get_file_changes(worktree.parent_root_directory / name, self._base_change_id)
            if any(change.source == "patch" for change in changes):
                return
        leader.retry_count += 1
        if leader.retry_count > _MAX_RETRIES:
            self._suspect_count = 0
            raise Refused(
                f"The parent's files changed during each of {leader.retry_count} runs of the checks, most recently "
                f"{join_names(format_names(worktree, changed_names))}. Submit the work again when they stop changing."
            )

    def _handle_write_error(self, steps: Sequence[MergeStep], error: OSError | Refused) -> None:
        """Retry after a concurrent write, and otherwise bisect, so that only the entry at fault receives `error`."""
        leader = steps[0].entry
        logger.debug("Cannot write the batch of %s: %s", leader.client.agent, error)
        if isinstance(error, ConcurrentModificationError) and leader.retry_count < _MAX_RETRIES:
            leader.retry_count += 1
        elif len(steps) > 1:
            self._suspect_count = len(steps)
        else:
            self._suspect_count = 0
            raise error

    async def _list_unchecked_changes(self, step: MergeStep, verdict: Verdict, names: set[str]) -> list[str]:
        """Return the parent's files that differ from `step.old_tree` in a way that could change `verdict`."""
        if not verdict.check_count:
            return []
        worktree = step.entry.work.worktree
        parent_tree = await self._merger.snapshot_parent(worktree, names, should_skip_large_files=True)
        if parent_tree == step.old_tree:
            return []
        changes = await get_child_checkout(worktree).diff_trees(step.old_tree, parent_tree)
        return [change.name for change in changes if not _is_unread_edit(change, verdict)]

    def _reject_entry(self, entry: QueueEntry, rejection: Rejection) -> None:
        entry.outcome = rejection
        self._suspect_count = 0

    def _report_positions(self) -> None:
        for position, entry in enumerate(self._list_pending_entries(), start=1):
            entry.client.report_status(f"position {position} in the queue")


async def _merge_with_git(entry: QueueEntry, old_tree: str) -> tuple[str, dict[str, str]]:
    return await get_child_checkout(entry.work.worktree).merge_trees(entry.work.base_tree, entry.work.tree, old_tree)


def _is_unread_edit(change: TreeDiffEntry, verdict: Verdict) -> bool:
    """Return whether only the content of a file has changed, and no check has read that file."""
    if not change.old or not change.new:
        return False
    return change.old.mode == change.new.mode and change.name in verdict.unread_names


def _describe_resolved_files(step: MergeStep) -> list[str]:
    if not step.resolved_names:
        return []
    resolved_files = join_names(format_names(step.entry.work.worktree, step.resolved_names))
    return [f"ramet resolved conflicts in {resolved_files} automatically, and the checks passed on the result"]
