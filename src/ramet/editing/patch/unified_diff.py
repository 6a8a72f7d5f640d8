"""Parses a unified diff, as `diff -u` and `git diff` print it, into file operations."""

import codecs
import re
from contextlib import suppress

from msgspec import Struct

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

_NULL_PATH = "/dev/null"
_HUNK_HEADER_PATTERN = re.compile(r"@@ -(?P<start>\d{1,9})(?:,\d+)? \+\d+(?:,\d+)? @@")
_GIT_HEADER_PATTERN = re.compile(r'diff --git ("?)a/(?P<path>.+)\1 \1b/(?P=path)\1')
_IGNORED_HEADER_PATTERN = re.compile(r"index |similarity index |=+$|$")


class _FileDiff(Struct):
    line_number: int
    old_path: str = ""
    new_path: str = ""
    is_rename: bool = False
    body: NumberedLines = []


def is_unified_diff(first_line: str) -> bool:
    return first_line.startswith(("--- ", "diff ", "Index: "))


def parse_unified_diff(lines: NumberedLines) -> list[FileOperation]:
    """Return the operations in order, or raise `Refused`. Wrong line counts in hunk headers are tolerated."""
    file_diffs: list[_FileDiff] = []
    for index, (line_number, line) in enumerate(lines):
        is_in_header = bool(file_diffs) and not file_diffs[-1].body
        if line.startswith(("diff ", "Index: ")) or (not is_in_header and starts_file_header(lines, index)):
            file_diffs.append(_FileDiff(line_number))
            is_in_header = True
        if not file_diffs:
            raise build_syntax_error(line_number, line, "expected '--- PATH', '+++ PATH' and '@@' on three lines")
        if is_in_header and not line.startswith("@@"):
            _parse_header_line(file_diffs[-1], line_number, line)
        else:
            file_diffs[-1].body.append((line_number, line))
    return list(map(_build_operation, file_diffs))


def starts_file_header(lines: NumberedLines, index: int) -> bool:
    """A removed line can also start with `--- `, so all three lines are required."""
    header_lines = [line for _, line in lines[index : index + 3]]
    return len(header_lines) == 3 and all(map(str.startswith, header_lines, ("--- ", "+++ ", "@@")))


def _parse_header_line(file_diff: _FileDiff, line_number: int, line: str) -> None:
    match line.split(" ", 2):
        case ["diff" | "Index:", *_]:
            header = _GIT_HEADER_PATTERN.fullmatch(line)
            if header:  # An empty file has no other line with its name.
                file_diff.old_path = _parse_file_name(line_number, f"{header[1]}a/{header['path']}{header[1]}")
                file_diff.new_path = f"b/{file_diff.old_path[2:]}"
        case ["---", *_]:
            file_diff.old_path = _parse_path_line(line_number, line, file_diff.old_path)
        case ["+++", *_]:
            file_diff.new_path = _parse_path_line(line_number, line, file_diff.new_path)
        case ["rename", "from", name]:
            file_diff.old_path = f"a/{_parse_file_name(line_number, name)}"
            file_diff.is_rename = True
        case ["rename", "to", name]:
            file_diff.new_path = f"b/{_parse_file_name(line_number, name)}"
        case ["new", "file", "mode 100644"]:
            file_diff.old_path = _NULL_PATH
        case ["deleted", "file", _]:
            file_diff.new_path = _NULL_PATH
        case _ if not _IGNORED_HEADER_PATTERN.match(line):
            advice = "a diff can change only text here; use a command for modes, links, copies and binary files"
            raise build_syntax_error(line_number, line, advice)


def _parse_path_line(line_number: int, line: str, earlier_path: str) -> str:
    """Parse a `---` or `+++` line. If it contradicts `earlier_path`, the operation on that file would be dropped."""
    path = _parse_file_name(line_number, line[4:])
    if earlier_path and path not in (earlier_path, earlier_path[2:], _NULL_PATH):
        raise build_syntax_error(line_number, line, "after a file without hunks, start the next with 'diff --git'")
    return path


def _parse_file_name(line_number: int, text: str) -> str:
    """Remove the timestamp of `diff -u`, and the C-style quoting of git."""
    name = text.partition("\t")[0].strip()
    if name.startswith('"') and name.endswith('"'):
        with suppress(UnicodeError):
            name = codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1").decode()
    return parse_path(line_number, name)


def _build_operation(file_diff: _FileDiff) -> FileOperation:
    old_path, new_path = _remove_path_prefixes(file_diff.old_path, file_diff.new_path)
    hunks = _parse_hunks(file_diff.body)
    if not old_path or not new_path or old_path == new_path == _NULL_PATH:
        raise build_syntax_error(file_diff.line_number, old_path, "expected the lines '--- PATH' and '+++ PATH'")
    if new_path == _NULL_PATH:
        return DeleteFile(old_path)
    if old_path == _NULL_PATH:
        lines = [line for hunk in hunks for line in hunk.lines]
        if any(line[0] != "+" and line != " " for line in lines):
            raise build_syntax_error(file_diff.line_number, new_path, "each line of a new file must start with '+'")
        return AddFile(new_path, [line[1:] for line in lines], hunks[-1].has_final_newline if hunks else None)
    if file_diff.is_rename:
        return UpdateFile(old_path, hunks, move_to=new_path)
    if old_path not in (new_path, f"{new_path}.orig"):
        advice = f"the two paths differ; name one file, or add 'rename from' and 'rename to' to move it to {new_path}"
        raise build_syntax_error(file_diff.line_number, old_path, advice)
    if not hunks:
        raise build_syntax_error(file_diff.line_number, new_path, "expected a hunk that starts with '@@'")
    return UpdateFile(new_path, hunks)


def _remove_path_prefixes(old_path: str, new_path: str) -> tuple[str, str]:
    """If only one path has its prefix, as in `a/x` and `a/x`, that is the name of a directory."""
    if old_path.startswith(("a/", _NULL_PATH)) and new_path.startswith(("b/", _NULL_PATH)):
        return old_path.removeprefix("a/"), new_path.removeprefix("b/")
    return old_path, new_path


def _parse_hunks(body: NumberedLines) -> list[Hunk]:
    while body and not body[-1][1]:
        body.pop()
    hunks: list[Hunk] = []
    for line_number, line in body:
        if line.startswith("@@"):
            hunks.append(Hunk([], [], line_index=_parse_line_index(line)))
        elif line.startswith("\\") and hunks[-1].lines:  # "\ No newline at end of file", about the preceding line.
            hunks[-1].has_final_newline = hunks[-1].lines[-1][0] == "-"
            hunks[-1].is_at_end = True
        elif line[:1] in " -+":
            hunks[-1].lines.append(line or " ")
        else:
            raise build_syntax_error(line_number, line, "each line of a hunk must start with ' ', '-' or '+'")
    return [hunk for hunk in hunks if hunk.lines]


def _parse_line_index(hunk_header: str) -> int:
    """Return -1 if `hunk_header` has no line numbers."""
    match = _HUNK_HEADER_PATTERN.match(hunk_header)
    return int(match["start"]) - 1 if match else -1
