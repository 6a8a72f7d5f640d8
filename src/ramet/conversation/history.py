"""One agent's history, in the form that is sent to its model."""

from collections import deque
from collections.abc import Iterable

import msgspec

from ramet.conversation.items import (
    Attachment,
    Checkpoint,
    Item,
    Mail,
    PromptPrefix,
    Reply,
    ToolCall,
    ToolResult,
    get_attachments,
)
from ramet.text.truncation import BYTES_PER_TOKEN, estimate_tokens

HistoryEntry = Item | Checkpoint

# Estimated tokens of framing around the text of each kind of item.
_REPLY_OVERHEAD_TOKENS = 4
_CALL_OVERHEAD_TOKENS = 12
_MAIL_OVERHEAD_TOKENS = 18
_ITEM_OVERHEAD_TOKENS = 6

TOKENS_PER_ATTACHMENT = 1500
"""Approximately what providers charge for a large image. The next reported usage corrects the estimate."""


def estimate_item_tokens(item: Item) -> int:
    """Estimate how many tokens `item` adds to a request."""
    token_count = estimate_tokens(item.text)
    if isinstance(item, Reply):
        call_token_count = sum(_CALL_OVERHEAD_TOKENS + estimate_tokens(call.arguments) for call in item.calls)
        return token_count + _REPLY_OVERHEAD_TOKENS + call_token_count
    token_count += TOKENS_PER_ATTACHMENT * len(get_attachments(item))
    if isinstance(item, Mail):
        return token_count + _MAIL_OVERHEAD_TOKENS + estimate_tokens(item.sender + item.recipient)
    return token_count + _ITEM_OVERHEAD_TOKENS


def estimate_prefix_tokens(prefix: PromptPrefix) -> int:
    return len(msgspec.json.encode(prefix)) // BYTES_PER_TOKEN


class ConversationHistory:
    """An append-only history. A checkpoint replaces `items`, but removes no stored entry."""

    __slots__ = (
        "attachments",
        "entry_count",
        "items",
        "last_reply_index",
        "pending_calls",
        "shared_prefix_length",
        "token_count",
    )

    def __init__(self, inherited_items: Iterable[Item] = (), entry_count: int = 0) -> None:
        self.entry_count = entry_count
        """The number of entries appended for this agent, including those before a checkpoint, excluding inherited."""
        self._reset_items(inherited_items)
        self.shared_prefix_length = len(self.items)
        """The number of leading items that other agents' requests also contain."""

    def append_entry(self, entry: HistoryEntry) -> None:
        self.entry_count += 1
        if isinstance(entry, Checkpoint):
            self._reset_items(entry.items)
            self.shared_prefix_length = 0
        else:
            self._add_item(entry)

    @property
    def incomplete_item_count(self) -> int:
        """The number of trailing items from the last reply onward if that reply has pending calls, or else 0."""
        if not self.pending_calls:
            return 0
        return len(self.items) - (self.last_reply_index or 0)

    def _reset_items(self, items: Iterable[Item]) -> None:
        self.items: list[Item] = []
        self.attachments: tuple[Attachment, ...] = ()
        """The attachments of all of `items`."""
        self.token_count = 0
        """An estimate, which the provider's reported usage replaces after each reply."""
        self.last_reply_index: int | None = None
        self.pending_calls: deque[ToolCall] | tuple[()] = ()
        """The calls of the last reply that have no result yet. An empty tuple saves the memory of an empty deque."""
        for item in items:
            self._add_item(item)

    def _add_item(self, item: Item) -> None:
        if isinstance(item, Reply):
            self.last_reply_index = len(self.items)
            self.pending_calls = deque(item.calls) if item.calls else ()
        elif isinstance(item, ToolResult) and self.pending_calls:
            self.pending_calls.popleft()
        self.items.append(item)
        self.attachments += get_attachments(item)
        self.token_count += estimate_item_tokens(item)
