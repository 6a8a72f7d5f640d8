"""The screens that cover the main screen: a pager and a picker, and the help and the team list on them."""

import time
from functools import lru_cache
from typing import ClassVar, Generic, NamedTuple, TypeVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.strip import Strip

from ramet.api.stored_team import TeamSummary
from ramet.tui.rendering.status_bars import render_key_hints
from ramet.tui.rendering.styled_text import (
    ACCENT,
    BOLD,
    DIM,
    PLAIN,
    REVERSE,
    SUCCESS,
    WARNING,
    Line,
    prefix_lines,
    render_strip,
    wrap_text,
)
from ramet.tui.slash_commands import SLASH_COMMANDS
from ramet.tui.widgets.line_widget import LineWidget

_Value = TypeVar("_Value")

_HELP_SECTIONS = {
    "Input": {
        "enter": "Steer an active agent, or wake an idle one",
        "ctrl+j": "New line; also shift+enter, or \\ and enter",
        "up, down": "Browse the input history",
    },
    "Stopping": {
        "esc": "Interrupt the selected agent",
        "ctrl+x": "Interrupt the selected agent and its descendants",
        "ctrl+c": "Clear the input; if it is empty, stop the team",
        "ctrl+d, ctrl+q": "Exit. An attached team keeps running",
        "ctrl+z": "Suspend the UI until fg. The team keeps running",
    },
    "Navigation": {
        "tab": "Focus the tree or the input; up and down select",
        "alt+up, alt+down": "Select an agent without leaving the input",
        "ctrl+t": "Show the tree as a sidebar or a table, or hide it",
        "pageup, pagedown": "Scroll; ctrl+home and ctrl+end go to the ends",
        "ctrl+o": "Unfold all; a click unfolds one, a drag copies",
    },
    "Team": {
        "ctrl+y, ctrl+n": "Allow once, or refuse, what an agent asks for",
        "ctrl+g, ctrl+l": "Allow it for this team, or always",
        "shift+tab": "Switch between explicit and proactive delegation",
        "ctrl+r": "Resume a stored team",
    },
    "Commands": {command.usage: command.description for command in SLASH_COMMANDS.values()},
}
_KEY_COLUMN_WIDTH = 19
_WHEEL_LINE_COUNT = 3
_PICKER_HEADER_HEIGHT = 2

_NAVIGATION_BINDINGS = [
    Binding("up", "move_by(-1)", priority=True),
    Binding("down", "move_by(1)", priority=True),
    Binding("pageup", "move_by(-10)", priority=True),
    Binding("pagedown", "move_by(10)", priority=True),
]


class PagerScreen(Screen[None]):
    """Scrollable lines. A subclass provides them in `render_all_lines`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,f1,q,enter,ctrl+c", "dismiss", priority=True),
        *_NAVIGATION_BINDINGS,
    ]

    def __init__(self, title: str) -> None:
        super().__init__()
        self._dialog = LineWidget()
        self._dialog.border_title = title
        self._first_visible_index = 0
        self._get_lines = lru_cache(maxsize=1)(self.render_all_lines)

    def render_all_lines(self, width: int) -> list[Line]:
        raise NotImplementedError

    def compose(self) -> ComposeResult:
        self._dialog.border_subtitle = "up, down scroll · esc closes"
        self._dialog.update_content(self._render_page)
        yield self._dialog.add_class("dialog")

    def on_mouse_scroll_up(self) -> None:
        self.action_move_by(-_WHEEL_LINE_COUNT)

    def on_mouse_scroll_down(self) -> None:
        self.action_move_by(_WHEEL_LINE_COUNT)

    def action_move_by(self, offset: int) -> None:
        self._first_visible_index += offset
        self._dialog.update_content(self._render_page)

    def _render_page(self, width: int) -> list[Strip]:
        lines = self._get_lines(width)
        height = self._dialog.cached_size.height
        first_index = max(0, min(self._first_visible_index, len(lines) - height))
        self._first_visible_index = first_index
        return [render_strip(width, line) for line in lines[first_index : first_index + height]]


class HelpScreen(PagerScreen):
    def __init__(self) -> None:
        super().__init__("Help")

    def render_all_lines(self, width: int) -> list[Line]:
        lines: list[Line] = []
        for title, descriptions in _HELP_SECTIONS.items():
            lines.append([(title, BOLD)])
            for key, description in descriptions.items():
                key_column = (f" {key}".ljust(_KEY_COLUMN_WIDTH), ACCENT)
                lines += prefix_lines(wrap_text(description, width - _KEY_COLUMN_WIDTH), key_column)
        return lines


class PickerRow(NamedTuple, Generic[_Value]):
    value: _Value
    title: str
    details: Line
    search_text: str


class PickerScreen(Screen[_Value | None]):
    """A searchable list. Its result is the value of the selected row, or None if it is cancelled."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,ctrl+c", "dismiss", priority=True),
        Binding("enter", "accept_selected", priority=True),
        *_NAVIGATION_BINDINGS,
    ]

    def __init__(self, title: str, rows: list[PickerRow[_Value]], key_hints: list[tuple[str, str]]) -> None:
        super().__init__()
        self._rows = rows
        self._key_hints = [*key_hints, ("esc", "back")]
        self._dialog = LineWidget()
        self._dialog.border_title = title
        self._search_text = ""
        self._matching_rows = rows
        self._selected_index = 0
        self._first_visible_index = 0

    @property
    def selected_value(self) -> _Value | None:
        return self._matching_rows[self._selected_index].value if self._matching_rows else None

    def compose(self) -> ComposeResult:
        self._dialog.update_content(self._render_page)
        yield self._dialog.add_class("dialog")

    def on_key(self, event: events.Key) -> None:
        if event.key == "backspace":
            self._set_search_text(self._search_text[:-1])
        elif event.is_printable:
            self._set_search_text(self._search_text + (event.character or ""))

    def on_paste(self, event: events.Paste) -> None:
        self._set_search_text(self._search_text + event.text.strip())

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self._dialog)
        if offset and _PICKER_HEADER_HEIGHT <= offset.y < len(self._dialog.strips):
            self.dismiss(self._matching_rows[self._first_visible_index + offset.y - _PICKER_HEADER_HEIGHT].value)

    def action_move_by(self, offset: int) -> None:
        self._selected_index = max(0, min(self._selected_index + offset, len(self._matching_rows) - 1))
        self._dialog.update_content(self._render_page)

    def action_accept_selected(self) -> None:
        if self._matching_rows:
            self.dismiss(self.selected_value)

    def _set_search_text(self, search_text: str) -> None:
        self._search_text = search_text
        self._matching_rows = [row for row in self._rows if search_text.casefold() in row.search_text.casefold()]
        self._selected_index = 0
        self._dialog.update_content(self._render_page)

    def _render_page(self, width: int) -> list[Strip]:
        row_count = max(1, self._dialog.cached_size.height - _PICKER_HEADER_HEIGHT)
        first_index = max(min(self._first_visible_index, self._selected_index), self._selected_index + 1 - row_count)
        self._first_visible_index = first_index
        search_field = (self._search_text, BOLD) if self._search_text else ("Type to search", DIM)
        key_hints = render_key_hints(self._key_hints, width)
        strips = [render_strip(width, [search_field], key_hints), render_strip(width, [])]
        for index, row in enumerate(self._matching_rows[first_index : first_index + row_count], first_index):
            if index == self._selected_index:
                title = [("▌", ACCENT), (row.title, BOLD + REVERSE)]
            else:
                title = [(" ", ACCENT), (row.title, PLAIN)]
            strips.append(render_strip(width, title, row.details))
        return strips


class TeamPickerScreen(PickerScreen[str]):
    """Its result is the selected team's id."""

    def __init__(self, teams: list[TeamSummary], open_team_id: str | None) -> None:
        super().__init__("Resume a team", [_build_team_row(team, open_team_id) for team in teams], [("enter", "open")])


def _build_team_row(team: TeamSummary, open_team_id: str | None) -> PickerRow[str]:
    if team.live:
        status_style = SUCCESS
    elif team.status in ("suspended", "errored"):
        status_style = WARNING
    else:
        status_style = DIM
    status = "open" if team.id == open_team_id else team.status
    noun = "agent" if team.agents == 1 else "agents"
    columns = f" {team.agents:>4} {noun:<6} {format_age(team.used_at):>8}  {team.id[:8]}"
    return PickerRow(team.id, team.title, [(status, status_style), (columns, DIM)], f"{team.id} {team.title}")


def format_age(timestamp: float) -> str:
    age_seconds = time.time() - timestamp
    for unit, unit_seconds in (("d", 86_400), ("h", 3600), ("m", 60)):
        if age_seconds >= unit_seconds:
            return f"{age_seconds // unit_seconds:.0f}{unit} ago"
    return "just now"
