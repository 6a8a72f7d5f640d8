"""Records and restores files from outside the sandbox, while a command may be replacing them with symlinks."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

_MAX_RECORDED_FILE_BYTES = 4_000_000
_MIN_CACHEABLE_AGE_NS = 3 * 10**9

InodeId = tuple[int, int]
"""A device number and an inode number."""


class SnapshotEntry(Struct, frozen=True):
    mode: int
    data: bytes | None
    """A file's content or a symlink's target. `None` for a file that is too large or is unreadable."""
    ctime_ns: int
    """The time of the last change. Unlike the modification time, it cannot be set by a program."""

    @property
    def is_directory(self) -> bool:
        return stat.S_ISDIR(self.mode)

    def is_equivalent(self, other: "SnapshotEntry") -> bool:
        """Compare modes and contents. If the contents are unknown, compare `ctime_ns` instead."""
        if self.mode != other.mode or self.data != other.data:
            return False
        return self.data is not None or self.ctime_ns == other.ctime_ns


Snapshot = dict[str, SnapshotEntry]
"""Entries by absolute path. The paths are strings for speed, because snapshots are taken around every command."""


def get_inode_id(path: Path) -> InodeId | None:
    """Identify the entry at `path` without following a final symlink. Return `None` if there is none."""
    try:
        status = os.lstat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


def record_path(snapshot: Snapshot, root_path: str, *, recursive: bool, skipped_path: str = "") -> None:
    """Add `root_path` to `snapshot`, if it exists. Symlinks are not followed."""
    pending_paths = [root_path]
    while pending_paths:
        path = pending_paths.pop()
        try:
            status = os.lstat(path)
        except OSError:
            continue
        snapshot[path] = SnapshotEntry(status.st_mode, _read_entry_data(path, status), status.st_ctime_ns)
        if recursive and stat.S_ISDIR(status.st_mode):
            with suppress(OSError), os.scandir(path) as entries:
                child_paths = [entry.path for entry in entries]
                pending_paths += [
                    child for child in child_paths if child != skipped_path and not _is_sample_hook(child)
                ]


def _is_sample_hook(path: str) -> bool:
    return path.endswith(".sample") and path.rsplit("/", 2)[1] == "hooks"


def _read_entry_data(path: str, status: os.stat_result) -> bytes | None:
    try:
        if stat.S_ISLNK(status.st_mode):
            return os.readlink(os.fsencode(path))  # noqa: PTH115
        if not stat.S_ISREG(status.st_mode):
            return b""
        if status.st_size > _MAX_RECORDED_FILE_BYTES:
            return None
        # Two writes within one clock tick have the same ctime, so a recently changed file is never cached.
        if time.time_ns() - status.st_ctime_ns <= _MIN_CACHEABLE_AGE_NS:
            return _read_file(path, status.st_size)
        return _read_file_cached(path, status.st_size, (status.st_ino, status.st_ctime_ns))
    except OSError:
        return None


def _read_file(path: str, size: int) -> bytes:
    fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    try:
        return os.read(fd, size + 1)
    finally:
        os.close(fd)


@lru_cache(maxsize=1024)
def _read_file_cached(path: str, size: int, _cache_key: tuple[int, int]) -> bytes:
    return _read_file(path, size)


def restore_entry(path: Path, entry: SnapshotEntry) -> None:
    """Recreate `entry` at `path`. Only a directory may already exist there, and then its mode is restored."""
    with open_parent_directory(path) as target:
        if entry.is_directory:
            target.mkdir(exist_ok=True)
            set_directory_mode(target, entry.mode)
        elif entry.data is None:
            raise OSError(0, "its content was not recorded")
        elif stat.S_ISLNK(entry.mode):
            target.symlink_to(os.fsdecode(entry.data))
        elif stat.S_ISREG(entry.mode):
            with target.open("xb") as file:
                file.write(entry.data)
                os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))


@contextmanager
def open_parent_directory(path: Path) -> Iterator[Path]:
    """Yield an alias of `path` through a descriptor of its parent, which a symlink therefore cannot redirect.

    The parent is writable inside the block, regardless of its mode.
    """
    with _open_directory(path.parent) as parent_directory:
        if parent_directory.readlink() != path.parent:
            raise OSError(0, "one of its ancestors is a symlink")
        original_mode = stat.S_IMODE(parent_directory.stat().st_mode)
        was_writable = os.access(parent_directory, os.W_OK | os.X_OK)
        if not was_writable:
            parent_directory.chmod(original_mode | stat.S_IRWXU)
        try:
            yield parent_directory / path.name
        finally:
            if not was_writable:
                parent_directory.chmod(original_mode)


def set_directory_mode(directory: Path, mode: int) -> None:
    """Change the mode of `directory`. Raises `OSError` if it is a symlink."""
    with _open_directory(directory) as fd_path:
        fd_path.chmod(stat.S_IMODE(mode))


@contextmanager
def _open_directory(directory: Path) -> Iterator[Path]:
    """Yield the /proc path of a descriptor of `directory`."""
    fd = os.open(directory, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield Path(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)
