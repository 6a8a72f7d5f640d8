"""Compares two versions of a text by their tokens, so that a change of formatting is no difference."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

from ramet.diff.unified import measure_common_ends

TokenLine = tuple[bytes, ...]
"""The words and operators of a line, in lower case."""

_IGNORED_PATTERN = re.compile(rb"^[^\w\x80-\xff]+|\bu(?=['\"])|\b_|_\b")
"""List markers, comment markers, string prefixes and emphasis."""
_LINE_PREFIX_PATTERN = re.compile(rb"^[^\w\x80-\xff\n]+", re.MULTILINE)
_TOKEN_PATTERN = re.compile(rb"[\w\x80-\xff]+|[-+/%<>=!&|^]")
"""Excludes whitespace, quotes, brackets and separators, which formatters add and remove."""


class TokenDiff(NamedTuple):
    removed_lines: set[TokenLine]
    added_lines: set[TokenLine]
    removed_tokens: set[bytes]
    """The tokens of `removed_lines` that are in none of `added_lines`."""
    added_tokens: set[bytes]
    is_substitution: bool
    """Whether tokens were only replaced one for one, as by the renaming of an identifier."""

    @property
    def deleted_lines(self) -> set[TokenLine]:
        """The removed lines that were not merely wrapped, joined or moved."""
        return {line for line in self.removed_lines if not self.removed_tokens.isdisjoint(line)}


def tokenize_line(line: bytes) -> TokenLine:
    return tuple(_TOKEN_PATTERN.findall(_IGNORED_PATTERN.sub(b"", line.lower())))


def compute_token_diff(old_data: bytes, new_data: bytes) -> TokenDiff:
    """The order of the lines is ignored, so the time is linear in the size of the region that differs."""
    prefix_length, suffix_length = measure_common_ends(old_data, new_data)
    old_lines = Counter(old_data[prefix_length : len(old_data) - suffix_length].splitlines())
    new_lines = Counter(new_data[prefix_length : len(new_data) - suffix_length].splitlines())
    changed_old_lines = old_lines - new_lines
    changed_new_lines = new_lines - old_lines
    old_token_lines = Counter(map(tokenize_line, changed_old_lines.elements()))
    new_token_lines = Counter(map(tokenize_line, changed_new_lines.elements()))
    removed_lines = old_token_lines - new_token_lines
    added_lines = new_token_lines - old_token_lines
    old_tokens = set(chain.from_iterable(removed_lines))
    new_tokens = set(chain.from_iterable(added_lines))
    removed_tokens = old_tokens - new_tokens - _collect_leading_operators(changed_new_lines)
    added_tokens = new_tokens - old_tokens - _collect_leading_operators(changed_old_lines)
    is_substitution = sum(map(len, removed_lines.elements())) == sum(map(len, added_lines.elements()))
    return TokenDiff(set(removed_lines), set(added_lines), removed_tokens, added_tokens, is_substitution)


def _collect_leading_operators(lines: Iterable[bytes]) -> set[bytes]:
    """Wrapping moves an operator to the start of a line, where `tokenize_line` ignores it."""
    return set(_TOKEN_PATTERN.findall(b"".join(_LINE_PREFIX_PATTERN.findall(b"\n".join(lines)))))
