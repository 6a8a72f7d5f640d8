"""Selects the items of a request that end a cached prompt prefix.

Providers allow four marks. One follows the system prompt and the tools, and up to three are in the history.
"""

from collections.abc import Sequence

from msgspec import Struct

from ramet.conversation.items import Item, Reply
from ramet.providers.protocol import Request
from ramet.providers.wire_formats.json_encoding import JsonObject
from ramet.settings.providers import CacheMarks

CACHE_MARK_FIELDS: dict[CacheMarks, JsonObject] = {
    "none": {},
    "openai": {"prompt_cache_breakpoint": {"mode": "explicit"}},
    "anthropic": {"cache_control": {"type": "ephemeral"}},
}
"""The fields that mark a content part, by the value of the `cache_marks` setting."""
LONG_CACHE_MARK_FIELDS: JsonObject = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
"""Anthropic's mark for a one-hour cache. Its default is five minutes."""


class CacheMarkPlan(Struct, frozen=True):
    """Indexes into `Request.items`. None of them refers to a `Reply`."""

    marked_indexes: set[int] = set()
    """The items that have a mark in this request."""
    upcoming_indexes: set[int] = set()
    """The items that will have a mark in the agent's next request."""
    expired_indexes: set[int] = set()
    """The items that the agent will not mark again, excluding those that it shares with other agents."""


def plan_cache_marks(request: Request, style: CacheMarks) -> CacheMarkPlan:
    """Mark the fork point, the end of the previous request and the end of this request."""
    if style == "none":
        return CacheMarkPlan()
    items = request.items
    previous_length = _find_previous_request_length(items, len(items))
    older_length = _find_previous_request_length(items, previous_length)
    upcoming_indexes = _find_mark_indexes(items, len(items))
    marked_indexes = _find_mark_indexes(items, min(request.shared, len(items)), previous_length)
    # OpenAI marks the end of a request implicitly.
    if style == "anthropic":
        marked_indexes |= upcoming_indexes
    older_indexes = _find_mark_indexes(items, older_length) - marked_indexes
    expired_indexes = {index for index in older_indexes if index >= request.shared}
    return CacheMarkPlan(marked_indexes, upcoming_indexes, expired_indexes)


def _find_previous_request_length(items: Sequence[Item], length: int) -> int:
    """Return the number of items before the last reply in `items[:length]`, or 0 if there is no reply."""
    for index in range(length - 1, 0, -1):
        if isinstance(items[index], Reply):
            return index
    return 0


def _find_mark_indexes(items: Sequence[Item], *prefix_lengths: int) -> set[int]:
    """Return the last markable index of each prefix. Replies are skipped: some of their parts cannot be marked."""
    indexes = set()
    for length in prefix_lengths:
        for index in range(length - 1, -1, -1):
            if not isinstance(items[index], Reply):
                indexes.add(index)
                break
    return indexes
