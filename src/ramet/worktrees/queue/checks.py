"""Selects the checks that a merged tree must pass, and runs them in a scratch checkout."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import AsyncExitStack
from typing import NamedTuple

from msgspec.structs import replace

from ramet.changes.change_log import ChangeLog
from ramet.store.worktree_store import WorktreeRecord
from ramet.worktrees.checkout_commands import CommandOutcome
from ramet.worktrees.checkout_pool import CheckoutPool, ScratchCheckout
from ramet.worktrees.queue.access_times import find_unread_names, reset_access_times
from ramet.worktrees.queue.entries import Check, CheckFailure, MergeStep
from ramet.worktrees.registry import WorktreeRegistry


class Verdict(NamedTuple):
    failure: CheckFailure | None = None
    check_count: int = 0
    unread_names: frozenset[str] = frozenset()
    """The watched files that no check has read, whose content therefore cannot affect the verdict."""


class _CheckResult(NamedTuple):
    outcome: CommandOutcome
    unread_names: frozenset[str] = frozenset()


class BatchVerifier:
    """Verifies the batches of one queue."""

    def __init__(self, pool: CheckoutPool, registry: WorktreeRegistry, change_log: ChangeLog) -> None:
        self._pool = pool
        self._registry = registry
        self._change_log = change_log
        self._results: dict[tuple[str, Check], _CheckResult] = {}
        """By tree and check."""

    def clear_results(self) -> None:
        """Call this when an entry joins: its agent may have installed a dependency that a failed check lacked."""
        self._results.clear()

    def list_landed_worktrees(self, worktree: WorktreeRecord) -> list[WorktreeRecord]:
        """Return the other worktrees that were merged into the parent's directory since `worktree` got its task."""
        changes = self._change_log.get_changes(worktree.base_change_id)
        agents = dict.fromkeys(agent for change in changes if change.source == "merge" for agent in change.agents)
        records = [self._registry.records.get(agent) for agent in agents if agent != worktree.agent]
        return [other for other in records if other and other.parent_root_directory == worktree.parent_root_directory]

    async def verify_batch(self, steps: Sequence[MergeStep]) -> Verdict:
        """Run the checks of the batch and of the work that has landed since its oldest base, each distinct one once."""
        client = steps[0].entry.client
        batch = [step.entry.work.worktree for step in steps]
        landed = self.list_landed_worktrees(min(batch, key=lambda worktree: worktree.base_change_id))
        owners: dict[Check, str] = {}
        for worktree in [*batch, *landed]:
            check = client.get_check(worktree.agent)
            if check:
                owners.setdefault(check, worktree.agent)
        merged_tree = steps[-1].new_tree
        for step in steps:
            if step.entry.check and step.entry.has_passed_check and step.entry.work.tree == merged_tree:
                self._results[merged_tree, step.entry.check] = _CheckResult(CommandOutcome(0, ""))
        return await self._run_checks(steps, owners, merged_tree, [*landed, *batch])

    async def is_failure_preexisting(self, step: MergeStep, failure: CheckFailure) -> bool:
        """Return whether `failure` is that of earlier work, whose check also fails without `step`."""
        entry = step.entry
        check = entry.client.get_check(failure.agent)
        if not check or check == entry.check:
            return False
        landed = self.list_landed_worktrees(entry.work.worktree)
        verdict = await self._run_checks([step], {check: failure.agent}, step.old_tree, landed)
        return verdict.failure is not None

    async def _run_checks(
        self, steps: Sequence[MergeStep], owners: Mapping[Check, str], tree: str, contributors: Sequence[WorktreeRecord]
    ) -> Verdict:
        """Run the checks in `owners` on `tree`, until one fails. `contributors` supply their installs."""
        leader = steps[0].entry
        scope = f"a batch of {len(steps)}" if len(steps) > 1 else "the merged tree"
        template = replace(leader.work.worktree, state="absent")  # An absent worktree supplies no installs.
        unread_names = frozenset(leader.volatile_names)
        async with AsyncExitStack() as stack:
            scratch: ScratchCheckout | None = None
            for check, owner in owners.items():
                if (tree, check) not in self._results:
                    for step in steps:
                        step.entry.client.report_status(f"checking {scope}: {check.command}")
                    scratch = scratch or await stack.enter_async_context(
                        self._pool.open_scratch_checkout(template, tree, contributors)
                    )
                    self._results[tree, check] = await _run_check(scratch, check, unread_names)
                result = self._results[tree, check]
                if result.outcome.exit_code != 0:
                    return Verdict(CheckFailure(owner, check.command, _format_outcome(result.outcome)))
                unread_names &= result.unread_names
        return Verdict(None, len(owners), unread_names)


async def _run_check(scratch: ScratchCheckout, check: Check, names_to_watch: frozenset[str]) -> _CheckResult:
    watched_names = await asyncio.to_thread(reset_access_times, scratch.root_directory, names_to_watch)
    outcome = await scratch.run_command(check.command, check.permissions)
    return _CheckResult(outcome, await asyncio.to_thread(find_unread_names, scratch.root_directory, watched_names))


def _format_outcome(outcome: CommandOutcome) -> str:
    status = "timed out" if outcome.exit_code is None else f"exited with code {outcome.exit_code}"
    return f"Process {status}\nOutput:\n{outcome.output}"
