"""An agent in memory, and every transition of its stored state."""

import time
from collections.abc import Callable, Iterator, Sequence

from ramet.events.agent_spec import Activity, AgentSpec, JsonSchema, Status
from ramet.store.records import AgentState, ApprovalRecord, Delegation, MailboxEntry, TurnState
from ramet.team.state.mailbox import Mailbox

# A requester is whoever awaits the answer to a task: an agent's path, or one of these stored values. The result of a
# task from one of these wakes no agent.
USER_REQUESTER = "user"
PROGRAM_REQUESTER = "host"
"""A program that acts as the root."""
RETURN_VALUE_REQUESTER = "collector"
"""A script or a program that receives the answer as a return value instead of as mail."""


class Agent:
    """One node of the agent tree.

    Other modules read `state`, but only the methods of this class modify it. Each of them calls `mark_dirty`, so the
    new state is written in the next commit.
    """

    def __init__(
        self,
        agent_id: int,
        spec: AgentSpec,
        state: AgentState,
        parent: "Agent | None",
        mark_dirty: Callable[["Agent"], None],
    ) -> None:
        self.id = agent_id
        """The agent's key in the store."""
        self.spec = spec
        self.state = state
        self.parent = parent
        self.path = spec.path
        self.depth = spec.path.count("/") - 1
        self.mailbox = Mailbox()
        self.children: list[Agent] = []
        self.descendant_count = 0
        self.active_descendant_count = 0
        self.active_child_subtrees: dict[str, Agent] = {}
        """The children, by path, that are active or have an active descendant."""
        self.activity: Activity | None = None
        self.activity_detail = ""
        self.lost_commands = state.running_commands
        """Commands that were running when the team's previous process exited, until the agent is notified of them."""
        self._mark_dirty = mark_dirty
        if parent:
            parent.children.append(self)
        for ancestor in self.iterate_ancestors():
            ancestor.descendant_count += 1

    @property
    def is_root(self) -> bool:
        return self.parent is None

    @property
    def is_active(self) -> bool:
        """Whether the agent has a turn that has not ended."""
        return self.state.turn is not None

    @property
    def is_subtree_idle(self) -> bool:
        """Whether no agent in the subtree is active. Runnable agents start at once, so none is about to start."""
        return not self.is_active and not self.active_descendant_count

    @property
    def is_closed(self) -> bool:
        return self.state.status == "shutdown"

    @property
    def turn(self) -> TurnState:
        """The current turn. The agent must be active."""
        assert self.state.turn is not None, f"{self.path} has no active turn"
        return self.state.turn

    def iterate_ancestors(self) -> Iterator["Agent"]:
        """Yield the parent, then its parent, up to the root."""
        ancestor = self.parent
        while ancestor:
            yield ancestor
            ancestor = ancestor.parent

    def iterate_subtree(self) -> Iterator["Agent"]:
        """Yield this agent and its descendants in pre-order."""
        stack = [self]
        while stack:
            agent = stack.pop()
            yield agent
            stack += reversed(agent.children)

    def update_ancestor_counts(self) -> None:
        """Propagate `is_active` to the ancestors. Call this exactly once for each change of `is_active`."""
        increment = 1 if self.is_active else -1
        child = self
        for ancestor in self.iterate_ancestors():
            ancestor.active_descendant_count += increment
            if child.is_subtree_idle:
                ancestor.active_child_subtrees.pop(child.path, None)
            else:
                ancestor.active_child_subtrees[child.path] = child
            child = ancestor

    # Turn life cycle

    def begin_turn(self) -> None:
        """Create a queued turn. The status of a new agent stays "pending_init" until `mark_turn_started`."""
        self.state.turn = TurnState(queued_at=time.time())
        self.state.answer = ""
        if self.state.delegation and self.state.delegation.has_returned:
            self.state.delegation = None  # The next answer is to another task.
        if self.state.status != "pending_init":
            self.state.status = "running"
        self.set_activity("queued")
        self._mark_dirty(self)

    def mark_turn_started(self) -> None:
        """Record that the turn has acquired its first slot."""
        self.turn.has_started = True
        self.state.status = "running"
        self._mark_dirty(self)

    def count_request(self) -> None:
        self.turn.request_count += 1
        self._mark_dirty(self)

    def finish_turn(self, status: Status, text: str) -> None:
        """End the turn. `text` is the answer or the error message."""
        self.state.status = status
        self.state.answer = text
        self.state.turn = None
        self.set_activity(None)
        self._mark_dirty(self)

    def set_activity(self, activity: Activity | None, detail: str = "") -> None:
        """Set the activity without an event, for a change that another event already implies."""
        self.activity = activity
        self.activity_detail = detail

    def close(self) -> None:
        """Close the idle agent, and retain its status for `restore_status`."""
        self.state.status_before_close = self.state.status
        self.state.status = "shutdown"
        self._mark_dirty(self)

    def restore_status(self) -> None:
        """Reopen the closed agent with the status that it had before `close`."""
        assert self.state.status_before_close is not None, f"{self.path} is not closed"
        self.state.status = self.state.status_before_close
        self.state.status_before_close = None
        self._mark_dirty(self)

    # Mail

    def record_mail_read(self, entries: Sequence[MailboxEntry]) -> None:
        """Record that the current turn has read `entries`, and owes their requesters an answer."""
        self.turn.has_read_mail = True
        self.turn.deadlocked_wait_count = 0
        self.turn.unacknowledged_message_seqs += [entry.seq for entry in entries]
        new_requesters = [entry.requester for entry in entries if entry.requester]
        self.set_requesters(list(dict.fromkeys(self.state.requesters + new_requesters)))

    def acknowledge_messages(self) -> list[int]:
        """Return and clear the seqs of the messages that the turn has read since the model's previous reply."""
        seqs = self.turn.unacknowledged_message_seqs
        if seqs:
            self.turn.unacknowledged_message_seqs = []
            self._mark_dirty(self)
        return seqs

    def set_requesters(self, requesters: list[str]) -> None:
        self.state.requesters = requesters
        self._mark_dirty(self)

    def suppress_wakeups(self, last_seq: int) -> None:
        """Prevent the mail queued up to `last_seq` from starting a turn."""
        self.state.wake_after_seq = last_seq
        self._mark_dirty(self)

    def set_collected_task(self, task_seq: int) -> None:
        """Record the event that holds the first task of an agent whose answer is a return value."""
        self.state.collected_task_seq = task_seq
        self._mark_dirty(self)

    def set_delegation(self, delegation: Delegation | None) -> None:
        self.state.delegation = delegation
        self._mark_dirty(self)

    def clear_pending_dependencies(self) -> None:
        self.state.pending_dependencies = ()
        self._mark_dirty(self)

    # Tool calls

    def set_running_call(self, call_id: str | None) -> None:
        """Set the call that must not run again after a crash, because it may have had effects outside the store."""
        self.turn.running_call_id = call_id
        self._mark_dirty(self)

    def record_tool_result(self, *, is_error: bool, running_commands: list[str]) -> None:
        """Count a finished top-level call, and store the commands that are still running after it."""
        self.turn.running_call_id = None
        self.turn.approvals = []
        self.turn.call_count += 1
        self.turn.failed_call_count += is_error
        self.state.running_commands = self.lost_commands + running_commands
        self._mark_dirty(self)

    def set_running_commands(self, commands: list[str]) -> None:
        if self.state.running_commands != commands:
            self.state.running_commands = commands
            self._mark_dirty(self)

    def take_lost_commands(self) -> list[str]:
        """Return and clear `lost_commands`."""
        commands = self.lost_commands
        self.lost_commands = []
        return commands

    def count_deadlocked_wait(self) -> None:
        self.turn.deadlocked_wait_count += 1
        self._mark_dirty(self)

    def reset_deadlocked_waits(self) -> None:
        if self.turn.deadlocked_wait_count:
            self.turn.deadlocked_wait_count = 0
            self._mark_dirty(self)

    # Approvals

    def add_approval(self, record: ApprovalRecord) -> None:
        self.turn.approvals.append(record)
        self._mark_dirty(self)

    def defer_approval(self, record: ApprovalRecord) -> None:
        record.is_deferred = True
        self._mark_dirty(self)

    def answer_approval(self, record: ApprovalRecord, *, is_approved: bool, reason: str) -> None:
        record.is_approved = is_approved
        record.denial_reason = reason
        self._mark_dirty(self)

    # Answers

    def set_output_schema(self, output_schema: JsonSchema | None) -> None:
        """Set the schema that answers must match. The identity note states it, so that note becomes outdated."""
        if self.state.output_schema != output_schema:
            self.state.output_schema = output_schema
            self.state.has_identity_note = False
            self._mark_dirty(self)

    def count_fix_attempt(self) -> None:
        self.turn.fix_attempt_count += 1
        self._mark_dirty(self)

    def record_rejected_answer(self, answer: str) -> None:
        if answer not in self.turn.earlier_answers:
            self.turn.earlier_answers.append(answer)
            self._mark_dirty(self)

    # Merges

    def record_merge_conflict(self) -> None:
        self.turn.had_conflict = True
        self._mark_dirty(self)

    def record_restored_changes(self) -> None:
        self.turn.has_restored_changes = True
        self._mark_dirty(self)

    def set_pending_rebase_note(self, note: str) -> None:
        self.turn.pending_rebase_note = note
        self._mark_dirty(self)

    def count_recheck(self) -> None:
        self.turn.recheck_count += 1
        self._mark_dirty(self)

    def set_merge_notes(self, notes: list[str]) -> None:
        self.turn.merge_notes = notes
        self._mark_dirty(self)

    def record_reported_overlaps(self, keys: Sequence[str]) -> None:
        self.turn.reported_overlaps += keys
        self._mark_dirty(self)

    # Notes in the history

    def replace_spec(self, spec: AgentSpec) -> None:
        """Replace the spec, which makes the identity note outdated. `AgentRegistry.update_spec` stores the spec."""
        self.spec = spec
        self.state.has_identity_note = False
        self._mark_dirty(self)

    def record_instructions(self, instructions_seq: int) -> None:
        """Record that the history includes the instructions of the event `instructions_seq`."""
        self.state.instructions_seq = instructions_seq
        self._mark_dirty(self)

    def record_identity_and_mode_notes(self, is_proactive: bool) -> None:
        """Record that the history has an up-to-date identity note and delegation mode note."""
        self.state.has_identity_note = True
        self.state.notified_proactive_mode = is_proactive
        self._mark_dirty(self)

    def invalidate_identity_note(self) -> None:
        self.state.has_identity_note = False
        self._mark_dirty(self)

    def invalidate_identity_and_mode_notes(self) -> None:
        self.state.has_identity_note = False
        self.state.notified_proactive_mode = None
        self._mark_dirty(self)

    # Remote turns

    def set_activity_id(self, activity_id: str | None) -> None:
        """Set the Temporal activity that runs the turn, and reset the attempt number."""
        self.turn.activity_id = activity_id
        self.turn.attempt = 0
        self._mark_dirty(self)

    def set_attempt(self, attempt: int) -> None:
        """Set the earliest attempt of the Temporal activity that may still write."""
        self.turn.attempt = attempt
        self._mark_dirty(self)
