"""The mutable state of a team, its agents and their turns. `field(name=...)` gives a field's stored JSON key."""

from typing import Literal

from msgspec import Struct, field

from ramet.conversation.items import InputItem, Usage
from ramet.events.agent_spec import JsonSchema, Status

ToolSet = Literal["v2", "v1"]


class TeamState(Struct, kw_only=True):
    id: str
    directory: str
    tool_set: ToolSet = "v2"
    proactive: bool = False
    instructions_seq: int | None = field(default=None, name="instructions")
    """The latest `InstructionsLoaded` event."""
    request_count: int = field(default=0, name="requests")
    """Model requests since the user's last prompt."""
    spawn_count: int = field(default=0, name="spawns")
    """Agents spawned since the user's last prompt."""
    usage: Usage = Usage()
    limits: dict[str, int | float] = {}
    """The `[agents]` limits that were passed explicitly to a run of this team, rather than set in a settings file."""


class ApprovalRecord(Struct, eq=False, omit_defaults=True):
    """An approval request of a turn's current call, and its answer."""

    request_seq: int
    """The `ApprovalRequested` event."""
    action: str
    is_durable: bool
    """Whether the call has had no effect yet, so that it can run again after a restart and use the answer."""
    is_deferred: bool = False
    """Whether a run without an approver has left the request for the user."""
    is_approved: bool | None = None
    """None while the request is pending."""
    denial_reason: str = ""


class TurnState(Struct, kw_only=True, omit_defaults=True):
    """The state of a turn that has not ended."""

    queued_at: float
    has_started: bool = field(default=False, name="started")
    has_read_mail: bool = field(default=False, name="has_read")
    """Whether the mail that triggered the turn has moved to the history."""
    running_call_id: str | None = field(default=None, name="running_call")
    """A call without a result that may already have had effects outside the database."""
    approvals: list[ApprovalRecord] = []
    unacknowledged_message_seqs: list[int] = field(default_factory=list, name="unshown")
    """The messages that were read since the model's last reply."""
    request_count: int = 0
    """The model's replies in this turn, excluding summaries."""
    call_count: int = field(default=0, name="calls")
    failed_call_count: int = field(default=0, name="failed_calls")
    deadlocked_wait_count: int = field(default=0, name="futile_waits")
    """Consecutive waits that ended because no agent could send mail."""
    fix_attempt_count: int = field(default=0, name="fix_attempts")
    """How often the agent's answer was rejected in this turn."""
    had_conflict: bool = False
    """Whether the merge queue has changed the agent's worktree in this turn."""
    has_restored_changes: bool = False
    """Whether the merge queue has restored changes that a conflict resolution dropped."""
    pending_rebase_note: str = ""
    """Describes a rebase that the model has not been told of. It is shown only if the check fails after it."""
    recheck_count: int = 0
    """How often the merge queue has rebased the worktree and repeated the check without a model request."""
    merge_notes: list[str] = []
    """Clauses about the completed merge, for the parent."""
    earlier_answers: list[str] = []
    """The answers that a check or the merge queue rejected. The parent receives them with the last answer."""
    reported_overlaps: list[str] = []
    """One key for each pair of a file and another author whose overlapping edits the agent has been shown."""
    activity_id: str | None = field(default=None, name="placement")
    """On a cluster, the Temporal activity that runs the turn."""
    attempt: int = 0
    """The earliest attempt of that activity that may still write."""


class Delegation(Struct, frozen=True, omit_defaults=True):
    """Identifies the task that a child received from `ask` or `map`, so that a repeated call can take its answer."""

    identity: str
    """A digest of the task's options, and of its key or else its message."""
    message_digest: str | None = None
    """Set only for a task that has a key."""
    has_returned: bool = False
    """Whether a call has returned the answer."""


class AgentState(Struct, kw_only=True, omit_defaults=True):
    status: Status = "pending_init"
    answer: str = ""
    """The last turn's answer or error message."""
    status_before_close: Status | None = field(default=None, name="closed_as")
    """Set only while the agent is closed."""
    turn: TurnState | None = None
    requesters: list[str] = field(default_factory=list, name="askers")
    """The senders of the tasks that the agent has not yet fully answered."""
    wake_after_seq: int = field(default=0, name="wakes_after")
    """Mail that was queued at or before this event does not start a turn."""
    instructions_seq: int | None = field(default=None, name="instructions")
    """The latest `InstructionsLoaded` event in the agent's history."""
    has_identity_note: bool = field(default=False, name="knows_itself")
    """Whether the history contains an up-to-date identity note."""
    notified_proactive_mode: bool | None = field(default=None, name="told_proactive")
    """The delegation mode that the history last stated, or None if it states none."""
    output_schema: JsonSchema | None = None
    running_commands: list[str] = field(default_factory=list, name="commands")
    """The commands that were reported to the agent as still running."""
    collected_task_seq: int | None = field(default=None, name="collected_task")
    """If a script or a program takes the agent's answer as a return value, the event that queued its first task."""
    delegation: Delegation | None = None
    pending_dependencies: tuple[str, ...] = ()
    """`AgentSpec.after`, until the answers of those agents have been delivered."""


DeliveryKind = Literal["task", "message", "result", "copy"]
"""The effect of a mailbox entry on its recipient.

| Kind    | Idle recipient                     | Recipient that waits for all children |
|---------|------------------------------------|---------------------------------------|
| task    | wakes                              | the wait ends                         |
| message | stays idle                         | the wait ends                         |
| result  | wakes when no descendant is active | the wait continues                    |
| copy    | stays idle                         | the wait continues                    |
"""


class MailboxEntry(Struct, frozen=True):
    """One unread message."""

    seq: int
    """The `MessageQueued` event that holds `item` and `report`."""
    item: InputItem
    delivery_kind: DeliveryKind
    requester: str | None = None
    """For a task, the recipient of the answer."""
    report: str = ""
