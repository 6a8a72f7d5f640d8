"""Restores the changes that merged cleanly, but that a conflict resolution has undone."""

from collections import Counter
from collections.abc import Sequence

from ramet.diff.alignment import DiffRange, compute_diff_ranges
from ramet.diff.unified import split_lines


def restore_dropped_lines(one_side: bytes, merged: bytes, resolved: bytes) -> bytes:
    """Return `resolved` with each change of the other side that it lacks and that did not conflict.

    `merged` is the merge of `one_side` and the other side, with conflict markers, and `resolved` is an edit of it.
    A change counts as dropped if `resolved` has the lines of `one_side` in its position. A change that the resolution
    has edited or moved is not restored.
    """
    side_lines = split_lines(one_side)
    merged_lines = split_lines(merged)
    resolved_lines = split_lines(resolved)
    conflict_spans = _find_conflict_spans(merged_lines)
    edits = compute_diff_ranges(side_lines, resolved_lines)
    missing_lines = Counter(merged_lines) - Counter(resolved_lines)
    surplus_lines = Counter(resolved_lines) - Counter(merged_lines)
    for change in reversed(compute_diff_ranges(side_lines, merged_lines)):
        is_conflict = any(change.new_start < stop and start < change.new_stop for start, stop in conflict_spans)
        if is_conflict or any(_is_edit_of_change(edit, change) for edit in edits):
            continue
        removed_lines = side_lines[change.old_start : change.old_stop]
        added_lines = merged_lines[change.new_start : change.new_stop]
        if _contains_any_text(missing_lines, added_lines) or _contains_any_text(surplus_lines, removed_lines):
            start = _map_line_index(edits, change.old_start)
            resolved_lines[start : start + len(removed_lines)] = added_lines
    return b"".join(resolved_lines)


def _find_conflict_spans(lines: Sequence[bytes]) -> list[tuple[int, int]]:
    """Return the start and stop index of each conflict, including its markers."""
    spans = []
    start = None
    for index, line in enumerate(lines):
        if line.startswith(b"<<<<<<<") and start is None:
            start = index
        elif line.startswith(b">>>>>>>") and start is not None:
            spans.append((start, index + 1))
            start = None
    return spans


def _is_edit_of_change(edit: DiffRange, change: DiffRange) -> bool:
    """An insertion has no old lines, so any edit that borders on its position may contain a new version of it."""
    if change.old_start == change.old_stop:
        return edit.old_start <= change.old_start <= edit.old_stop
    return edit.old_start < change.old_stop and change.old_start < edit.old_stop


def _contains_any_text(line_counts: Counter[bytes], lines: Sequence[bytes]) -> bool:
    return any(line in line_counts for line in lines if line.strip())


def _map_line_index(edits: Sequence[DiffRange], old_index: int) -> int:
    """Return the index after `edits` of a line that they do not change."""
    offsets = [edit.new_stop - edit.old_stop for edit in edits if edit.old_stop <= old_index]
    return old_index + (offsets[-1] if offsets else 0)
