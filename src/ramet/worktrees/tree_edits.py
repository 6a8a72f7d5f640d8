"""Converts the difference between two git trees to edits of a working tree."""

import errno
import hashlib
import stat
from collections.abc import Iterable
from pathlib import Path

from ramet.system.event_loop import YieldingIterator
from ramet.system.files import ConcurrentModificationError, FileContent, FileEdit, get_new_file_mode, read_file
from ramet.worktrees.checkout import MAX_BLOB_BYTES, Blob, Checkout, TreeDiffEntry

_SHA1_HEX_LENGTH = 40


async def build_tree_edits(
    checkout: Checkout, entries: list[TreeDiffEntry], prune_to: Path, earlier_edits: Iterable[FileEdit] = ()
) -> list[FileEdit]:
    """Return one edit per entry. A deletion also removes the directories below `prune_to` that it leaves empty.

    The edits apply after `earlier_edits`, which have not been written yet.

    Raises `ConcurrentModificationError` if a file on disk does not match the old blob of its entry.
    """
    data_by_id = await checkout.read_blobs(entry.new for entry in entries)
    pending_contents = {edit.path: edit.new for edit in earlier_edits}
    edits = []
    async for name, old_blob, new_blob in YieldingIterator(entries):
        path = checkout.root_directory / name
        try:
            current = pending_contents[path] if path in pending_contents else read_file(path, MAX_BLOB_BYTES)
        except OSError as error:
            raise OSError(error.errno, error.strerror, path) from error
        if not _matches_blob(current, old_blob):
            raise ConcurrentModificationError(errno.EAGAIN, "it changed during the merge", path)
        new_content = None
        if new_blob:
            new_content = FileContent(data_by_id[new_blob.id], _compute_file_mode(current, old_blob, new_blob))
        edits.append(FileEdit(path, current, new_content, prune_to))
    return edits


def _matches_blob(content: FileContent | None, blob: Blob | None) -> bool:
    if not content or not blob:
        return not content and not blob
    algorithm = "sha1" if len(blob.id) == _SHA1_HEX_LENGTH else "sha256"
    object_id = hashlib.new(algorithm, b"blob %d\0%b" % (len(content.data), content.data)).hexdigest()
    return object_id == blob.id and content.is_link == stat.S_ISLNK(blob.mode)


def _compute_file_mode(current: FileContent | None, old_blob: Blob | None, new_blob: Blob) -> int:
    """Git records only whether a file is executable, so the other permission bits of `current` are preserved."""
    if stat.S_ISLNK(new_blob.mode):
        return stat.S_IFLNK
    is_executable = bool(new_blob.mode & stat.S_IXUSR)
    if not current or not old_blob or current.is_link:
        return get_new_file_mode(is_executable)
    if old_blob.mode == new_blob.mode:
        return current.mode
    if is_executable:
        return current.mode | (current.mode & 0o444) >> 2  # Whoever can read the file can execute it.
    return current.mode & ~0o111
