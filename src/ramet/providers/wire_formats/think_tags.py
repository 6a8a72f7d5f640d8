"""Separates a leading `<think>` block from the reply, for servers that leave an open model's reasoning in its text."""

from collections.abc import Callable
from typing import Literal

_OPENING_TAG = "<think>"
_CLOSING_TAG = "</think>"


class ThinkTagSplitter:
    """Passes each text delta to `append_reasoning` or `append_text`. A tag may be split between deltas."""

    def __init__(self, append_reasoning: Callable[[str], None], append_text: Callable[[str], None]) -> None:
        self._append_reasoning = append_reasoning
        self._append_text = append_text
        self._state: Literal["start", "reasoning", "after_reasoning", "text"] = "start"
        self._buffer = ""
        """Text that may be the start of a tag."""

    def append_delta(self, delta: str) -> None:
        if self._state == "text":
            self._append_text(delta)
            return
        self._buffer += delta
        if self._state == "start":
            self._detect_opening_tag()
        if self._state == "reasoning":
            self._detect_closing_tag()
        if self._state == "after_reasoning":
            self._buffer = self._buffer.lstrip()
            if self._buffer:
                self.flush()

    def flush(self) -> None:
        """Pass on the buffered text, and treat every later delta as reply text."""
        append_buffer = self._append_reasoning if self._state == "reasoning" else self._append_text
        if self._buffer:
            append_buffer(self._buffer)
        self._buffer = ""
        self._state = "text"

    def _detect_opening_tag(self) -> None:
        text = self._buffer.lstrip()
        if text.startswith(_OPENING_TAG):
            self._buffer = text.removeprefix(_OPENING_TAG)
            self._state = "reasoning"
        elif not _OPENING_TAG.startswith(text):
            self.flush()

    def _detect_closing_tag(self) -> None:
        reasoning, closing_tag, text = self._buffer.partition(_CLOSING_TAG)
        if closing_tag:
            self._buffer = text
            self._state = "after_reasoning"
        else:
            self._buffer = reasoning[-len(_CLOSING_TAG) :]
            reasoning = reasoning[: -len(_CLOSING_TAG)]
        if reasoning:
            self._append_reasoning(reasoning)
