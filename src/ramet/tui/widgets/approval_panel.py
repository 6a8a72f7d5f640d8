"""The panel that asks the user to approve a command, a host or a tool call."""

import time
from collections.abc import Callable
from functools import partial

from rich.cells import cell_len
from rich.style import Style
from textual.strip import Strip

from ramet.events.approvals import CommandExecution, HostAccess, ToolUse
from ramet.events.types import ApprovalRequested
from ramet.text.truncation import truncate_to_line
from ramet.tui.rendering.styled_text import (
    BOLD,
    DIM,
    PLAIN,
    REVERSE,
    WARNING,
    Line,
    Span,
    prefix_lines,
    render_strip,
    wrap_text,
)
from ramet.tui.widgets.line_widget import LineWidget

_APPROVAL_DELAY_SECONDS = 0.8
"""Longer than the keyboard's auto-repeat delay."""

_TITLES_BY_SUBJECT_TYPE: dict[type, str] = {
    CommandExecution: "Run this command? ",
    HostAccess: "Connect to this host? ",
    ToolUse: "Call this tool? ",
}
_MAX_OFFER_LINES = 2
_MAX_JUSTIFICATION_LINES = 2
_MAX_DIRECTORY_LINES = 4


class ApprovalPanel(LineWidget):
    """Displays one approval request. It never takes the focus, so ordinary typing cannot answer it.

    The approve key counts only after the end of the command has been displayed and the approval delay has passed.
    Every press restarts the delay, so neither a held key nor a press meant for the previous request approves anything.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self.request: ApprovalRequested | None = None
        self._clock = clock
        self._delay_start_time = 0.0
        # The displayed page is `request.command[self._page_start : self._page_end]`.
        self._page_start = 0
        self._page_end = 0
        self._is_offer_displayed = False

    def show_request(self, request: ApprovalRequested | None, queued_count: int) -> None:
        """Display `request`, behind which `queued_count` others are waiting. None hides the panel."""
        if request is not self.request:
            self.request = request
            self._page_start = 0
            self._page_end = 0
            self.display = request is not None
            self.restart_delay()
            if request is not None:
                self.app.bell()
        if request is not None:
            self.update_content_and_height(partial(self._render_request, request, queued_count))

    def restart_delay(self) -> None:
        self._delay_start_time = self._clock()

    def handle_approve_key(self, *, should_remember: bool = False) -> bool:
        """Return whether this key press approves the request. If the command has more pages, it turns to the next."""
        has_delay_passed = self._has_delay_passed()
        self.restart_delay()
        if self.request is None:
            return False
        if self._page_end < len(self.request.command):
            self._page_start = self._page_end
            return False
        return has_delay_passed and (self._is_offer_displayed or not should_remember)

    def _has_delay_passed(self) -> bool:
        return self._clock() - self._delay_start_time >= _APPROVAL_DELAY_SECONDS

    def _render_request(self, request: ApprovalRequested, queued_count: int, width: int) -> list[Strip]:
        lines = _render_header(request, queued_count, width)
        offer_lines = self._render_offer(request, width)
        page_height = max(2, self.app.size.height // 2 - len(lines) - len(offer_lines) - 1)
        page_text = request.command[self._page_start : self._page_start + page_height * width]
        page_lines, char_count = _render_exact_text(page_text, BOLD, width - 2, page_height)
        self._page_end = self._page_start + char_count
        lines += prefix_lines(page_lines, ("… " if self._page_start else "$ ", DIM))
        lines.append(self._render_key_hints(len(request.command) - self._page_end))
        self._is_offer_displayed = bool(offer_lines)
        return [render_strip(width, line) for line in (*lines, *offer_lines)]

    def _render_offer(self, request: ApprovalRequested, width: int) -> list[Line]:
        """Return no line unless all that would be remembered fits, because the user must have seen it."""
        text = f"ctrl+g for this team, ctrl+l always: allow {', '.join(request.offered_rules)}"
        lines, char_count = _render_exact_text(
            text, PLAIN if self._has_delay_passed() else DIM, width, _MAX_OFFER_LINES
        )
        return lines if request.offered_rules and char_count == len(text) else []

    def _render_key_hints(self, remaining_char_count: int) -> Line:
        if remaining_char_count:
            approve_hint = [("ctrl+y", BOLD), (f" show the rest ({remaining_char_count:,} characters)", WARNING)]
        elif self._has_delay_passed():
            approve_hint = [("ctrl+y", BOLD), (" allow once", PLAIN)]
        else:
            approve_hint = [("ctrl+y allow once", DIM)]
        return [*approve_hint, ("   ctrl+n", BOLD), (" refuse", PLAIN)]


def _render_header(request: ApprovalRequested, queued_count: int, width: int) -> list[Line]:
    question = _TITLES_BY_SUBJECT_TYPE.get(type(request.subject), "Run outside the sandbox? ")
    title: Line = [(question, WARNING + BOLD), (request.agent, BOLD)]
    if queued_count > 0:
        title.append((f" · {queued_count:,} more queued", DIM))
    lines = [title]
    if request.justification.strip():
        justification = truncate_to_line(request.justification, _MAX_JUSTIFICATION_LINES * width - 30)
        lines += wrap_text(f"Justification: {justification}", width)[:_MAX_JUSTIFICATION_LINES]
    directory_lines, _ = _render_exact_text(request.directory, DIM, width - 3, _MAX_DIRECTORY_LINES)
    return lines + prefix_lines(directory_lines, ("in ", DIM))


def _render_exact_text(text: str, style: Style, width: int, height: int) -> tuple[list[Line], int]:
    """Render the start of `text` in `width` by `height` cells. Return the lines and their number of characters."""
    lines: list[Line] = [[]]
    line_width = 0
    for index, character in enumerate(text):
        span = _render_character(character, style)
        span_width = cell_len(span[0])
        if line_width + span_width > width:
            if len(lines) == height:
                return lines, index
            lines.append([])
            line_width = 0
        lines[-1].append(span)
        line_width = width if character == "\n" else line_width + span_width
    return lines, len(text)


def _render_character(character: str, style: Style) -> Span:
    """An invisible character is displayed as its escape sequence, in reverse video so that no text can imitate it."""
    if character == "\n":
        return "↵", DIM
    if character.isprintable() and cell_len(character):
        return character, style
    return ascii(character)[1:-1], WARNING + REVERSE
