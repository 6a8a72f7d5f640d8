"""Separates the `Args:` section of a docstring from its description."""

import re
import textwrap

_SECTION_PATTERN = re.compile(r"^(?:Args|Arguments|Parameters):[ \t]*\n((?:[ \t]+.*\n?|\n)*)", re.MULTILINE)
_ENTRY_PATTERN = re.compile(r"^(\w+)[ \t]*(?:\(.*?\))?[ \t]*:(.*(?:\n+[ \t]+.*)*)", re.MULTILINE)


def parse_docstring(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the description, and the text for each parameter name. `docstring` must be dedented."""
    section = _SECTION_PATTERN.search(docstring)
    entries = _ENTRY_PATTERN.findall(textwrap.dedent(section[1])) if section else []
    if entries:
        docstring = _SECTION_PATTERN.sub("", docstring, count=1)
    return " ".join(docstring.split()), {name: " ".join(text.split()) for name, text in entries}
