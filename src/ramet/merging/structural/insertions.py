"""Orders the insertions that both sides made at one position."""

from collections.abc import Sequence
from typing import NamedTuple

from ramet.merging.structural.units import Unit, flatten_units, get_depth_change, get_texts

_CLAUSE_KEYWORDS = ("elif", "elsif", "except", "catch", "rescue", "else", "finally")
_EXIT_KEYWORDS = frozenset({"return", "raise", "throw", "break", "continue"})


class Insertion(NamedTuple):
    is_ours: bool
    units: Sequence[Unit]


def order_statements(ours: Insertion, theirs: Insertion) -> list[Insertion]:
    """Put the statements that continue the preceding block before those that start an outer block."""
    depth_changes = [get_depth_change(flatten_units(insertion.units)) for insertion in (ours, theirs)]
    if any(depth_changes):
        return order_elements(ours, theirs)
    if _starts_with_same_heading(ours, theirs):
        heading, *our_units = ours.units
        rest = order_statements(ours._replace(units=our_units), theirs._replace(units=theirs.units[1:]))
        return [ours._replace(units=[heading]), *rest]
    return sorted([*_split_at_dedents(ours), *_split_at_dedents(theirs)], key=_rank_statements)


def order_elements(ours: Insertion, theirs: Insertion) -> list[Insertion]:
    """Nest brackets correctly, and put positional arguments before keyword arguments."""
    if all(get_depth_change(flatten_units(insertion.units)) < 0 for insertion in (ours, theirs)):
        return [theirs, ours]
    return sorted([ours, theirs], key=_rank_elements)


def _starts_with_same_heading(ours: Insertion, theirs: Insertion) -> bool:
    """Return True for a Markdown heading, or for a comment of the same form."""
    if not (ours.units and theirs.units):
        return False
    return (
        ours.units[0][0].text.startswith("#")
        and get_texts(ours.units[0]) == get_texts(theirs.units[0])
        and ours.units[0][0].kind == "prose"
    )


def _split_at_dedents(insertion: Insertion) -> list[Insertion]:
    groups: list[list[Unit]] = []
    for unit in insertion.units:
        if not groups or (unit[0].indent < groups[-1][0][0].indent and unit[0].kind != "close"):
            groups.append([])
        groups[-1].append(unit)
    return [Insertion(insertion.is_ours, group) for group in groups]


def _rank_statements(insertion: Insertion) -> tuple[int, int, bool]:
    first = insertion.units[0][0]
    last = insertion.units[-1][-1]
    clause_rank = _CLAUSE_KEYWORDS.index(first.text) if first.text in _CLAUSE_KEYWORDS else len(_CLAUSE_KEYWORDS)
    opens_block = last.next is not None and last.next.indent > first.indent
    exits_block = any(unit[0].text in _EXIT_KEYWORDS and unit[0].indent == first.indent for unit in insertion.units)
    return -first.indent, clause_rank, opens_block or exits_block


def _rank_elements(insertion: Insertion) -> tuple[int, bool, bool]:
    tokens = flatten_units(insertion.units)
    is_in_parentheses = tokens[0].bracket is not None and tokens[0].bracket.text == "("
    starts_element = "," in tokens[0].separator or (
        tokens[0].previous is not None and tokens[0].previous.kind == "open"
    )
    return get_depth_change(tokens), starts_element, is_in_parentheses and "=" in get_texts(insertion.units[0])
