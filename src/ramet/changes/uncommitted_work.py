"""Represents the uncommitted work that a file held before its first recorded change as a change by the user."""

import stat
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

from ramet.changes.head_files import read_unignored_head_files
from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import FileChange
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import ABSENT_VERSION, FileContent, compute_version

_MAX_COMPARED_FILES = 2000


class UncommittedWork:
    def __init__(self, tracker: ChangeTracker) -> None:
        self._tracker = tracker
        self._user_changes: dict[Path, FileChange | None] = {}

    def get_user_change(self, path: Path) -> FileChange | None:
        """Return the change from `HEAD` to the file's first recorded version, if they differ. Its id is 0."""
        return self._user_changes.get(path)

    async def compare_with_head(self, paths: Iterable[Path]) -> None:
        """Prepare `get_user_change` for `paths`, each of which has a recorded change."""
        new_paths = (
            path for path in paths if path not in self._user_changes and self._get_first_version(path) != ABSENT_VERSION
        )
        compared_paths = list(islice(new_paths, _MAX_COMPARED_FILES))
        head_files = await read_unignored_head_files(compared_paths)
        async for path in YieldingIterator(compared_paths):
            self._user_changes[path] = self._build_user_change(path, head_files[path]) if path in head_files else None

    def _get_first_version(self, path: Path) -> str:
        return self._tracker.change_log.get_file_changes(path)[0].old_version

    def _build_user_change(self, path: Path, head_data: bytes | None) -> FileChange | None:
        version = self._get_first_version(path)
        head_content = None if head_data is None else FileContent(head_data, stat.S_IFREG)
        if compute_version(head_content).partition("-")[2] == version.partition("-")[2]:  # The modes are ignored.
            return None
        return FileChange(0, path, self._tracker.save_content(head_content), version, "outside", (), timestamp=0)
