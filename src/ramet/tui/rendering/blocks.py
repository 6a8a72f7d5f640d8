"""Converts the entries of the transcript projection to display blocks.

A block is the unit of layout, scrolling and folding. Blocks are immutable, so their rendered lines can be cached.
"""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ramet.conversation.items import Mail, Note, ToolCall, ToolResult, UserMessage
from ramet.events import types as events
from ramet.events.details import ToolDetails
from ramet.events.transcript import (
    EventEntry,
    MessageEntry,
    ReplyEntry,
    StatusEvent,
    ToolCallEntry,
    Transcript,
    describe_rewind,
)
from ramet.tui.rendering.markdown_chunks import split_markdown

Severity = Literal["debug", "info", "warning", "error"]
"""A `debug` notice is displayed only when the transcript is unfolded."""


class MarkdownBlock(Struct, frozen=True):
    """One chunk of a reply."""

    text: str
    is_first: bool = False
    is_continuation: bool = False


class ReasoningBlock(Struct, frozen=True):
    text: str
    is_streaming: bool = False


class MessageBlock(Struct, frozen=True):
    seq: int
    item: UserMessage | Mail
    is_unread: bool = False


class ToolCallBlock(Struct, frozen=True):
    seq: int
    call: ToolCall
    is_nested: bool = False
    follows_call: bool = False
    """Whether the previous block is also a call. Consecutive calls have no blank line between them."""
    result: ToolResult | None = None
    diff: str = ""
    details: ToolDetails | None = None


class NoticeBlock(Struct, frozen=True):
    """Text from ramet itself."""

    text: str
    severity: Severity = "info"


Block = MarkdownBlock | ReasoningBlock | MessageBlock | ToolCallBlock | NoticeBlock


class TranscriptBlocks:
    """The blocks of one agent's transcript.

    A block in `blocks` can be replaced but never changes its index, so an index is a stable scroll position.
    """

    def __init__(self, initial_events: Iterable[events.Event] = ()) -> None:
        self.blocks: list[Block] = []
        self.unread_messages: dict[int, MessageBlock] = {}
        """By seq. A message moves to `blocks` when the agent reads it, which is its position in the conversation."""
        self.last_reply_text = ""
        self._transcript = Transcript()
        self._open_call_indexes: dict[int, int] = {}
        """The index in `blocks` of each call without a result, by seq."""
        for event in initial_events:
            self.apply_event(event)

    def apply_event(self, event: events.Event) -> None:
        for entry in self._transcript.apply_event(event):
            match entry:
                case MessageEntry():
                    self._apply_message(entry)
                case ReplyEntry(reply=reply):
                    self.blocks += build_reply_blocks(reply.text, reply.reasoning)
                    self.last_reply_text = reply.text or self.last_reply_text
                case ToolCallEntry():
                    self._apply_tool_call(entry)
                case EventEntry():
                    notice = _build_notice(entry.event)
                    if notice is not None:
                        self.blocks.append(notice)

    def _apply_message(self, entry: MessageEntry) -> None:
        is_unread = entry.read_at is None
        if isinstance(entry.item, Note):
            if is_unread:
                self.blocks.append(NoticeBlock(entry.item.text, "debug"))
        elif is_unread:
            self.unread_messages[entry.seq] = MessageBlock(entry.seq, entry.item, is_unread=True)
        else:
            del self.unread_messages[entry.seq]
            self.blocks.append(MessageBlock(entry.seq, entry.item))

    def _apply_tool_call(self, entry: ToolCallEntry) -> None:
        if entry.seq not in self._open_call_indexes:
            follows_call = bool(self.blocks) and isinstance(self.blocks[-1], ToolCallBlock)
            self._open_call_indexes[entry.seq] = len(self.blocks)
            self.blocks.append(ToolCallBlock(entry.seq, entry.call, entry.is_nested, follows_call))
        if entry.result is not None:
            index = self._open_call_indexes.pop(entry.seq)
            block = self.blocks[index]
            self.blocks[index] = replace(block, result=entry.result, diff=entry.diff, details=entry.details)


def build_reply_blocks(text: str, reasoning: str = "") -> list[Block]:
    blocks: list[Block] = []
    if reasoning.strip():
        blocks.append(ReasoningBlock(reasoning))
    if text.strip():
        for index, chunk in enumerate(split_markdown(text)):
            blocks.append(MarkdownBlock(chunk.text, is_first=index == 0, is_continuation=chunk.is_continuation))
    return blocks


def _build_notice(event: StatusEvent) -> NoticeBlock | None:
    """Return None for an event that the UI displays elsewhere, or not at all."""
    match event:
        case events.Notice():
            return NoticeBlock(event.text, "warning")
        case events.TurnEnded(status="errored"):
            return NoticeBlock(event.text, "error")
        case events.TurnEnded(status="interrupted"):
            return NoticeBlock("Interrupted.", "warning")
        case events.TurnEnded(status="shutdown"):
            return NoticeBlock("Closed.")
        case events.ApprovalAnswered():
            return NoticeBlock(f"{'Allowed' if event.approved else 'Not allowed'} to {event.describe_action()}.")
        case events.Compacted():
            return NoticeBlock("The history was compacted: the model now has a summary of the transcript above.")
        case events.ModeChanged(proactive=True):
            return NoticeBlock("Proactive: agents delegate whenever it helps.")
        case events.ModeChanged():
            return NoticeBlock("Explicit: agents delegate only when asked to.")
        case events.Rewound():
            return NoticeBlock(f"{describe_rewind(event)}.")
        case events.AgentChanged(spec=spec):
            return NoticeBlock(f"Settings changed: {spec.model}, {spec.permissions.mode}.")
        case events.Noted(item=Note(text)):
            return NoticeBlock(text, "debug")
    return None
