"""Renders text of any length at a bounded cost, either in full or limited to its first lines."""

from collections.abc import Callable
from functools import partial

from rich.style import Style

from ramet.text.truncation import truncate_middle
from ramet.tui.rendering.styled_text import DIM, PLAIN, Line, hard_wrap_text, wrap_text

_MAX_VERBATIM_CHARS = 200_000
_MAX_FORMATTED_CHARS = 6_000
"""Word wrapping and Markdown parsing are too slow for a longer text, which is rendered verbatim."""


def render_excerpt(
    text: str, width: int, render_text: Callable[[str, int], list[Line]], max_lines: int | None
) -> list[Line]:
    """Return up to `max_lines` lines of `render_text(text, width)` and an omission marker, or all lines for None.

    With a limit, only the start of `text` is passed to `render_text`.
    """
    text = text.strip("\n")
    if max_lines is None:
        return render_text(text, width) if len(text) <= _MAX_FORMATTED_CHARS else render_verbatim(text, width, PLAIN)
    source_lines = text[: (max_lines + 2) * width].split("\n")
    prefix = "\n".join(source_lines[: max_lines + 2])
    lines = render_text(prefix, width)
    if prefix == text and len(lines) <= max_lines + 1:  # A marker in place of a single line would save nothing.
        return lines
    omitted_count = max(len(lines), text.count("\n") + 1) - max_lines if "\n" in text else 0
    return [*lines[:max_lines], render_omission_marker(omitted_count)]


def render_plain_excerpt(text: str, width: int, style: Style, max_lines: int | None) -> list[Line]:
    return render_excerpt(text, width, partial(wrap_text, style=style), max_lines)


def render_verbatim(text: str, width: int, style: Style) -> list[Line]:
    if not text:
        return []
    text = truncate_middle(text.strip("\n"), _MAX_VERBATIM_CHARS)
    return [[(line, style)] for line in hard_wrap_text(text, width)]


def render_omission_marker(line_count: int) -> Line:
    return [(f"… {line_count:,} more lines" if line_count > 1 else "… more", DIM)]
