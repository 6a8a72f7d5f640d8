"""An incremental copy of a git directory, from which deleted and overwritten files are restored."""

import filecmp
import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet.sandbox import guarded_files

RETENTION_SECONDS = 30 * 86_400

_OBJECT_PATTERN = re.compile(r"(?!(.*/)?refs/)(.*/)?objects/([0-9a-f]{2}/|pack/pack-)")
_HEAD_PATTERN = re.compile(r"ref: refs/|[0-9a-f]{40}")
_MIN_CACHEABLE_AGE_NS = 2 * 10**9


class FileStatus(NamedTuple):
    size: int
    mtime_ns: int


FileListing = dict[str, FileStatus]
"""Regular files, by their path relative to the git directory."""


def is_object_file(name: str) -> bool:
    """Return whether the relative path `name` is a loose object or a pack, whose content git never changes."""
    return _OBJECT_PATTERN.match(name) is not None


class GitMirror:
    """Mirrors `git_directory` in `directory`. All teams that work in the repository share that directory.

    One update copies at most `max_copied_bytes` of object files, and hard-links the others. A hard link survives
    deletion and replacement, but not a write in place.
    """

    def __init__(self, git_directory: Path, directory: Path, max_copied_bytes: int) -> None:
        self.git_directory = git_directory
        self.directory = directory
        self.files: FileListing = {}
        """The files of `git_directory` at the last update."""
        self._max_copied_bytes = max_copied_bytes
        self._loose_object_cache: dict[str, tuple[tuple[int, int], FileListing]] = {}

    @property
    def is_repository_valid(self) -> bool:
        """Whether git would recognize `git_directory` as a repository."""
        has_directories = all((self.git_directory / name).is_dir() for name in ("objects", "refs"))
        return has_directories and bool(_HEAD_PATTERN.match(guarded_files.read_text(self.git_directory / "HEAD")))

    def list_files(self) -> FileListing:
        """List `git_directory`. A directory of loose objects is read again only if its entries have changed."""
        return self._list_directory(str(self.git_directory), "")

    def clear_listing_cache(self) -> None:
        """Make the next listing detect loose objects that were overwritten in place."""
        self._loose_object_cache.clear()

    def update_files(self, current_files: FileListing) -> None:
        """Make the mirror contain `current_files`. Raises `OSError` if it cannot be written."""
        mirrored_files = self.files or self._list_directory(str(self.directory), "")
        for name in mirrored_files.keys() - current_files.keys():
            self._remove_obsolete_file(name)
        remaining_bytes = self._max_copied_bytes
        for name, status in current_files.items():
            if mirrored_files.get(name) == status or (is_object_file(name) and (self.directory / name).exists()):
                continue
            may_link = is_object_file(name) and status.size > remaining_bytes
            if not may_link:
                remaining_bytes -= status.size
            with suppress(FileNotFoundError, PermissionError):  # The source has been deleted, or is unreadable.
                self._store_file(name, may_link)
        with guarded_files.open_directory(self.directory / "refs", create=True):
            self.directory.touch()
        self.files = current_files

    def find_overwritten_objects(self, current_files: FileListing) -> list[str]:
        """Return the object files whose content has changed. git itself updates their modification times."""
        return [
            name
            for name, status in self.files.items()
            if current_files.get(name, status) != status and is_object_file(name) and not self._is_identical(name)
        ]

    def restore_files(self, names: Iterable[str]) -> int:
        """Copy `names` back to `git_directory`, and return the number of files that could not be restored."""
        for directory_name in ("objects", "refs"):
            with guarded_files.open_directory(self.git_directory / directory_name, create=True):
                pass
        failure_count = 0
        for name in names:
            try:
                guarded_files.copy_file(self.directory / name, self.git_directory / name)
            except OSError:
                failure_count += 1
        return failure_count

    def _is_identical(self, name: str) -> bool:
        with suppress(OSError):
            return filecmp.cmp(self.directory / name, self.git_directory / name, shallow=False)
        return False

    def _store_file(self, name: str, may_link: bool) -> None:
        if may_link:
            with suppress(OSError):  # The directories can be on different file systems.
                guarded_files.link_file(self.git_directory / name, self.directory / name)
                return
        guarded_files.copy_file(self.git_directory / name, self.directory / name)

    def _remove_obsolete_file(self, name: str) -> None:
        """An object file is retained for `RETENTION_SECONDS`, because another team may need to restore it."""
        path = self.directory / name
        with suppress(OSError):
            if not is_object_file(name) or time.time() - path.stat().st_ctime > RETENTION_SECONDS:
                path.unlink()
            # A deleted branch `a/b` must not prevent the creation of the branch `a`.
            if not is_object_file(name):
                os.removedirs(path.parent)

    def _list_directory(self, directory: str, prefix: str) -> FileListing:
        files: FileListing = {}
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                name = prefix + entry.name
                if entry.name.endswith((".lock", ".sample")) or entry.name.startswith("tmp_obj_"):
                    continue
                with suppress(OSError):
                    if entry.is_file(follow_symlinks=False):
                        status = entry.stat(follow_symlinks=False)
                        files[name] = FileStatus(status.st_size, status.st_mtime_ns)
                    elif entry.is_dir(follow_symlinks=False):
                        files |= self._list_subdirectory(entry, f"{name}/")
        return files

    def _list_subdirectory(self, entry: os.DirEntry[str], prefix: str) -> FileListing:
        if not is_object_file(prefix):
            return self._list_directory(entry.path, prefix)
        status = entry.stat(follow_symlinks=False)
        version = (status.st_ino, status.st_ctime_ns)
        cached_version, files = self._loose_object_cache.get(entry.path, (None, {}))
        if cached_version != version:
            files = self._list_directory(entry.path, prefix)
            # Two changes within one clock tick have the same ctime.
            if time.time_ns() - status.st_ctime_ns > _MIN_CACHEABLE_AGE_NS:
                self._loose_object_cache[entry.path] = (version, files)
        return files
