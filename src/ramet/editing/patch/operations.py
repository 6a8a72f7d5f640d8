"""The file operations of a patch, and the errors that its parsers share."""

from msgspec import Struct

from ramet.editing.file_editor import is_valid_file_name
from ramet.errors import Refused
from ramet.text.truncation import truncate_to_line

NumberedLines = list[tuple[int, str]]


class Hunk(Struct):
    anchors: list[str]
    """Lines that precede the hunk in the file, in order."""
    lines: list[str]
    """Each line starts with a space, `-` or `+`."""
    is_at_end: bool = False
    line_index: int | None = None
    """The position that a unified diff states for the hunk. A hunk that is elsewhere must match only once."""
    has_final_newline: bool | None = None
    """Whether the file ends with a newline afterwards, if the hunk says so."""


class AddFile(Struct):
    path: str
    lines: list[str]
    has_final_newline: bool | None = None


class DeleteFile(Struct):
    path: str


class UpdateFile(Struct):
    path: str
    hunks: list[Hunk]
    move_to: str | None = None


FileOperation = AddFile | DeleteFile | UpdateFile


def parse_path(line_number: int, text: str) -> str:
    if not is_valid_file_name(text):
        raise build_syntax_error(line_number, text, "expected the path of a file")
    return text.strip()


def build_syntax_error(line_number: int, line: str, advice: str) -> Refused:
    return Refused(f"Line {line_number} of the patch, {truncate_to_line(line, 80)!r}: {advice}. Nothing was changed.")
