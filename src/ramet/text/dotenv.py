"""Parses files of `NAME=value` lines, such as `.env` and `.npmrc`."""

import re
from collections.abc import Iterator

from ramet.text.lazy_pattern import compile_lazily

_NAME_PATTERN = compile_lazily(r"\.envrc|\.env(?:[._-].*)?|.+\.env")
_TEMPLATE_NAME_PATTERN = compile_lazily(r"example|sample|template|\.dist$")
_ENTRY_PATTERN = compile_lazily(
    r"""^[ \t\ufeff#]*(?:export[ \t]+)?(?P<name>[\w.-]+)[ \t]*(?:=|:[ \t])[ \t]*
    # A lookahead, so that a stray quote cannot hide the entries on the following lines.
    (?= "(?P<double_quoted>(?:\\.|[^"\\])*)" | '(?P<single_quoted>[^']*)' | (?P<unquoted>[^\r\n]*) )""",
    re.MULTILINE | re.VERBOSE,
)
_COMMENT_PATTERN = compile_lazily(r"(?:^|\s)#\s.*|\s#.*")


def is_dotenv_name(file_name: str) -> bool:
    """Return whether `file_name` is that of a `.env` file with real values, and not a template for one."""
    return bool(_NAME_PATTERN.fullmatch(file_name)) and not _TEMPLATE_NAME_PATTERN.search(file_name)


def parse_dotenv(text: str) -> Iterator[tuple[str, str]]:
    """Yield each entry's name and its value as written, without quotes. Commented-out entries are included."""
    for match in _ENTRY_PATTERN.finditer(text):
        if match["unquoted"] is None:
            yield match["name"], match["double_quoted"] or match["single_quoted"] or ""
        else:
            yield match["name"], _COMMENT_PATTERN.sub("", match["unquoted"]).strip()
