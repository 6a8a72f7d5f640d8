"""Matches the units of the base version with the units of one side."""

from collections.abc import Hashable, Sequence
from difflib import SequenceMatcher
from itertools import pairwise
from typing import NamedTuple

from ramet.diff.alignment import DiffRange, compute_diff_ranges
from ramet.merging.structural.tokens import Token
from ramet.merging.structural.units import Unit, get_texts

_MAX_COMPARISONS = 20_000
"""A changed range with more pairs of units than this is treated as replaced."""


class MatchOptions(NamedTuple):
    min_similarity: float
    """The threshold, from 0 to 1, between a modified unit and a replaced one."""
    compares_indent: bool
    """Whether units with different indentation are only similar, rather than equal."""


class Edit(NamedTuple):
    """The base units from `start` to `stop` were replaced by `units`."""

    start: int
    stop: int
    units: Sequence[Unit]

    @property
    def is_insertion(self) -> bool:
        return self.start == self.stop


class Matching(NamedTuple):
    counterparts: dict[int, Unit]
    """The equal or similar unit of the side, by base index."""
    edits: list[Edit]


def match_units(base: Sequence[Unit], side: Sequence[Unit], options: MatchOptions) -> Matching:
    """Match equal units first, and then the most similar units within each changed range."""
    base_keys = [_build_key(unit, options) for unit in base]
    side_keys = [_build_key(unit, options) for unit in side]
    pairs: list[tuple[int, int]] = []
    base_index = 0
    side_index = 0
    for changed in compute_diff_ranges(base_keys, side_keys):
        if changed.old_start == changed.old_stop:
            changed = _slide_insertion(changed, side, side_keys, max_distance=changed.old_start - base_index)
        pairs += zip(range(base_index, changed.old_start), range(side_index, changed.new_start), strict=True)
        pairs += _pair_similar_units(base, side, changed, options.min_similarity)
        base_index = changed.old_stop
        side_index = changed.new_stop
    pairs += zip(range(base_index, len(base)), range(side_index, len(side)), strict=True)
    edits = [
        Edit(left[0] + 1, right[0], side[left[1] + 1 : right[1]])
        for left, right in pairwise([(-1, -1), *pairs, (len(base), len(side))])
        if right != (left[0] + 1, left[1] + 1)
    ]
    return Matching({base_index: side[side_index] for base_index, side_index in pairs}, edits)


def _build_key(unit: Unit, options: MatchOptions) -> Hashable:
    return (unit[0].indent if options.compares_indent else 0, *map(_get_comparison_text, unit))


def _get_comparison_text(token: Token) -> str:
    """Qualify a closing parenthesis with its callee, so that it matches only the end of the same call."""
    if token.text == ")" and token.bracket and token.bracket.previous and not token.bracket.separator:
        return f"{token.bracket.previous.text})"
    return token.text


def _slide_insertion(
    insertion: DiffRange, side: Sequence[Unit], side_keys: Sequence[Hashable], max_distance: int
) -> DiffRange:
    """Among equivalent positions of an insertion, return the one at which it starts the outermost construct."""
    distances = [0]
    for distance in range(1, max_distance + 1):
        if side_keys[insertion.new_start - distance] != side_keys[insertion.new_stop - distance]:
            break
        distances.append(distance)

    def rank_distance(distance: int) -> tuple[bool, int, int, bool]:
        token = side[insertion.new_start - distance][0]
        return token.kind == "close", token.indent, -token.separator.count("\n"), "," not in token.separator

    best_distance = min(distances, key=rank_distance)
    return DiffRange(*(index - best_distance for index in insertion))


def _pair_similar_units(
    base: Sequence[Unit], side: Sequence[Unit], changed: DiffRange, min_similarity: float
) -> list[tuple[int, int]]:
    """Return the ascending `(base_index, side_index)` pairs with the greatest total similarity."""
    side_indexes = range(changed.new_start, changed.new_stop)
    if (changed.old_stop - changed.old_start) * len(side_indexes) > _MAX_COMPARISONS:
        return []
    # `row[n]` is the best total, and its pairs, for the base units so far and the first n units of the side.
    row: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0.0, ())] * (len(side_indexes) + 1)
    for base_index in range(changed.old_start, changed.old_stop):
        next_row = row[:1]
        for offset, side_index in enumerate(side_indexes):
            options = [next_row[-1], row[offset + 1]]
            similarity = _compute_similarity(base[base_index], side[side_index])
            if similarity >= min_similarity:
                total, pairs = row[offset]
                options.append((total + similarity, (*pairs, (base_index, side_index))))
            next_row.append(max(options, key=lambda option: option[0]))
        row = next_row
    return list(row[-1][1])


def _compute_similarity(base: Unit, side: Unit) -> float:
    """Return a value from 0 to 1. Retaining the base's tokens counts for more than adding few."""
    base_texts = get_texts(base)
    side_texts = get_texts(side)
    if len(base) * len(side) > _MAX_COMPARISONS:
        removed_count = sum(
            change.old_stop - change.old_start for change in compute_diff_ranges(base_texts, side_texts)
        )
        common_count = len(base) - removed_count
    else:
        blocks = SequenceMatcher(None, base_texts, side_texts, autojunk=False).get_matching_blocks()
        common_count = sum(block.size for block in blocks)
    return (2 * common_count / len(base) + common_count / len(side)) / 3
