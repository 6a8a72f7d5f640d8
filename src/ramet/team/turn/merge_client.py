"""Connects one agent's turn to the merge queue, and words the queue's outcomes for the model."""

from collections.abc import Callable

from ramet.conversation.items import Note
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.handle import TurnHandle
from ramet.text.formatting import join_names
from ramet.text.truncation import truncate_middle, truncate_to_line
from ramet.worktrees.queue.entries import Check, CheckFailure, Rebase

_MAX_STATUS_CHARS = 120
_MAX_REBASE_NOTE_CHARS = 16_000
_MAX_RECHECKS_WITHOUT_MERGE = 2
"""Each sibling's merge justifies one more run of the check. This limit stops a parent whose files never settle."""


class TurnMergeClient:
    """Implements `MergeClient`. The queue may call it from another agent's task, even after this turn has ended."""

    def __init__(self, handle: TurnHandle, answer: str, agents: AgentRegistry, histories: HistoryCache) -> None:
        assert handle.agent.parent
        self.agent = handle.agent.path
        self.parent_permissions = handle.agent.parent.spec.permissions
        self.may_drop_own_changes = handle.agent.turn.has_restored_changes
        self.unfixed_problem = ""
        """Set if the worktree was updated because of a fault that costs the model an attempt."""
        self._handle = handle
        self._agent = handle.agent
        self._answer = answer
        self._agents = agents
        self._histories = histories

    def get_check(self, agent: str) -> Check | None:
        owner = self._agents.by_path.get(agent)
        return Check(owner.spec.check, owner.spec.permissions) if owner and owner.spec.check else None

    def report_status(self, status: str) -> None:
        if self._handle.is_active:
            self._handle.update_activity("merging", truncate_to_line(status, _MAX_STATUS_CHARS))

    def add_stop_callback(self, callback: Callable[[], None]) -> None:
        self._handle.add_stop_callback(callback)

    def record_merge(self, notes: list[str]) -> None:
        if self._handle.is_active and notes:
            self._agent.set_merge_notes(notes)

    def record_rebase(self, rebase: Rebase) -> None:
        """If only the agent's own check has failed, add no note, so that the check runs again in the worktree.

        It may pass there, with the worktree's dependencies or a worker's tools.
        """
        if not self._handle.is_active:
            return
        agent = self._agent
        agent.record_merge_conflict()
        rebase_note = f"{agent.turn.pending_rebase_note}\n\n{_format_parent_changes(rebase)}".strip()
        rebase_note = truncate_middle(rebase_note, _MAX_REBASE_NOTE_CHARS)
        failure = rebase.failure
        if rebase.marked_files or rebase.resolved_files:
            self._return_answer(f"{self._format_conflict(rebase)}\n\n{rebase_note}")
        elif failure and failure.agent != agent.path:
            self._return_answer(f"{self.format_failure(failure)}\n\n{rebase_note}\n\nFix that, then answer again.")
        else:
            agent.set_pending_rebase_note(rebase_note)
            agent.count_recheck()
            if failure and agent.turn.recheck_count > len(rebase.landed_agents) + _MAX_RECHECKS_WITHOUT_MERGE:
                self.unfixed_problem = self.format_failure(failure)

    def record_restored_changes(self, diff: str) -> None:
        if not self._handle.is_active:
            return
        self._agent.record_merge_conflict()
        problem = f"The resolution dropped changes that did not conflict, so ramet has restored them:\n{diff}"
        if self.may_drop_own_changes:
            self.unfixed_problem = problem
            return
        self._agent.record_restored_changes()
        self._return_answer(f"{problem}\n\nKeep the other side's changes. Review the result, then answer again.")

    def format_failure(self, failure: CheckFailure) -> str:
        owner = "" if failure.agent == self.agent else f" of {failure.agent}"
        return f"The check `{failure.command}`{owner} failed on the merged result. {failure.output}"

    def _return_answer(self, text: str) -> None:
        """Ask the model for another answer, without counting an attempt."""
        self._agent.set_pending_rebase_note("")
        self._agent.record_rejected_answer(self._answer)
        self._histories.append_note(self._agent, Note(text))

    def _format_conflict(self, rebase: Rebase) -> str:
        file_names = join_names([*rebase.marked_files, *rebase.resolved_files])
        sentences = [f"Your work conflicts with changes made meanwhile in: {file_names}."]
        if rebase.resolved_files:
            sentences.append(
                f"ramet has combined both sides in {join_names(rebase.resolved_files)}, but no check has verified "
                "that. Correct it if it is wrong."
            )
        if rebase.marked_files:
            sentences.append(
                f"There are conflict markers in {join_names(rebase.marked_files)}. "
                "Resolve them, keeping the intent of both sides."
            )
        sentences.append("Answer again to have your files merged as they are.")
        text = " ".join(sentences)
        if rebase.resolution_diff:
            text += f"\n\nYour work is now:\n{rebase.resolution_diff}"
        if rebase.failure:
            text += f"\n\nAn automatic resolution was rejected. {self.format_failure(rebase.failure)}"
        return text


def _format_parent_changes(rebase: Rebase) -> str:
    authors = f", which include the work of {join_names(rebase.landed_agents)}" if rebase.landed_agents else ""
    return f"Your worktree now has the changes made meanwhile{authors}:\n{rebase.parent_diff}"
