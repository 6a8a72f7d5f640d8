"""The note that notifies an agent of changes to the files that it uses."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from ramet.changes.authors import format_authors
from ramet.changes.loss_warnings import LossWarnings
from ramet.changes.read_state import NEVER_READ
from ramet.changes.tracker import ChangeTracker
from ramet.diff.unified import format_hunks, list_changed_ranges
from ramet.store.change_store import FileChange
from ramet.system.files import ABSENT_VERSION
from ramet.text.encoding import escape_control_characters
from ramet.text.formatting import format_relative_path, join_names

logger = logging.getLogger(__name__)

_MAX_LISTED_FILES = 12
_MAX_LISTED_RANGES = 8
_MAX_DIFF_BYTES = 1200
_MAX_TOTAL_DIFF_CHARS = 4000
_MAX_COMPARED_BYTES = 2**20
_CHANGE_HEADER = "Files that you use have changed. Read them again before you rely on them or replace them."
_LOSS_HEADER = "A command removed work that its agent had not read. Unless that was intended, restore what was lost."


class ChangeNotifier:
    """Builds change notifications.

    `write_shared_file(data, name)` writes a file that agents can read, and returns its path or raises `OSError`.
    """

    def __init__(self, tracker: ChangeTracker, write_shared_file: Callable[[bytes, str], Path]) -> None:
        self.loss_warnings = LossWarnings(tracker, self._try_write_file)
        self._read_states = tracker.read_states
        self._change_log = tracker.change_log
        self._write_shared_file = write_shared_file

    def take_notification(self, agent: str, directory: Path, is_active: Callable[[str], bool]) -> str | None:
        """Return a note on the changes that `agent` has not been notified of, with paths relative to `directory`."""
        lines = []
        warnings = [f"- {warning}" for warning in self.loss_warnings.take_warnings(agent, is_active)]
        if warnings:
            lines += [_LOSS_HEADER, *self._truncate_entries(warnings, f"losses{agent}")]
        entries = self._take_change_entries(agent, directory)
        if entries:
            lines += [_CHANGE_HEADER, *self._truncate_entries(entries, f"changes{agent}")]
        return "\n".join(lines) or None

    def _take_change_entries(self, agent: str, directory: Path) -> list[str]:
        entries: list[str] = []
        detail_chars = 0
        for path, changes in self._read_states.take_unnotified_changes(agent).items():
            foreign_changes = [change for change in changes if not change.is_authored_by(agent)]
            if not foreign_changes:
                continue
            old_version = foreign_changes[0].old_version
            new_version = foreign_changes[-1].new_version
            if old_version == new_version and len(foreign_changes) == len(changes):
                continue
            details = "."
            if len(entries) < _MAX_LISTED_FILES and new_version != ABSENT_VERSION:
                may_show_diff = detail_chars < _MAX_TOTAL_DIFF_CHARS and self._knows_content(agent, path)
                details = self._format_details(old_version, new_version, may_show_diff)
                detail_chars += len(details)
            entries.append(
                f"- {format_relative_path(path, directory)}: {_format_summary(foreign_changes, agent)}{details}"
            )
        return entries

    def _knows_content(self, agent: str, path: Path) -> bool:
        """An agent that has only named a file, as in `source .env`, must not receive its lines."""
        if self._read_states.get_last_read_id(agent, path) != NEVER_READ:
            return True
        return any(change.source == "patch" for change in self._change_log.get_file_changes(path))

    def _format_details(self, old_version: str, new_version: str, may_show_diff: bool) -> str:
        """Return the end of an entry: the diff if it is small, or else the changed line ranges."""
        old_data = self._change_log.load_text(old_version, _MAX_COMPARED_BYTES)
        new_data = self._change_log.load_text(new_version, _MAX_COMPARED_BYTES)
        if old_data is None or new_data is None or old_data == new_data:
            return "."
        ranges = list_changed_ranges(old_data, new_data)
        changed_line_count = sum(span.old_stop - span.old_start + span.new_stop - span.new_start for span in ranges)
        if may_show_diff and changed_line_count < _MAX_DIFF_BYTES // 2:
            hunks = format_hunks(old_data, new_data, context_lines=1)
            if len(hunks) <= _MAX_DIFF_BYTES:
                diff_lines = escape_control_characters(hunks.decode(errors="replace")).split("\n")[:-1]
                return "." + "".join(f"\n    {line}" for line in diff_lines)
        names = [_format_range(span.new_start, span.new_stop) for span in ranges]
        return f". Lines: {join_names(names, _MAX_LISTED_RANGES)}."

    def _truncate_entries(self, entries: list[str], label: str) -> list[str]:
        if len(entries) <= _MAX_LISTED_FILES:
            return entries
        file_name = f"{label.replace('/', '.')}-{self._change_log.last_id}.txt"
        full_list_path = self._try_write_file("\n".join(entries).encode(), file_name)
        last_line = f"- and {len(entries) - _MAX_LISTED_FILES:,} more"
        if full_list_path:
            last_line += f", listed in {full_list_path}"
        return [*entries[:_MAX_LISTED_FILES], last_line]

    def _try_write_file(self, data: bytes, name: str) -> Path | None:
        try:
            return self._write_shared_file(data, f"replaced/{name}")
        except OSError as error:
            logger.debug("Cannot write the shared file replaced/%s: %s", name, error)
            return None


def _format_summary(changes: Sequence[FileChange], recipient: str) -> str:
    if changes[-1].new_version == ABSENT_VERSION:
        verb = "deleted"
    elif changes[0].old_version == ABSENT_VERSION:
        verb = "created"
    else:
        verb = "changed"
    return f"{verb} by {format_authors(changes, recipient)}"


def _format_range(start: int, stop: int) -> str:
    """Format a range of indexes in the new version as line numbers."""
    if start == stop:
        return f"a deletion after {start}"
    return str(stop) if stop - start == 1 else f"{start + 1}-{stop}"
