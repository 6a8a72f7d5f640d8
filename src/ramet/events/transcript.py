"""Derives transcript entries from events, for the terminal UI, the HTML report and `ramet log`.

Entries hold raw data. Ordering, wording, truncation and escaping are the front end's responsibility.
"""

from collections import defaultdict
from typing import Literal

from msgspec import Struct

from ramet.conversation.items import InputItem, Mail, MailType, Reply, ToolCall, ToolResult, UserMessage
from ramet.events import types as events
from ramet.events.details import ToolDetails

StatusEvent = (
    events.Noted
    | events.InstructionsLoaded
    | events.Notice
    | events.TurnEnded
    | events.RunEnded
    | events.ModeChanged
    | events.Rewound
    | events.AgentChanged
    | events.Compacted
    | events.ApprovalRequested
    | events.ApprovalAnswered
)
"""An event that forms a transcript entry by itself."""


class _Entry(Struct, kw_only=True):
    """`seq`, `agent` and `at` are those of the event that created the entry."""

    seq: int
    agent: str
    at: float


class MessageEntry(_Entry, kw_only=True):
    """An item in the mailbox of `agent`."""

    item: InputItem
    report: str = ""
    read_at: float | None = None
    """None while the message is unread."""

    @property
    def type(self) -> MailType | Literal["USER", "NOTE"]:
        if isinstance(self.item, Mail):
            return self.item.type
        return "USER" if isinstance(self.item, UserMessage) else "NOTE"

    @property
    def sender(self) -> str:
        """An agent path, `"user"` or `"ramet"`."""
        if isinstance(self.item, Mail):
            return self.item.sender
        return "user" if isinstance(self.item, UserMessage) else "ramet"


class ReplyEntry(_Entry, kw_only=True):
    """A model reply. Each of its calls gets a `ToolCallEntry` when it starts."""

    reply: Reply


class ToolCallEntry(_Entry, kw_only=True):
    """A tool call, with its result once it has finished."""

    call: ToolCall
    is_nested: bool = False
    has_started: bool = True
    """False if only the result was applied. `call.arguments` is then empty."""
    result: ToolResult | None = None
    diff: str = ""
    details: ToolDetails | None = None
    finished_at: float | None = None


class EventEntry(_Entry, kw_only=True):
    event: StatusEvent


TranscriptEntry = MessageEntry | ReplyEntry | ToolCallEntry | EventEntry


def describe_rewind(event: events.Rewound) -> str:
    if event.is_redo:
        return f"Undid the rewind to before prompt {event.prompt_number}"
    return f"Rewound to before prompt {event.prompt_number}"


class Transcript:
    """An incremental projection of the events of one agent or of a whole team.

    It retains only unread messages and unfinished calls, and may start at any point in the log.
    """

    def __init__(self) -> None:
        self._unread_messages: dict[int, MessageEntry] = {}
        self._open_calls_by_agent: defaultdict[str, dict[str, ToolCallEntry]] = defaultdict(dict)

    def apply_event(self, event: events.Event) -> list[TranscriptEntry]:
        """Return the entries that `event` creates or updates.

        An entry is new if its `seq` equals `event.seq`. Otherwise it is an object that an earlier call returned, and
        that has been updated in place.
        """
        match event:
            case events.MessageQueued():
                return [self._add_message(event)]
            case events.MessagesRead():
                return self._mark_messages_read(event)
            case events.Replied():
                return [ReplyEntry(seq=event.seq, agent=event.agent, at=event.at, reply=event.item)]
            case events.ToolStarted():
                return [self._start_call(event)]
            case events.ToolFinished():
                return [self._finish_call(event)]
            case events.TurnEnded():
                self._discard_nested_calls(event.agent)
            case events.AgentChanged(cause="goal"):  # A `Notice` describes the change.
                return []
        if isinstance(event, StatusEvent):
            return [EventEntry(seq=event.seq, agent=event.agent, at=event.at, event=event)]
        return []

    def _add_message(self, event: events.MessageQueued) -> MessageEntry:
        entry = MessageEntry(seq=event.seq, agent=event.agent, at=event.at, item=event.item, report=event.report)
        self._unread_messages[event.seq] = entry
        return entry

    def _mark_messages_read(self, event: events.MessagesRead) -> list[TranscriptEntry]:
        entries: list[TranscriptEntry] = []
        for seq in event.messages:
            entry = self._unread_messages.pop(seq, None)
            if entry is not None:
                entry.read_at = event.at
                entries.append(entry)
        return entries

    def _start_call(self, event: events.ToolStarted) -> ToolCallEntry:
        """A call that was suspended starts a second time, and keeps its first entry."""
        entry = ToolCallEntry(seq=event.seq, agent=event.agent, at=event.at, call=event.call, is_nested=event.nested)
        return self._open_calls_by_agent[event.agent].setdefault(event.call.id, entry)

    def _finish_call(self, event: events.ToolFinished) -> ToolCallEntry:
        entry = self._open_calls_by_agent[event.agent].pop(event.item.call_id, None)
        if entry is None:
            call = ToolCall(event.item.call_id, event.tool, "")
            entry = ToolCallEntry(
                seq=event.seq, agent=event.agent, at=event.at, call=call, is_nested=event.nested, has_started=False
            )
        entry.result = event.item
        entry.diff = event.diff
        entry.details = event.details
        entry.finished_at = event.at
        return entry

    def _discard_nested_calls(self, agent: str) -> None:
        """A nested call that its turn abandoned never finishes, and a later turn may reuse its id."""
        open_calls = self._open_calls_by_agent[agent]
        for call_id, entry in list(open_calls.items()):
            if entry.is_nested:
                del open_calls[call_id]
