"""Splits Markdown into chunks that can be rendered independently."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_FENCE_PATTERN = re.compile(r" *(`{3,}(?=[^`]*$)|~{3,})")
_TABLE_DELIMITER_PATTERN = re.compile(r" *\|? *:?-+:? *(\| *:?-+:? *)+\|? *$")
_MAX_CHUNK_LINES = 60
_MAX_CHUNK_CHARS = 3000


class MarkdownChunk(NamedTuple):
    text: str
    is_continuation: bool
    """True if it was split from the previous chunk at a size limit, and not at a blank line."""


def split_markdown(text: str) -> Iterator[MarkdownChunk]:
    """Split `text` at top-level blank lines and at the size limits.

    The cost of a frame then does not grow with the length of a reply, and the complete chunks of a streaming reply do
    not change. A chunk that starts inside a code block or a table repeats the opening fence or the table's header.
    """
    chunk_lines: list[str] = []
    header_lines: list[str] = []
    open_fence = ""
    char_count = 0
    is_continuation = False
    for line in _split_lines(text):
        follows_blank_line = bool(chunk_lines) and not chunk_lines[-1].strip()
        starts_block = not open_fence and follows_blank_line and bool(line[:1].strip())
        if starts_block or len(chunk_lines) > _MAX_CHUNK_LINES or char_count > _MAX_CHUNK_CHARS:
            yield MarkdownChunk("\n".join(chunk_lines), is_continuation)
            chunk_lines = header_lines.copy()
            char_count = 0
            is_continuation = not starts_block
        chunk_lines.append(line)
        char_count += len(line)
        if open_fence:
            if _is_closing_fence(line, open_fence):
                open_fence = ""
                header_lines = []
            continue
        fence_match = _FENCE_PATTERN.match(line)
        if fence_match:
            open_fence = fence_match[1]
            header_lines = [line.lstrip()]
        elif not line.strip():
            header_lines = []
        elif _TABLE_DELIMITER_PATTERN.match(line):
            header_lines = chunk_lines[-2:]
    if chunk_lines:
        yield MarkdownChunk("\n".join(chunk_lines), is_continuation)


def _is_closing_fence(line: str, open_fence: str) -> bool:
    stripped_line = line.strip()
    return stripped_line.startswith(open_fence) and not stripped_line.strip(open_fence[0])


def _split_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text`, splitting any that exceeds `_MAX_CHUNK_CHARS`, at a space if possible."""
    for line in text.strip("\n").split("\n"):
        while len(line) > _MAX_CHUNK_CHARS:
            space_index = line.rfind(" ", _MAX_CHUNK_CHARS // 2, _MAX_CHUNK_CHARS)
            split_index = space_index + 1 if space_index >= 0 else _MAX_CHUNK_CHARS
            yield line[:split_index]
            line = line[split_index:]
        yield line
