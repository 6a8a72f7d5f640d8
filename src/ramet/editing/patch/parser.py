"""Parses the text of a patch into file operations."""

import re
from typing import NamedTuple

from ramet.editing.file_editor import MAX_EDIT_CHARS
from ramet.editing.patch.operations import (
    AddFile,
    DeleteFile,
    FileOperation,
    Hunk,
    NumberedLines,
    UpdateFile,
    build_syntax_error,
    parse_path,
)
from ramet.editing.patch.unified_diff import is_unified_diff, parse_unified_diff, starts_file_header
from ramet.errors import Refused
from ramet.text.encoding import validate_text

MAX_FILE_OPERATIONS = 2_000

_BEGIN_MARKER = "*** Begin Patch"
_END_MARKER = "*** End Patch"
_END_OF_FILE_MARKER = "*** End of File"
_MOVE_PATTERN = re.compile(r"(?i)\*{2,} ?Move to:(?P<path>.*)")
_FILE_HEADER_PATTERN = re.compile(r"(?i)\*{2,} ?(?P<action>Add|Delete|Update) File:(?P<path>.*)")
_WRAPPER_PATTERN = re.compile(r"```\w*|(?:apply_?patch\s*)?<<-?\s*['\"]?\w+['\"]?")
"""The first line of a code fence or a here-document around the patch."""
_WRAPPER_END_PATTERN = re.compile(r"```|\w+")
_LINE_NUMBERS_PATTERN = re.compile(r"-\d+(?:,\d+)? \+\d+(?:,\d+)? @@.*")


class _Section(NamedTuple):
    action: str
    path: str
    body: NumberedLines


def parse_patch(text: str) -> list[FileOperation]:
    """Return the operations of a patch in order. Raises `Refused`, with the line number of a syntax error."""
    body = _extract_body(validate_text(text, "patch", MAX_EDIT_CHARS))
    operations = parse_unified_diff(body) if body and is_unified_diff(body[0][1]) else _parse_sections(body)
    if not operations:
        raise Refused("The patch names no file.")
    if len(operations) > MAX_FILE_OPERATIONS:
        raise Refused(f"The patch is over the limit of {MAX_FILE_OPERATIONS:,} files. Split it up.")
    return operations


def _parse_sections(body: NumberedLines) -> list[FileOperation]:
    sections: list[_Section] = []
    for line_number, line in body:
        # In an update, a line that starts with a space is context, even if it resembles a header.
        is_in_update = bool(sections) and sections[-1].action == "Update"
        header = _FILE_HEADER_PATTERN.match(line if is_in_update else line.lstrip())
        if header:
            sections.append(_Section(header["action"].title(), _parse_header_path(line_number, header["path"]), []))
        elif sections:
            sections[-1].body.append((line_number, line))
        elif line.strip():
            advice = "expected '*** Add File: PATH', '*** Delete File: PATH' or '*** Update File: PATH'"
            raise build_syntax_error(line_number, line, advice)
    return [_parse_section(section) for section in sections]


def _extract_body(text: str) -> NumberedLines:
    """Return the lines between the begin and end markers, or all lines of a unified diff, which needs none."""
    line_separator = "\n" if "\n" in text.strip() else "\r"
    lines = [line.removesuffix("\r") for line in text.strip("\ufeff").split(line_separator)]
    numbered_lines = list(enumerate(lines, 1))
    nonblank_indexes = [index for index, line in enumerate(lines) if line.strip()]
    stop_index = len(lines)
    if len(nonblank_indexes) > 2 and _WRAPPER_PATTERN.fullmatch(lines[nonblank_indexes[0]].strip()):
        del nonblank_indexes[0]
        last_line = lines[nonblank_indexes[-1]]
        if not _is_marker(last_line, _END_MARKER) and _WRAPPER_END_PATTERN.fullmatch(last_line.strip()):
            stop_index = nonblank_indexes.pop()
    if nonblank_indexes and is_unified_diff(lines[nonblank_indexes[0]]):
        return numbered_lines[nonblank_indexes[0] : stop_index]
    if not nonblank_indexes or not _is_marker(lines[nonblank_indexes[0]], _BEGIN_MARKER):
        raise Refused(f"The first line of a patch must be '{_BEGIN_MARKER}'.")
    if not _is_marker(lines[nonblank_indexes[-1]], _END_MARKER):
        raise Refused(f"The last line of a patch must be '{_END_MARKER}'. Nothing was changed.")
    return numbered_lines[nonblank_indexes[1] : nonblank_indexes[-1]]


def _is_marker(line: str, marker: str) -> bool:
    """Ignore the case, and the number of asterisks on each side."""
    return line.lstrip().startswith("**") and line.strip().strip("* ").lower() == marker.strip("* ").lower()


def _parse_header_path(line_number: int, text: str) -> str:
    """Remove closing asterisks, and the backquotes of Markdown."""
    path = text.strip()
    if path.endswith("**"):
        path = path.rstrip("*").rstrip()
    if path.startswith("`") and path.endswith("`"):
        path = path[1:-1]
    return parse_path(line_number, path)


def _parse_section(section: _Section) -> FileOperation:
    action, path, body = section
    while body and not body[-1][1]:
        body.pop()
    if action == "Add":
        return _parse_addition(path, body)
    if action == "Update":
        return _parse_update(path, body)
    if body:
        raise build_syntax_error(*body[0], "'*** Delete File' takes no lines")
    return DeleteFile(path)


def _parse_addition(path: str, body: NumberedLines) -> AddFile:
    if body and _is_marker(body[-1][1], _END_OF_FILE_MARKER):
        body.pop()
    for line_number, line in body:
        if line and line[0] != "+":
            raise build_syntax_error(line_number, line, "each line of a new file must start with '+'")
    return AddFile(path, [line[1:] for _, line in body])


def _parse_update(path: str, body: NumberedLines) -> UpdateFile:
    move_to = None
    move_header = _MOVE_PATTERN.match(body[0][1]) if body else None
    if move_header:
        line_number, _ = body.pop(0)
        move_to = _parse_header_path(line_number, move_header["path"])
    if starts_file_header(body, 0):  # The file is named again, as in a unified diff.
        del body[:2]
    hunks = _parse_hunks(body)
    if not hunks and move_to is None:
        raise Refused(f"The patch has no hunk for {path}.")
    return UpdateFile(path, hunks, move_to)


def _parse_hunks(body: NumberedLines) -> list[Hunk]:
    hunk = Hunk([], [])
    hunks = [hunk]
    empty_line_count = 0
    for line_number, line in body:
        if not line:
            empty_line_count += 1
            continue
        if line.startswith("@@"):
            if hunk.lines:
                hunk = Hunk([], [])
                hunks.append(hunk)
            anchor = line[2:].removeprefix(" ")
            if anchor.strip(" @") and not _LINE_NUMBERS_PATTERN.fullmatch(anchor):
                hunk.anchors.append(anchor.removesuffix(" @@"))
        elif line[0] == "*" and _is_marker(line, _END_OF_FILE_MARKER):
            hunk.is_at_end = True
        elif line[0] in " -+" and not hunk.is_at_end:
            if hunk.lines:  # An empty line inside a hunk is a context line whose leading space was stripped.
                hunk.lines += [" "] * empty_line_count
            hunk.lines.append(line)
        elif not line.startswith("\\ No newline"):
            advice = "each line of a hunk must start with ' ', '-' or '+', and each hunk with '@@'"
            raise build_syntax_error(line_number, line, advice)
        empty_line_count = 0
    return [hunk for hunk in hunks if hunk.lines]
