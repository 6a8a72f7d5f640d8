"""`ramet log`: formats a team's messages, or one agent's transcript."""

import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import click
from msgspec import Struct

from ramet.api.stored_team import StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.cli import console, options
from ramet.cli.team_arguments import add_team_argument
from ramet.conversation.attachments import format_text_with_labels
from ramet.events import types as events
from ramet.events.agent_spec import ROOT
from ramet.events.approvals import describe_action
from ramet.events.lines import encode_event_line
from ramet.events.transcript import (
    EventEntry,
    MessageEntry,
    ReplyEntry,
    ToolCallEntry,
    Transcript,
    TranscriptEntry,
    describe_rewind,
)
from ramet.text.encoding import encode_json_line, escape_control_characters
from ramet.text.formatting import format_duration
from ramet.text.truncation import truncate_to_line

_POLL_INTERVAL_SECONDS = 0.1
_MAX_TOOL_NAME_CHARS = 80
_INDENT = "    "


@click.command("log")
@add_team_argument("[AGENT]")
@options.directory_option
@click.option("-f", "--follow", is_flag=True, help="Print new entries until the team's process exits.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON line for each message, or each event of AGENT.")
def show_log(team_directory: TeamDirectory, agent: str | None, follow: bool, as_json: bool) -> None:
    """Show all tasks and messages, or one agent's transcript."""
    with StoredTeam(team_directory) as stored_team:
        agent_path = None if agent is None else stored_team.resolve_agent_path(agent)
        formatter = _LogFormatter(is_full_transcript=agent_path is not None)
        for batch in _read_event_batches(stored_team, agent_path, follow):
            if not as_json:
                console.print_lines(formatter.format_text(batch))
            elif agent_path is None:
                console.print_lines(formatter.format_json(batch))
            else:
                console.print_lines(map(encode_event_line, batch))


def _read_event_batches(
    stored_team: StoredTeam, agent_path: str | None, follow: bool
) -> Iterator[Iterable[events.Event]]:
    """Yield the stored events and, with `follow`, new ones. It polls the database, so the team needs no socket."""
    previous_seq = 0
    while True:
        expects_more_events = follow and stored_team.is_live
        last_seq = stored_team.last_seq
        yield stored_team.events(previous_seq, last_seq, agent=agent_path)
        if not expects_more_events:
            return
        previous_seq = last_seq
        time.sleep(_POLL_INTERVAL_SECONDS)


class _MessageRecord(Struct):
    """A message, or the root's answer to the user. The field names are the keys of the JSON output."""

    seq: int
    type: str
    sender: str
    recipient: str
    text: str
    queued_at: float
    read_at: float | None = None


class _LogBlock(NamedTuple):
    """A heading line and its indented text."""

    at: float
    heading: str
    text: str = ""


class _LogFormatter:
    """Formats successive batches of events. A message that was printed as unread is reported again once it is read."""

    def __init__(self, *, is_full_transcript: bool) -> None:
        self._is_full_transcript = is_full_transcript
        self._transcript = Transcript()
        self._last_seq = 0
        self._last_date = ""

    def format_json(self, batch: Iterable[events.Event]) -> Iterator[str]:
        read_messages, new_rows = self._apply_batch(batch)
        return map(encode_json_line, [*read_messages, *new_rows])

    def format_text(self, batch: Iterable[events.Event]) -> Iterator[str]:
        read_messages, new_rows = self._apply_batch(batch)
        for message in read_messages:
            heading = f"#{message.seq} to {message.recipient}  {_format_read_status(message)}"
            yield from self._format_block(_LogBlock(message.read_at or 0, heading))
        for row in new_rows:
            yield from self._format_block(_build_message_block(row) if isinstance(row, _MessageRecord) else row)

    def _apply_batch(
        self, batch: Iterable[events.Event]
    ) -> tuple[list[_MessageRecord], list[_MessageRecord | _LogBlock]]:
        """Return the messages of earlier batches that `batch` marks as read, and the new rows."""
        printed_seq = self._last_seq
        read_entries: list[MessageEntry] = []
        rows: list[MessageEntry | _MessageRecord | _LogBlock] = []
        for event in batch:
            self._last_seq = event.seq
            for entry in self._transcript.apply_event(event):
                if not isinstance(entry, MessageEntry):
                    rows += _build_blocks(entry, event.at) if self._is_full_transcript else _build_root_answers(entry)
                elif entry.seq == event.seq:
                    rows.append(entry)
                elif entry.seq <= printed_seq:
                    read_entries.append(entry)
        # Messages are converted last, because a later event of the same batch can set their `read_at`.
        new_rows = [_build_message_record(row) if isinstance(row, MessageEntry) else row for row in rows]
        return [_build_message_record(entry) for entry in read_entries], new_rows

    def _format_block(self, block: _LogBlock) -> Iterator[str]:
        """Only dates and headings start in the first column, so message text cannot forge a heading."""
        date = time.strftime("%F", time.localtime(block.at))
        if date != self._last_date:
            self._last_date = date
            yield date
        yield f"{_format_time(block.at)}  {block.heading}".rstrip()
        text = escape_control_characters(block.text).strip("\n")
        if text:
            yield _INDENT + text.replace("\n", f"\n{_INDENT}")


def _build_message_record(entry: MessageEntry) -> _MessageRecord:
    text = format_text_with_labels(entry.item)
    return _MessageRecord(entry.seq, entry.type, entry.sender, entry.agent, text, entry.at, entry.read_at)


def _build_root_answers(entry: TranscriptEntry) -> Iterator[_MessageRecord]:
    """If `entry` ends a turn of the root, yield its answer or error as a message to the user."""
    match entry:
        case EventEntry(event=events.TurnEnded() as event) if event.agent == ROOT and event.text:
            message_type = "ANSWER" if event.status == "completed" else "ERROR"
            yield _MessageRecord(event.seq, message_type, ROOT, "user", event.text, event.at)


def _build_message_block(message: _MessageRecord) -> _LogBlock:
    heading = f"#{message.seq} {message.type}  {message.sender} -> {message.recipient}  {_format_read_status(message)}"
    return _LogBlock(message.queued_at, heading, message.text)


def _build_blocks(entry: TranscriptEntry, at: float) -> Iterator[_LogBlock]:
    """Yield the blocks for an entry that was added or updated at the time `at`."""
    match entry:
        case ReplyEntry(reply=reply):
            if reply.reasoning:
                yield _LogBlock(at, "reasoning", reply.reasoning)
            if reply.text:
                yield _LogBlock(at, "reply", reply.text)
        case ToolCallEntry(call=call, result=result):
            tool_name = truncate_to_line(call.name, _MAX_TOOL_NAME_CHARS)
            if result is None:
                yield _LogBlock(at, f"calls {tool_name}", call.arguments)
            else:
                yield _LogBlock(at, f"{tool_name} {'fails' if result.is_error else 'returns'}", result.text)
        case EventEntry(event=events.Noted(item=item)):
            yield _LogBlock(at, "note from ramet", item.text)
        case EventEntry(event=events.Rewound() as event):
            yield _LogBlock(at, describe_rewind(event).lower())
        case EventEntry(event=events.Compacted()):
            yield _LogBlock(at, "history compacted")
        case EventEntry(event=events.ApprovalRequested(command=command, subject=subject)):
            yield _LogBlock(at, f"approval requested to {describe_action(subject)}", command)
        case EventEntry(event=events.ApprovalAnswered(approved=approved)):
            yield _LogBlock(at, "approval granted" if approved else "approval denied")
        case EventEntry(event=events.Notice(text=text)):
            yield _LogBlock(at, "notice", text)
        case EventEntry(event=events.TurnEnded(status=status, text=text)):
            yield _LogBlock(at, f"turn {status}", "" if status == "completed" else text)


def _format_read_status(message: _MessageRecord) -> str:
    if message.read_at is None:
        return "" if message.recipient == "user" else "unread"
    delay_seconds = max(0, message.read_at - message.queued_at)
    return f"read {_format_time(message.read_at)} (+{format_duration(delay_seconds)})"


def _format_time(timestamp: float) -> str:
    return time.strftime("%T", time.localtime(timestamp))
