"""Explains why the lines that an edit quotes are not in a file."""

from collections import Counter
from difflib import SequenceMatcher
from heapq import nlargest
from itertools import takewhile
from operator import eq

from ramet.editing.document import TextDocument
from ramet.text.encoding import replace_lone_surrogates

_CONTEXT_LINE_COUNT = 3
_MAX_DISPLAYED_LINE_CHARS = 400
_MAX_COMPARED_LINES = 50
_MIN_SIMILARITY = 0.6


def format_nearest_lines(document: TextDocument, expected_lines: list[str]) -> str:
    """Return the part of `document` that best matches `expected_lines`, with the first differing line marked.

    The result starts with a newline, and is empty if no line is similar.
    """
    file_lines = document.lines.to_list()
    start = _find_best_alignment(file_lines, expected_lines)
    if start is None:
        return ""
    offset = _find_first_difference(file_lines, start, expected_lines)
    if offset is None:
        return f"\nThe file has them at line {start + 1}."
    index = start + offset
    if index >= len(file_lines):
        heading = f"The file ends at line {len(file_lines)}, before your line {_format_line(expected_lines[offset])!r}:"
    else:
        column = _count_common_chars(file_lines[index], expected_lines[offset]) + 1
        heading = (
            f"In the nearest lines of the file, line {index + 1} differs at column {column} "
            f"from your line {_format_line(expected_lines[offset])!r}:"
        )
    shown_indexes = range(max(0, index - _CONTEXT_LINE_COUNT), min(len(file_lines), index + _CONTEXT_LINE_COUNT + 1))
    rows = [
        f"{'>' if shown == index else ' '} {shown + 1}| {_format_line(file_lines[shown])}" for shown in shown_indexes
    ]
    return "\n".join(["", heading, *rows])


def _find_best_alignment(file_lines: list[str], expected_lines: list[str]) -> int | None:
    """Return the index in `file_lines` at which the most text of `expected_lines` matches."""
    offset_by_line = {
        line.strip(): offset for offset, line in reversed(list(enumerate(expected_lines))) if line.strip()
    }
    if not offset_by_line:
        return None
    matched_chars_by_start = Counter[int]()
    for index, line in enumerate(map(str.strip, file_lines)):
        if line in offset_by_line:
            matched_chars_by_start[index - offset_by_line[line]] += len(line)
    longest_line = max(offset_by_line, key=len)
    best_start, matched_chars = (matched_chars_by_start.most_common(1) or [(0, 0)])[0]
    if matched_chars < len(longest_line) * _MIN_SIMILARITY:
        similar_index = _find_similar_line(file_lines, longest_line)
        if similar_index is not None:
            return max(0, similar_index - offset_by_line[longest_line])
    return max(0, best_start) if matched_chars else None


def _find_similar_line(file_lines: list[str], expected_line: str) -> int | None:
    """Only the lines that share the most words with `expected_line` are compared, because comparing is slow."""
    words = expected_line.split()[:_MAX_COMPARED_LINES]
    fragments = {*words, expected_line[:4], expected_line[-4:]}
    candidates = nlargest(
        _MAX_COMPARED_LINES,
        range(len(file_lines)),
        key=lambda index: sum(map(len, filter(file_lines[index].__contains__, fragments))),
    )

    def compute_similarity(index: int) -> float:
        line = file_lines[index].strip()
        if expected_line in line:
            return 1
        return SequenceMatcher(
            None, line[:_MAX_DISPLAYED_LINE_CHARS], expected_line[:_MAX_DISPLAYED_LINE_CHARS]
        ).ratio()

    best_index = max(candidates, key=compute_similarity, default=None)
    return best_index if best_index is not None and compute_similarity(best_index) >= _MIN_SIMILARITY else None


def _find_first_difference(file_lines: list[str], start: int, expected_lines: list[str]) -> int | None:
    """Return an offset in `expected_lines`. A difference in whitespace counts only if there is no other."""
    actual_lines = file_lines[start : start + len(expected_lines)]
    for normalize in (str.strip, str):
        for offset, expected_line in enumerate(expected_lines):
            if offset == len(actual_lines) or normalize(actual_lines[offset]) != normalize(expected_line):
                return offset
    return None


def _count_common_chars(first: str, second: str) -> int:
    """Return the length of the common prefix."""
    return sum(takewhile(bool, map(eq, first, second)))


def _format_line(line: str) -> str:
    """A long line is omitted and not truncated, because redaction cannot recognize a part of a secret."""
    return replace_lone_surrogates(line) if len(line) <= _MAX_DISPLAYED_LINE_CHARS else f"[{len(line):,} characters]"
