"""Module-level regular expressions that cost no start-up time."""

import re
from functools import cached_property
from typing import Any, cast


class _LazyPattern:
    def __init__(self, source: str, flags: int) -> None:
        self._source = source
        self._flags = flags

    @cached_property
    def _compiled(self) -> re.Pattern[str]:
        return re.compile(self._source, self._flags)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._compiled, name)
        setattr(self, name, attribute)  # Later lookups bypass this method.
        return attribute


def compile_lazily(source: str, flags: int = 0) -> re.Pattern[str]:
    """As `re.compile`, but on first use. Call the result's methods: the functions of `re` do not accept it."""
    return cast(re.Pattern[str], _LazyPattern(source, flags))
