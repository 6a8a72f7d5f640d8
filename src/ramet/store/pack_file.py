"""An append-only file of the chunks of large contents. SQLite would write each of them twice, while it holds a lock."""

import os
import threading
from pathlib import Path

from ramet.errors import StoreError


class PackFile:
    """Thread-safe. The methods raise `StoreError`. Only the process that holds the team's lock appends."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._append_lock = threading.Lock()

    def append_data(self, data: bytes) -> int:
        """Return the offset of `data` in the file."""
        try:
            fd = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            with self._append_lock, os.fdopen(fd, "ab") as file:
                offset = file.seek(0, os.SEEK_END)
                file.write(data)
                return offset
        except OSError as error:
            raise StoreError(f"Cannot write {self._path}: {error.strerror}.") from error

    def read_data(self, offset: int, size: int) -> bytes:
        try:
            with self._path.open("rb") as file:
                data = os.pread(file.fileno(), size, offset)
        except OSError as error:
            raise StoreError(f"Cannot read {self._path}: {error.strerror}.") from error
        if len(data) != size:
            raise StoreError(f"{self._path} is damaged: it ends before offset {offset + size}.")
        return data

    def sync_writes(self) -> None:
        try:
            with self._path.open("rb") as file:
                os.fsync(file)
        except OSError as error:
            raise StoreError(f"Cannot write {self._path}: {error.strerror}.") from error
