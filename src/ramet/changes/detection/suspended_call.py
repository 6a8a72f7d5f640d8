"""Inspects a system call of another process through /proc."""

# This code runs for every traced call, and pathlib would double its cost.
# ruff: noqa: PTH114, PTH115, PTH118, PTH123

import ctypes
import os
import re
import sys
from contextlib import suppress
from dataclasses import dataclass

from ramet.changes.detection.syscalls import OPENAT2, RENAMEAT2, WRITE_FLAGS, PathArgument, Syscall

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2
_MAX_PATH_BYTES = 4096
_O_PATH = getattr(os, "O_PATH", 0)
_OWN_PROCESS_PATTERN = re.compile(r"/proc/(?:self|thread-self)/|/dev/(?=fd/)")
_USER_TIME_FIELD_INDEX = 11
"""The index of `utime` among the fields that follow the name in /proc/PID/stat."""
_MIN_ADVANCE_TICKS = 2
"""`utime` is estimated from the total run time, so it can gain one tick while the thread is still in the call."""


@dataclass(eq=False, slots=True)
class SuspendedCall:
    id: int
    thread_id: int
    number: int
    syscall: Syscall
    arguments: list[int]
    is_answered: bool = False
    is_known_complete: bool = False
    _first_user_ticks: int | None = None

    @property
    def is_exchange(self) -> bool:
        return self.syscall is RENAMEAT2 and bool(self.arguments[4] & _RENAME_EXCHANGE)

    def resolve_paths(self) -> list[str]:
        """Return the real paths that the call changes. Raises `OSError`, usually because the call will fail too."""
        if self.syscall is OPENAT2:
            flags = int.from_bytes(self._read_memory(self.arguments[2], 8), sys.byteorder)
            if not flags & WRITE_FLAGS:
                return []
        return [self._resolve_path(argument) for argument in self.syscall.paths]

    def has_completed(self) -> bool:
        """Return True if the call has certainly returned. The kernel does not report that to a listener."""
        if self.is_answered and not self.is_known_complete:
            try:
                self.is_known_complete = self._has_thread_advanced()
            except (FileNotFoundError, ProcessLookupError):
                self.is_known_complete = True
            except OSError:
                return False
        return self.is_known_complete

    def _has_thread_advanced(self) -> bool:
        current_call = self._read_thread_file("syscall").split()
        if current_call != [b"running"]:
            return current_call[:3] != [b"%d" % self.number, *(b"0x%x" % value for value in self.arguments[:2])]
        user_ticks = int(self._read_thread_file("stat").rpartition(b")")[2].split()[_USER_TIME_FIELD_INDEX])
        if self._first_user_ticks is None:
            self._first_user_ticks = user_ticks
        return user_ticks - self._first_user_ticks >= _MIN_ADVANCE_TICKS

    def _resolve_path(self, argument: PathArgument) -> str:
        name = "" if argument.path_index is None else self._read_string(self.arguments[argument.path_index])
        own_process_prefix = _OWN_PROCESS_PATTERN.match(name)
        if own_process_prefix:
            return _resolve_existing_path(f"/proc/{self.thread_id}/{name[own_process_prefix.end() :]}")
        if name.startswith("/"):
            base = f"/proc/{self.thread_id}/root"
        else:
            fd = _AT_FDCWD if argument.fd_index is None else ctypes.c_int(self.arguments[argument.fd_index]).value
            base = f"/proc/{self.thread_id}/cwd" if fd == _AT_FDCWD else f"/proc/{self.thread_id}/fd/{fd}"
        directory, _, entry_name = name.rstrip("/").rpartition("/")
        if entry_name in ("", ".", ".."):
            return _resolve_existing_path(f"{base}/{name}" if name else base)
        real_directory = _resolve_directory(base, directory)
        path = f"{real_directory.rstrip('/')}/{entry_name}"
        if self.syscall.operation in ("open", "modify") and os.path.islink(f"{base}/{name}"):
            # /dev/stdout is a symlink to the descriptor of whichever process resolves it.
            target = os.path.join(real_directory, os.readlink(f"{base}/{name}"))
            return path if _OWN_PROCESS_PATTERN.match(target) else os.path.realpath(target)
        return path

    def _read_string(self, address: int) -> str:
        return os.fsdecode(self._read_memory(address, _MAX_PATH_BYTES).partition(b"\0")[0])

    def _read_memory(self, address: int, size: int) -> bytes:
        fd = os.open(f"/proc/{self.thread_id}/mem", os.O_RDONLY)
        try:
            return os.pread(fd, size, address & (2**56 - 1))  # AArch64 allows a tag in the top byte of a pointer.
        finally:
            os.close(fd)

    def _read_thread_file(self, name: str) -> bytes:
        with open(f"/proc/{self.thread_id}/task/{self.thread_id}/{name}", "rb", buffering=0) as file:
            return file.read()


def _resolve_directory(base: str, directory: str) -> str:
    """`directory` may be missing, because another command can create it before the call runs."""
    names = directory.split("/") if directory else []
    for count in range(len(names), 0, -1):
        with suppress(FileNotFoundError):
            ancestor = _resolve_existing_path("/".join([base, *names[:count]]))
            return os.path.normpath(os.path.join(ancestor, *names[count:]))
    return os.path.normpath(os.path.join(os.readlink(base), *names))


def _resolve_existing_path(path: str) -> str:
    """Let the kernel resolve `path`, which is faster than `realpath` and uses the mounts of the other process."""
    fd = os.open(path, _O_PATH)
    try:
        return os.readlink(f"/proc/self/fd/{fd}")
    finally:
        os.close(fd)
