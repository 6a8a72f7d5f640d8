"""Splits tokens into the units that are merged: statements, and the list elements within a statement."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from ramet.merging.structural.tokens import Token

Unit = Sequence[Token]

_TOKENS_BEFORE_VALUE = frozenset({"", "=", ":", "::", "(", "[", "return", "import", "export"})


def split_statements(tokens: Unit) -> list[Unit]:
    """Split at line endings, except within a bracketed list or expression."""

    def is_start(previous: Token, token: Token) -> bool:
        if token.starts_line and not (token.bracket and _opens_list(token.bracket)):
            return True
        return token.kind == "boundary" or previous.kind == "boundary"

    return _split_tokens(tokens, is_start)


def split_elements(tokens: Unit) -> list[Unit]:
    """Split at commas, line endings and brackets, at every depth. A trailing comment is an element."""

    def is_start(previous: Token, token: Token) -> bool:
        is_at_bracket = previous.kind in ("open", "close") or token.kind == "close"
        starts_comment = token.kind == "prose" and previous.kind != "prose"
        starts_list = previous.text == "import"
        return is_at_bracket or starts_comment or starts_list or token.starts_line or "," in token.separator

    return _split_tokens(tokens, is_start)


def get_texts(unit: Unit) -> tuple[str, ...]:
    return tuple(token.text for token in unit)


def get_depth_change(unit: Unit) -> int:
    """Return the number of opening brackets minus the number of closing brackets."""
    return sum((token.kind == "open") - (token.kind == "close") for token in unit)


def flatten_units(units: Sequence[Unit]) -> list[Token]:
    return [token for unit in units for token in unit]


def _split_tokens(tokens: Unit, is_start: Callable[[Token, Token], bool]) -> list[Unit]:
    starts = [index for index in range(1, len(tokens)) if is_start(tokens[index - 1], tokens[index])]
    return [tokens[start:stop] for start, stop in pairwise([0, *starts, len(tokens)])]


def _opens_list(bracket: Token) -> bool:
    """A brace opens a list where a value is expected, and otherwise a block of statements."""
    previous = bracket.previous
    if bracket.text != "{" or previous is None or "," in bracket.separator:
        return True
    return previous.text in _TOKENS_BEFORE_VALUE
