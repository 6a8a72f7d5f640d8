"""Event types. They are stored as JSON and printed by `ramet exec --json`, so their tags and fields are public.

An event with an `item` holds the only stored copy of that item: histories and mailboxes refer to it by `seq`.
"""

from typing import Literal

from msgspec import Struct

from ramet.conversation.items import Checkpoint, InputItem, Note, Reply, ToolCall, ToolResult, Usage
from ramet.events.agent_spec import ROOT, Activity, AgentSpec, Status
from ramet.events.approvals import ApprovalScope, ApprovalSubject, describe_action
from ramet.events.details import ToolDetails
from ramet.text.encoding import escape_unprintable


class _Event(Struct, kw_only=True, tag_field="type"):
    agent: str = ROOT
    """The path of the agent that the event concerns."""
    seq: int = 0
    """The position in the team's event log: it starts at 1, and has gaps only where a rewind removed events."""
    at: float = 0.0
    """Seconds since the epoch."""


class TeamOpened(_Event, kw_only=True, tag="team_opened"):
    """A process acquired the team's lock and started to run it."""

    team_id: str
    directory: str
    proactive: bool
    budget_tokens: int | None
    budget_usd: float | None


class RunEnded(_Event, kw_only=True, tag="run_ended"):
    """No turn is executing. If some turns are unfinished, `suspended` gives the reason."""

    suspended: str | None
    cost_usd: float | None = None
    """The team's total so far, or None if a price is unknown."""


class ModeChanged(_Event, kw_only=True, tag="mode_changed"):
    """The user switched between proactive and explicit delegation."""

    proactive: bool


class ModelRequest(Struct, frozen=True):
    """A completed model request."""

    agent: str
    model: str
    usage: Usage


class Rewound(_Event, kw_only=True, tag="rewound"):
    """The team went back to just before the user's prompt `prompt_number` or, if `is_redo`, that rewind was undone.

    Earlier events were removed from the log or returned to it, so state derived from them must be built again.
    """

    prompt_number: int
    is_redo: bool = False
    discarded_requests: list[ModelRequest] = []
    """The requests of the removed events. They still count as spent."""


class Notice(_Event, kw_only=True, tag="notice"):
    """A message for the user, such as the reason for a retry."""

    text: str


class InstructionsLoaded(_Event, kw_only=True, tag="instructions_loaded"):
    """AGENTS.md and the skill list were first read, or have changed. Every history refers to the latest such event."""

    item: Note


class AgentCreated(_Event, kw_only=True, tag="agent_created"):
    """The root or a sub-agent was created."""

    spec: AgentSpec


SpecChangeCause = Literal["settings", "goal"]


class AgentChanged(_Event, kw_only=True, tag="agent_changed"):
    """The agent's model or permissions have changed, or the root's goal has."""

    spec: AgentSpec
    cause: SpecChangeCause = "settings"


class TurnQueued(_Event, kw_only=True, tag="turn_queued"):
    """The agent became runnable, and is waiting for a slot."""


class TurnStarted(_Event, kw_only=True, tag="turn_started"):
    """The turn acquired a slot for the first time."""


class TurnEnded(_Event, kw_only=True, tag="turn_ended"):
    """`text` is the answer or the error message. Closing or reopening an idle agent also emits this event."""

    status: Status
    text: str


class ActivityChanged(_Event, kw_only=True, tag="activity_changed"):
    """The agent's turn entered another activity. `detail` describes it for display."""

    activity: Activity
    detail: str = ""


class MessageQueued(_Event, kw_only=True, tag="message_queued"):
    """`item` was added to the agent's mailbox."""

    item: InputItem
    report: str = ""
    """For a result: ramet's summary of the tool calls and file changes of the sender's turn."""
    call_id: str | None = None
    """The sender's tool call that queued the item, if a tool call did."""


class MessagesRead(_Event, kw_only=True, tag="messages_read"):
    """Items moved from the mailbox to the history. `messages` has the `seq` of each `MessageQueued` event."""

    messages: list[int]


class MessagesShown(_Event, kw_only=True, tag="messages_shown"):
    """The model replied to a request that contained these messages, identified as in `MessagesRead`."""

    messages: list[int]


class Noted(_Event, kw_only=True, tag="noted"):
    """ramet appended a note, or the truncated form of a long message, to the history."""

    item: InputItem


class Replied(_Event, kw_only=True, tag="replied"):
    """A model request completed."""

    item: Reply
    model: str
    usage: Usage


class Compacted(_Event, kw_only=True, tag="compacted"):
    """A checkpoint replaced the history. `usage` is that of the summary request, or None if there was none."""

    item: Checkpoint
    model: str
    usage: Usage | None


class ToolStarted(_Event, kw_only=True, tag="tool_started"):
    """A tool call started. A `nested` call comes from a script or from ramet, and is not part of the history."""

    call: ToolCall
    nested: bool = False


class ToolFinished(_Event, kw_only=True, tag="tool_finished"):
    """A tool call returned. A call that an interrupt cancelled may finish without a `ToolStarted`."""

    item: ToolResult
    tool: str
    nested: bool = False
    diff: str = ""
    """The file changes that the call made, as a unified diff."""
    details: ToolDetails | None = None


class ApprovalRequested(_Event, kw_only=True, tag="approval_requested"):
    """The agent asks the user to approve `subject`. The other fields describe it as a command, for display."""

    command: str
    directory: str
    justification: str
    subject: ApprovalSubject | None = None
    offered_rules: tuple[str, ...] = ()
    """What the answer "team" or "always" would allow from now on. If empty, an approval holds once."""

    @property
    def id(self) -> int:
        """The argument for `Team.resolve_approval`. It equals `seq`, and does not change when the team is resumed."""
        return self.seq

    def format_lines(self) -> list[str]:
        """Describe the request in full. A prefix on each line keeps a model's text from imitating other lines."""
        lines = [f"{self.agent} asks to {describe_action(self.subject)}, in {self.directory}"]
        lines += [f"> {line}" for line in self.command.split("\n")]
        if self.justification:
            lines.append(f"Reason: {self.justification}")
        if self.offered_rules:
            lines.append(f"Can be remembered: {', '.join(self.offered_rules)}")
        return [escape_unprintable(line) for line in lines]


class ApprovalAnswered(_Event, kw_only=True, tag="approval_answered"):
    """`request` is the `seq` of the `ApprovalRequested` event."""

    request: int
    approved: bool
    scope: ApprovalScope = "once"
    action: str = "leave the sandbox"

    def describe_action(self) -> str:
        """Return `action` and, if the approval is remembered, for how long."""
        return self.action + {"once": "", "team": ", for this team", "always": ", always"}[self.scope]


class CollabAgentToolCall(_Event, kw_only=True, tag="collab_agent_tool_call"):
    """A collaboration operation started or ended, in Codex's event format. Agents are identified by path."""

    tool: str
    status: Literal["in_progress", "completed", "failed"]
    sender: str
    receivers: list[str]
    prompt: str | None
    agents_states: dict[str, Status]


class SubAgentActivity(_Event, kw_only=True, tag="sub_agent_activity"):
    """A change in a sub-agent's life cycle, in Codex's event format."""

    kind: Literal["started", "interacted", "completed", "interrupted", "failed"]
    thread_id: str


Event = (
    TeamOpened
    | RunEnded
    | ModeChanged
    | Rewound
    | Notice
    | InstructionsLoaded
    | AgentCreated
    | AgentChanged
    | TurnQueued
    | TurnStarted
    | TurnEnded
    | ActivityChanged
    | MessageQueued
    | MessagesRead
    | MessagesShown
    | Noted
    | Replied
    | Compacted
    | ToolStarted
    | ToolFinished
    | ApprovalRequested
    | ApprovalAnswered
    | CollabAgentToolCall
    | SubAgentActivity
)

ItemEvent = InstructionsLoaded | MessageQueued | Noted | Replied | Compacted | ToolFinished
"""An event whose `item` a history can refer to."""


def list_model_requests(event: Event) -> list[ModelRequest]:
    """Return the requests whose usage `event` accounts for."""
    if isinstance(event, Replied | Compacted) and event.usage:
        return [ModelRequest(event.agent, event.model, event.usage)]
    return event.discarded_requests if isinstance(event, Rewound) else []


class Delta(Struct, frozen=True):
    """A fragment of a streaming reply. It is not stored. A `reset` invalidates the agent's earlier fragments."""

    agent: str
    kind: Literal["text", "reasoning", "reset"]
    text: str
