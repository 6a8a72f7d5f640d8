"""Finds renames by their recorded source or by content. The change log has a deletion and a creation for each."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import FileChange
from ramet.system.files import ABSENT_VERSION, read_file

logger = logging.getLogger(__name__)

_MIN_SIMILARITY = 0.5
"""The fraction of lines that two files must share to be one file under two names. It is also git's default."""
_MAX_COMPARED_FILES = 200
_TIMESTAMP_RESOLUTION_SECONDS = 0.02
_MAX_RECORDING_DELAY_SECONDS = 60
"""A change is recorded some time after the write, so the file's own timestamp is earlier than that of the change."""
_SKIPPED_DIRECTORY_NAMES = {".git", "node_modules", "__pycache__", "site-packages"}


class RenameFinder:
    """Searches the change log, and for renames that were not recorded, the files under `root_directory`."""

    def __init__(self, tracker: ChangeTracker, root_directory: Path) -> None:
        self._tracker = tracker
        self._change_log = tracker.change_log
        self._root_directory = root_directory

    def find_counterpart(self, change: FileChange) -> FileChange | None:
        """Return the creation that forms a rename with the deletion `change`, or the deletion for a creation."""
        version = _get_existing_version(change)
        is_deletion = change.new_version == ABSENT_VERSION
        candidates = [
            candidate
            for candidate in self._deletions_and_creations[change.agents, not is_deletion]
            if candidate.path != change.path
            and abs(candidate.timestamp - change.timestamp) <= _MAX_RECORDING_DELAY_SECONDS
        ]
        candidates.sort(key=lambda candidate: (candidate.path.name != change.path.name, abs(candidate.id - change.id)))
        for candidate in candidates:
            if candidate.renamed_from == change.path or change.renamed_from == candidate.path:
                return candidate
        data = self._tracker.store.load_content(version)
        if data == b"":  # Empty files are all equal, so only the name is evidence.
            candidates = [candidate for candidate in candidates if candidate.path.name == change.path.name]
        for candidate in candidates:
            if _get_existing_version(candidate) == version:
                return candidate
        candidates = candidates[:_MAX_COMPARED_FILES]
        contents = (self._tracker.store.load_content(_get_existing_version(candidate)) for candidate in candidates)
        index = _find_most_similar(data, contents)
        return None if index is None else candidates[index]

    def find_recorded_destination(self, change: FileChange) -> Path:
        """Return the path to which recorded renames have moved the file since `change`."""
        path = change.path
        later_changes = self._change_log.get_file_changes(path, after_id=change.id)
        visited_paths = {path}
        while later_changes and later_changes[-1].new_version == ABSENT_VERSION:
            creation = self.find_counterpart(later_changes[-1])
            if not creation or creation.path in visited_paths:
                break
            path = creation.path
            visited_paths.add(path)
            later_changes = self._change_log.get_file_changes(path, after_id=creation.id)
        return path

    def find_unrecorded_destination(self, change: FileChange) -> Path | None:
        """Return the file that most resembles the result of `change`, among those that may have been moved since."""
        candidates = [
            path
            for path, changed_at in self._change_times.items()
            if changed_at >= change.timestamp - _TIMESTAMP_RESOLUTION_SECONDS
            # Renaming a directory does not change the timestamps of its files.
            or (path.name == change.path.name and self._is_in_moved_directory(path, change))
        ]
        candidates = [path for path in candidates if not self._existed_before(path, change)]
        candidates.sort(key=lambda path: path.name != change.path.name)
        candidates = candidates[:_MAX_COMPARED_FILES]
        index = _find_most_similar(self._tracker.store.load_content(change.new_version), map(_try_read, candidates))
        return None if index is None else candidates[index]

    def _is_in_moved_directory(self, path: Path, change: FileChange) -> bool:
        was_written_then = self._change_times[path] >= change.timestamp - _MAX_RECORDING_DELAY_SECONDS
        return was_written_then and not change.path.parent.exists()

    def _existed_before(self, path: Path, change: FileChange) -> bool:
        changes = self._change_log.get_file_changes(path)
        return any(earlier.old_version != ABSENT_VERSION and earlier.id < change.id for earlier in changes)

    @cached_property
    def _deletions_and_creations(self) -> defaultdict[tuple[tuple[str, ...], bool], list[FileChange]]:
        """Keyed by the authors, and by whether the change is a deletion."""
        changes = defaultdict[tuple[tuple[str, ...], bool], list[FileChange]](list)
        for change in self._change_log.get_changes():
            if ABSENT_VERSION in (change.old_version, change.new_version):
                changes[change.agents, change.new_version == ABSENT_VERSION].append(change)
        return changes

    @cached_property
    def _change_times(self) -> dict[Path, float]:
        return dict(_iter_change_times(self._root_directory))


def _get_existing_version(change: FileChange) -> str:
    return change.old_version if change.new_version == ABSENT_VERSION else change.new_version


def _find_most_similar(data: bytes | None, candidates: Iterable[bytes | None]) -> int | None:
    """Return the index of the first candidate that shares most lines with `data`, if it reaches `_MIN_SIMILARITY`."""
    if not data:
        return None
    lines = Counter(data.splitlines())
    similarities = []
    for candidate in candidates:
        candidate_lines = Counter((candidate or b"").splitlines())
        similarities.append(2 * (lines & candidate_lines).total() / (lines.total() + candidate_lines.total()))
    best_similarity = max(similarities, default=0)
    return similarities.index(best_similarity) if best_similarity >= _MIN_SIMILARITY else None


def _try_read(path: Path) -> bytes | None:
    try:
        content = read_file(path)
    except OSError:
        return None
    return content.data if content else None


def _iter_change_times(root_directory: Path) -> Iterator[tuple[Path, float]]:
    for directory, subdirectory_names, file_names in os.walk(root_directory):
        subdirectory_names[:] = sorted(set(subdirectory_names) - _SKIPPED_DIRECTORY_NAMES)
        for name in file_names:
            path = Path(directory, name)
            try:
                yield path, path.lstat().st_ctime
            except OSError as error:
                logger.debug("Skipping %s in the search for a renamed file: %s", path, error)
