"""Detects an agent that repeats a step, or a short cycle of steps, with the same results."""

from collections import Counter, deque
from typing import Literal

from ramet.conversation.history import ConversationHistory
from ramet.conversation.items import Reply, ToolResult
from ramet.tools.definition import ResultVariation
from ramet.tools.registry import ToolRegistry

MAX_REPEATED_STEPS = 40
REPETITION_WARNING = (
    "You are repeating the same calls and getting the same results. Try something else, or answer with what blocks "
    "you. If this continues, your turn ends with an error."
)
REPETITION_ERROR = f"It repeated the same tool calls with the same results for {MAX_REPEATED_STEPS} steps."

_WARNING_STEP_COUNTS = (10, 25)
_MAX_CYCLE_LENGTH = 4


class RepetitionDetector:
    """Follows one run of a turn. A step is a reply's tool calls together with their results."""

    def __init__(self, tools: ToolRegistry) -> None:
        self._tools = tools
        self._last_reply: Reply | None = None
        self._recent_hashes: deque[int] = deque(maxlen=_MAX_CYCLE_LENGTH)
        self._repeat_counts: Counter[int] = Counter()
        """For each cycle length, how many consecutive steps equalled the step that many before them."""

    def check_last_step(self, history: ConversationHistory, *, has_new_input: bool) -> Literal["warn", "stop"] | None:
        """Record the last step of `history`, unless it is already recorded, and return the action that it requires."""
        if has_new_input:
            self._repeat_counts.clear()
        step_hash = self._hash_new_step(history)
        if step_hash is None:
            return None
        for cycle_length, earlier_hash in enumerate(self._recent_hashes, start=1):
            if step_hash == earlier_hash:
                self._repeat_counts[cycle_length] += 1
            else:
                self._repeat_counts[cycle_length] = 0
        self._recent_hashes.appendleft(step_hash)
        repeat_count = max(self._repeat_counts.values(), default=0)
        if repeat_count >= MAX_REPEATED_STEPS:
            return "stop"
        return "warn" if repeat_count in _WARNING_STEP_COUNTS else None

    def _hash_new_step(self, history: ConversationHistory) -> int | None:
        if history.last_reply_index is None:
            return None
        reply, *later_items = history.items[history.last_reply_index :]
        if reply is self._last_reply or not isinstance(reply, Reply):
            return None
        self._last_reply = reply
        results = [item for item in later_items if isinstance(item, ToolResult)]
        variations = {call.id: self._get_variation(call.name) for call in reply.calls}
        if all(variations.get(result.call_id) == "wait" and not result.is_error for result in results):
            return None
        calls = tuple((call.name, call.arguments) for call in reply.calls)
        return hash((calls, tuple(result.text for result in results if variations.get(result.call_id) != "volatile")))

    def _get_variation(self, tool_name: str) -> ResultVariation:
        tool = self._tools.get(tool_name)
        return tool.result_variation if tool else "stable"
