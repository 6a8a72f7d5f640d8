"""Copies the current version of a file into the content store, without holding the file in memory."""

import logging
import os
import stat
import time
from functools import partial
from pathlib import Path

from ramet.store.change_store import format_directory_version
from ramet.store.content_store import ContentStore
from ramet.system.files import ABSENT_VERSION, open_directory
from ramet.system.paths import get_status

logger = logging.getLogger(__name__)

MAX_STORED_FILE_BYTES = 2 * 2**30
LARGE_FILE_BYTES = 4 * 2**20
"""The event loop does not read a larger file to check it. Its version is looked up by its signature instead."""

_BLOCK_BYTES = 2**20


class FileCapturer:
    """Thread-safe. No symlink is followed, so a command cannot redirect a path to a file that is hidden from it."""

    def __init__(self, contents: ContentStore) -> None:
        self._contents = contents

    def capture_file(self, path: Path) -> str:
        """Like `capture_entry`, except that a directory counts as absent."""
        return self._capture_path(path, should_include_directory=False)

    def capture_entry(self, path: Path) -> str:
        """Store the file, symlink or directory at `path`, and return its version. Raises `StoreError`.

        A file that is unreadable or larger than `MAX_STORED_FILE_BYTES` gets a version without content. Pipes, sockets
        and devices count as absent.
        """
        return self._capture_path(path, should_include_directory=True)

    def get_large_file_version(self, status: os.stat_result) -> str:
        """Return the version of a file without reading it. It has no content unless the file has been captured."""
        return self._contents.find_version(format_signature(status)) or format_metadata_version(status)

    def _capture_path(self, path: Path, should_include_directory: bool) -> str:
        status = get_status(path)
        if status is None:
            return ABSENT_VERSION
        if stat.S_ISDIR(status.st_mode) and should_include_directory:
            return format_directory_version(status.st_mode)
        if not stat.S_ISREG(status.st_mode) and not stat.S_ISLNK(status.st_mode):
            return ABSENT_VERSION
        try:
            with open_directory(path.parent) as directory_fd:
                if stat.S_ISREG(status.st_mode):
                    return self._capture_regular_file(directory_fd, path.name)
                target = os.readlink(os.fsencode(path.name), dir_fd=directory_fd)
                return self._contents.save_content(stat.S_IFLNK, [target], len(target))
        except (FileNotFoundError, NotADirectoryError):
            return ABSENT_VERSION
        except OSError as error:
            logger.debug("Recording only the metadata of %s: %s", path, error)
            return format_metadata_version(status)

    def _capture_regular_file(self, directory_fd: int, name: str) -> str:
        fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, dir_fd=directory_fd)
        with os.fdopen(fd, "rb", buffering=0) as file:
            status = os.fstat(fd)
            if status.st_size > MAX_STORED_FILE_BYTES or not stat.S_ISREG(status.st_mode):
                return format_metadata_version(status)
            is_large = status.st_size > LARGE_FILE_BYTES
            known_version = self._contents.find_version(format_signature(status)) if is_large else None
            if known_version:
                return known_version
            read_block = partial(file.read, min(status.st_size + 1, _BLOCK_BYTES))
            # The block count is fixed, so that a file that keeps growing does not prolong the copy.
            blocks = (read_block() for _ in range(0, status.st_size, _BLOCK_BYTES))
            version = self._contents.save_content(status.st_mode, blocks, status.st_size)
            if is_large:
                self._contents.save_signature(format_signature(status), version)
            return version


def format_signature(status: os.stat_result) -> str:
    """Return a string that changes whenever the file does, subject to `is_signature_reliable`."""
    return f"{status.st_ino}-{status.st_size}-{status.st_mtime_ns}-{status.st_ctime_ns}"


def is_signature_reliable(status: os.stat_result) -> bool:
    """Return True if another write would change the file's timestamps, whose resolution is up to two seconds."""
    has_subsecond_resolution = status.st_ctime_ns % 10**9 != 0
    resolution_seconds = 0.02 if has_subsecond_resolution else 2
    return time.time() - status.st_ctime > resolution_seconds


def format_metadata_version(status: os.stat_result) -> str:
    """Return the version of a file whose content is not stored."""
    return f"?{status.st_size}-{status.st_mtime_ns}" if stat.S_ISREG(status.st_mode) else "?"


def is_metadata_version(version: str) -> bool:
    return version.startswith("?")
