"""At-least-once delivery of the root's mail to the MCP host.

`Team.read_mail` removes all messages from the mailbox at once and permanently. But a result has a size limit, a call
can be cancelled, and this process can be killed before it responds. Messages are therefore tracked through the team's
events, and count as delivered only after a response that contains them has been written.
"""

import asyncio
import logging
from collections import deque
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ramet.conversation.compaction import truncate_item
from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import Note, UserMessage
from ramet.errors import Refused, StoreError
from ramet.events.agent_spec import ROOT
from ramet.events.types import Event, MessageQueued, MessagesRead, MessagesShown
from ramet.mcp_server.host_binding import HostBinding, save_binding
from ramet.text.truncation import BYTES_PER_TOKEN

if TYPE_CHECKING:
    from ramet.api.team import Team

logger = logging.getLogger(__name__)

MAX_RESULT_BYTES = 24_000
"""Codex truncates a result at 10,000 tokens, and Claude Code at 50,000 characters or 25,000 tokens."""
_MAX_MESSAGE_TOKENS = 20_000 // BYTES_PER_TOKEN
_MAX_RENDERED_MESSAGE_BYTES = 21_000
_BLOCK_OVERHEAD_BYTES = 40
"""The bytes that a host adds to each content block of a result."""
_LATE_CANCELLATION_SECONDS = 10

RequestId = str
"""A JSON-RPC id as a string, because a host may refer to a numeric id by its string form."""


class MailDelivery:
    """Tracks each message to the root through four states: in the mailbox, pending, in flight, and sent."""

    def __init__(self, team: "Team", binding: HostBinding) -> None:
        self._team = team
        self._binding = binding
        self._last_queued_seq = binding.delivered_seq
        self._mailbox_messages: dict[int, MessageQueued] = {}
        self._pending_messages: deque[MessageQueued] = deque()
        """Removed from the mailbox, but not yet in a response."""
        self._in_flight_messages: dict[RequestId, list[MessageQueued]] = {}
        """In a response that has not been written yet."""
        self._sent_messages: dict[RequestId, list[MessageQueued]] = {}
        """In a response that was written less than `_LATE_CANCELLATION_SECONDS` ago."""
        team.subscribe(self._apply_event, after=binding.delivered_seq)

    @property
    def has_pending_messages(self) -> bool:
        """Whether there is undelivered mail that has left the mailbox, so that `Team.wait_agent` would not see it."""
        return bool(self._pending_messages)

    @property
    def undelivered_count(self) -> int:
        return len(self._mailbox_messages) + len(self._pending_messages)

    async def take_blocks(self, request_id: RequestId, max_bytes: int) -> list[str]:
        """Assign the oldest messages that fit in `max_bytes` to the response to `request_id`, and return their text."""
        with suppress(Refused):  # The user has started a turn of the root's own model, from `ramet attach`.
            await self._team.read_mail()
        blocks: list[str] = []
        remaining_bytes = max_bytes
        while self._pending_messages:
            message_blocks = self._render_message(self._pending_messages[0])
            remaining_bytes -= sum(len(block.encode()) + _BLOCK_OVERHEAD_BYTES for block in message_blocks)
            if remaining_bytes < 0:
                break
            blocks += message_blocks
            self._in_flight_messages.setdefault(request_id, []).append(self._pending_messages.popleft())
        return blocks

    def mark_response_written(self, request_id: RequestId) -> None:
        """The messages are retained briefly: if a cancellation crosses the response, the host discards the response."""
        messages = self._in_flight_messages.pop(request_id, None)
        if messages:
            self._sent_messages[request_id] = messages
            loop = asyncio.get_running_loop()
            loop.call_later(_LATE_CANCELLATION_SECONDS, self._sent_messages.pop, request_id, None)
            self._save_delivered_seq()

    def requeue_messages(self, request_id: RequestId) -> None:
        """Make the messages in the response to the cancelled `request_id` pending again."""
        messages = self._in_flight_messages.pop(request_id, None) or self._sent_messages.pop(request_id, None)
        if messages:
            logger.debug("Requeued %d messages of the cancelled request %s", len(messages), request_id)
            self._pending_messages = deque(sorted([*messages, *self._pending_messages], key=lambda event: event.seq))
            self._save_delivered_seq()

    def _apply_event(self, event: Event) -> None:
        if event.agent != ROOT:
            return
        match event:
            case MessageQueued():
                self._mailbox_messages[event.seq] = event
                self._last_queued_seq = event.seq
            case MessagesRead():
                for seq in event.messages:
                    if seq in self._mailbox_messages:
                        self._pending_messages.append(self._mailbox_messages.pop(seq))
            case MessagesShown():  # The root's own model has received them.
                self._pending_messages = deque(
                    message for message in self._pending_messages if message.seq not in event.messages
                )

    def _render_message(self, message: MessageQueued) -> list[str]:
        """Return the message and its work report as blocks, truncated to fit in an otherwise nearly empty result."""
        is_from_user = isinstance(message.item, UserMessage)
        header_notes = [Note("The user has written to you, through ramet:")] if is_from_user else []
        report_notes = [Note(message.report)] if message.report else []
        write_overflow = partial(self._write_overflow_file, f"mail-{message.seq}.txt")
        token_limit = _MAX_MESSAGE_TOKENS
        while True:  # Escaping and multi-byte characters can make the truncated text larger than its token estimate.
            truncated_item = truncate_item(message.item, token_limit, write_overflow)
            blocks = [render_input_item(item) for item in (*header_notes, truncated_item, *report_notes)]
            if len("".join(blocks).encode()) <= _MAX_RENDERED_MESSAGE_BYTES or token_limit == 0:
                return blocks
            token_limit = token_limit * 3 // 4

    def _write_overflow_file(self, file_name: str, text: str) -> str:
        """Return where the host can read the complete `text`."""
        try:
            return str(self._team.write_overflow_file(text, file_name))
        except OSError as error:
            logger.debug("Cannot write the overflow file %s: %s", file_name, error)
            return f"the output of `ramet log {self._team.id}`"

    def _save_delivered_seq(self) -> None:
        undelivered_seqs = [self._last_queued_seq + 1, *self._mailbox_messages]
        for messages in (self._pending_messages, *self._in_flight_messages.values()):
            if messages:
                undelivered_seqs.append(messages[0].seq)
        self._binding = replace(self._binding, delivered_seq=min(undelivered_seqs) - 1)
        try:
            save_binding(self._team.team_directory, self._binding)
        except StoreError as error:  # At worst, a later connection receives some messages again.
            logger.debug("Cannot save the delivery position: %s", error)
