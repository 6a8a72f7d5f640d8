"""Matches user-typed names against known names, tolerating case, separators and typos."""

from collections.abc import Iterable
from functools import lru_cache

from ramet.text.lazy_pattern import compile_lazily

_SEPARATOR_PATTERN = compile_lazily(r"[-_\s]+")
_MAX_COMPARED_CHARS = 100


@lru_cache(1024)
def normalize_name(name: str) -> str:
    """Remove separators and case, so that `maxTotal`, `Max-Total` and `max_total` compare equal."""
    return _SEPARATOR_PATTERN.sub("", name).casefold()


def find_normalized_match(name: str, choices: Iterable[str]) -> str | None:
    """Return the first choice that differs from `name` only in case and separators."""
    normalized_name = normalize_name(name)
    return next((choice for choice in choices if normalize_name(choice) == normalized_name), None)


def find_closest_match(name: str, choices: Iterable[str], cutoff: float = 0.75) -> str | None:
    """Return the choice that is most similar to `name`, if its similarity ratio is at least `cutoff`."""
    from difflib import get_close_matches  # Only error paths need it, so it stays out of start-up.

    choice_by_normalized_name = {normalize_name(choice): choice for choice in choices}
    matches = get_close_matches(normalize_name(name)[:_MAX_COMPARED_CHARS], choice_by_normalized_name, 1, cutoff)
    return choice_by_normalized_name[matches[0]] if matches else None
