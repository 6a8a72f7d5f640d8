"""The multi-line input for prompts and slash commands."""

import re
from dataclasses import dataclass
from typing import ClassVar

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.widgets import TextArea

from ramet.text.encoding import escape_control_characters
from ramet.tui.input_history import InputHistory

_MAX_INLINE_LINES = 30
_MAX_INLINE_CHARS = 3000
_PLACEHOLDER_PATTERN = re.compile(r"\[text \d+: [\d,]+ \w+\]")


class PromptInput(TextArea):
    """Inserted text that is long or has control characters is displayed as a placeholder, and submitted unchanged."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "submit"),
        Binding("ctrl+j,shift+enter,alt+enter", "insert_newline"),
        Binding("up", "cursor_up_or_history"),
        Binding("down", "cursor_down_or_history"),
        Binding("ctrl+d", "delete_or_quit"),
        Binding("ctrl+underscore", "undo"),
        Binding("alt+b,alt+left", "cursor_word_left"),
        Binding("alt+f,alt+right", "cursor_word_right"),
    ]

    @dataclass
    class Submitted(Message):
        text: str

    class QuitRequested(Message):
        """The user pressed ctrl+d in the empty input, which means end of input, as in a shell."""

    def __init__(self, input_history: InputHistory) -> None:
        super().__init__(highlight_cursor_line=False)
        self.cursor_blink = False
        self._input_history = input_history
        self._history_offset = 0
        """The displayed history entry, counted back from the newest, which is 1. Zero is the draft."""
        self._draft = ""
        self._texts_by_placeholder: dict[str, str] = {}

    @property
    def expanded_text(self) -> str:
        """The text with each placeholder replaced by the text that it represents."""
        return _PLACEHOLDER_PATTERN.sub(lambda match: self._texts_by_placeholder.get(match[0], match[0]), self.text)

    def take_text(self) -> str:
        """Clear the input, add its expanded text to the history, and return that text."""
        text = self.expanded_text
        self._input_history.add_entry(text)
        self._history_offset = 0
        self.load_text("")
        return text

    def insert_text(self, text: str) -> None:
        """Replace the selection with `text`, or with a placeholder for it."""
        is_long = len(text) > _MAX_INLINE_CHARS or text.count("\n") > _MAX_INLINE_LINES
        if is_long or escape_control_characters(text) != text:
            text = self._create_placeholder(text)
        self.replace(text, *self.selection, maintain_selection_offset=False)

    def action_submit(self) -> None:
        """Submit the text. A backslash before the cursor is replaced by a line break instead."""
        row, column = self.cursor_location
        if self.document[row][:column].endswith("\\"):
            self.replace("\n", (row, column - 1), (row, column), maintain_selection_offset=False)
        else:
            self.post_message(self.Submitted(self.take_text()))

    def action_insert_newline(self) -> None:
        self.insert_text("\n")

    def action_cursor_up_or_history(self) -> None:
        if self.navigator.is_first_wrapped_line(self.cursor_location):
            self._load_history_entry(self._history_offset + 1)
        else:
            self.action_cursor_up()

    def action_cursor_down_or_history(self) -> None:
        if self.navigator.is_last_wrapped_line(self.cursor_location):
            self._load_history_entry(self._history_offset - 1)
        else:
            self.action_cursor_down()

    def action_delete_or_quit(self) -> None:
        if self.text:
            self.action_delete_right()
        else:
            self.post_message(self.QuitRequested())

    async def _on_key(self, event: events.Key) -> None:
        """Run this widget's bindings immediately.

        Textual would first bubble the key up to the app, so characters typed after it would be inserted before it.
        """
        if event.is_printable:
            return
        active_binding = self.screen.active_bindings.get(event.key)
        if active_binding and active_binding.node is self:
            event.prevent_default().stop()
            await self.run_action(active_binding.binding.action)

    async def _on_paste(self, event: events.Paste) -> None:
        event.prevent_default().stop()
        # Terminals send a pasted line break as a carriage return.
        self.insert_text(event.text.replace("\r\n", "\n").replace("\r", "\n"))

    def _create_placeholder(self, text: str) -> str:
        line_count = text.count("\n") + 1
        size_label = f"{line_count:,} lines" if line_count > 1 else f"{len(text):,} characters"
        placeholder = f"[text {len(self._texts_by_placeholder) + 1}: {size_label}]"
        self._texts_by_placeholder[placeholder] = text
        return placeholder

    def _load_history_entry(self, history_offset: int) -> None:
        entries = self._input_history.entries
        if not 0 <= history_offset <= len(entries):
            return
        if self._history_offset == 0:
            self._draft = self.expanded_text
        self._history_offset = history_offset
        self.load_text("")
        self.insert_text(entries[-history_offset] if history_offset else self._draft)
