"""The scrolling view of the selected agent's transcript."""

from collections.abc import Hashable, Iterator
from itertools import islice
from typing import NamedTuple

from rich.cells import cell_len
from textual import events
from textual.geometry import Offset
from textual.selection import Selection
from textual.strip import Strip

from ramet.tui.rendering.block_renderer import render_block
from ramet.tui.rendering.blocks import Block, MessageBlock, ToolCallBlock
from ramet.tui.rendering.styled_text import REVERSE, Line, render_strip
from ramet.tui.widgets.line_widget import LineWidget

_WHEEL_LINE_COUNT = 3
_MIN_BLOCK_WIDTH = 12


class _ScrollPosition(NamedTuple):
    block_index: int
    line_index: int


class _PositionedLine(NamedTuple):
    position: _ScrollPosition
    line: Line


_START_POSITION = _ScrollPosition(0, 0)


class TranscriptView(LineWidget):
    """Its scroll position is relative to a block, so only the visible blocks are ever laid out."""

    ALLOW_SELECT = True

    def __init__(self) -> None:
        super().__init__()
        self.is_unfolded = False
        self._blocks: list[Block] = []
        self._agent_path = ""
        self._scroll_positions: dict[str, _ScrollPosition] = {}
        """The first visible line, by agent path. A transcript without an entry follows its end."""
        self._toggled_block_keys: set[Hashable] = set()
        """The blocks whose fold state is the opposite of `is_unfolded`."""
        self._visible_lines: list[_PositionedLine] = []
        self._selection: Selection | None = None
        self._mouse_down_offset: Offset | None = None

    @property
    def is_following(self) -> bool:
        return self._agent_path not in self._scroll_positions

    def show_blocks(self, agent_path: str, blocks: list[Block]) -> None:
        self._agent_path = agent_path
        self._blocks = blocks
        self._update_page()

    def reset_view_state(self) -> None:
        """Discard the scroll positions and the fold state of single blocks, which belong to one team."""
        self._scroll_positions.clear()
        self._toggled_block_keys.clear()

    def scroll_by_lines(self, line_count: int) -> None:
        """Scroll down by `line_count` lines, or up if it is negative."""
        position = self._get_top_position()
        if line_count > 0:
            lines = list(islice(self._iter_lines_from(position), line_count + 1))
        else:
            lines = list(islice(self._iter_lines_before(position), -line_count))
        self._scroll_to_position(lines[-1].position if lines else position)

    def scroll_by_pages(self, page_count: int) -> None:
        self.scroll_by_lines(page_count * max(1, self.cached_size.height - 2))

    def scroll_to_start(self) -> None:
        self._scroll_to_position(_START_POSITION)

    def follow_end(self) -> None:
        self._scroll_positions.pop(self._agent_path, None)
        self._update_page()

    def toggle_all_folds(self) -> None:
        self.is_unfolded = not self.is_unfolded
        self._toggled_block_keys.clear()
        self._update_page()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._mouse_down_offset = event.offset

    def on_click(self, event: events.Click) -> None:
        """Fold or unfold the clicked block, unless the click ends a drag."""
        event.prevent_default()  # By default a double click selects all text.
        if event.offset != self._mouse_down_offset or event.offset.y >= len(self._visible_lines):
            return
        block_index = self._visible_lines[event.offset.y].position.block_index
        top_position = self._get_top_position()
        self._toggled_block_keys ^= {_get_block_key(self._blocks[block_index])}
        self._scroll_to_position(min(top_position, _ScrollPosition(block_index, 0)))

    def on_mouse_scroll_up(self) -> None:
        self.scroll_by_lines(-_WHEEL_LINE_COUNT)

    def on_mouse_scroll_down(self) -> None:
        self.scroll_by_lines(_WHEEL_LINE_COUNT)

    def get_selection(self, selection: Selection) -> tuple[str, str]:
        selected_lines = []
        for y, strip in enumerate(self.strips):
            span = selection.get_span(y)
            if span:
                start, end = _resolve_span(span, strip.text)
                selected_lines.append(strip.text[start:end].rstrip())
        return "\n".join(selected_lines), "\n"

    def selection_updated(self, selection: Selection | None) -> None:
        self._selection = selection
        self._update_page()
        self.refresh()

    def render_line(self, y: int) -> Strip:
        """Textual calls this only to find the character under the pointer, for which it needs the offsets."""
        return super().get_strip(y).apply_offsets(0, y)

    def get_strip(self, y: int) -> Strip:
        """Return the strip with its selected part in reverse video."""
        strip = super().get_strip(y)
        span = self._selection.get_span(y) if self._selection else None
        if not span:
            return strip
        start, end = (cell_len(strip.text[:index]) for index in _resolve_span(span, strip.text))
        return Strip.join([strip.crop(0, start), strip.crop(start, end).apply_style(REVERSE), strip.crop(end)])

    def _update_page(self) -> None:
        self.update_content(self._render_page)

    def _render_page(self, width: int) -> list[Strip]:
        if not self._selection:  # The text must not move while it is being selected.
            self._visible_lines = self._take_page(self._iter_lines_from(self._get_top_position()))
        return [render_strip(width, line) for _, line in self._visible_lines]

    def _scroll_to_position(self, position: _ScrollPosition) -> None:
        if position < self._get_last_page_position():
            self._scroll_positions[self._agent_path] = position
            self._update_page()
        else:
            self.follow_end()

    def _get_top_position(self) -> _ScrollPosition:
        """Return the stored scroll position if a full page follows it, or else the start of the last page."""
        position = self._scroll_positions.get(self._agent_path)
        if position and len(self._take_page(self._iter_lines_from(position))) == self.cached_size.height:
            return position
        return self._get_last_page_position()

    def _get_last_page_position(self) -> _ScrollPosition:
        lines = self._take_page(self._iter_lines_before(_ScrollPosition(len(self._blocks), 0)))
        return lines[-1].position if lines else _START_POSITION

    def _take_page(self, lines: Iterator[_PositionedLine]) -> list[_PositionedLine]:
        return list(islice(lines, self.cached_size.height))

    def _iter_lines_from(self, start: _ScrollPosition) -> Iterator[_PositionedLine]:
        for block_index in range(start.block_index, len(self._blocks)):
            lines = self._get_block_lines(block_index)
            first_index = start.line_index if block_index == start.block_index else 0
            for line_index in range(first_index, len(lines)):
                yield _PositionedLine(_ScrollPosition(block_index, line_index), lines[line_index])

    def _iter_lines_before(self, end: _ScrollPosition) -> Iterator[_PositionedLine]:
        """Yield the lines before `end`, in reverse order."""
        for block_index in reversed(range(min(end.block_index + 1, len(self._blocks)))):
            lines = self._get_block_lines(block_index)
            line_count = min(end.line_index, len(lines)) if block_index == end.block_index else len(lines)
            for line_index in reversed(range(line_count)):
                yield _PositionedLine(_ScrollPosition(block_index, line_index), lines[line_index])

    def _get_block_lines(self, block_index: int) -> list[Line]:
        block = self._blocks[block_index]
        is_toggled = _get_block_key(block) in self._toggled_block_keys
        return render_block(block, max(_MIN_BLOCK_WIDTH, self.cached_size.width), self.is_unfolded != is_toggled)


def _get_block_key(block: Block) -> Hashable:
    """Return a key that does not change when a call finishes or a message is read."""
    return block.seq if isinstance(block, ToolCallBlock | MessageBlock) else block


def _resolve_span(span: tuple[int, int], text: str) -> tuple[int, int]:
    """Textual uses -1 for the end of the line."""
    start, end = span
    return start, len(text) if end < 0 else end
