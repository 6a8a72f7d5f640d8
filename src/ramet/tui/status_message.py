"""The temporary message above the input that responds to the user's last action."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.style import Style

from ramet.tui.rendering.styled_text import DIM, PLAIN, WARNING, Span

_DEFAULT_TIMEOUT_SECONDS = 3


class StatusMessage:
    """Holds at most one message in `current`, and calls `on_change` whenever that changes."""

    def __init__(self, on_change: Callable[[], None]) -> None:
        self.current: Span | None = None
        self._on_change = on_change

    def show_text(self, text: str, style: Style = PLAIN, timeout_seconds: float = _DEFAULT_TIMEOUT_SECONDS) -> None:
        message = (text, style)
        self._set_message(message)
        asyncio.get_running_loop().call_later(timeout_seconds, self._clear_if_current, message)

    @contextmanager
    def show_progress(self, text: str) -> Iterator[None]:
        """Show `text` during a block that waits for the team's process, which can be busy or starting."""
        message = (text, DIM)
        self._set_message(message)
        try:
            yield
        finally:
            self._clear_if_current(message)

    def request_confirmation(self, prompt: str) -> bool:
        """Return True if `prompt` is still displayed, so that the user has repeated the key. Otherwise display it."""
        if self.current == (prompt, WARNING):
            self.clear_message()
            return True
        self.show_text(prompt, WARNING)
        return False

    def clear_message(self) -> None:
        self._set_message(None)

    def _set_message(self, message: Span | None) -> None:
        self.current = message
        self._on_change()

    def _clear_if_current(self, message: Span) -> None:
        if self.current is message:  # A later message with equal text has its own timeout.
            self.clear_message()
