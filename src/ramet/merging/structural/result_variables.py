"""Reconciles two sides that both replace `return value` by a local variable, in order to process the value."""

from collections.abc import Iterator

from ramet.merging.structural.matching import MatchOptions, match_units
from ramet.merging.structural.tokens import Token
from ramet.merging.structural.units import Unit, split_statements

_DECLARATION_KEYWORDS = frozenset({"const", "let", "var", "val", "auto", "mut"})


def unify_result_variables(base: Unit, ours: Unit, theirs: Unit, options: MatchOptions) -> None:
    """Rename each such variable in the tokens `theirs` to our name for it, unless that would capture another name."""
    base_statements = split_statements(base)
    our_statements = match_units(base_statements, split_statements(ours), options).counterparts
    their_statements = match_units(base_statements, split_statements(theirs), options).counterparts
    for index in sorted(our_statements.keys() & their_statements.keys()):
        if base_statements[index][0].text == "return":
            our_variable = _find_assigned_variable(our_statements[index])
            their_variable = _find_assigned_variable(their_statements[index])
            if our_variable and their_variable:
                _rename_variable(their_variable, our_variable.text)


def _find_assigned_variable(statement: Unit) -> Token | None:
    token = next((token for token in statement if token.text not in _DECLARATION_KEYWORDS), None)
    return token if token and token.kind == "name" and token.next and token.next.text in ("=", ":=") else None


def _rename_variable(variable: Token, new_name: str) -> None:
    old_name = variable.text
    tokens = list(_iterate_rest_of_block(variable))
    references = [token for token in tokens if _is_reference(token)]
    is_interpolated = any(token.kind == "literal" and f"{{{old_name}" in token.text for token in tokens)
    if is_interpolated or any(token.text == new_name for token in references):
        return
    for token in references:
        if token.text == old_name:
            token.text = new_name


def _iterate_rest_of_block(first: Token) -> Iterator[Token]:
    token: Token | None = first
    while token and (token.indent >= first.indent or token.kind == "prose"):
        yield token
        token = token.next


def _is_reference(token: Token) -> bool:
    """Return False for an attribute, and for the name of a keyword argument or a member."""
    if token.kind != "name" or token.previous is None or token.next is None or token.previous.text == ".":
        return False
    starts_element = token.previous.kind == "open" or "," in token.separator
    is_keyword = token.next.text == "=" and token.bracket is not None and token.bracket.text == "("
    is_member = token.next.text == ":" and token.bracket is not None and token.bracket.text == "{"
    return not (starts_element and (is_keyword or is_member))
