"""Styled spans and lines, and their measurement, wrapping and padding in terminal cells.

All displayed text passes through `render_strip`, which escapes control characters. The styles use only the terminal's
16 ANSI colours, so that they suit its background, and no information is conveyed by colour alone.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.strip import Strip

from ramet.text.encoding import escape_control_characters

PLAIN = Style()
BOLD = Style(bold=True)
DIM = Style(dim=True)
ITALIC = Style(italic=True)
REVERSE = Style(reverse=True)
ACCENT = Style(color="cyan")
SUCCESS = Style(color="green")
WARNING = Style(color="yellow")
ERROR = Style(color="red")
MAIL = Style(color="magenta")

Span = tuple[str, Style]
Line = list[Span]

LAYOUT_CONSOLE = Console(markup=False, emoji=False, highlight=False, color_system=None, width=200, height=50)
"""Used only for Rich's layout algorithms. It never prints."""

MIN_WRAP_WIDTH = 2
"""The width of the widest character."""

_TAB_SIZE = 4


def sanitize_text(text: str) -> str:
    """Escape control characters and expand tabs, so that `text` measures as it will be displayed."""
    return escape_control_characters(text).expandtabs(_TAB_SIZE)


def measure_width(line: Iterable[Span]) -> int:
    return sum(cell_len(text) for text, _ in line)


def render_strip(width: int, left: Sequence[Span], right: Sequence[Span] = ()) -> Strip:
    """Return a strip of exactly `width` cells with `left` and `right` aligned to its edges. Truncates `left` to fit."""
    return _render_cached_strip(width, tuple(left), tuple(right))


def join_within_width(width: int, parts: Iterable[Line], separator: str = " · ") -> Line:
    """Join `parts` in order, skipping any part that would make the line wider than `width`."""
    line: Line = []
    for part in parts:
        candidate = [*line, (separator, DIM), *part] if line else part
        if measure_width(candidate) <= width:
            line = candidate
    return line


def wrap_rich_text(text: Text, width: int) -> list[Line]:
    """Wrap `text` at word boundaries. It must have passed through `sanitize_text`."""
    return [convert_to_spans(line) for line in text.wrap(LAYOUT_CONSOLE, max(MIN_WRAP_WIDTH, width), overflow="fold")]


def wrap_text(text: str, width: int, style: Style = PLAIN) -> list[Line]:
    """Wrap `text` at word boundaries."""
    return wrap_rich_text(Text(sanitize_text(text), style), width)


def hard_wrap_text(text: str, width: int) -> Iterator[str]:
    """Wrap `text` at exactly `width` cells and preserve its spaces, as code and command output require."""
    width = max(MIN_WRAP_WIDTH, width)
    for line in sanitize_text(text).split("\n"):
        if cell_len(line) > width:
            yield from chop_cells(line, width)
        else:
            yield line


def convert_to_spans(text: Text) -> Line:
    base_style = LAYOUT_CONSOLE.get_style(text.style)
    return [(segment.text, base_style + segment.style) for segment in text.render(LAYOUT_CONSOLE)]


def prefix_lines(lines: Iterable[Line], prefix: Span, *, repeat: bool = False) -> list[Line]:
    """Prepend `prefix` to the first line. The others get `prefix` if `repeat` is true, or else an equal indent."""
    continuation = prefix if repeat else (" " * cell_len(prefix[0]), PLAIN)
    return [[continuation if index else prefix, *line] for index, line in enumerate(lines)]


@lru_cache(1024)
def _render_cached_strip(width: int, left: tuple[Span, ...], right: tuple[Span, ...]) -> Strip:
    segments = _convert_to_segments(left)
    right_segments = _convert_to_segments(right)
    available_width = width - Segment.get_line_length(right_segments)
    if available_width < 2:
        return Strip(Segment.adjust_line_length(right_segments or segments, width, PLAIN), width)
    left_width = Segment.get_line_length(segments)
    max_left_width = available_width - 1 if right_segments else available_width
    if left_width > max_left_width:
        left_width = max_left_width
        segments = [*Segment.adjust_line_length(segments, left_width - 1, PLAIN), Segment("…", DIM)]
    if left_width < available_width:
        segments.append(Segment(" " * (available_width - left_width), PLAIN))
    return Strip(segments + right_segments, width)


def _convert_to_segments(line: Iterable[Span]) -> list[Segment]:
    segments = []
    for text, style in line:
        if not text.isprintable():
            text = sanitize_text(text).replace("\n", " ")
        if text:
            segments.append(Segment(text, style))
    return segments
