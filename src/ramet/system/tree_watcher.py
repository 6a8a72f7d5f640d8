"""Reports which entries of a large directory tree have changed, so that its owner need not walk all of it again.

Only inotify is used. It queues an event before the system call that causes it returns, and it reports an overflow, so
one read gives every earlier change. FSEvents on macOS has no such barrier.
"""

import ctypes
import errno
import logging
import os
import struct
import sys
import weakref
from collections.abc import Iterator
from functools import cache

logger = logging.getLogger(__name__)

MIN_WATCHED_ENTRIES = 200
"""Walking a smaller tree takes about a millisecond."""

# The user's editor and build tools share the kernel's limits on instances and watches.
_MAX_ACTIVE_WATCHERS = 32
_active_watchers = weakref.WeakSet["TreeWatcher"]()

_IN_MODIFY = 0x2
_IN_ATTRIB = 0x4
_IN_CLOSE_WRITE = 0x8
_IN_MOVE = 0xC0
_IN_CREATE = 0x100
_IN_DELETE = 0x200
_IN_Q_OVERFLOW = 0x4000
_IN_IGNORED = 0x8000
_IN_ONLYDIR = 0x1000000
_WATCH_MASK = _IN_MODIFY | _IN_ATTRIB | _IN_CLOSE_WRITE | _IN_MOVE | _IN_CREATE | _IN_DELETE | _IN_ONLYDIR
_EVENT_HEADER = struct.Struct("iIII")
_READ_BYTES = 2**20

_LOCAL_FILE_SYSTEM_TYPES = {
    0xEF53: "ext4",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x2FC12FC1: "zfs",
    0xF2F52010: "f2fs",
    0xCA451A4E: "bcachefs",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
}
"""By `statfs.f_type`. Others, such as NFS and the shared directories of a virtual machine, change without an event."""
_STATFS_WORD_COUNT = 32


class TreeWatcher:
    """The owner walks the tree, and calls `watch_directory` before it lists a directory. Not thread-safe."""

    def __init__(self, root: str) -> None:
        self.has_failed = False
        """Whether this tree cannot be watched."""
        self._root = root
        self._fd: int | None = None
        self._root_watch_id: int | None = None
        self._directories_by_watch_id: dict[int, str] = {}

    def start_if_large(self, entry_count: int) -> None:
        """Call this after a walk that found `entry_count` entries. The next walk then adds the watches."""
        if entry_count < MIN_WATCHED_ENTRIES or self._fd is not None or self.has_failed:
            return
        is_available = sys.platform == "linux" and len(_active_watchers) < _MAX_ACTIVE_WATCHERS
        fd = _load_libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if is_available else -1
        if fd < 0:
            self.has_failed = True
            return
        self._fd = fd
        self._close_fd = weakref.finalize(self, os.close, fd)
        _active_watchers.add(self)

    def watch_directory(self, directory: str) -> int | None:
        """Return the id of the watch, or None if `directory` is not watched."""
        if self._fd is None:
            return None
        watch_id: int = _load_libc().inotify_add_watch(self._fd, os.fsencode(directory), _WATCH_MASK)
        if watch_id >= 0 and _is_on_local_file_system(directory):
            self._directories_by_watch_id[watch_id] = directory
            return watch_id
        # The parent's watch reports when a missing or unreadable directory changes.
        if watch_id >= 0 or ctypes.get_errno() not in (errno.ENOENT, errno.ENOTDIR, errno.EACCES):
            logger.debug("Cannot watch %s, so every search walks all of %s", directory, self._root)
            self._stop_watching()
        return None

    def take_changed_paths(self) -> set[str] | None:
        """Return the entries that changed since the last call, or None if the whole tree must be walked.

        A directory in the result stands for all of its descendants.
        """
        previous_root_watch_id = self._root_watch_id
        self._root_watch_id = self.watch_directory(self._root)
        if self._fd is None:
            return None
        is_complete = self._root_watch_id is not None and self._root_watch_id == previous_root_watch_id
        paths = set()
        for watch_id, mask, name in _read_events(self._fd):
            directory = self._directories_by_watch_id.get(watch_id)
            if mask & _IN_Q_OVERFLOW:
                is_complete = False
            elif directory:
                paths.add(f"{directory}/{name}" if name else directory)
            if mask & _IN_IGNORED:
                self._directories_by_watch_id.pop(watch_id, None)
        return paths if is_complete and self._root not in paths else None

    def _stop_watching(self) -> None:
        self._close_fd()
        self._fd = None
        self.has_failed = True
        _active_watchers.discard(self)


@cache
def _load_libc() -> ctypes.CDLL:
    return ctypes.CDLL(None, use_errno=True)


def _is_on_local_file_system(directory: str) -> bool:
    """A directory that has just been removed counts as local."""
    statfs_words = (ctypes.c_ulong * _STATFS_WORD_COUNT)()
    has_failed = _load_libc().statfs(os.fsencode(directory), statfs_words) != 0
    return has_failed or statfs_words[0] in _LOCAL_FILE_SYSTEM_TYPES


def _read_events(fd: int) -> Iterator[tuple[int, int, str]]:
    """Yield the watch id, the mask and the entry name of each queued event."""
    while True:
        try:
            data = os.read(fd, _READ_BYTES)
        except BlockingIOError:
            return
        offset = 0
        while offset < len(data):
            watch_id, mask, _, name_size = _EVENT_HEADER.unpack_from(data, offset)
            offset += _EVENT_HEADER.size + name_size
            yield watch_id, mask, os.fsdecode(data[offset - name_size : offset].rstrip(b"\0"))
        if len(data) < _READ_BYTES // 2:  # The queue was empty. A busy writer must not prolong the loop.
            return
