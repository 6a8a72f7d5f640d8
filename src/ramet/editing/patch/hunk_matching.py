"""Locates the hunks of a patch in a file."""

from ramet.editing.document import LineReplacement, TextDocument
from ramet.editing.line_edit import LinesNotFoundError
from ramet.editing.line_matcher import LineMatcher
from ramet.editing.mismatch import format_nearest_lines
from ramet.editing.patch.operations import Hunk
from ramet.text.truncation import truncate_middle


def locate_hunks(document: TextDocument, hunks: list[Hunk], file_name: str) -> list[LineReplacement]:
    """Return the replacements that `hunks` make, in ascending order. Raises `LinesNotFoundError`.

    Context lines are in no replacement, so they keep the file's own bytes even after an inexact match.
    """
    matcher = LineMatcher(document)
    replacements: list[LineReplacement] = []
    position = 0
    for hunk in hunks:
        for anchor in hunk.anchors:
            anchor_index = matcher.find_anchor(anchor, position)
            if anchor_index is None:
                location = f"{file_name}{_format_search_start(position)}"
                hint = format_nearest_lines(document, [anchor])
                raise LinesNotFoundError(f"Cannot find this line in {location}:\n{truncate_middle(anchor, 1000)}{hint}")
            position = anchor_index + 1
        if _get_old_lines(hunk.lines):
            hunk_lines, start = _match_hunk(matcher, hunk, position, file_name)
            replacements += _build_replacements(hunk_lines, start)
            position = start + len(_get_old_lines(hunk_lines))
        elif hunk.line_index is not None and matcher.line_count:
            # A line number alone would select another position after somebody else's edit.
            raise LinesNotFoundError(f"A hunk for {file_name} has no context. Add the unchanged lines around it.")
        else:  # A hunk with only additions is inserted after its anchor, or else at the end of the file.
            start = position if hunk.anchors and not hunk.is_at_end else matcher.line_count
            replacements += _build_replacements(hunk.lines, start)
        if hunk.has_final_newline is not None:
            replacements.append(LineReplacement(matcher.line_count, matcher.line_count, [], hunk.has_final_newline))
    return sorted(replacements, key=lambda replacement: replacement.start)


def _match_hunk(matcher: LineMatcher, hunk: Hunk, position: int, file_name: str) -> tuple[list[str], int]:
    """Return the variant of the hunk's lines that matches the file, and the index at which it starts."""
    old_lines = _get_old_lines(hunk.lines)
    variants = [(position, hunk.lines)]
    if hunk.anchors and hunk.lines[0][0] == " ":
        variants.append((position - 1, hunk.lines))  # The anchor may be repeated as the first context line.
    if len(old_lines) > 1 and not old_lines[-1]:
        # An empty last line may only represent the line ending of the line before it.
        last_index = max(index for index, line in enumerate(hunk.lines) if line[0] != "+")
        variants.append((position, hunk.lines[:last_index] + hunk.lines[last_index + 1 :]))
    for search_start, hunk_lines in variants:
        start = matcher.find_lines(_get_old_lines(hunk_lines), search_start, hunk.is_at_end)
        if start is not None and hunk.line_index is not None and not hunk.is_at_end:
            start = _select_match(matcher, _get_old_lines(hunk_lines), search_start, hunk.line_index, file_name)
        if start is not None:
            return hunk_lines, start
    location = " at its end" if hunk.is_at_end else _format_search_start(position)
    quoted_text = truncate_middle("\n".join(old_lines), 2000)
    hint = format_nearest_lines(matcher.document, old_lines)
    raise LinesNotFoundError(f"Cannot find these lines in {file_name}{location}:\n{quoted_text}{hint}")


def _select_match(matcher: LineMatcher, lines: list[str], position: int, stated_index: int, file_name: str) -> int:
    """Return the start of the match at `stated_index`, or else of the only match."""
    if position <= stated_index < matcher.line_count and matcher.find_lines(lines, stated_index) == stated_index:
        return stated_index
    first_index, *other_indexes = matcher.list_matches(lines, position, max_count=2)
    if other_indexes:
        raise LinesNotFoundError(
            f"A hunk matches {file_name} at lines {first_index + 1} and {other_indexes[0] + 1}, and its header states "
            "neither. Add context, or correct the line number."
        )
    return first_index


def _build_replacements(hunk_lines: list[str], position: int) -> list[LineReplacement]:
    """Return one replacement for each run of changed lines in a hunk that starts at the line index `position`."""
    replacements = []
    run_start = position
    added_lines: list[str] = []
    for line in [*hunk_lines, " "]:  # The extra context line ends the last run.
        if line[0] == "+":
            added_lines.append(line[1:])
            continue
        if line[0] == " ":
            if added_lines or position > run_start:
                replacements.append(LineReplacement(run_start, position, added_lines))
            run_start = position + 1
            added_lines = []
        position += 1
    return replacements


def _get_old_lines(hunk_lines: list[str]) -> list[str]:
    """Return the context lines and the removed lines, without their markers."""
    return [line[1:] for line in hunk_lines if line[0] != "+"]


def _format_search_start(position: int) -> str:
    return f" after line {position} (hunks must be in the file's order)" if position else ""
