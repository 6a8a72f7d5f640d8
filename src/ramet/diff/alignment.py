"""The line diff algorithm, and the mapping of line indexes between two versions of a file."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Hashable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple

_MAX_EDIT_DISTANCE = 128
"""The limit of Myers's search, which takes time quadratic in the edit distance."""
_LARGE_RANGE_LINES = 4096
"""Above this size, a short Myers search is cheaper than counting the occurrences of every line."""
_STRIDE_LINES = 256
"""The number of lines in one slice comparison, when skipping lines that both versions share."""

_Lines = Sequence[Hashable]


class DiffRange(NamedTuple):
    """`old_lines[old_start:old_stop]` was replaced by `new_lines[new_start:new_stop]`."""

    old_start: int
    old_stop: int
    new_start: int
    new_stop: int


_EditPath = tuple[DiffRange, "_EditPath"] | None
"""A linked list of single-line edits, last edit first."""


class LineAlignment:
    """Maps line indexes between an old and a new version of a file."""

    def __init__(self, old_lines: _Lines, new_lines: _Lines) -> None:
        sentinel = DiffRange(-1, -1, -1, -1)
        self._ranges = [sentinel, *compute_diff_ranges(old_lines, new_lines)]

    def map_line_index(self, old_index: int) -> int | None:
        """Return the index of an old line in the new version, or None if the line was removed."""
        preceding = self._ranges[bisect_right(self._ranges, old_index, key=attrgetter("old_start")) - 1]
        if old_index < preceding.old_stop:
            return None
        return old_index - preceding.old_stop + preceding.new_stop

    def is_added(self, new_index: int) -> bool:
        """Return True if a line of the new version has no counterpart in the old version."""
        preceding = self._ranges[bisect_right(self._ranges, new_index, key=attrgetter("new_start")) - 1]
        return new_index < preceding.new_stop


def compute_diff_ranges(old_lines: _Lines, new_lines: _Lines) -> list[DiffRange]:
    """Return the ranges in which two versions differ, in ascending order.

    This is the patience diff algorithm: lines that occur once on each side split a range. Myers's algorithm handles
    ranges without such lines, and is tried first on large ranges. The total work is linear in the input size: once
    the budget is spent, the remaining ranges are returned unsplit.
    """
    ranges: list[DiffRange] = []
    pending = [DiffRange(0, len(old_lines), 0, len(new_lines))]
    work_budget = 16 * (len(old_lines) + len(new_lines)) + _MAX_EDIT_DISTANCE**2
    while pending:
        current = _trim_common_lines(old_lines, new_lines, pending.pop())
        old_count = current.old_stop - current.old_start
        new_count = current.new_stop - current.new_start
        work_budget -= old_count + new_count
        if old_count == new_count == 0:
            continue
        if old_count == 0 or new_count == 0 or old_count == new_count == 1 or work_budget < 0:
            ranges.append(current)
            continue
        if old_count > _LARGE_RANGE_LINES:
            minimal_ranges = _find_minimal_ranges(old_lines, new_lines, current, _MAX_EDIT_DISTANCE // 4)
            if minimal_ranges:
                ranges += minimal_ranges
                continue
        old_slice = old_lines[current.old_start : current.old_stop]
        new_slice = new_lines[current.new_start : current.new_stop]
        anchors = _find_unique_common_lines(old_slice, new_slice)
        if anchors:
            pending += _split_at_anchors(current, anchors)
        elif set(old_slice).isdisjoint(new_slice):
            ranges.append(current)
        else:
            work_budget -= min(old_count + new_count, _MAX_EDIT_DISTANCE) ** 2 // 8
            ranges += _find_minimal_ranges(old_lines, new_lines, current, _MAX_EDIT_DISTANCE) or [current]
    return sorted(ranges)


def _trim_common_lines(old_lines: _Lines, new_lines: _Lines, bounds: DiffRange) -> DiffRange:
    """Return `bounds` without the common prefix and the common suffix of its two sides."""
    old_start, old_stop, new_start, new_stop = bounds
    old_start, new_start = _skip_common_prefix(old_lines, new_lines, old_start, old_stop, new_start, new_stop)
    while (
        min(old_stop - old_start, new_stop - new_start) > _STRIDE_LINES
        and old_lines[old_stop - _STRIDE_LINES : old_stop] == new_lines[new_stop - _STRIDE_LINES : new_stop]
    ):
        old_stop -= _STRIDE_LINES
        new_stop -= _STRIDE_LINES
    while old_start < old_stop and new_start < new_stop and old_lines[old_stop - 1] == new_lines[new_stop - 1]:
        old_stop -= 1
        new_stop -= 1
    return DiffRange(old_start, old_stop, new_start, new_stop)


def _skip_common_prefix(
    old_lines: _Lines, new_lines: _Lines, old_index: int, old_stop: int, new_index: int, new_stop: int
) -> tuple[int, int]:
    """Return the old and the new index of the first lines that differ."""
    while (
        min(old_stop - old_index, new_stop - new_index) > _STRIDE_LINES
        and old_lines[old_index] == new_lines[new_index]
        and old_lines[old_index : old_index + _STRIDE_LINES] == new_lines[new_index : new_index + _STRIDE_LINES]
    ):
        old_index += _STRIDE_LINES
        new_index += _STRIDE_LINES
    while old_index < old_stop and new_index < new_stop and old_lines[old_index] == new_lines[new_index]:
        old_index += 1
        new_index += 1
    return old_index, new_index


def _find_minimal_ranges(old_lines: _Lines, new_lines: _Lines, bounds: DiffRange, max_distance: int) -> list[DiffRange]:
    """Run Myers's algorithm within `bounds`. Return an empty list if the edit distance exceeds `max_distance`."""
    old_start, old_stop, new_start, new_stop = bounds
    # For each diagonal (new index minus old index): the furthest old index at the current distance, and its path.
    frontier: dict[int, tuple[int, _EditPath]] = {new_start - old_start: (old_start, None)}
    for _ in range(max_distance + 1):
        next_frontier: dict[int, tuple[int, _EditPath]] = {}
        for diagonal, (reached_index, edit_path) in frontier.items():
            old_index, new_index = _skip_common_prefix(
                old_lines, new_lines, reached_index, old_stop, reached_index + diagonal, new_stop
            )
            if old_index == old_stop and new_index == new_stop:
                return _merge_adjacent_edits(edit_path)
            for next_old_index, next_new_index in ((old_index + 1, new_index), (old_index, new_index + 1)):
                if next_old_index > old_stop or next_new_index > new_stop:
                    continue
                next_diagonal = next_new_index - next_old_index
                if next_diagonal not in next_frontier or next_old_index > next_frontier[next_diagonal][0]:
                    edit = DiffRange(old_index, next_old_index, new_index, next_new_index)
                    next_frontier[next_diagonal] = (next_old_index, (edit, edit_path))
        frontier = next_frontier
    return []


def _merge_adjacent_edits(edit_path: _EditPath) -> list[DiffRange]:
    """Return the edits of `edit_path` in descending order, with adjacent edits merged into one range."""
    ranges: list[DiffRange] = []
    while edit_path:
        edit, edit_path = edit_path
        if ranges and edit.old_stop == ranges[-1].old_start and edit.new_stop == ranges[-1].new_start:
            ranges[-1] = ranges[-1]._replace(old_start=edit.old_start, new_start=edit.new_start)
        else:
            ranges.append(edit)
    return ranges


def _find_unique_common_lines(old_lines: _Lines, new_lines: _Lines) -> list[tuple[int, int]]:
    """Return the longest ascending sequence of `(old_index, new_index)` of lines that occur once on each side."""
    old_counts = Counter(old_lines)
    new_counts = Counter(new_lines)
    new_indexes = {line: index for index, line in enumerate(new_lines) if new_counts[line] == 1}
    pairs = [
        (index, new_indexes[line])
        for index, line in enumerate(old_lines)
        if line in new_indexes and old_counts[line] == 1
    ]
    # Longest increasing subsequence: `smallest_tails[n]` is the smallest new index that ends one of length n + 1.
    smallest_tails: list[int] = []
    ranks = []
    for _, new_index in pairs:
        rank = bisect_left(smallest_tails, new_index)
        smallest_tails[rank : rank + 1] = [new_index]
        ranks.append(rank)
    subsequence: list[tuple[int, int]] = []
    for pair, rank in zip(reversed(pairs), reversed(ranks), strict=True):
        if rank == len(smallest_tails) - len(subsequence) - 1:
            subsequence.append(pair)
    return subsequence[::-1]


def _split_at_anchors(bounds: DiffRange, anchors: list[tuple[int, int]]) -> list[DiffRange]:
    """Return the non-empty ranges between `anchors`, whose indexes are relative to the start of `bounds`."""
    old_start, old_stop, new_start, new_stop = bounds
    boundaries = [(-1, -1), *anchors, (old_stop - old_start, new_stop - new_start)]
    return [
        DiffRange(old_start + old_index + 1, old_start + next_old, new_start + new_index + 1, new_start + next_new)
        for (old_index, new_index), (next_old, next_new) in pairwise(boundaries)
        if next_old > old_index + 1 or next_new > new_index + 1
    ]
