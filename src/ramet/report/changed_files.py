"""The data of the report's Files panel: the output of `ramet diff` by file, with each file's authors."""

import asyncio

from msgspec import Struct

from ramet.api.stored_team import StoredTeam
from ramet.errors import Refused
from ramet.report.escaping import truncate_and_escape
from ramet.text.encoding import escape_control_characters


class PageFile(Struct, kw_only=True, rename="camel"):
    """One changed file, as `assets/panels.js` reads it."""

    name: str
    authors: list[str]
    added_line_count: int
    removed_line_count: int
    diff: str


class PageChanges(Struct):
    files: list[PageFile]
    notes: list[str]


def load_page_changes(stored_team: StoredTeam) -> PageChanges:
    """Return the team's changed files, or a note if the diff cannot be computed. Runs its own event loop."""
    try:
        changes = asyncio.run(stored_team.list_changed_files())
    except (Refused, OSError) as error:  # For example, the repository of a worktree was deleted.
        return PageChanges([], [escape_control_characters(f"Cannot compute the team's diff: {error}")])
    files = [
        PageFile(
            name=escape_control_characters(file.name),
            authors=list(file.agents),
            added_line_count=file.added_line_count,
            removed_line_count=file.removed_line_count,
            diff=truncate_and_escape(file.diff),
        )
        for file in changes.files
    ]
    return PageChanges(files, [escape_control_characters(note) for note in changes.notes])
