"""Detects, from its usage figures, a server that truncates a long prompt instead of rejecting it.

Token estimates are too rough to be evidence alone, because repetitive text has far fewer tokens than estimated. A count
below the estimate must also have stopped growing, or equal a plausible window size.
"""

from collections.abc import Iterable, Sequence

from ramet.conversation.history import estimate_prefix_tokens
from ramet.conversation.items import Item, Reply
from ramet.providers.protocol import Request
from ramet.text.truncation import estimate_tokens

_WINDOW_STEP_TOKENS = 1024
_WINDOW_TOLERANCE_TOKENS = 8
_MIN_WINDOW_TOKENS = 2048
_MIN_GROWTH_TOKENS = 200
# The largest ratios of the reported count to the estimate that indicate truncation.
_MAX_RATIO_IF_STALLED = 0.8
_MAX_RATIO_IF_WINDOW_SIZE = 0.5


class TruncationDetector:
    """Follows the consecutive requests of one agent."""

    def __init__(self) -> None:
        self._previous_items: Sequence[Item] = ()
        self._previous_token_count = 0
        self._max_token_count = 0

    def detect_window(self, request: Request, input_token_count: int) -> int | None:
        """Return the server's apparent context window if it has truncated `request`, or else None."""
        is_stalled = input_token_count <= self._previous_token_count and self._has_grown(request)
        self._previous_items = request.items
        self._previous_token_count = input_token_count
        self._max_token_count = max(self._max_token_count, input_token_count)
        is_window_size = _is_window_size(input_token_count)
        if not is_stalled and not is_window_size:
            return None
        prefix_token_count = estimate_prefix_tokens(request.prompt_prefix)
        if input_token_count <= prefix_token_count and not (is_stalled and is_window_size):
            return None  # The server reports a constant, or only the tokens that were not cached.
        ratio = input_token_count / (prefix_token_count + _estimate_text_tokens(request.items))
        max_ratio = _MAX_RATIO_IF_STALLED if is_stalled else _MAX_RATIO_IF_WINDOW_SIZE
        return self._max_token_count if ratio < max_ratio else None

    def _has_grown(self, request: Request) -> bool:
        """Return whether `request` is the previous request, followed by a significant amount of text."""
        previous_count = len(self._previous_items)
        if request.items[:previous_count] != self._previous_items:
            return False
        return previous_count > 0 and _estimate_text_tokens(request.items[previous_count:]) >= _MIN_GROWTH_TOKENS


def _is_window_size(token_count: int) -> bool:
    nearest_size = round(token_count / _WINDOW_STEP_TOKENS) * _WINDOW_STEP_TOKENS
    return nearest_size >= _MIN_WINDOW_TOKENS and abs(token_count - nearest_size) <= _WINDOW_TOLERANCE_TOKENS


def _estimate_text_tokens(items: Iterable[Item]) -> int:
    """Images are not counted, because their cost differs widely between models."""
    token_count = 0
    for item in items:
        token_count += estimate_tokens(item.text)
        if isinstance(item, Reply):
            token_count += sum(estimate_tokens(call.arguments) for call in item.calls)
    return token_count
