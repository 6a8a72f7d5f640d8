"""Recognises a patch that a model sends as a shell command."""

import re

from ramet.text.lazy_pattern import compile_lazily

_DIRECTORY = r"""(?:'[^'\n]*'|"[^"$`\\\n]*"|[^\s;&|<>()'"$`\\]+)"""
_CD_PATTERN = compile_lazily(rf"\s*(?:cd[ \t]+(?P<directory>{_DIRECTORY})[ \t]*&&\s*)?")
_COMMAND_NAME = r"apply_?patch"
_REDIRECTION = r"<<-?[ \t]*(?P<quote>['\"]?)(?P<delimiter>\w+)(?P=quote)"
_HERE_DOCUMENT_FORMS = (
    (rf"{_COMMAND_NAME}[ \t]*{_REDIRECTION}[ \t\r]*\n", ""),
    (rf"cat[ \t]*{_REDIRECTION}[ \t]*\|[ \t]*{_COMMAND_NAME}[ \t\r]*\n", ""),
    (rf'{_COMMAND_NAME}[ \t]+"\$\(cat[ \t]*{_REDIRECTION}[ \t\r]*\n', ')"'),
)
"""The pattern of each form's first line, and the text that follows its here-document."""
_ARGUMENT_START = rf"{_COMMAND_NAME}(?:[ \t]*<<<[ \t]*|[ \t]+)(?=\$?['\"])"
_WORD_PART = (
    r"""(?s)'(?P<single>[^']*+)'|"(?P<double>(?:[^"\\]++|\\.)*+)"|\$'(?P<ansi>(?:[^'\\]++|\\.)*+)'|\\(?P<escaped>.)"""
)
_ANSI_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\", "'": "'", '"': '"'}


def parse_patch_command(command: str) -> tuple[str, str] | None:
    """Return `(directory, patch)` if `command` only passes a patch to `apply_patch`, after an optional `cd DIR &&`.

    The patch is a here-document or one quoted word. No variable or command in it is expanded.
    """
    if "applypatch" not in command and "apply_patch" not in command:
        return None
    cd_match = _CD_PATTERN.match(command)
    assert cd_match
    invocation = command[cd_match.end() :].rstrip(" \t")
    patch = _extract_here_document(invocation)
    if patch is None:
        patch = _extract_argument(invocation.rstrip())
    return None if patch is None else ((cd_match["directory"] or ".").strip("'\""), patch)


def _extract_here_document(invocation: str) -> str | None:
    for first_line_pattern, suffix in _HERE_DOCUMENT_FORMS:
        match = re.match(first_line_pattern, invocation)
        if match:
            body = invocation[match.end() :].rstrip().removesuffix(suffix).rstrip()
            patch, _, last_line = body.rpartition("\n")
            return patch if last_line.strip() == match["delimiter"] else body
    return None


def _extract_argument(invocation: str) -> str | None:
    match = re.match(_ARGUMENT_START, invocation)
    parts = []
    while match and match.end() < len(invocation):
        match = re.compile(_WORD_PART).match(invocation, match.end())
        if match:
            parts.append(_unquote_part(match))
    return "".join(parts) if match else None


def _unquote_part(match: re.Match[str]) -> str:
    text = match[match.lastgroup or 0]
    if match.lastgroup == "double":
        return re.sub(r'\\([$`"\\])', r"\1", text)
    if match.lastgroup == "ansi":
        return re.sub(r"\\(.)", lambda escape: _ANSI_ESCAPES.get(escape[1], escape[0]), text)
    return text
