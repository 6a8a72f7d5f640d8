"""Detects edits that do not overlap, but give two values to the same thing."""

import re
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from ramet.merging.structural.matching import Edit, Matching
from ramet.merging.structural.tokens import Syntax, Token
from ramet.merging.structural.units import Unit, flatten_units, get_texts

_CHAINING_OPERATORS = frozenset({"and", "or", "&&", "||", "|", "&", "+", "."})
_MODIFIERS = r"(?:(?:export|default|pub|public|private|protected|static|final|readonly|async|mut) )*"
_DECLARATION_KEYWORDS = (
    r"def|class|function|func|fn|struct|enum|interface|trait|type|const|let|var|val|# define|ENV|ARG"
)
_CODE_DEFINITION_PATTERN = re.compile(
    rf"{_MODIFIERS}(?:(?:{_DECLARATION_KEYWORDS}) (?:mut )?(?P<declared>(?:\( [^)]* \) )?[\w$]+)"
    r"|(?P<statement>return|default|case .+? (?=:))(?!\w)"
    r"|(?:[\w$]+ (?:< .* > )?)?(?P<assigned>(?:[\w$]+|\"[^\"]*\"|'[^']*')(?: \. [\w$]+| \[ [^\]]* \])*)"
    r" (?:\? )?(?:=|:=|=>|:)(?: |$))"
)
_DATA_DEFINITION_PATTERN = re.compile(
    r"(?P<declared>\[ [^\[\]]+ \]$|(?:ENV|ARG) \w+|FROM|CMD|ENTRYPOINT)"
    r"|(?P<assigned>\"[^\"]*\"|'[^']*'|[\w$][\w$ ./-]*?) (?:[=:]|[=:<>!]=|~ =|\? =|v\d)"
)
_KEYWORDS_BEFORE_COLON = frozenset({"if", "elif", "else", "while", "with", "for", "try", "except", "finally", "lambda"})


class MergeConflictError(Exception):
    """The two sides cannot be merged without choosing between them."""


class Definition(NamedTuple):
    name: str
    units: Sequence[Unit]


def check_token_edits(base: Unit, ours: Matching, theirs: Matching, syntax: Syntax) -> None:
    """Raise `MergeConflictError` if both sides changed the same value within the element `base`."""
    for our_edit, their_edit in product(ours.edits, theirs.edits):
        if our_edit[:2] == their_edit[:2] and _get_edit_texts(our_edit) == _get_edit_texts(their_edit):
            continue
        if syntax.category == "data" and base[0].kind != "prose":
            raise MergeConflictError
        # The base tokens that both edits replace or are adjacent to.
        shared_start = max(our_edit.start, their_edit.start, 1) - 1
        shared_tokens = base[shared_start : min(our_edit.stop, their_edit.stop) + 1]
        if any(map(_is_value, shared_tokens)):
            raise MergeConflictError
        is_same_position = our_edit.is_insertion and our_edit[:2] == their_edit[:2]
        if is_same_position and not (_is_chainable(our_edit) and _is_chainable(their_edit)):
            raise MergeConflictError


def check_inserted_arguments(ours: Sequence[Unit], theirs: Sequence[Unit]) -> None:
    """Raise `MergeConflictError` if both sides pass a literal at the same position of a call or subscript."""
    if all(len(units[0]) == 1 and _is_positional_literal(units[0][0]) for units in (ours, theirs)):
        raise MergeConflictError


def check_replaced_numbers(base: Sequence[Unit], ours: Matching, theirs: Matching) -> None:
    """Raise `MergeConflictError` if the sides replace different numbers of one tuple, such as a version or a color."""
    our_numbers = _find_replaced_numbers(base, ours)
    their_numbers = _find_replaced_numbers(base, theirs)
    our_brackets = {token.bracket for token in our_numbers - their_numbers}
    if any(token.bracket in our_brackets for token in their_numbers - our_numbers):
        raise MergeConflictError


def find_definitions(units: Sequence[Unit], syntax: Syntax) -> Iterator[Definition]:
    """Yield the outermost assignments, declarations, members and imports among inserted `units`."""
    start = 0
    while start < len(units):
        stop = _find_construct_end(units, start)
        name = _get_defined_name(units[start], syntax)
        if name and not _is_local_variable(name, units[start:]):
            yield Definition(name, units[start:stop])
        start = stop


def _find_replaced_numbers(base: Sequence[Unit], side: Matching) -> set[Token]:
    units = (unit for edit in side.edits if edit.units for unit in base[edit.start : edit.stop])
    return {unit[0] for unit in units if len(unit) == 1 and unit[0].bracket and unit[0].text[:1].isdigit()}


def _get_edit_texts(edit: Edit) -> tuple[str, ...]:
    return get_texts(flatten_units(edit.units))


def _is_value(token: Token) -> bool:
    return token.kind == "literal" or (token.kind == "prose" and token.text[0].isdigit())


def _is_chainable(edit: Edit) -> bool:
    """Return True if the insertion adds an operand or a sentence, so that another one can follow it."""
    first = edit.units[0][0]
    if first.kind == "prose":
        return first.previous is not None and first.previous.text.endswith((".", "!", "?"))
    return first.text in _CHAINING_OPERATORS or edit.units[-1][-1].text in _CHAINING_OPERATORS


def _is_positional_literal(token: Token) -> bool:
    bracket = token.bracket
    if token.kind != "literal" or bracket is None or bracket.previous is None:
        return False
    return bracket.text != "{" and bracket.previous.kind == "name" and not bracket.separator


def _find_construct_end(units: Sequence[Unit], start: int) -> int:
    """Return the index after the last unit that is nested in `units[start]`, by brackets or by indentation."""
    first = units[start][0]
    for index in range(start + 1, len(units)):
        token = units[index][0]
        is_sibling = token.bracket is first.bracket and (token.starts_line or "," in token.separator)
        if (is_sibling and token.indent <= first.indent) or (token.starts_line and token.indent < first.indent):
            return index
    return len(units)


def _get_defined_name(unit: Unit, syntax: Syntax) -> str | None:
    first = unit[0]
    if first.kind == "prose" or first.text in _KEYWORDS_BEFORE_COLON:
        return None
    text = " ".join(get_texts(unit))
    if syntax.category == "code" and first.text in ("import", "from", "use", "using"):
        return text
    match = (_CODE_DEFINITION_PATTERN if syntax.category == "code" else _DATA_DEFINITION_PATTERN).match(text)
    if match and match.lastgroup:
        return match[match.lastgroup].strip("\"'")
    is_list_item = len(unit) == 1 and "," in first.separator + first.next_separator
    return text if is_list_item and first.kind in ("name", "literal") else None


def _is_local_variable(name: str, units: Sequence[Unit]) -> bool:
    """Return True if `units` start with an assignment in a block, and read that variable afterwards."""
    unit = units[0]
    first = unit[0]
    if first.text != name or first.indent == 0 or "," in first.separator + unit[-1].next_separator:
        return False
    later_tokens = flatten_units(units)[1:]
    return any(token.text == name and token.previous and token.previous.text != "." for token in later_tokens)
