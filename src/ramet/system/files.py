"""Reads files and replaces them atomically, outside any sandbox, while commands may modify the same directories.

No symlink is followed: each directory of a path is opened relative to its parent. A command therefore cannot redirect
a path after a sandbox policy has allowed it. All paths must be absolute and resolved.
"""

import asyncio
import errno
import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from ramet.system.event_loop import YieldingIterator
from ramet.system.file_content import ContentStream, format_digest
from ramet.system.file_content import FileContent as FileContent
from ramet.system.file_limits import MAX_FILE_BYTES as MAX_FILE_BYTES
from ramet.system.file_sync import sync_paths

MAX_RESTORED_FILE_BYTES = 2**31
"""The size limit of a file that a revert or a rollback replaces."""

STAGED_FILE_SUFFIX = ".ramet-tmp"

ABSENT_VERSION = ""
"""The version of a file that does not exist. Any other version is a digest of content and mode."""

_CHUNK_BYTES = 2**20
_FILE_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY
_DIRECTORY_OPEN_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_NOT_FOUND_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)


class FileEdit(NamedTuple):
    """A change of one file from `old` to `new`. `None` means that the file does not exist."""

    path: Path
    old: FileContent | None
    new: FileContent | None
    prune_to: Path | None = None
    """After a deletion, descendants of this directory that became empty are removed."""


class ConcurrentModificationError(OSError):
    """A file's content no longer equals the `old` content of its edit."""


def compute_version(content: FileContent | None) -> str:
    if content is None:
        return ABSENT_VERSION
    return f"{content.mode:o}-{content.compute_digest()}"


@cache
def get_new_file_mode(executable: bool = False) -> int:
    """Return the mode of a new regular file under the process's umask."""
    umask = os.umask(0o077)  # The umask can be read only by setting it.
    os.umask(umask)
    permissions = 0o777 if executable else 0o666
    return stat.S_IFREG | (permissions & ~umask)


def read_file(path: Path, max_bytes: int = MAX_FILE_BYTES) -> FileContent | None:
    """Return the file or symlink at `path`, or `None` if `path` is missing or is a directory.

    Raises `OSError` for a pipe, a device, or a file larger than `max_bytes`.
    """
    try:
        with open_directory(path.parent) as directory_fd:
            return _read_entry(directory_fd, path.name or ".", max_bytes)
    except OSError as error:
        if error.errno in _NOT_FOUND_ERRNOS:
            return None
        raise


def open_content(path: Path) -> FileContent | None:
    """As `read_file` with `MAX_RESTORED_FILE_BYTES`, but a file over `MAX_FILE_BYTES` is hashed and becomes a stream.

    The stream raises `ConcurrentModificationError` at its end if the file has changed.
    """
    try:
        return read_file(path)
    except OSError as error:
        if error.errno != errno.EFBIG:
            raise
    status = path.lstat()
    if status.st_size > MAX_RESTORED_FILE_BYTES:
        raise OSError(errno.EFBIG, f"it is over the limit of {MAX_RESTORED_FILE_BYTES // 2**20} MiB")
    content_hash = hashlib.sha256()
    for chunk in _iter_file_chunks(path):
        content_hash.update(chunk)
    digest = format_digest(content_hash.digest())
    stream = ContentStream(digest, status.st_size, partial(_iter_verified_chunks, path, digest))
    return FileContent(b"", status.st_mode, stream)


def _iter_file_chunks(path: Path) -> Iterator[bytes]:
    with open_directory(path.parent) as directory_fd:
        fd = os.open(path.name, _FILE_OPEN_FLAGS, dir_fd=directory_fd)
    with os.fdopen(fd, "rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _iter_verified_chunks(path: Path, expected_digest: str) -> Iterator[bytes]:
    content_hash = hashlib.sha256()
    for chunk in _iter_file_chunks(path):
        content_hash.update(chunk)
        yield chunk
    if format_digest(content_hash.digest()) != expected_digest:
        raise ConcurrentModificationError(errno.EAGAIN, "it was modified concurrently", path)


def _has_content(path: Path, content: FileContent | None) -> bool:
    if content and content.stream:
        return open_content(path) == content
    return read_file(path, max(MAX_FILE_BYTES, content.size if content else 0)) == content


def _read_entry(directory_fd: int, name: str, max_bytes: int) -> FileContent | None:
    status = os.lstat(name, dir_fd=directory_fd)
    if stat.S_ISDIR(status.st_mode):
        return None
    if stat.S_ISLNK(status.st_mode):
        return FileContent(os.readlink(os.fsencode(name), dir_fd=directory_fd), stat.S_IFLNK)
    if stat.S_ISREG(status.st_mode):
        fd = os.open(name, _FILE_OPEN_FLAGS, dir_fd=directory_fd)
        with os.fdopen(fd, "rb") as file:
            status = os.fstat(fd)  # The entry may have been replaced since `lstat`.
            if status.st_size > max_bytes:
                raise OSError(errno.EFBIG, f"it is over the limit of {max_bytes // 2**20} MiB")
            if stat.S_ISREG(status.st_mode):
                return FileContent(file.read(status.st_size), status.st_mode)
    raise OSError(errno.EINVAL, "it is not a regular file")


def find_existing_ancestor(directory: Path) -> Path:
    """Return the deepest of `directory` and its ancestors that can be opened without following a symlink."""
    for candidate in (directory, *directory.parents):
        with suppress(OSError), open_directory(candidate):
            return candidate
    return Path(directory.anchor)


def find_existing_ancestors(edits: Sequence[FileEdit]) -> dict[Path, Path]:
    """Map the path of each edit to its deepest existing ancestor directory."""
    find_cached_ancestor = cache(find_existing_ancestor)
    return {edit.path: find_cached_ancestor(edit.path.parent) for edit in edits}


async def apply_edits(edits: Sequence[FileEdit], existing_ancestors: dict[Path, Path]) -> None:
    """Apply all of `edits` or none of them. The `filename` of an `OSError` is the path of the edit that failed.

    New content is first staged in the file's entry of `existing_ancestors`, so a full disk is detected before any file
    changes. It is synced before it replaces a file, and the directories are synced afterwards. Raises
    `ConcurrentModificationError` if a file does not have
    the `old` content of its edit.
    """
    started_edits: list[FileEdit] = []
    edit = None
    try:
        async for edit in YieldingIterator(edits):
            try:
                _stage_edit(edit, existing_ancestors[edit.path])
            except FileNotFoundError as error:
                raise ConcurrentModificationError(errno.EAGAIN, "its directory was removed concurrently") from error
        staged_paths = [existing_ancestors[edit.path] / _get_staged_name(edit.path) for edit in edits if edit.new]
        await asyncio.to_thread(sync_paths, staged_paths)
        # Deletions come first, because a new file may need a directory at a deleted file's path.
        async for edit in YieldingIterator(sorted(edits, key=lambda edit: edit.new is not None)):
            if not _has_content(edit.path, edit.old):
                raise ConcurrentModificationError(errno.EAGAIN, "it was modified concurrently")
            started_edits.append(edit)
            _install_edit(edit, existing_ancestors[edit.path])
        await asyncio.to_thread(sync_paths, _collect_changed_directories(existing_ancestors))
    except BaseException as error:
        if isinstance(error, OSError):
            error.filename = edit.path if edit else None
        for edit in edits:
            remove_staged_file(edit.path, existing_ancestors[edit.path])
        for edit in reversed(started_edits):
            roll_back_edit(edit, existing_ancestors[edit.path])
        raise
    deletions_by_directory = {edit.path.parent: edit for edit in edits if edit.new is None}
    for directory, edit in deletions_by_directory.items():
        _remove_empty_ancestors(edit.path, edit.prune_to or directory)


def roll_back_edit(edit: FileEdit, existing_ancestor: Path) -> None:
    """Restore `edit.old` if the file still has `edit.new`, and remove empty directories up to `existing_ancestor`."""
    with suppress(OSError):
        if _has_content(edit.path, edit.new):
            inverse_edit = FileEdit(edit.path, edit.new, edit.old)
            staging_directory = find_existing_ancestor(edit.path.parent)
            try:
                _stage_edit(inverse_edit, staging_directory)
                _install_edit(inverse_edit, staging_directory)
            finally:
                remove_staged_file(edit.path, staging_directory)
    _remove_empty_ancestors(edit.path, existing_ancestor)


def link_or_move_file(source: Path, destination: Path) -> None:
    """Hard-link `source` to `destination`, replacing any file there. Move it if the link cannot be created."""
    with (
        open_directory(source.parent) as source_fd,
        open_directory(destination.parent, create=True) as destination_fd,
    ):
        with suppress(FileNotFoundError):
            os.unlink(destination.name, dir_fd=destination_fd)
        try:
            os.link(
                source.name, destination.name, src_dir_fd=source_fd, dst_dir_fd=destination_fd, follow_symlinks=False
            )
        except OSError:
            os.rename(source.name, destination.name, src_dir_fd=source_fd, dst_dir_fd=destination_fd)


def remove_staged_file(path: Path, staging_directory: Path) -> None:
    """Remove the temporary file that an unfinished `apply_edits` wrote for `path`, if there is one."""
    with suppress(OSError), open_directory(staging_directory) as directory_fd:
        os.unlink(_get_staged_name(path), dir_fd=directory_fd)


def _collect_changed_directories(existing_ancestors: dict[Path, Path]) -> set[Path]:
    """Return the directory of each file, and its ancestors up to the one that already existed."""
    directory_pairs = {(path.parent, ancestor) for path, ancestor in existing_ancestors.items()}
    return {
        candidate
        for directory, ancestor in directory_pairs
        for candidate in (directory, *directory.parents)
        if candidate.is_relative_to(ancestor)
    }


def _get_staged_name(path: Path) -> str:
    return f".{hashlib.sha256(bytes(path)).hexdigest()[:16]}{STAGED_FILE_SUFFIX}"


def _stage_edit(edit: FileEdit, staging_directory: Path) -> None:
    """Write `edit.new` to a temporary file in `staging_directory`."""
    if edit.new is None:
        return
    staged_name = _get_staged_name(edit.path)
    with open_directory(staging_directory) as directory_fd:
        with suppress(FileNotFoundError):
            os.unlink(staged_name, dir_fd=directory_fd)
        if edit.new.is_link:
            os.symlink(edit.new.data, staged_name, dir_fd=directory_fd)
            return
        fd = os.open(staged_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=directory_fd)
        with os.fdopen(fd, "wb") as file:
            file.writelines(edit.new.iter_chunks())
            file.flush()
            if edit.old:
                with suppress(OSError):  # Only root can change a file's owner.
                    old_status = os.lstat(edit.path.name, dir_fd=directory_fd)
                    os.fchown(fd, old_status.st_uid, old_status.st_gid)
            with suppress(PermissionError):  # Some file systems do not support modes.
                os.fchmod(fd, stat.S_IMODE(edit.new.mode))


def _install_edit(edit: FileEdit, staging_directory: Path) -> None:
    """Delete the file, or rename its staged content to `edit.path`."""
    with open_directory(edit.path.parent, create=edit.new is not None) as directory_fd:
        if edit.new is None:
            os.unlink(edit.path.name, dir_fd=directory_fd)
            return
        if edit.old is None:
            _remove_empty_tree(directory_fd, edit.path.name)
        with open_directory(staging_directory) as staging_fd:
            os.rename(_get_staged_name(edit.path), edit.path.name, src_dir_fd=staging_fd, dst_dir_fd=directory_fd)


def _remove_empty_tree(parent_fd: int, name: str) -> None:
    """Remove the directory `name`, if it exists. Raises `OSError` if it contains anything but directories."""
    with suppress(FileNotFoundError):
        for _, subdirectory_names, _, directory_fd in os.fwalk(name, topdown=False, dir_fd=parent_fd):
            for subdirectory_name in subdirectory_names:
                os.rmdir(subdirectory_name, dir_fd=directory_fd)
        os.rmdir(name, dir_fd=parent_fd)


def _remove_empty_ancestors(path: Path, stop_directory: Path) -> None:
    """Remove the empty ancestors of `path` that are strictly inside `stop_directory`."""
    directory = path.parent
    with suppress(OSError):
        while directory != stop_directory and directory.is_relative_to(stop_directory):
            with open_directory(directory.parent) as parent_fd:
                os.rmdir(directory.name, dir_fd=parent_fd)
            directory = directory.parent


@contextmanager
def open_directory(path: Path, create: bool = False) -> Iterator[int]:
    """Open `path` one component at a time, following no symlink. With `create`, create missing components."""
    directory_fd = os.open(path.anchor, _DIRECTORY_OPEN_FLAGS)
    try:
        for name in path.parts[1:]:
            try:
                child_fd = os.open(name, _DIRECTORY_OPEN_FLAGS, dir_fd=directory_fd)
            except FileNotFoundError:
                if not create:
                    raise
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=directory_fd)
                child_fd = os.open(name, _DIRECTORY_OPEN_FLAGS, dir_fd=directory_fd)
            os.close(directory_fd)
            directory_fd = child_fd
        yield directory_fd
    finally:
        os.close(directory_fd)
