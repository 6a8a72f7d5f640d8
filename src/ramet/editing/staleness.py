"""Detects an edit that was written for an earlier version of a file, and would have a different effect now."""

from ramet.diff.alignment import LineAlignment
from ramet.editing.document import LineIndex, LineReplacement, TextDocument
from ramet.editing.line_edit import LineEdit, LinesNotFoundError

_MAX_SEARCHED_REPLACEMENTS = 8
"""Above this count, one search of the file per replacement costs more than aligning the two versions."""


def overwrites_unread_lines(
    edit: LineEdit, replacements: list[LineReplacement], last_read: TextDocument, current: TextDocument
) -> bool:
    """`replacements` is the result of locating `edit` in `current`. `last_read` is the version that the agent knows."""
    removed_indexes = _list_removed_indexes(replacements)
    if not removed_indexes:
        return False
    try:
        intended_replacements = edit.locate_replacements(last_read)
    except LinesNotFoundError:
        # The edit was written for a later version. An agent that quotes a new line exactly has read it.
        unquoted_indexes = [index for index in removed_indexes if current.lines[index] not in edit.quoted_lines]
        return bool(unquoted_indexes) and any(map(_align_documents(last_read, current).is_added, unquoted_indexes))
    removed_texts = _get_unique_removed_texts(current.lines, replacements)
    if removed_texts is not None and removed_texts == _get_unique_removed_texts(last_read.lines, intended_replacements):
        return False
    alignment = _align_documents(last_read, current)
    intended_indexes = [alignment.map_line_index(index) for index in _list_removed_indexes(intended_replacements)]
    return intended_indexes != removed_indexes


def inserts_into_reindented_block(
    edit: LineEdit, replacements: list[LineReplacement], last_read: TextDocument, current: TextDocument
) -> bool:
    """Return True if a line next to an insertion has a different indentation than when the agent read it."""
    if not any(map(_is_insertion, replacements)):
        return False
    try:
        intended_replacements = edit.locate_replacements(last_read)
    except LinesNotFoundError:
        return False
    for intended, actual in zip(intended_replacements, replacements, strict=False):
        if not _is_insertion(actual):
            continue
        for step in (-1, 1):
            read_line = _find_neighbour(last_read.lines, intended.start, step)
            line = _find_neighbour(current.lines, actual.start, step)
            is_reindented = line.strip() == read_line.strip() and line.rstrip() != read_line.rstrip()
            is_relevant = step < 0 or read_line in edit.context_lines
            if is_reindented and is_relevant and line not in edit.context_lines:
                return True
    return False


def _is_insertion(replacement: LineReplacement) -> bool:
    return replacement.start == replacement.stop and bool(replacement.lines)


def _find_neighbour(lines: LineIndex, insertion_index: int, step: int) -> str:
    """Return the nearest line that is not blank, before `insertion_index` if `step` is -1 and else after it."""
    indexes = range(insertion_index - 1, -1, -1) if step < 0 else range(insertion_index, len(lines))
    return next((lines[index] for index in indexes if lines[index].strip()), "")


def _get_unique_removed_texts(lines: LineIndex, replacements: list[LineReplacement]) -> list[str] | None:
    """Return the text that each replacement removes, or None unless each is known to occur only once in the file."""
    if len(replacements) > _MAX_SEARCHED_REPLACEMENTS:
        return None
    file_text = lines.text
    texts = [
        file_text[lines.get_offset(start) : lines.get_offset(stop) + 1]
        for start, stop, *_ in replacements
        if start < stop
    ]
    are_unique = all(file_text.find(text, file_text.find(text) + 1) < 0 for text in texts)
    return texts if are_unique else None


def _align_documents(old: TextDocument, new: TextDocument) -> LineAlignment:
    return LineAlignment(old.lines.to_list(), new.lines.to_list())


def _list_removed_indexes(replacements: list[LineReplacement]) -> list[int]:
    return [index for replacement in replacements for index in range(replacement.start, replacement.stop)]
