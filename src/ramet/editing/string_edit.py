"""The edit format of `edit_file` and `write_file`: replace a string in a file, or the file's entire text."""

from collections.abc import Awaitable, Callable, Iterator
from itertools import islice
from typing import NamedTuple

from ramet.diff.alignment import compute_diff_ranges
from ramet.editing.document import LineReplacement, TextDocument
from ramet.editing.edit_plan import EditPlan
from ramet.editing.file_editor import MAX_EDIT_CHARS, EditResult, FileEditor, is_valid_file_name
from ramet.editing.line_edit import LineEdit, LinesNotFoundError
from ramet.editing.line_matcher import LineMatcher
from ramet.editing.mismatch import format_nearest_lines
from ramet.errors import Refused
from ramet.system.files import MAX_FILE_BYTES
from ramet.text.encoding import replace_lone_surrogates
from ramet.text.truncation import truncate_to_line

MAX_OCCURRENCES = 100_000
_MAX_LISTED_OCCURRENCES = 10


async def write_file(editor: FileEditor, file_name: str, content: str) -> EditResult:
    """Create a file, or replace its text. Raises `Refused`."""
    [content] = _prepare_arguments(editor, file_name, content=content)

    async def stage_content(plan: EditPlan) -> str:
        is_new = plan.read_file(file_name) is None
        plan.write_text(file_name, content)
        return f"{'Created' if is_new else 'Overwrote'} {file_name}."

    return await _run_file_transaction(editor, file_name, stage_content)


async def edit_file(
    editor: FileEditor, file_name: str, old_string: str, new_string: str, replace_all: bool
) -> EditResult:
    """Replace the only occurrence of `old_string`, or all of them. Raises `Refused`.

    An empty `old_string` stands for the content of an empty or missing file.
    """
    old_string, new_string = _prepare_arguments(editor, file_name, old_string=old_string, new_string=new_string)
    edit = _StringEdit(file_name, old_string.replace("\r\n", "\n"), new_string.replace("\r\n", "\n"), replace_all)
    if edit.old_string and edit.old_string == edit.new_string:
        raise Refused("old_string and new_string are the same. Nothing was changed.")
    quoted_lines = set(edit.old_string.split("\n"))

    async def stage_edit(plan: EditPlan) -> str:
        if old_string:
            await plan.update_file(file_name, LineEdit(edit.locate_replacements, quoted_lines, quoted_lines))
        elif plan.read_file(file_name):
            raise Refused(f"old_string is empty, but {file_name} is not. Quote the text to replace, or use write_file.")
        else:
            plan.write_text(file_name, new_string)
        return f"Edited {file_name}."

    return await _run_file_transaction(editor, file_name, stage_edit)


async def _run_file_transaction(
    editor: FileEditor, file_name: str, stage_edit: Callable[[EditPlan], Awaitable[str]]
) -> EditResult:
    try:
        return await editor.run_transaction([file_name], stage_edit)
    except OSError as error:
        raise Refused(f"Cannot edit {file_name}: {error.strerror}.") from error


def _prepare_arguments(editor: FileEditor, file_name: str, **texts: str) -> list[str]:
    """Validate a call, and return the values of `texts` with their secrets restored."""
    if not is_valid_file_name(file_name):
        raise Refused(f"file_path must be the path of a file, not {truncate_to_line(file_name, 80)!r}.")
    for name, text in texts.items():
        if len(text) > MAX_EDIT_CHARS:
            raise Refused(f"{name} is over the limit of {MAX_EDIT_CHARS:,} characters.")
    return editor.restore_secrets(file_name, list(map(replace_lone_surrogates, texts.values())))


class _StringEdit(NamedTuple):
    file_name: str
    old_string: str
    new_string: str
    replace_all: bool

    def locate_replacements(self, document: TextDocument) -> list[LineReplacement]:
        """Match `old_string` exactly, or else as complete lines that differ only in ways that a model cannot see."""
        text = document.get_text()
        if self.old_string not in text:
            return self._locate_similar_lines(document)
        self._validate_occurrences(text)
        replacements = []
        line_index = 0
        previous_start = 0
        for start, stop in _find_affected_spans(text, self.old_string):
            line_index += text.count("\n", previous_start, start)
            previous_start = start
            old_text = text[start:stop]
            new_text = old_text.replace(self.old_string, self.new_string)
            replacements += _diff_texts(old_text, new_text, line_index, is_at_end=stop == len(text))
        return replacements

    def _validate_occurrences(self, text: str) -> None:
        if self.replace_all:
            count = text.count(self.old_string)
            if count > MAX_OCCURRENCES or count * (len(self.new_string) - len(self.old_string)) > MAX_FILE_BYTES:
                raise Refused(f"Replacing {count:,} occurrences in {self.file_name} is too large an edit. Use sed.")
            return
        offsets = list(islice(_find_occurrences(text, self.old_string), _MAX_LISTED_OCCURRENCES))
        if len(offsets) > 1:
            raise self._build_ambiguity_error([text.count("\n", 0, offset) for offset in offsets])

    def _locate_similar_lines(self, document: TextDocument) -> list[LineReplacement]:
        """The indentation must match, because that of `new_string` would otherwise be wrong as well."""
        old_text = self.old_string.removesuffix("\n")
        old_lines = old_text.split("\n")
        matcher = LineMatcher(document, ignores_indentation=False)
        indexes = matcher.list_matches(old_lines, 0, _MAX_LISTED_OCCURRENCES) if old_text.strip() else []
        if len(indexes) > 1 and not self.replace_all:
            raise self._build_ambiguity_error(indexes)
        if len(indexes) != 1:
            hint = format_nearest_lines(document, old_lines)
            raise LinesNotFoundError(f"Cannot find old_string in {self.file_name}. Nothing was changed.{hint}")
        if old_text == self.old_string:
            return _diff_lines(old_lines, self.new_string.split("\n"), indexes[0])
        return _diff_lines(old_lines, _split_lines(self.new_string), indexes[0])

    def _build_ambiguity_error(self, line_indexes: list[int]) -> LinesNotFoundError:
        line_numbers = ", ".join(str(index + 1) for index in line_indexes)
        return LinesNotFoundError(
            f"old_string occurs more than once in {self.file_name}, as at lines {line_numbers}. Nothing was changed. "
            "Include surrounding lines to select one occurrence, or set replace_all."
        )


def _find_occurrences(text: str, old_string: str) -> Iterator[int]:
    """Yield the offset of each occurrence, including overlapping ones."""
    offset = text.find(old_string)
    while offset >= 0:
        yield offset
        offset = text.find(old_string, offset + 1)


def _find_affected_spans(text: str, old_string: str) -> Iterator[tuple[int, int]]:
    """Yield the `(start, stop)` offsets of each run of lines that occurrences connect, without its last newline."""
    offset = text.find(old_string)
    while offset >= 0:
        start = text.rfind("\n", 0, offset) + 1
        stop = -1
        while offset >= 0 and (stop < 0 or offset <= stop):
            end = offset + len(old_string)
            if end > stop:
                newline_offset = text.find("\n", end)
                stop = newline_offset if newline_offset >= 0 else len(text)
            offset = text.find(old_string, end)
        yield start, stop


def _diff_texts(old_text: str, new_text: str, line_index: int, *, is_at_end: bool) -> list[LineReplacement]:
    if not is_at_end:
        return _diff_lines(old_text.split("\n"), new_text.split("\n"), line_index)
    old_lines = _split_lines(old_text)
    replacements = _diff_lines(old_lines, _split_lines(new_text), line_index)
    end_index = line_index + len(old_lines)
    return [*replacements, LineReplacement(end_index, end_index, [], has_final_newline=new_text[-1:] in ("\n", ""))]


def _diff_lines(old_lines: list[str], new_lines: list[str], line_index: int) -> list[LineReplacement]:
    """Lines that are in both lists are in no replacement, so they keep the file's own bytes."""
    return [
        LineReplacement(line_index + old_start, line_index + old_stop, new_lines[new_start:new_stop])
        for old_start, old_stop, new_start, new_stop in compute_diff_ranges(old_lines, new_lines)
    ]


def _split_lines(text: str) -> list[str]:
    return text.removesuffix("\n").split("\n") if text else []
