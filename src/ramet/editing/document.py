"""A file's bytes as lines of text, preserving its encoding and line endings."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

_BLOCK_CHARS = 2048
_LONE_CR_PATTERN = re.compile("\r(?!\n)")
_LONE_CR_ENDING = "\ud800\n"
"""Stands for a lone CR that ends a line. No valid text contains a surrogate before a newline."""


class _Encoding(NamedTuple):
    byte_order_mark: bytes
    codec: str
    error_handler: str


_MARKED_ENCODINGS = (
    _Encoding(codecs.BOM_UTF8, "utf-8", "surrogateescape"),
    _Encoding(codecs.BOM_UTF16_LE, "utf-16-le", "surrogatepass"),
    _Encoding(codecs.BOM_UTF16_BE, "utf-16-be", "surrogatepass"),
)


class LineReplacement(NamedTuple):
    """Replaces the lines with indexes in `range(start, stop)` by `lines`, which have no line endings."""

    start: int
    stop: int
    lines: list[str]
    has_final_newline: bool | None = None
    """Whether the file ends with a line ending afterwards. None preserves that property."""


class LineIndex:
    """Access by line index to a string that has a newline before and after every line.

    The text is not split, because splitting a large file costs more than patching it.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        counts = (text.count("\n", start, start + _BLOCK_CHARS) for start in range(0, len(text), _BLOCK_CHARS))
        self._newlines_before_block = list(accumulate(counts, initial=0))

    def __len__(self) -> int:
        return self._newlines_before_block[-1] - 1

    def __getitem__(self, line_index: int) -> str:
        start = self.get_offset(line_index) + 1
        return self.text[start : self.text.index("\n", start)]

    def to_list(self) -> list[str]:
        return self.text.split("\n")[1:-1]

    def get_offset(self, line_index: int) -> int:
        """Return the offset in `text` of the newline before a line."""
        block_index = bisect_right(self._newlines_before_block, line_index) - 1
        block_start = block_index * _BLOCK_CHARS
        block = self.text[block_start : block_start + _BLOCK_CHARS]
        remainder = block.split("\n", line_index - self._newlines_before_block[block_index] + 1)[-1]
        return block_start + len(block) - len(remainder) - 1

    def find_text(self, text: str, start_index: int) -> int | None:
        """Return the first line index from `start_index` at which `text`, which begins with a newline, occurs.

        The search takes linear time.
        """
        offset = self.text.find(text, self.get_offset(start_index))
        if offset < 0:
            return None
        block_index = offset // _BLOCK_CHARS
        return self._newlines_before_block[block_index] + self.text.count("\n", block_index * _BLOCK_CHARS, offset)


class TextDocument:
    """Decodes any bytes losslessly: `TextDocument(data).apply_replacements([]) == data`."""

    def __init__(self, data: bytes, *, splits_at_lone_cr: bool = False) -> None:
        """In a file that contains an LF, a lone CR ends a line only if `splits_at_lone_cr` is set."""
        self._byte_order_mark, self.encoding, self._error_handler = _detect_encoding(data)
        text = data[len(self._byte_order_mark) :].decode(self.encoding, self._error_handler)
        self._line_separator = "\r" if "\n" not in text and "\r" in text else "\n"
        self.has_lone_cr = self._line_separator == "\n" and "\r" in text and bool(_LONE_CR_PATTERN.search(text))
        self._splits_at_lone_cr = splits_at_lone_cr and self.has_lone_cr and _LONE_CR_ENDING not in text
        if self._splits_at_lone_cr:
            text = _LONE_CR_PATTERN.sub(_LONE_CR_ENDING, text)
        terminated_text, newline, self._unterminated_line = text.replace(self._line_separator, "\n").rpartition("\n")
        last_line = ""
        if self._unterminated_line:
            line_ending = "\r\n" if terminated_text.endswith("\r") else "\n"
            last_line = self._unterminated_line.removesuffix("\r") + line_ending
        self._raw_lines = LineIndex(f"\n{terminated_text}{newline}{last_line}")
        """The lines, each with the CR of its CRLF."""
        self.lines = LineIndex(self._raw_lines.text.replace("\r\n", "\n")) if "\r" in text else self._raw_lines
        if self._splits_at_lone_cr:
            self.lines = LineIndex(self.lines.text.replace(_LONE_CR_ENDING, "\n"))

    def get_text(self) -> str:
        """Return the text with LF for each line ending."""
        return self.lines.text[1 : -1 if self._unterminated_line else None]

    def apply_replacements(self, replacements: Iterable[LineReplacement]) -> bytes:
        """Return the file's bytes after `replacements`, which are in ascending order.

        Raises `UnicodeEncodeError` if the file's encoding lacks a character.
        """
        raw_lines = self._raw_lines
        parts = []
        offset = 1
        is_terminated = not self._unterminated_line
        for start, stop, lines, has_final_newline in replacements:
            if has_final_newline is not None:
                is_terminated = has_final_newline
            parts.append(raw_lines.text[offset : raw_lines.get_offset(start) + 1])
            # A new line takes the ending of the line that it replaces, or else of the preceding line.
            parts += [line + self._get_line_ending(min(index, stop - 1)) for index, line in enumerate(lines, start)]
            offset = raw_lines.get_offset(stop) + 1
        parts.append(raw_lines.text[offset:])
        text = "".join(parts)
        if self._splits_at_lone_cr:
            text = text.replace(_LONE_CR_ENDING, "\r")
        if not is_terminated and text.endswith("\n"):
            text = self._remove_final_line_ending(text)
        text = text.replace("\n", self._line_separator)
        return self._byte_order_mark + text.encode(self.encoding, self._error_handler)

    def _get_line_ending(self, line_index: int) -> str:
        if self._raw_lines is self.lines:
            return "\n"
        ending = self._raw_lines[max(line_index, 0)][-1:] + "\n"
        return ending if ending == "\r\n" or (self._splits_at_lone_cr and ending == _LONE_CR_ENDING) else "\n"

    def _remove_final_line_ending(self, text: str) -> str:
        """Make `text` end as the original file did. An empty last line keeps its ending, or it would disappear."""
        terminated_text, newline, last_line = text[:-1].rpartition("\n")
        trailing_returns = self._unterminated_line[len(self._unterminated_line.rstrip("\r")) :]
        last_line = last_line.rstrip("\r") + trailing_returns
        return terminated_text + newline + last_line if last_line else text


def _detect_encoding(data: bytes) -> _Encoding:
    for encoding in _MARKED_ENCODINGS:
        if data.startswith(encoding.byte_order_mark) and (encoding.codec == "utf-8" or len(data) % 2 == 0):
            return encoding
    # Latin-1 represents every legacy encoding: it round-trips each byte, and prevents UTF-8 from being mixed in.
    is_legacy_encoding = not data.isascii() and data.decode("utf-8", "ignore").isascii()
    return _Encoding(b"", "latin-1" if is_legacy_encoding else "utf-8", "surrogateescape")
