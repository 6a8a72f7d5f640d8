"""Removes one change from a file while preserving the changes made after it."""

from itertools import pairwise

from ramet.diff.alignment import LineAlignment, compute_diff_ranges
from ramet.diff.unified import measure_common_ends, split_lines
from ramet.system.files import FileContent

_MAX_ANCHOR_CANDIDATES = 32
"""The number of lines on each side of a change that are tried as a boundary of the compared region."""
_ANCHOR_SEARCH_BYTES = 8192


class RevertConflictError(Exception):
    """A change cannot be reverted because a later change overlaps it."""


def revert_change(old: FileContent | None, new: FileContent | None, current: FileContent | None) -> FileContent | None:
    """Return `current` without the change from `old` to `new`. None is a missing file.

    Raises `RevertConflictError` if a later change overlaps.
    """
    if current in (old, new):
        return old
    if not (old and new and current):
        raise RevertConflictError
    mode = old.mode if current.mode == new.mode else current.mode
    if current.has_same_data(new):
        return old._replace(mode=mode)
    if old.has_same_data(new):
        return current._replace(mode=mode)
    if any(content.is_link or content.is_binary() for content in (old, new, current)):
        raise RevertConflictError
    reverted = FileContent(_revert_text(old.load_data(), new.load_data(), current.load_data()), mode)
    return current._replace(mode=mode) if reverted.has_same_data(current) else reverted


def _revert_text(old: bytes, new: bytes, current: bytes) -> bytes:
    """Compare only the region around the change, so that the cost does not grow with edits elsewhere in the file."""
    prefix_length, suffix_length = measure_common_ends(old, new)
    preceding_lines = new[max(prefix_length - _ANCHOR_SEARCH_BYTES, 0) : prefix_length].split(b"\n")[1:-1]
    following_lines = new[len(new) - suffix_length :][:_ANCHOR_SEARCH_BYTES].split(b"\n")[1:-1]
    new_start, current_start = _find_anchor(preceding_lines[::-1], new, current) or (0, 0)
    new_stop, current_stop = _find_anchor(following_lines, new, current) or (len(new), len(current))
    if current_stop < current_start:  # A later change reordered the anchors.
        return _revert_lines(split_lines(old), split_lines(new), split_lines(current))
    old_stop = new_stop + len(old) - len(new)
    reverted_region = _revert_lines(
        split_lines(old[new_start:old_stop]),
        split_lines(new[new_start:new_stop]),
        split_lines(current[current_start:current_stop]),
    )
    return current[:current_start] + reverted_region + current[current_stop:]


def _find_anchor(candidate_lines: list[bytes], new: bytes, current: bytes) -> tuple[int, int] | None:
    """Return the offsets in `new` and `current` of the first candidate that occurs exactly once in both."""
    for line in candidate_lines[:_MAX_ANCHOR_CANDIDATES]:
        pattern = b"\n%b\n" % line
        new_offset = new.find(pattern)
        current_offset = current.find(pattern)
        if 0 <= new_offset == new.rfind(pattern) and 0 <= current_offset == current.rfind(pattern):
            return new_offset + 1, current_offset + 1
    return None


def _revert_lines(old_lines: list[bytes], new_lines: list[bytes], current_lines: list[bytes]) -> bytes:
    alignment = LineAlignment(new_lines, current_lines)
    result_lines = []
    position = 0
    for old_start, old_stop, new_start, new_stop in compute_diff_ranges(old_lines, new_lines):
        if _get_enclosed_lines(alignment, current_lines, new_start, new_stop) == old_lines[old_start:old_stop]:
            continue  # Somebody has already reverted this range.
        if new_start == new_stop:
            insertion_index = _find_insertion_index(alignment, new_start)
            result_lines += current_lines[position:insertion_index] + old_lines[old_start:old_stop]
            position = insertion_index
            continue
        indexes = [index for index in map(alignment.map_line_index, range(new_start, new_stop)) if index is not None]
        if len(indexes) < new_stop - new_start:
            raise RevertConflictError
        result_lines += current_lines[position : indexes[0]] + old_lines[old_start:old_stop]
        # Lines that later changes inserted between the added lines are preserved.
        for index, next_index in pairwise(indexes):
            result_lines += current_lines[index + 1 : next_index]
        position = indexes[-1] + 1
    result_lines += current_lines[position:]
    if not all(line.endswith(b"\n") for line in result_lines[:-1]):
        raise RevertConflictError
    return b"".join(result_lines)


def _get_enclosed_lines(
    alignment: LineAlignment, current_lines: list[bytes], new_start: int, new_stop: int
) -> list[bytes] | None:
    """Return the current lines between the two neighbours of a range of the new version, if both survive."""
    preceding_index = alignment.map_line_index(new_start - 1)
    following_index = alignment.map_line_index(new_stop)
    if preceding_index is None or following_index is None:
        return None
    return current_lines[preceding_index + 1 : following_index]


def _find_insertion_index(alignment: LineAlignment, new_index: int) -> int:
    """Return where to restore lines that were deleted before `new_index`: next to either surviving neighbour."""
    following_index = alignment.map_line_index(new_index)
    if following_index is not None:
        return following_index
    preceding_index = alignment.map_line_index(new_index - 1)
    if preceding_index is None:
        raise RevertConflictError
    return preceding_index + 1
