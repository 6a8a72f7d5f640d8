"""Flushes files and directories to the disk. The functions block, so call them in a thread."""

import errno
import fcntl
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

_MAX_THREADS = 16
_IGNORED_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EACCES, errno.EINVAL, errno.ENOTSUP)
"""The path is missing, a symlink or unreadable, or its file system does not support syncing it."""


def sync_paths(paths: Collection[Path]) -> None:
    """Concurrent syncs share the file system's journal commits, which makes a large batch several times as fast."""
    if len(paths) <= 1:
        for path in paths:
            sync_path(path)
        return
    with ThreadPoolExecutor(_MAX_THREADS) as executor:
        list(executor.map(sync_path, paths))


def sync_path(path: Path) -> None:
    """Raises `OSError` if the data cannot be written."""
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            _sync_descriptor(fd)
        finally:
            os.close(fd)
    except OSError as error:
        if error.errno not in _IGNORED_ERRNOS:
            raise OSError(error.errno, error.strerror, path) from error


def _sync_descriptor(fd: int) -> None:
    """On macOS, `fsync` does not flush the drive's cache."""
    full_sync_command = getattr(fcntl, "F_FULLFSYNC", None)
    if full_sync_command is not None:
        with suppress(OSError):
            fcntl.fcntl(fd, full_sync_command)
            return
    os.fsync(fd)
