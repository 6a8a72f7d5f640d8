"""Flushes a database in WAL mode to the disk from a thread. SQLite's own sync would block the event loop."""

import sqlite3
from contextlib import closing
from pathlib import Path

from ramet.system.file_sync import sync_path

_SYNCED_ANCESTOR_COUNT = 4
"""A team's directory, and the three above it that creating the team may have created."""


class WalSyncer:
    def __init__(self, database_path: Path | None) -> None:
        """`database_path` is None for a database in memory."""
        self._database_path = database_path
        self._has_synced_creation = False

    def sync_commits(self) -> None:
        """Block until all earlier commits are on the disk. Raises `OSError` or `sqlite3.Error`."""
        if self._database_path is None:
            return
        sync_path(Path(f"{self._database_path}-wal"))
        if self._has_synced_creation:
            return
        # Closing a descriptor of the database file would release SQLite's locks, so a checkpoint syncs that file.
        with closing(sqlite3.connect(f"{self._database_path.as_uri()}?mode=rw", uri=True)) as connection:
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        for directory in self._database_path.parents[:_SYNCED_ANCESTOR_COUNT]:
            sync_path(directory)
        self._has_synced_creation = True
