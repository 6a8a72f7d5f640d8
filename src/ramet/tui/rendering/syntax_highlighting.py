"""Syntax highlighting with lazily loaded Pygments lexers.

Loading a lexer takes longer than the acceptable key latency, so code is displayed unstyled until its lexer is loaded.
"""

import asyncio
import re
import time
from collections.abc import Iterator
from typing import Any

from pygments.lexer import RegexLexer
from pygments.lexers import find_lexer_class_by_name, get_all_lexers
from rich.syntax import Syntax
from rich.text import Text

_SLEEP_RATIO = 4
"""Seconds of sleep for each second of CPU time spent on loading. A thread would starve the event loop of the GIL."""

_syntaxes_by_language: dict[str, Syntax | None] = {"": None}
_pending_languages: list[str] = []


def highlight_code(code: str, language: str) -> Text:
    """Return `code` highlighted, or unstyled if no lexer is loaded for `language`. A new language becomes pending."""
    if language not in _syntaxes_by_language:
        _syntaxes_by_language[language] = None
        _pending_languages.append(language)
    syntax = _syntaxes_by_language[language]
    return syntax.highlight(code) if syntax else Text(code)


def take_pending_languages() -> list[str]:
    """Return the languages that `highlight_code` first saw since the last call. Pass each one to `load_lexer`."""
    languages = _pending_languages.copy()
    _pending_languages.clear()
    return languages


async def load_lexer(language: str) -> bool:
    """Load the lexer for `language` in short steps, and return whether one exists."""
    # For a name that is not built in, Pygments would search every installed package for a plug-in.
    if not any(language in aliases for _, aliases, _, _ in get_all_lexers(plugins=False)):
        return False
    step_start_time = time.thread_time()
    lexer_class = find_lexer_class_by_name(language)
    for pattern, flags in _iter_patterns(lexer_class):
        await asyncio.sleep(_SLEEP_RATIO * (time.thread_time() - step_start_time))
        step_start_time = time.thread_time()
        re.compile(pattern, flags)  # The lexer's constructor then finds it in the cache of `re`.
    _syntaxes_by_language[language] = Syntax("", lexer_class(stripnl=False), theme="ansi_dark")
    return True


def _iter_patterns(lexer_class: Any) -> Iterator[tuple[str, int]]:
    """Yield nothing for a lexer that is not a `RegexLexer`, or whose rules depend on its options."""
    if not issubclass(lexer_class, RegexLexer) or hasattr(lexer_class, "token_variants"):
        return
    for rules in lexer_class.get_tokendefs().values():
        for pattern in (rule[0] for rule in rules if isinstance(rule, tuple)):
            source = pattern if isinstance(pattern, str) else pattern.get()
            yield source, lexer_class.flags
