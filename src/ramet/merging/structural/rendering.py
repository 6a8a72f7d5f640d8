"""Converts merged tokens to text, by merging the separators and the indentation between them."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from ramet.merging.structural.tokens import Token


class SideToken(NamedTuple):
    token: Token
    indent_shift: int
    """The number of columns by which the other side indented the surrounding code."""


class MergedToken(NamedTuple):
    """One token of the result, in each version that has it."""

    base: Token | None
    ours: SideToken | None
    theirs: SideToken | None

    @property
    def source(self) -> SideToken:
        source = self.ours or self.theirs
        assert source is not None
        return source


def render_tokens(tokens: Iterable[MergedToken]) -> str:
    text = "".join(_merge_separator(left, right) + right.source.token.text for left, right in pairwise(tokens))
    return text.removeprefix("\r").removeprefix("\n")  # `tokenize` added this line ending.


def _merge_separator(left: MergedToken, right: MergedToken) -> str:
    adjacent_sides = [
        right_side
        for left_side, right_side in ((left.ours, right.ours), (left.theirs, right.theirs))
        if left_side and right_side and left_side.token.next is right_side.token
    ]
    if not adjacent_sides:
        return _build_separator(left.source, right.source)
    changed_sides = [side for side in adjacent_sides if not right.base or side.token.separator != right.base.separator]
    if not changed_sides and len(adjacent_sides) == 2:
        return right.source.token.separator
    reformatted_sides = [side for side in changed_sides if not _has_same_layout(side.token, right.base)]
    return _get_shifted_separator((reformatted_sides or changed_sides or adjacent_sides)[0])


def _has_same_layout(token: Token, base: Token | None) -> bool:
    """Compare the separators of two tokens, apart from the indentation."""
    if base and base.starts_line and token.starts_line:
        return token.separator.rstrip(" \t") == base.separator.rstrip(" \t")
    return base is not None and token.separator == base.separator


def _build_separator(left: SideToken, right: SideToken) -> str:
    """Return the separator of two tokens that are adjacent in neither side."""
    after_left = left.token.next_separator
    before_right = _get_shifted_separator(right)
    if right.token.kind in ("close", "boundary"):
        return before_right
    if left.token.kind == "boundary":
        return after_left.rstrip(" \t") + before_right.rpartition("\n")[2]
    whitespace = before_right.replace(",", "")
    starts_list = left.token.kind == "open" or left.token.text == "import"
    if "\n" not in whitespace:
        if starts_list or left.token.kind == "prose" or not (whitespace or "\n" in after_left):
            whitespace = after_left.replace(",", "")
        elif "\n" in after_left and left.token.bracket:  # Only the left side has one element on each line.
            line_ending = "\r\n" if "\r" in after_left else "\n"
            whitespace = line_ending + _find_indent_character(left.token) * (left.token.indent + left.indent_shift)
    if starts_list or left.token.kind == "prose":
        return whitespace
    fills_empty_list = _is_only_content(left.token, right.token) and "\n" not in whitespace
    if "," in after_left or "," in before_right or fills_empty_list:
        return "," + (whitespace or " ")
    return whitespace


def _is_only_content(left: Token, right: Token) -> bool:
    return bool(left.next and left.next.kind == "close" and right.previous and right.previous.kind == "open")


def _get_shifted_separator(side: SideToken) -> str:
    token, indent_shift = side
    if not token.starts_line or indent_shift == 0:
        return token.separator
    line_endings, _, indentation = token.separator.rpartition("\n")
    character = indentation[:1] or _find_indent_character(token)
    return f"{line_endings}\n{character * (len(indentation) + indent_shift)}"


def _find_indent_character(token: Token) -> str:
    following: Token | None = token
    while following and not (following.starts_line and following.indent):
        following = following.next
    return following.separator[-1] if following else " "
