"""The Textual application: terminal configuration, job control and the ordering of input events."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

import textual.screen
from textual import events
from textual.app import App
from textual.binding import Binding, BindingType

from ramet.tui.input_history import InputHistory
from ramet.tui.main_layout import MainLayout
from ramet.tui.main_screen import MainScreen
from ramet.tui.team_session import TeamSession
from ramet.tui.terminal_driver import TerminalDriver, suspend_process_group
from ramet.tui.widgets.approval_panel import ApprovalPanel
from ramet.tui.widgets.prompt_input import PromptInput

_DRAIN_TIMEOUT_SECONDS = 1
"""A widget that is closing never drains its message queue."""


class RametApp(App[None], inherit_bindings=False):
    """The UI for `session`. `clock` measures the approval delay, and `home` holds the input history."""

    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+z", "suspend_to_shell", priority=True)]

    def __init__(
        self,
        session: TeamSession,
        home: Path,
        initial_prompt: str | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        # Without `ansi_color`, NO_COLOR would convert the terminal's default colours to black.
        super().__init__(TerminalDriver, ansi_color=True)
        # At Textual's 60 frames a second, a key that follows a frame waits for up to two more.
        # `MainScreen` limits the frame rate instead.
        textual.screen.UPDATE_PERIOD = 0.001  # type: ignore[misc]
        self.theme = "ansi-dark"
        self.animation_level = "none"
        main_layout = MainLayout(PromptInput(InputHistory(home / "history.jsonl")), ApprovalPanel(clock))
        self.main_screen = MainScreen(session, main_layout, initial_prompt)

    def get_default_screen(self) -> MainScreen:
        return self.main_screen

    def on_mount(self) -> None:
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh())

    def action_suspend_to_shell(self) -> None:
        with self.suspend():
            suspend_process_group()

    async def on_event(self, event: events.Event) -> None:
        """Handle keys in the order typed, even when a slow connection delivers several at once.

        Textual would run a priority binding while earlier keys are still queued at the focused widget or its ancestors.
        """
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded and not self._is_text_entry(event):
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
                    await self._drain_message_queues()
        await super().on_event(event)

    def _is_text_entry(self, event: events.Event) -> bool:
        """Printable keys stay in order in the input's own queue, and without a drain a burst of them is drawn once."""
        return isinstance(event, events.Key) and event.is_printable and isinstance(self.focused, PromptInput)

    async def _drain_message_queues(self) -> None:
        for widget in (self.focused or self.screen).ancestors_with_self:
            drained = asyncio.Event()
            if widget is not self and widget.call_later(drained.set):
                await drained.wait()
