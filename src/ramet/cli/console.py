"""Reads stdin, and prints lines and tables with control characters escaped."""

import shutil
import sys
from collections.abc import Container, Iterable, Iterator, Sequence

from ramet.text.encoding import MAX_PROMPT_CHARS, encode_json_line, escape_control_characters

_COLUMN_SEPARATOR = "  "
_MIN_LAST_COLUMN_WIDTH = 10


def read_stdin() -> str:
    """Read at most one character more than `MAX_PROMPT_CHARS`, which is enough for the team to reject the text."""
    with open(0, encoding="utf-8-sig", errors="replace", closefd=False) as stdin:
        return stdin.read(MAX_PROMPT_CHARS + 1)


def print_lines(lines: Iterable[str]) -> None:
    """Print `lines` on stdout. A line from `encode_json_line` stays valid JSON."""
    sys.stdout.buffer.writelines(f"{escape_control_characters(line)}\n".encode() for line in lines)
    sys.stdout.buffer.flush()


def print_json(value: object) -> None:
    print_lines([encode_json_line(value)])


def print_warning(message: str) -> None:
    """Print a warning or an error on stderr."""
    print(f"ramet: {escape_control_characters(message)}", file=sys.stderr)


def print_answer(answer: str) -> None:
    """Print `answer` on stdout: escaped for a terminal, and unchanged for a pipe or a file."""
    text = escape_control_characters(answer) if sys.stdout.isatty() else answer
    sys.stdout.buffer.write(f"{text}\n".encode())


def format_table(rows: Sequence[Sequence[str]], right_aligned_columns: Container[int] = ()) -> Iterator[str]:
    """Yield one line per row, aligned by display width. On a terminal, the last column is truncated to fit."""
    escaped_rows = [[_escape_cell(cell) for cell in row] for row in rows]
    column_widths = [max(map(_get_display_width, column)) for column in zip(*escaped_rows, strict=True)][:-1]
    last_column_width = sys.maxsize
    if sys.stdout.isatty():
        used_width = sum(column_widths) + len(_COLUMN_SEPARATOR) * len(column_widths)
        last_column_width = max(shutil.get_terminal_size().columns - used_width, _MIN_LAST_COLUMN_WIDTH)
    for *leading_cells, last_cell in escaped_rows:
        cells = []
        for index, cell in enumerate(leading_cells):
            padding = " " * (column_widths[index] - _get_display_width(cell))
            cells.append(padding + cell if index in right_aligned_columns else cell + padding)
        cells.append(_truncate_to_width(last_cell, last_column_width))
        yield _COLUMN_SEPARATOR.join(cells).rstrip()


def _escape_cell(cell: str) -> str:
    return cell if cell.isprintable() else escape_control_characters(" ".join(cell.split()))


def _get_display_width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # Slow to import, and most tables are ASCII.

    return cell_len(text)


def _truncate_to_width(text: str, max_width: int) -> str:
    if 2 * len(text) <= max_width or _get_display_width(text) <= max_width:  # A character is at most two cells wide.
        return text
    from rich.cells import set_cell_size

    return f"{set_cell_size(text, max_width - 1)}…"
