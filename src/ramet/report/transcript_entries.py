"""Formats the entries of the transcript projection for the report's Transcript panel."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from ramet.conversation.items import Attachment, Item, Mail, Note, Reply, get_attachments
from ramet.events import types as events
from ramet.events.approvals import describe_action
from ramet.events.calls import describe, format_call_arguments
from ramet.events.transcript import (
    EventEntry,
    MessageEntry,
    ReplyEntry,
    StatusEvent,
    ToolCallEntry,
    Transcript,
    TranscriptEntry,
    describe_rewind,
)
from ramet.report.escaping import truncate_and_escape
from ramet.text.encoding import escape_control_characters
from ramet.text.truncation import truncate_to_line

PageEntryKind = Literal["user", "task", "message", "result", "note", "reasoning", "reply", "call", "notice"]

_MAX_TITLE_CHARS = 100
_MESSAGE_HEADINGS: dict[str, tuple[PageEntryKind, str]] = {
    "USER": ("user", "The user"),
    "NOTE": ("notice", "From ramet"),
    "NEW_TASK": ("task", "Task from"),
    "MESSAGE": ("message", "Message from"),
    "FINAL_ANSWER": ("result", "Result from"),
}
_STOP_REASON_LABELS = {"finished": "", "cut_off": "truncated", "refused": "refused"}


class PageEntry(Struct, kw_only=True, omit_defaults=True, rename="camel"):
    """One transcript entry, as `assets/transcript.js` reads it. Times are timeline milliseconds."""

    seq: int = 0
    time: int | None = None
    kind: PageEntryKind
    title: str
    text: str = ""
    output: str = ""
    """The result of a tool call, or the work summary that accompanies a result message."""
    diff: str = ""
    images: tuple[tuple[str, str], ...] = ()
    """The digest and the name of each image."""
    sender: str = ""
    status: str = ""
    end_time: int | None = None
    """When a message was read, or a tool call returned."""
    failed: bool = False


class PageTranscripts:
    """Collects the formatted transcript of every agent. A message appears at the time that it was queued."""

    def __init__(self) -> None:
        self.entries_by_agent = defaultdict[str, list[PageEntry]](list)
        self.attachments_by_digest: dict[str, Attachment] = {}
        self._transcript = Transcript()
        self._pending_entries: dict[int, PageEntry] = {}
        """Unread messages and calls without a result, by seq."""

    def apply_event(self, event: events.Event, time: int) -> None:
        """Apply `event`, which occurred at `time` on the timeline."""
        for entry in self._transcript.apply_event(event):
            if entry.seq == event.seq:
                self._add_entry(entry, time)
            if isinstance(entry, MessageEntry) and entry.read_at is not None:
                self._complete_entry(entry.seq, time)
            elif isinstance(entry, ToolCallEntry) and entry.result is not None:
                page_entry = self._complete_entry(entry.seq, time)
                page_entry.output = truncate_and_escape(entry.result.text)
                page_entry.diff = truncate_and_escape(entry.diff)
                page_entry.failed = entry.result.is_error
                self._add_images(page_entry, entry.result)

    def _add_entry(self, entry: TranscriptEntry, time: int) -> None:
        for page_entry in _format_entry(entry):
            page_entry.seq = entry.seq
            page_entry.time = time
            page_entry.title = escape_control_characters(page_entry.title)
            page_entry.text = truncate_and_escape(page_entry.text)
            page_entry.output = truncate_and_escape(page_entry.output)
            self.entries_by_agent[entry.agent].append(page_entry)
            if isinstance(entry, MessageEntry):
                self._add_images(page_entry, entry.item)
            if isinstance(entry, MessageEntry | ToolCallEntry):
                self._pending_entries[entry.seq] = page_entry

    def _add_images(self, page_entry: PageEntry, item: Item) -> None:
        for attachment in get_attachments(item):
            self.attachments_by_digest[attachment.digest] = attachment
            page_entry.images += ((attachment.digest, escape_control_characters(attachment.name)),)

    def _complete_entry(self, seq: int, time: int) -> PageEntry:
        page_entry = self._pending_entries.pop(seq)
        page_entry.end_time = time
        page_entry.status = ""
        return page_entry


def _format_entry(entry: TranscriptEntry) -> Iterator[PageEntry]:
    """Yield the page entries for a new `entry`, with unescaped text and without `seq` and `time`."""
    match entry:
        case MessageEntry(item=item):
            kind, title = _MESSAGE_HEADINGS[entry.type]
            sender = item.sender if isinstance(item, Mail) else ""
            yield PageEntry(
                kind=kind, title=title, text=item.text, output=entry.report, sender=sender, status="not read"
            )
        case ReplyEntry():
            yield from _format_reply(entry.reply)
        case ToolCallEntry(call=call):
            yield PageEntry(kind="call", title=describe(call), text=format_call_arguments(call), status="no result")
        case EventEntry():
            page_entry = _format_status_event(entry.event)
            if page_entry is not None:
                yield page_entry


def _format_reply(reply: Reply) -> Iterator[PageEntry]:
    if reply.reasoning.strip():
        title = truncate_to_line(reply.reasoning, _MAX_TITLE_CHARS)
        yield PageEntry(kind="reasoning", title=title, text=reply.reasoning)
    if reply.text.strip():
        title = "Reply" if reply.calls else "Answer"
        yield PageEntry(kind="reply", title=title, text=reply.text, status=_STOP_REASON_LABELS[reply.stop])


def _format_status_event(event: StatusEvent) -> PageEntry | None:
    match event:
        case events.Noted(item=item) | events.InstructionsLoaded(item=item):
            return PageEntry(kind="note", title=truncate_to_line(item.text, _MAX_TITLE_CHARS), text=item.text)
        case events.Notice():
            return _build_notice("Notice", event.text)
        case events.TurnEnded(status="errored"):
            return _build_notice("The turn failed", event.text, failed=True)
        case events.TurnEnded(status="interrupted"):
            return _build_notice("Interrupted")
        case events.TurnEnded(status="shutdown"):
            return _build_notice("Closed")
        case events.RunEnded(suspended=str(reason)):
            return _build_notice("The team was suspended", reason)
        case events.ModeChanged():
            return _build_notice(f"Delegation is now {'proactive' if event.proactive else 'explicit'}")
        case events.Rewound():
            return _build_notice(describe_rewind(event))
        case events.AgentChanged():
            return _build_notice("Settings changed", f"{event.spec.model}, {event.spec.permissions.mode}")
        case events.Compacted():
            notes = (item for item in event.item.items if isinstance(item, Note))
            summaries = [note.text for note in notes if note.topic in ("summary", "transcript")]
            return _build_notice("History compacted", "\n\n".join(summaries))
        case events.ApprovalRequested():
            return _build_notice(
                f"Asked to {describe_action(event.subject)}", f"{event.command}\n\n{event.justification}".strip()
            )
        case events.ApprovalAnswered():
            return _build_notice("Allowed" if event.approved else "Not allowed")
    return None


def _build_notice(title: str, text: str = "", *, failed: bool = False) -> PageEntry:
    return PageEntry(kind="notice", title=title, text=text, failed=failed)
