"""Finds consecutive lines in a file, exactly or approximately."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property

from ramet.editing.document import LineIndex, TextDocument

_PUNCTUATION_TO_ASCII = {
    code_point: ascii_character
    for ascii_character, code_points in {
        "-": [*range(0x2010, 0x2016), 0x2212],
        "'": [*range(0x2018, 0x201C)],
        '"': [*range(0x201C, 0x2020)],
        " ": [0xA0, *range(0x2002, 0x200B), 0x202F, 0x205F, 0x3000],
    }.items()
    for code_point in code_points
}
_INVALID_BYTES_IN_UTF8 = re.compile("[\ufffd\udc80-\udcff]+")
_INVALID_BYTES_IN_LATIN1 = re.compile("[\ufffd\x80-\xff]+")

_MAX_FAILED_SCANS = 16
_MAX_CANDIDATES = 16

_Normalizer = Callable[[str], str]


class LineMatcher:
    """Finds consecutive lines exactly, or else in passes with increasingly tolerant normalisation."""

    def __init__(self, document: TextDocument, *, ignores_indentation: bool = True) -> None:
        self.document = document
        self.line_count = len(document.lines)
        self._lines = document.lines
        invalid_bytes = _INVALID_BYTES_IN_LATIN1 if document.encoding == "latin-1" else _INVALID_BYTES_IN_UTF8

        def normalize_unicode(line: str) -> str:
            if not line.isascii():
                # A model reads U+FFFD in place of bytes that are not valid UTF-8.
                line = invalid_bytes.sub("\ufffd", line.translate(_PUNCTUATION_TO_ASCII))
            return line.strip() if ignores_indentation else line.rstrip()

        self._normalizers: list[_Normalizer] = [str, str.rstrip, str.strip, normalize_unicode]
        if not ignores_indentation:
            self._normalizers.remove(str.strip)
        self._searches: dict[_Normalizer, _LineSearch] = {str: _LineSearch(document.lines)}

    def find_lines(self, lines: list[str], start_index: int, is_at_end: bool = False) -> int | None:
        if is_at_end:
            start_index = max(start_index, self.line_count - len(lines))
        return next(iter(self.list_matches(lines, start_index, max_count=1)), None)

    def list_matches(self, lines: list[str], start_index: int, max_count: int) -> list[int]:
        """Return the start indexes of the first matches in the strictest pass that has any."""
        indexes: list[int] = []
        for normalize in self._normalizers:
            normalized_lines = list(map(normalize, lines))
            while len(indexes) < max_count:
                index = self._get_search(normalize).find_lines(normalized_lines, start_index)
                if index is None:
                    break
                indexes.append(index)
                start_index = index + 1
            if indexes:
                break
        return indexes

    def find_anchor(self, anchor: str, start_index: int) -> int | None:
        """Match `anchor` against a complete line, or else against the start of a line."""
        match_index = self.find_lines([anchor], start_index)
        if match_index is not None:
            return match_index
        return self._get_search(str.strip).file_lines.find_text(f"\n{anchor.strip()}", start_index)

    def _get_search(self, normalize: _Normalizer) -> "_LineSearch":
        if normalize not in self._searches:
            text = _enclose_in_newlines(map(normalize, self._lines.to_list()))
            self._searches[normalize] = _LineSearch(LineIndex(text))
        return self._searches[normalize]


class _LineSearch:
    """Finds lines exactly. A failed search scans the rest of the file, so after a few of them it builds an index."""

    def __init__(self, file_lines: LineIndex) -> None:
        self.file_lines = file_lines
        self._failed_start_indexes: dict[str, int] = {}

    def find_lines(self, lines: list[str], start_index: int) -> int | None:
        text = _enclose_in_newlines(lines)
        if start_index >= self._failed_start_indexes.get(text, start_index + 1):
            return None
        candidates = self._list_candidates(lines, start_index)
        if candidates is None:
            match_index = self.file_lines.find_text(text, start_index)
        else:
            match_index = next((index for index in candidates if self._is_match(text, index)), None)
        if match_index is None:
            self._failed_start_indexes[text] = start_index
        return match_index

    def _list_candidates(self, lines: list[str], start_index: int) -> list[int] | None:
        """Return the start indexes that a rare one of `lines` allows, or None if a scan is cheaper."""
        if len(self._failed_start_indexes) < _MAX_FAILED_SCANS:
            return None
        for offset, line in enumerate(lines):
            indexes = self._indexes_by_line.get(line, [])
            first = bisect_left(indexes, start_index + offset)
            if len(indexes) - first <= _MAX_CANDIDATES:
                return [index - offset for index in indexes[first:]]
        return None

    def _is_match(self, text: str, line_index: int) -> bool:
        return self.file_lines.text.startswith(text, self.file_lines.get_offset(line_index))

    @cached_property
    def _indexes_by_line(self) -> dict[str, list[int]]:
        indexes_by_line = defaultdict[str, list[int]](list)
        for index, line in enumerate(self.file_lines.to_list()):
            indexes_by_line[line].append(index)
        return indexes_by_line


def _enclose_in_newlines(lines: Iterable[str]) -> str:
    return "\n".join(["", *lines, ""])
