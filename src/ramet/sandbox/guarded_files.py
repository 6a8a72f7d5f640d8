"""File operations from outside the sandbox, in directories where a command can replace any entry with a symlink.

Every path must be absolute and resolved. A symlink in it raises `OSError`, and is never followed.
"""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_DIRECTORY_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW


@contextmanager
def open_directory(path: Path, *, create: bool = False) -> Iterator[int]:
    """Yield a descriptor of the directory `path`. With `create`, its missing components are created."""
    fd = os.open("/", _DIRECTORY_FLAGS)
    try:
        for name in path.parts[1:]:
            if create:
                with suppress(OSError):  # If it does not exist afterwards, `open` raises.
                    os.mkdir(name, dir_fd=fd)
            child_fd = os.open(name, _DIRECTORY_FLAGS, dir_fd=fd)
            os.close(fd)
            fd = child_fd
        yield fd
    finally:
        os.close(fd)


@contextmanager
def open_regular_file(path: Path) -> Iterator[BinaryIO]:
    with open_directory(path.parent) as directory_fd:
        fd = os.open(path.name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=directory_fd)
    try:
        if not stat.S_ISREG(os.fstat(fd).st_mode):
            raise OSError(0, f"{path} is not a regular file")
        with os.fdopen(fd, "rb", closefd=False) as file:
            yield file
    finally:
        os.close(fd)


def read_text(path: Path) -> str:
    """Return the content of the regular file `path`, or "" if it cannot be read."""
    with suppress(OSError), open_regular_file(path) as file:
        return os.fsdecode(file.read())
    return ""


@contextmanager
def replace_file(path: Path) -> Iterator[BinaryIO]:
    """Yield a new file that atomically replaces `path` when the block exits. Missing directories are created."""
    temporary_name = f"tmp_{os.urandom(6).hex()}.lock"  # git ignores files with this suffix.
    with open_directory(path.parent, create=True) as directory_fd:
        fd = os.open(temporary_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=directory_fd)
        try:
            with os.fdopen(fd, "wb") as file:
                yield file
            os.rename(temporary_name, path.name, src_dir_fd=directory_fd, dst_dir_fd=directory_fd)
        except BaseException:
            os.unlink(temporary_name, dir_fd=directory_fd)
            raise


def copy_file(source: Path, target: Path) -> None:
    """Replace `target` with a copy of `source` that has the same mode, times and, if permitted, owner."""
    with open_regular_file(source) as source_file, replace_file(target) as target_file:
        status = os.fstat(source_file.fileno())
        shutil.copyfileobj(source_file, target_file)
        target_file.flush()
        with suppress(OSError):
            os.fchown(target_file.fileno(), status.st_uid, status.st_gid)
        os.fchmod(target_file.fileno(), status.st_mode & 0o777)
        os.utime(target_file.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


def link_file(source: Path, target: Path) -> None:
    """Create `target` as a hard link to `source`."""
    with open_directory(source.parent) as source_fd, open_directory(target.parent, create=True) as target_fd:
        os.link(source.name, target.name, src_dir_fd=source_fd, dst_dir_fd=target_fd, follow_symlinks=False)
