"""The contents of file versions, in a SQLite database of their own.

A content is stored as a list of chunks, and each distinct chunk is stored once, so a version costs about as much as
its edit. Unlike `Database`, this store commits immediately and is thread-safe: a command is suspended in a system call
while the content that it is about to overwrite is saved.
"""

import hashlib
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ramet.errors import StoreError
from ramet.store.chunking import LARGE_CONTENT_BYTES, split_into_chunks
from ramet.store.pack_file import PackFile
from ramet.store.wal_sync import WalSyncer

_DIGEST_BYTES = 16
_CHUNKS_PER_TRANSACTION = 16
_ROWS_PER_TRANSACTION = 2000

_SCHEMA = """
PRAGMA synchronous = OFF;
PRAGMA journal_mode = WAL;
BEGIN;
CREATE TABLE IF NOT EXISTS chunks (digest BLOB PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS packed_chunks (digest BLOB PRIMARY KEY, offset INTEGER NOT NULL, size INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS contents (digest TEXT PRIMARY KEY, size INTEGER NOT NULL, chunk_digests BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS signatures (signature TEXT PRIMARY KEY, version TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS intents (
    kind TEXT NOT NULL, path BLOB NOT NULL, old_version TEXT NOT NULL, agents TEXT NOT NULL, timestamp REAL NOT NULL
);
CREATE TABLE IF NOT EXISTS snapshots (
    root BLOB NOT NULL, path BLOB NOT NULL, version TEXT NOT NULL, signature TEXT, PRIMARY KEY (root, path)
) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS denied_patterns (pattern BLOB PRIMARY KEY) WITHOUT ROWID;
COMMIT;
PRAGMA synchronous = NORMAL;
"""
_INSERT_CHUNK = "INSERT OR IGNORE INTO chunks VALUES (?, ?)"
_INSERT_CONTENT = "INSERT OR IGNORE INTO contents VALUES (?, ?, ?)"


class WriteIntent(NamedTuple):
    """A record from which a change is recovered if a crash keeps it out of the change log."""

    kind: Literal["command", "guess", "scan"]
    """The source of the change. "scan" means that anything in the snapshot of the directory `path` may change."""
    path: Path
    old_version: str
    agents: tuple[str, ...]
    timestamp: float


class SnapshotEntry(NamedTuple):
    version: str
    signature: str | None
    """None forces the next scan to read the content."""


class _Manifest:
    """Accumulates the description of one content."""

    def __init__(self) -> None:
        self.content_hash = hashlib.sha256()
        self.chunk_digests = bytearray()
        self.size = 0

    def add_chunk(self, chunk: bytes) -> tuple[bytes, bytes]:
        """Return the digest of `chunk`, and `chunk`."""
        digest = hashlib.blake2b(chunk, digest_size=_DIGEST_BYTES).digest()
        self.content_hash.update(chunk)
        self.chunk_digests += digest
        self.size += len(chunk)
        return digest, chunk


class ContentStore:
    """The database at `path` is created on the first write. If `path` is None, it is temporary."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._wal_syncer = WalSyncer(path)
        self._pack_file = PackFile(path.with_suffix(".pack")) if path else None
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._is_closed = False

    def save_content(self, mode: int, blocks: Iterable[bytes], size: int) -> str:
        """Store the concatenation of `blocks`, which has about `size` bytes, and return its version."""
        manifest = _Manifest()
        chunks = map(manifest.add_chunk, split_into_chunks(blocks, size))
        if self._pack_file and size > LARGE_CONTENT_BYTES:
            self._pack_chunks(self._pack_file, chunks)
        while len(batch := list(islice(chunks, _CHUNKS_PER_TRANSACTION))) == _CHUNKS_PER_TRANSACTION:
            with self._open_transaction() as connection:
                connection.executemany(_INSERT_CHUNK, batch)
        content_digest = manifest.content_hash.hexdigest()[:24]
        with self._open_transaction() as connection:  # A small file needs only this transaction.
            connection.executemany(_INSERT_CHUNK, batch)
            connection.execute(_INSERT_CONTENT, (content_digest, manifest.size, manifest.chunk_digests))
        return f"{mode:o}-{content_digest}"

    def get_size(self, version: str) -> int | None:
        """Return the size of the content of `version` in bytes, or None if it is not stored."""
        rows = self._read("SELECT size FROM contents WHERE digest = ?", _get_content_digest(version))
        return rows[0][0] if rows else None

    def iter_chunks(self, version: str) -> Iterator[bytes]:
        """Iterate over the content of `version`. Raises `StoreError` if it is not stored."""
        rows = self._read("SELECT chunk_digests FROM contents WHERE digest = ?", _get_content_digest(version))
        if not rows:
            raise StoreError(f"{self._path} does not contain the file version {version}.")
        (digests,) = rows[0]
        for offset in range(0, len(digests), _DIGEST_BYTES):
            yield self._load_chunk(digests[offset : offset + _DIGEST_BYTES])

    def save_signature(self, signature: str, version: str) -> None:
        """Record that the file whose status has `signature` has `version`."""
        self._write("INSERT OR REPLACE INTO signatures VALUES (?, ?)", signature, version)

    def find_version(self, signature: str) -> str | None:
        rows = self._read("SELECT version FROM signatures WHERE signature = ?", signature)
        return rows[0][0] if rows else None

    def add_intent(self, intent: WriteIntent) -> None:
        kind, path, old_version, agents, timestamp = intent
        statement = "INSERT INTO intents VALUES (?, ?, ?, ?, ?)"
        self._write(statement, kind, bytes(path), old_version, " ".join(agents), timestamp)

    def load_intents(self) -> list[WriteIntent]:
        """Return the intents, oldest first."""
        return [
            WriteIntent(kind, Path(os.fsdecode(path)), old_version, tuple(agents.split()), timestamp)
            for kind, path, old_version, agents, timestamp in self._read("SELECT * FROM intents ORDER BY rowid")
        ]

    def delete_intents(self, before: float) -> None:
        """Delete the intents whose timestamp is less than `before`."""
        if self._read("SELECT 1 FROM (SELECT * FROM intents ORDER BY rowid LIMIT 1) WHERE timestamp < ?", before):
            self._write("DELETE FROM intents WHERE timestamp < ?", before)

    def update_snapshot(self, root: Path, entries: Mapping[str, SnapshotEntry]) -> None:
        """Replace some entries of the snapshot of `root`, by path."""
        rows = ((bytes(root), os.fsencode(path), *entry) for path, entry in entries.items())
        while batch := list(islice(rows, _ROWS_PER_TRANSACTION)):
            with self._open_transaction() as connection:
                connection.executemany("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?, ?)", batch)

    def load_snapshot(self, root: Path) -> dict[str, SnapshotEntry]:
        """Return the entries of the snapshot of `root`, except the absent ones."""
        query = "SELECT path, version, signature FROM snapshots WHERE root = ? AND version != ''"
        return {os.fsdecode(path): SnapshotEntry(*fields) for path, *fields in self._read(query, bytes(root))}

    def add_denied_patterns(self, patterns: Iterable[str]) -> None:
        rows = [(os.fsencode(pattern),) for pattern in patterns]
        with self._open_transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO denied_patterns VALUES (?)", rows)

    def load_denied_patterns(self) -> set[str]:
        return {os.fsdecode(pattern) for (pattern,) in self._read("SELECT pattern FROM denied_patterns")}

    def sync_writes(self) -> None:
        """Block until all earlier writes would survive a power loss."""
        if self._connection:
            self._wal_syncer.sync_commits()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._connection:
                self._connection.close()

    def _pack_chunks(self, pack_file: PackFile, chunks: Iterable[tuple[bytes, bytes]]) -> None:
        rows = {}
        for digest, chunk in chunks:
            if digest not in rows and not self._read("SELECT 1 FROM packed_chunks WHERE digest = ?", digest):
                rows[digest] = (digest, pack_file.append_data(chunk), len(chunk))
        if rows:
            pack_file.sync_writes()  # After a power loss, no row may refer to data that is missing.
            with self._open_transaction() as connection:
                connection.executemany("INSERT OR IGNORE INTO packed_chunks VALUES (?, ?, ?)", rows.values())

    def _load_chunk(self, digest: bytes) -> bytes:
        rows = self._read("SELECT data FROM chunks WHERE digest = ?", digest)
        if rows:
            return bytes(rows[0][0])
        rows = self._read("SELECT offset, size FROM packed_chunks WHERE digest = ?", digest)
        if not rows or not self._pack_file:
            raise StoreError(f"{self._path} is damaged: the chunk {digest.hex()} is missing.")
        return self._pack_file.read_data(*rows[0])

    def _read(self, query: str, *parameters: object) -> list[Any]:
        if not self._connection and not (self._path and self._path.exists()):
            return []
        with self._open_transaction() as connection:
            return connection.execute(query, parameters).fetchall()

    def _write(self, statement: str, *parameters: object) -> None:
        with self._open_transaction() as connection:
            connection.execute(statement, parameters)

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._is_closed:
                raise StoreError(f"{self._path} is closed.")
            try:
                self._connection = self._connection or self._connect()
                with self._connection:
                    yield self._connection
            except (OSError, sqlite3.Error) as error:
                hint = "If the disk is full, free some space, then resume the team."
                raise StoreError(f"Cannot use {self._path}: {error}. {hint}") from error

    def _connect(self) -> sqlite3.Connection:
        if self._path:  # SQLite gives its write-ahead log the mode of the database file.
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(self._path or "", check_same_thread=False)
        connection.executescript(_SCHEMA)
        return connection


def _get_content_digest(version: str) -> str:
    """Versions that differ only in their mode share a content."""
    return version.partition("-")[2]
