"""Finds the changes of another author that are close to one's own changes to a file."""

from collections.abc import Sequence

from ramet.diff.alignment import DiffRange, compute_diff_ranges
from ramet.diff.unified import split_lines

_MARGIN_LINES = 2
"""Changes with at most this many lines between them overlap."""


def extract_overlapping_changes(own_base: bytes, own: bytes, other_base: bytes, other: bytes) -> bytes:
    """Return `other_base` with those changes of `other` that overlap the changes from `own_base` to `own`."""
    own_base_lines = split_lines(own_base)
    other_base_lines = split_lines(other_base)
    other_lines = split_lines(other)
    base_changes = compute_diff_ranges(own_base_lines, other_base_lines)
    own_spans = [_map_span(base_changes, change) for change in compute_diff_ranges(own_base_lines, split_lines(own))]
    result_lines = list(other_base_lines)
    for change in reversed(compute_diff_ranges(other_base_lines, other_lines)):
        margin_start = change.old_start - _MARGIN_LINES
        margin_stop = change.old_stop + _MARGIN_LINES
        if any(start <= margin_stop and margin_start <= stop for start, stop in own_spans):
            result_lines[change.old_start : change.old_stop] = other_lines[change.new_start : change.new_stop]
    return b"".join(result_lines)


def _map_span(base_changes: Sequence[DiffRange], change: DiffRange) -> tuple[int, int]:
    """Return the span that the old lines of `change` occupy after `base_changes`, with any of these that it touches."""
    start = change.old_start
    stop = change.old_stop
    for base_change in base_changes:
        offset = base_change.new_stop - base_change.old_stop
        if base_change.old_stop < change.old_start:
            start = change.old_start + offset
        if base_change.old_start <= change.old_stop:
            stop = max(change.old_stop, base_change.old_stop) + offset
    return start, stop
