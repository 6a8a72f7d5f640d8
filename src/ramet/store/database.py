"""A SQLite connection with group commit.

Writes are queued, and committed together on the next iteration of the event loop. All the writes between two `await`s
are therefore in one transaction, and any number of agents that step at the same time share one commit.
"""

import asyncio
import logging
import os
import sqlite3
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ramet.errors import StoreError
from ramet.store.wal_sync import WalSyncer

if TYPE_CHECKING:
    from ramet.store.content_store import ContentStore

logger = logging.getLogger(__name__)


class Database:
    """Owns `connection`. `name` identifies the database in error messages."""

    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self.name = name
        self.failure: StoreError | None = None
        """Set by a failed commit. The state in memory is then ahead of the file, so all later writes are dropped."""
        self.after_commit: Callable[[], None] = lambda: None
        """Called after each commit, whether it succeeded or failed."""
        self._path = _get_database_path(connection)
        self._contents: ContentStore | None = None
        self._connection = connection
        self._queued_writes: list[tuple[str, Sequence[object]]] = []
        self._before_commit_callbacks: list[Callable[[], None]] = []
        self._commit_waiters: list[asyncio.Future[None]] = []
        self._is_closed = False
        self._is_commit_scheduled = False
        self._commit_count = 0
        self._synced_commit_count = 0
        self._sync_lock = asyncio.Lock()
        self._wal_syncer = WalSyncer(self._path)

    @property
    def contents(self) -> "ContentStore":
        """The file versions. Only a team that works with files imports and opens their store."""
        if self._contents is None:
            from ramet.store.content_store import ContentStore

            self._contents = ContentStore(self._path and self._path.with_name("contents.db"))
            if self._is_closed:
                self._contents.close()
        return self._contents

    def write(self, statement: str, *parameters: object) -> None:
        """Queue a statement for the next commit. Requires a running event loop."""
        self._schedule_commit()
        self._queued_writes.append((statement, parameters))

    def call_before_commit(self, callback: Callable[[], None]) -> None:
        """Schedule a commit, and call `callback` once at its start. The callback's writes join that transaction."""
        self._schedule_commit()
        self._before_commit_callbacks.append(callback)

    def read(self, query: str, *parameters: object) -> list[Any]:
        """Return the rows of `query`. Queued writes are visible to it, and remain uncommitted."""
        try:
            self._execute_queued_writes()
        except sqlite3.Error as error:
            raise self.mark_failed(error) from error
        try:
            return self._connection.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise StoreError(f"Cannot read {self.name}, which may be damaged: {error}.") from error

    async def wait_for_commit(self) -> None:
        """Return when all earlier writes are committed, or raise `StoreError`. Await this before publishing them."""
        if self._is_commit_scheduled:
            waiter = asyncio.get_running_loop().create_future()
            self._commit_waiters.append(waiter)
            await waiter
        if self.failure:
            raise self.failure

    async def wait_for_sync(self) -> None:
        """As `wait_for_commit`, but also until the writes survive a power loss. Concurrent callers share one sync."""
        await self.wait_for_commit()
        commit_count = self._commit_count
        async with self._sync_lock:
            if self._synced_commit_count >= commit_count:
                return
            commit_count = self._commit_count
            try:
                await asyncio.to_thread(self._sync_files)
            except (OSError, sqlite3.Error) as error:
                raise self.mark_failed(error) from error
            self._synced_commit_count = commit_count

    def commit_writes(self) -> None:
        """Commit immediately, then wake the waiters and call `after_commit`. An error is stored in `failure`."""
        while self._before_commit_callbacks:
            self._before_commit_callbacks.pop(0)()
        self._is_commit_scheduled = False
        try:
            self._execute_queued_writes()
            if not self.failure:
                self._connection.commit()
                self._commit_count += 1
        except sqlite3.Error as error:
            self.mark_failed(error)
        waiters = self._commit_waiters
        self._commit_waiters = []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)
        self.after_commit()

    def mark_failed(self, error: Exception) -> StoreError:
        """Roll back uncommitted writes and drop all later ones. Returns the first failure, for the caller to raise."""
        if self.failure:
            return self.failure
        logger.debug("Rolling back %s after %r", self.name, error)
        self.failure = error if isinstance(error, StoreError) else self._build_write_error(error)
        self._connection.rollback()
        self._schedule_commit()  # It writes nothing, but notifies the waiters and `after_commit`.
        return self.failure

    def close(self) -> None:
        self.commit_writes()
        self.failure = self.failure or StoreError(f"{self.name} is closed.")
        self.after_commit = lambda: None
        self._is_closed = True
        if self._contents is not None:
            self._contents.close()
        self._connection.close()

    def _sync_files(self) -> None:
        if self._contents is not None:
            self._contents.sync_writes()
        self._wal_syncer.sync_commits()

    def _build_write_error(self, error: Exception) -> StoreError:
        is_disk_error = isinstance(error, OSError | sqlite3.OperationalError)
        hint = "Free some disk space, then resume the team." if is_disk_error else "It may be damaged."
        return StoreError(f"Cannot write {self.name}: {error}. {hint}")

    def _schedule_commit(self) -> None:
        if not self._is_commit_scheduled:
            asyncio.get_running_loop().call_soon(self.commit_writes)
            self._is_commit_scheduled = True

    def _execute_queued_writes(self) -> None:
        writes = self._queued_writes
        self._queued_writes = []
        if self.failure or not writes:
            return
        if not self._connection.in_transaction:
            self._connection.execute("BEGIN IMMEDIATE")
        for statement, consecutive_writes in groupby(writes, itemgetter(0)):
            self._connection.executemany(statement, map(itemgetter(1), consecutive_writes))


def _get_database_path(connection: sqlite3.Connection) -> Path | None:
    """Return None for a database that has no file."""
    (file_name,) = connection.execute("SELECT CAST(file AS BLOB) FROM pragma_database_list").fetchone()
    return Path(os.fsdecode(file_name)) if file_name else None
