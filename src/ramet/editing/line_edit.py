"""The form in which an edit format describes a change to some lines of a file."""

from collections.abc import Callable, Set
from typing import NamedTuple

from ramet.editing.document import LineReplacement, TextDocument
from ramet.errors import Refused


class LinesNotFoundError(Refused):
    """The lines that an edit refers to are not in the document."""


class LineEdit(NamedTuple):
    locate_replacements: Callable[[TextDocument], list[LineReplacement]]
    """Returns the replacements in ascending order, or raises `LinesNotFoundError`.

    It has no side effect: the stale-read check also calls it with the version that the agent last read.
    """
    quoted_lines: Set[str]
    """The lines to remove, exactly as the agent wrote them."""
    context_lines: Set[str] = frozenset()
    """The unchanged lines that locate the edit, exactly as the agent wrote them."""
