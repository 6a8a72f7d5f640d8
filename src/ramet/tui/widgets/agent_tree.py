"""The tree of agents, in the groups Active and Done."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar, NamedTuple

from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message
from textual.strip import Strip

from ramet.events.agent_spec import ROOT, get_parent_path
from ramet.events.projection import AgentView, TeamView
from ramet.text.formatting import format_cache_hit_rate, format_count, format_duration
from ramet.tui.rendering.agent_labels import format_model_name, format_total_cost, get_status_icon, render_state_label
from ramet.tui.rendering.styled_text import ACCENT, BOLD, DIM, PLAIN, REVERSE, Line, Span, render_strip
from ramet.tui.widgets.line_widget import LineWidget

_MIN_WIDTH_FOR_MODEL = 37
_MIN_WIDTH_FOR_USAGE = 43
_MIN_WIDTH_FOR_TABLE = 72
"""From this width on, an agent takes one line instead of two."""

_WHEEL_ROW_COUNT = 2


class _AgentRow(NamedTuple):
    agent: AgentView
    name: str
    first_line_guides: str
    second_line_guides: str


class _GroupRow(NamedTuple):
    title: str
    agent_count: int


_Row = _AgentRow | _GroupRow


class AgentTree(LineWidget, can_focus=True):
    """Renders only the visible rows, so its cost does not grow with the number of agents."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move_selection(-1)", priority=True),
        Binding("down", "move_selection(1)", priority=True),
        Binding("home", "move_selection(-1_000_000)", priority=True),
        Binding("end", "move_selection(1_000_000)", priority=True),
    ]

    class Changed(Message):
        """The selection or the scroll position has changed."""

    def __init__(self) -> None:
        super().__init__()
        self.selected_path = ROOT
        self._rows: list[_Row] = []
        self._row_indexes: dict[str, int] = {}
        """The index in `_rows` of each agent, by path, in display order."""
        self._rows_cache_key: object = None
        self._first_visible_index = 0
        self._follows_selection = True

    @property
    def is_focused(self) -> bool:
        """Unlike `has_focus`, which is updated one frame later, this is always current."""
        return self.screen.focused is self

    def select_agent(self, path: str) -> None:
        self.selected_path = path
        self._follows_selection = True
        self.post_message(self.Changed())

    def show_team(self, view: TeamView, get_streamed_text: Callable[[str], str], now: float) -> None:
        """`get_streamed_text` returns the end of the reply that the agent with a given path is streaming."""
        cache_key = (view, [agent.group for agent in view.agents.values()])
        if cache_key != self._rows_cache_key:
            self._rows_cache_key = cache_key
            self._rows = list(_build_rows(view))
            self._row_indexes = {
                row.agent.spec.path: index for index, row in enumerate(self._rows) if isinstance(row, _AgentRow)
            }
        self.update_content(partial(self._render_page, get_streamed_text, now))

    def action_move_selection(self, offset: int) -> None:
        if self.selected_path in self._row_indexes:
            paths = list(self._row_indexes)
            index = paths.index(self.selected_path) + offset
            self.select_agent(paths[max(0, min(index, len(paths) - 1))])

    def move_selection_by_pages(self, page_count: int) -> None:
        self.action_move_selection(page_count * max(1, self._visible_row_count - 1))

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is None:
            return
        index = self._first_visible_index + offset.y // self._row_height
        row = self._rows[index] if index < len(self._rows) else None
        if isinstance(row, _AgentRow):
            self.select_agent(row.agent.spec.path)

    def on_mouse_scroll_up(self) -> None:
        self._scroll_by_rows(-_WHEEL_ROW_COUNT)

    def on_mouse_scroll_down(self) -> None:
        self._scroll_by_rows(_WHEEL_ROW_COUNT)

    @property
    def _is_table(self) -> bool:
        return self.cached_size.width >= _MIN_WIDTH_FOR_TABLE

    @property
    def _row_height(self) -> int:
        return 1 if self._is_table else 2

    @property
    def _visible_row_count(self) -> int:
        return max(1, self.cached_size.height // self._row_height)

    def _scroll_by_rows(self, row_count: int) -> None:
        self._first_visible_index += row_count
        self._follows_selection = False
        self.post_message(self.Changed())

    def _update_scroll_position(self) -> None:
        first_index = self._first_visible_index
        if self._follows_selection:
            selected_index = self._row_indexes.get(self.selected_path, 0)
            if first_index == 1:  # This would hide only the first group's title.
                first_index = 0
            first_index = max(min(first_index, selected_index - 1), selected_index + 1 - self._visible_row_count)
        self._first_visible_index = max(0, min(first_index, len(self._rows) - self._visible_row_count))

    def _render_page(self, get_streamed_text: Callable[[str], str], now: float, width: int) -> list[Strip]:
        self._update_scroll_position()
        border = ("" if self._is_table else "│", ACCENT if self.is_focused else DIM)
        strips: list[Strip] = []
        for row in self._rows[self._first_visible_index : self._first_visible_index + self._visible_row_count]:
            if isinstance(row, _GroupRow):
                strips += self._render_group_row(row, border)
            else:
                strips += self._render_agent_row(row, border, get_streamed_text(row.agent.spec.path), now)
        return strips + [render_strip(width, [border])] * (self.cached_size.height - len(strips))

    def _render_group_row(self, row: _GroupRow, border: Span) -> list[Strip]:
        width = self.cached_size.width
        title: Line = [border, (f" {row.title}", BOLD), (f" {row.agent_count:,}", DIM)]
        strip = render_strip(width, title, _render_usage_columns(width, "time", "tokens", "cache", "cost"))
        return [strip] if self._is_table else [render_strip(width, [border]), strip]

    def _render_agent_row(self, row: _AgentRow, border: Span, streamed_text: str, now: float) -> list[Strip]:
        width = self.cached_size.width
        agent = row.agent
        if agent.spec.path == self.selected_path:
            gutter = [border, ("▌", ACCENT)]
            name_style = BOLD + REVERSE if self.is_focused else BOLD
        else:
            gutter = [border, (" ", ACCENT)]
            name_style = PLAIN
        icon = get_status_icon(agent, now)
        name = [*gutter, (row.first_line_guides, DIM), icon, (" ", PLAIN), (row.name, name_style)]
        usage = _render_agent_usage(agent, now, width)
        state = render_state_label(agent, streamed_text)
        model_name = format_model_name(agent)
        if self._is_table:
            name_cell = render_strip(width // 4, name)
            model_cell = render_strip(min(20, width // 6), [(f" {model_name}", DIM)])
            state_width = width - name_cell.cell_length - model_cell.cell_length
            return [Strip.join([name_cell, model_cell, render_strip(state_width, [(" ", PLAIN), state], usage)])]
        model = [(model_name[-width // 3 :], DIM)] if width >= _MIN_WIDTH_FOR_MODEL else []
        return [
            render_strip(width, name, usage),
            render_strip(width, [*gutter, (row.second_line_guides, DIM), state], model),
        ]


def _render_agent_usage(agent: AgentView, now: float, width: int) -> Line:
    usage = agent.totals.usage
    return _render_usage_columns(
        width,
        format_duration(agent.get_elapsed_seconds(now)),
        format_count(usage.total_tokens),
        format_cache_hit_rate(usage.cached_tokens, usage.input_tokens),
        format_total_cost(agent.totals),
    )


def _render_usage_columns(width: int, elapsed: str, tokens: str, cache_hit_rate: str, cost: str) -> Line:
    if width < _MIN_WIDTH_FOR_USAGE:
        return [(elapsed, DIM)]
    return [(f"{elapsed:>6} {tokens:>6} {cache_hit_rate:>5} {cost:>7}", DIM)]


def _build_rows(view: TeamView) -> Iterator[_Row]:
    """Within a group, an agent appears under its nearest ancestor in that group, named by its path relative to it."""
    groups: dict[str, dict[str, AgentView]] = {}
    for path, agent in view.agents.items():
        groups.setdefault(agent.group, {})[path] = agent
    for title, agents_by_path in sorted(groups.items()):
        children: dict[str | None, list[AgentView]] = {}
        for path, agent in agents_by_path.items():
            ancestor_path = get_parent_path(path)
            while ancestor_path and ancestor_path not in agents_by_path:
                ancestor_path = get_parent_path(ancestor_path)
            children.setdefault(ancestor_path, []).append(agent)
        yield _GroupRow(title, len(agents_by_path))
        yield from _build_subtree_rows(children, None, "")


def _build_subtree_rows(
    children: dict[str | None, list[AgentView]], parent_path: str | None, indent: str
) -> Iterator[_AgentRow]:
    siblings = children[parent_path]
    for agent in siblings:
        path = agent.spec.path
        if parent_path is None:
            branch = ""
            child_indent = indent
        elif agent is siblings[-1]:
            branch = "└ "
            child_indent = indent + "  "
        else:
            branch = "├ "
            child_indent = indent + "│ "
        name = path.removeprefix(f"{parent_path or ROOT}/").lstrip("/")
        has_children = path in children
        yield _AgentRow(agent, name, indent + branch, child_indent + ("│ " if has_children else "  "))
        if has_children:
            yield from _build_subtree_rows(children, path, child_indent)
