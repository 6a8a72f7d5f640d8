"""Merges statements, then the elements of a statement that both sides changed, then the tokens of such an element."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from enum import IntEnum
from operator import attrgetter
from typing import NamedTuple

from ramet.merging.structural.conflicts import (
    MergeConflictError,
    check_inserted_arguments,
    check_replaced_numbers,
    check_token_edits,
)
from ramet.merging.structural.duplicates import remove_duplicate_definitions
from ramet.merging.structural.insertions import Insertion, order_elements, order_statements
from ramet.merging.structural.matching import Edit, Matching, MatchOptions, match_units
from ramet.merging.structural.rendering import MergedToken, SideToken
from ramet.merging.structural.tokens import Syntax
from ramet.merging.structural.units import Unit, flatten_units, get_texts, split_elements, split_statements


class _Level(IntEnum):
    STATEMENT = 0
    ELEMENT = 1
    TOKEN = 2


class _IndentShifts(NamedTuple):
    """The number of columns to add to the lines of each side."""

    ours: int = 0
    theirs: int = 0


class StructuralMerger:
    """Merges three token lists. `options` controls how the statements of each side are matched with the base's."""

    def __init__(self, syntax: Syntax, options: MatchOptions) -> None:
        self._syntax = syntax
        self._options = options

    def merge_tokens(self, base: Unit, ours: Unit, theirs: Unit) -> list[MergedToken]:
        """Where the order of two insertions is free, ours is first. Raises `MergeConflictError`."""
        return list(self._merge_unit(base, ours, theirs, _Level.STATEMENT, _IndentShifts()))

    def _merge_unit(
        self, base: Unit, ours: Unit, theirs: Unit, level: int, shifts: _IndentShifts
    ) -> Iterator[MergedToken]:
        """Merge three versions of a unit, by splitting it into the units of `level`."""
        if level > _Level.STATEMENT and get_texts(base) == get_texts(ours) == get_texts(theirs):
            for base_token, our_token, their_token in zip(base, ours, theirs, strict=True):
                yield MergedToken(base_token, SideToken(our_token, shifts.ours), SideToken(their_token, shifts.theirs))
            return
        base_units = _split_unit(base, level)
        our_matching = self._match_side(base_units, ours, level)
        their_matching = self._match_side(base_units, theirs, level)
        _check_overlaps(base_units, our_matching, their_matching)
        if level == _Level.TOKEN:
            check_token_edits(base, our_matching, their_matching, self._syntax)
        else:
            check_replaced_numbers(base_units, our_matching, their_matching)
            their_matching = remove_duplicate_definitions(base_units, our_matching, their_matching, self._syntax)
        yield from self._merge_matchings(base_units, our_matching, their_matching, level, shifts)

    def _match_side(self, base_units: Sequence[Unit], side: Unit, level: int) -> Matching:
        options = self._options if level == _Level.STATEMENT else self._options._replace(compares_indent=False)
        return match_units(base_units, _split_unit(side, level), options)

    def _merge_matchings(
        self, base_units: Sequence[Unit], ours: Matching, theirs: Matching, level: int, shifts: _IndentShifts
    ) -> Iterator[MergedToken]:
        our_edits = {edit.stop: edit for edit in ours.edits if edit.units}
        their_edits = {edit.stop: edit for edit in theirs.edits if edit.units}
        for index in range(len(base_units) + 1):
            insertions = self._order_edits(our_edits.get(index), their_edits.get(index), level)
            for position, insertion in enumerate(insertions):
                other = theirs if insertion.is_ours else ours
                indent_shift = shifts.ours if insertion.is_ours else shifts.theirs
                if level == _Level.STATEMENT:
                    is_last = position == len(insertions) - 1
                    indent_shift = _get_insertion_shift(insertion, base_units, other, index, is_last=is_last)
                yield from _emit_insertion(insertion, indent_shift)
            if index in ours.counterparts and index in theirs.counterparts:
                versions = base_units[index], ours.counterparts[index], theirs.counterparts[index]
                if level == _Level.STATEMENT:
                    shifts = _get_statement_shifts(*versions)
                yield from self._merge_unit(*versions, level + 1, shifts)

    def _order_edits(self, our_edit: Edit | None, their_edit: Edit | None, level: int) -> list[Insertion]:
        """Return the new units of the edits that end at one base index."""
        ours = Insertion(True, our_edit.units if our_edit else ())
        theirs = Insertion(False, their_edit.units if their_edit else ())
        if our_edit is None or their_edit is None:
            return [insertion for insertion in (ours, theirs) if insertion.units]
        if our_edit.start != their_edit.start:
            return [ours, theirs] if our_edit.start < their_edit.start else [theirs, ours]
        if _has_same_text(our_edit, their_edit):
            return [ours]
        if level == _Level.STATEMENT:
            return order_statements(ours, theirs)
        check_inserted_arguments(ours.units, theirs.units)
        return order_elements(ours, theirs)


def _split_unit(unit: Unit, level: int) -> list[Unit]:
    if level == _Level.STATEMENT:
        return split_statements(unit)
    return split_elements(unit) if level == _Level.ELEMENT else [[token] for token in unit]


def _has_same_text(our_edit: Edit, their_edit: Edit) -> bool:
    return get_texts(flatten_units(our_edit.units)) == get_texts(flatten_units(their_edit.units))


def _check_overlaps(base_units: Sequence[Unit], ours: Matching, theirs: Matching) -> None:
    """Raise `MergeConflictError` if one side changed what the other side removed or replaced."""
    for our_edit in ours.edits:
        start = bisect_right(theirs.edits, our_edit.start, key=attrgetter("stop"))
        stop = bisect_left(theirs.edits, our_edit.stop, key=attrgetter("start"))
        for their_edit in theirs.edits[start:stop]:
            is_same_edit = our_edit[:2] == their_edit[:2] and _has_same_text(our_edit, their_edit)
            if not is_same_edit and (our_edit.units or their_edit.units):
                raise MergeConflictError
    for index in ours.counterparts.keys() ^ theirs.counterparts.keys():
        counterpart = ours.counterparts.get(index) or theirs.counterparts[index]
        if get_texts(counterpart) != get_texts(base_units[index]):
            raise MergeConflictError


def _emit_insertion(insertion: Insertion, indent_shift: int) -> Iterator[MergedToken]:
    for token in flatten_units(insertion.units):
        side = SideToken(token, indent_shift)
        yield MergedToken(None, side, None) if insertion.is_ours else MergedToken(None, None, side)


def _get_statement_shifts(base: Unit, ours: Unit, theirs: Unit) -> _IndentShifts:
    our_change = ours[0].indent - base[0].indent
    their_change = theirs[0].indent - base[0].indent
    if our_change and our_change == their_change and _get_block_header(ours) == _get_block_header(theirs):
        return _IndentShifts()
    return _IndentShifts(ours=their_change, theirs=our_change)


def _get_block_header(unit: Unit) -> list[str]:
    """Return the tokens, in reverse order, of the closest preceding line that is indented less than `unit`."""
    texts: list[str] = []
    token = unit[0].previous
    while token:
        if token.indent < unit[0].indent:
            texts.append(token.text)
            if token.starts_line:
                break
        token = token.previous
    return texts


def _get_insertion_shift(
    insertion: Insertion, base_units: Sequence[Unit], other: Matching, index: int, *, is_last: bool
) -> int:
    """Return how far the `other` side indented the block into which statements were inserted before `index`."""
    first = insertion.units[0][0]
    following_indexes = [index] if is_last and index in other.counterparts else []
    for neighbor_index in following_indexes:
        if base_units[neighbor_index][0].indent == first.indent:
            return other.counterparts[neighbor_index][0].indent - first.indent
    for neighbor_index in range(index - 1, -1, -1):
        base_indent = base_units[neighbor_index][0].indent
        if base_indent <= first.indent and neighbor_index in other.counterparts:
            return other.counterparts[neighbor_index][0].indent - base_indent
    return 0
