"""Formats the difference between two versions of a file as a unified diff."""

import re
from collections.abc import Iterator
from io import BytesIO

from ramet.diff.alignment import DiffRange, compute_diff_ranges
from ramet.diff.binary import exceeds_binary_patch_limit, format_binary_patch
from ramet.system.files import FileContent

_EMPTY_CONTENT = FileContent(b"", 0)
_CONTEXT_LINES = 3
_STRIDE_BYTES = (65_536, 256)
"""The sizes of the slices that are compared when skipping bytes that both versions share."""


def format_unified_diff(
    name: str, old: FileContent | None, new: FileContent | None, object_format: str | None = None
) -> str:
    """Return the diff in git's format. None is a missing file. Invalid UTF-8 is decoded to surrogate escapes.

    With the repository's `object_format`, such as "sha1", binary data up to `MAX_BINARY_PATCH_BYTES` is included.
    """
    if old == new:
        return ""
    if old and new and old.is_link != new.is_link:
        return format_unified_diff(name, old, None, object_format) + format_unified_diff(name, None, new, object_format)
    old_label = _quote_name(f"a/{name.lstrip('/')}")
    new_label = _quote_name(f"b/{name.lstrip('/')}")
    header = f"diff --git {old_label} {new_label}\n{_format_mode_change(old, new)}"
    old_content = old or _EMPTY_CONTENT
    new_content = new or _EMPTY_CONTENT
    if old_content.has_same_data(new_content):
        return header
    if not old:
        old_label = "/dev/null"
    if not new:
        new_label = "/dev/null"
    if old_content.is_binary() or new_content.is_binary():
        if object_format and not exceeds_binary_patch_limit(old, new):
            return header + format_binary_patch(old, new, object_format)
        return f"{header}Binary files {old_label} and {new_label} differ\n"
    hunks = format_hunks(old_content.load_data(), new_content.load_data())
    return f"{header}--- {old_label}\n+++ {new_label}\n{hunks.decode('utf-8', 'surrogateescape')}"


def format_hunks(old_data: bytes, new_data: bytes, context_lines: int = _CONTEXT_LINES) -> bytes:
    """Return a unified diff without its header. `context_lines` is at most 3."""
    offset, old_lines, new_lines = _extract_differing_lines(old_data, new_data)
    return b"".join(_iter_hunk_lines(old_lines, new_lines, old_data.count(b"\n", 0, offset), context_lines))


def list_changed_ranges(old_data: bytes, new_data: bytes) -> list[DiffRange]:
    offset, old_lines, new_lines = _extract_differing_lines(old_data, new_data)
    line_offset = old_data.count(b"\n", 0, offset)
    return [
        DiffRange(*(index + line_offset for index in diff_range))
        for diff_range in compute_diff_ranges(old_lines, new_lines)
    ]


def iter_changed_lines(old_data: bytes, new_data: bytes) -> Iterator[bytes]:
    """Yield the added lines of each differing range, or its neighbouring lines if it adds only whitespace."""
    _, old_lines, new_lines = _extract_differing_lines(old_data, new_data)
    for _, _, start, stop in compute_diff_ranges(old_lines, new_lines):
        added_lines = new_lines[start:stop]
        if any(map(bytes.strip, added_lines)):
            yield from added_lines
        else:
            yield from new_lines[max(start - 1, 0) : stop + 1]


def split_lines(data: bytes) -> list[bytes]:
    """Split after each LF. Unlike `bytes.splitlines`, do not split at CR."""
    return BytesIO(data).readlines()


def measure_common_ends(old_data: bytes, new_data: bytes) -> tuple[int, int]:
    """Return the byte lengths of a common prefix and a common suffix that a diff can skip.

    Both consist of complete lines, and exclude the context lines of any difference.
    """
    max_length = min(len(old_data), len(new_data))
    prefix_length = 0
    for stride in _STRIDE_BYTES:
        while prefix_length + stride <= max_length:
            if not old_data.startswith(new_data[prefix_length : prefix_length + stride], prefix_length):
                break
            prefix_length += stride
    suffix_length = 0
    for stride in _STRIDE_BYTES:
        while prefix_length + suffix_length + stride < max_length:
            new_stop = len(new_data) - suffix_length
            if not old_data.endswith(new_data[new_stop - stride : new_stop], 0, len(old_data) - suffix_length):
                break
            suffix_length += stride
    for _ in range(_CONTEXT_LINES + 1):
        prefix_length = old_data.rfind(b"\n", 0, max(prefix_length - 1, 0)) + 1
        newline_offset = old_data.find(b"\n", len(old_data) - suffix_length)
        suffix_length = len(old_data) - newline_offset - 1 if newline_offset >= 0 else 0
    return prefix_length, suffix_length


def _extract_differing_lines(old_data: bytes, new_data: bytes) -> tuple[int, list[bytes], list[bytes]]:
    """Return the byte offset of the region that differs, and its lines in the old and in the new version."""
    prefix_length, suffix_length = measure_common_ends(old_data, new_data)
    old_lines = split_lines(old_data[prefix_length : len(old_data) - suffix_length])
    new_lines = split_lines(new_data[prefix_length : len(new_data) - suffix_length])
    return prefix_length, old_lines, new_lines


def _iter_hunk_lines(
    old_lines: list[bytes], new_lines: list[bytes], line_offset: int, context_lines: int
) -> Iterator[bytes]:
    hunks: list[list[DiffRange]] = []
    for diff_range in compute_diff_ranges(old_lines, new_lines):
        if not hunks or diff_range.old_start - hunks[-1][-1].old_stop > 2 * context_lines:
            hunks.append([])
        hunks[-1].append(diff_range)
    for ranges in hunks:
        first = ranges[0]
        last = ranges[-1]
        leading_count = min(context_lines, first.old_start)
        trailing_count = min(context_lines, len(old_lines) - last.old_stop)
        yield b"@@ -%s +%s @@\n" % (
            _format_span(line_offset + first.old_start - leading_count, line_offset + last.old_stop + trailing_count),
            _format_span(line_offset + first.new_start - leading_count, line_offset + last.new_stop + trailing_count),
        )
        position = first.old_start - leading_count
        for old_start, old_stop, new_start, new_stop in ranges:
            yield from _prefix_lines(b" ", old_lines[position:old_start])
            yield from _prefix_lines(b"-", old_lines[old_start:old_stop])
            yield from _prefix_lines(b"+", new_lines[new_start:new_stop])
            position = old_stop
        yield from _prefix_lines(b" ", old_lines[position : position + trailing_count])


def _format_span(start: int, stop: int) -> bytes:
    """Line numbers are 1-based, but an empty span has the number of the line before it."""
    line_number = start + 1 if stop > start else start
    return b"%d,%d" % (line_number, stop - start)


def _prefix_lines(prefix: bytes, lines: list[bytes]) -> Iterator[bytes]:
    for line in lines:
        yield prefix + line
        if not line.endswith(b"\n"):
            yield b"\n\\ No newline at end of file\n"


def _quote_name(name: str) -> str:
    escaped_name = re.sub(r'[\x00-\x1f\x7f"\\]', lambda match: f"\\{ord(match[0]):03o}", name)
    return name if escaped_name == name else f'"{escaped_name}"'


def _format_mode_change(old: FileContent | None, new: FileContent | None) -> str:
    if new and not old:
        return f"new file mode {new.git_mode:o}\n"
    if old and not new:
        return f"deleted file mode {old.git_mode:o}\n"
    if old and new and old.mode != new.mode:
        return f"old mode {old.git_mode:o}\nnew mode {new.git_mode:o}\n"
    return ""
