"""Renders a unified diff with colours and line numbers."""

import re
from collections.abc import Iterator
from itertools import islice

from ramet.tui.rendering.excerpts import render_omission_marker
from ramet.tui.rendering.styled_text import BOLD, DIM, ERROR, PLAIN, SUCCESS, Line, hard_wrap_text, prefix_lines

_HUNK_HEADER_PATTERN = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_STYLES_BY_SIGN = {"+": SUCCESS, "-": ERROR, " ": PLAIN}
_GUTTER_WIDTH = 7
_MAX_FOLDED_ROWS_PER_LINE = 3


def render_diff_stat(diff: str) -> Line:
    """Return the counts of added and removed lines."""
    signs = [line[0] for line in _iter_displayed_lines(diff)]
    return [(f"  +{signs.count('+')}", SUCCESS), (f" -{signs.count('-')}", ERROR)]


def render_diff(diff: str, width: int, max_lines: int | None) -> list[Line]:
    """Render the first `max_lines` lines of `diff`, or all of them for None."""
    diff_lines = list(_iter_displayed_lines(diff))
    if sum(line.startswith("diff ") for line in diff_lines) == 1:
        del diff_lines[0]  # The call's title already names the only file.
    max_rows_per_line = None if max_lines is None else _MAX_FOLDED_ROWS_PER_LINE
    lines: list[Line] = []
    old_line_number = 0
    new_line_number = 0
    for diff_line in diff_lines[:max_lines]:
        hunk_match = _HUNK_HEADER_PATTERN.match(diff_line)
        sign = diff_line[0]
        if hunk_match:
            if old_line_number or new_line_number:
                lines.append([("   ⋮", DIM)])
            old_line_number = int(hunk_match[1])
            new_line_number = int(hunk_match[2])
        elif diff_line.startswith("diff "):
            file_name = diff_line.rpartition(" b/")[2].replace("diff --git ", "")
            lines.append([(file_name, BOLD)])
            old_line_number = 0
            new_line_number = 0
        elif sign in _STYLES_BY_SIGN:
            line_number = old_line_number if sign == "-" else new_line_number
            lines += _render_hunk_line(diff_line, line_number, width, max_rows_per_line)
            if sign != "+":
                old_line_number += 1
            if sign != "-":
                new_line_number += 1
        else:
            lines.append([(diff_line, DIM)])
    if max_lines is not None and len(diff_lines) > max_lines:
        lines.append(render_omission_marker(len(diff_lines) - max_lines))
    return lines


def _render_hunk_line(diff_line: str, line_number: int, width: int, max_rows: int | None) -> list[Line]:
    sign = diff_line[0]
    style = _STYLES_BY_SIGN[sign]
    rows = islice(hard_wrap_text(diff_line[1:].removesuffix("\r"), width - _GUTTER_WIDTH), max_rows)
    signed_rows = prefix_lines(([(row, style)] for row in rows), (f"{sign} ", style))
    return prefix_lines(signed_rows, (f"{line_number:>4} ", DIM))


def _iter_displayed_lines(diff: str) -> Iterator[str]:
    """Yield each file's `diff` line, its hunks, and the markers for binary and truncated content."""
    is_in_hunk = False
    for line in diff.split("\n"):
        if line.startswith("@@"):
            is_in_hunk = True
        elif line.startswith("diff "):
            is_in_hunk = False
        if line and (is_in_hunk or line.startswith(("diff ", "Binary ", "[…"))):
            yield line
