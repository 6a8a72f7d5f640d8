"""Records and reverts the creation, the deletion and the mode changes of directories."""

import logging
import os
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from ramet.changes.observations import Attribution, Observation
from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import FileChange, format_directory_version
from ramet.system.files import ABSENT_VERSION, FileEdit, open_directory
from ramet.system.paths import get_status

logger = logging.getLogger(__name__)


class DirectoryVersions:
    """The versions that some directories had when this object was constructed."""

    def __init__(self, directories: Iterable[Path]) -> None:
        self._versions = {directory: _read_version(directory) for directory in sorted(directories)}

    def record_changes(self, tracker: ChangeTracker, attribution: Attribution) -> None:
        for directory, old_version in self._versions.items():
            new_version = _read_version(directory)
            if new_version != old_version:
                tracker.record_directory_change(Observation(directory, old_version, new_version, attribution))


def collect_affected_directories(edits: Iterable[FileEdit]) -> set[Path]:
    """Return the directories that applying `edits` may create or remove."""
    paths = [edit.path for edit in edits if not (edit.old and edit.new)]
    parents = {path.parent for path in paths}
    return {*paths, *parents, *(ancestor for parent in parents for ancestor in parent.parents)}


def revert_directory_changes(changes: Sequence[FileChange]) -> list[FileChange]:
    """Restore each directory to its state before `changes`, and return those that were reverted.

    A directory that is not empty is never removed, and a mode that somebody else has changed since is preserved.
    """
    old_versions = {change.path: change.old_version for change in reversed(changes)}
    new_versions = {change.path: change.new_version for change in changes}
    failed_paths = set()
    # Children come first, so that a directory is empty before it is removed, and complete before it is read-only.
    for directory in sorted(old_versions, reverse=True):
        try:
            _restore_directory(directory, old_versions[directory], new_versions[directory])
        except OSError as error:
            logger.debug("Leaving the directory %s: %s", directory, error)
            failed_paths.add(directory)
    return [change for change in changes if change.path not in failed_paths]


def _restore_directory(directory: Path, old_version: str, new_version: str) -> None:
    current_version = _read_version(directory)
    if old_version in (current_version, new_version):
        return
    if old_version == ABSENT_VERSION:
        with open_directory(directory.parent) as parent_fd:
            os.rmdir(directory.name, dir_fd=parent_fd)
    elif new_version in (ABSENT_VERSION, current_version):
        with open_directory(directory, create=True) as path_fd:
            directory_fd = os.open(".", os.O_RDONLY | os.O_DIRECTORY, dir_fd=path_fd)
        try:
            os.fchmod(directory_fd, stat.S_IMODE(int(old_version.partition("-")[0], 8)))
        finally:
            os.close(directory_fd)


def _read_version(directory: Path) -> str:
    status = get_status(directory)
    return format_directory_version(status.st_mode) if status and stat.S_ISDIR(status.st_mode) else ABSENT_VERSION
