"""The tables of a team's database, and the functions that create, verify and open one."""

import logging
import os
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

from ramet.errors import NewerFormatError, StoreError
from ramet.store.database import Database
from ramet.store.migrations import FORMAT_VERSION, migrate_database

logger = logging.getLogger(__name__)

_APPLICATION_ID = int.from_bytes(b"rmet")

_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT_VERSION};

-- TeamStore. `charters` holds the prompt prefixes.
CREATE TABLE team (id INTEGER PRIMARY KEY CHECK (id = 1), state TEXT NOT NULL);
CREATE TABLE charters (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE agents (id INTEGER PRIMARY KEY, spec TEXT NOT NULL, state TEXT NOT NULL);
CREATE TABLE thread_spawn_edges (
    parent_thread_id TEXT NOT NULL,
    child_thread_id TEXT PRIMARY KEY,
    status TEXT NOT NULL CHECK (status IN ('open', 'closed'))
) WITHOUT ROWID;
CREATE TABLE events (seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE histories (
    agent INTEGER NOT NULL REFERENCES agents,
    position INTEGER NOT NULL,
    event INTEGER NOT NULL REFERENCES events,
    is_checkpoint INTEGER NOT NULL,
    PRIMARY KEY (agent, position)
) WITHOUT ROWID;
CREATE TABLE mail (
    event INTEGER PRIMARY KEY REFERENCES events,
    recipient INTEGER NOT NULL REFERENCES agents,
    urgency TEXT NOT NULL,
    asker TEXT
);
CREATE TABLE script_values (
    agent INTEGER NOT NULL REFERENCES agents,
    key TEXT NOT NULL,
    value TEXT NOT NULL,
    PRIMARY KEY (agent, key)
);
CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL);

-- ChangeStore. `file_views` holds the read states, and `file_workers` the writers' directories.
CREATE TABLE file_contents (version TEXT PRIMARY KEY, data BLOB NOT NULL);
CREATE TABLE file_heads (path BLOB PRIMARY KEY, version TEXT NOT NULL) WITHOUT ROWID;
CREATE TABLE file_changes (
    id INTEGER PRIMARY KEY,
    path BLOB NOT NULL,
    old TEXT NOT NULL,
    new TEXT NOT NULL,
    how TEXT NOT NULL,
    agents TEXT NOT NULL,
    at REAL NOT NULL,
    reverted INTEGER NOT NULL DEFAULT 0,
    renamed_from BLOB
);
CREATE TABLE file_views (
    agent TEXT NOT NULL, path BLOB NOT NULL, seen INTEGER NOT NULL, told INTEGER NOT NULL, PRIMARY KEY (agent, path)
) WITHOUT ROWID;
CREATE TABLE file_workers (agent TEXT PRIMARY KEY, directory BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE file_journal (path BLOB NOT NULL, old TEXT NOT NULL, new TEXT NOT NULL, floor BLOB NOT NULL);

-- SnapshotStore
CREATE TABLE snapshots (seq INTEGER PRIMARY KEY, record TEXT NOT NULL);
CREATE TABLE snapshot_rows (
    id INTEGER PRIMARY KEY, table_name TEXT NOT NULL, data BLOB NOT NULL, added_seq INTEGER NOT NULL,
    removed_seq INTEGER
);
CREATE TABLE rewound_events (
    seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL, rewind_seq INTEGER NOT NULL
);

-- WorktreeStore
CREATE TABLE worktrees (agent TEXT PRIMARY KEY, record BLOB NOT NULL);
"""

_INTEGRITY_QUERIES = {
    "the agent ids have a gap": (
        "SELECT 1 FROM (SELECT count(*) AS agent_count, max(id) AS max_id FROM agents) "
        "WHERE agent_count - 1 IS NOT max_id"
    ),
    "a foreign key refers to a missing row": "PRAGMA foreign_key_check",
    "a history has a gap": "SELECT 1 FROM histories GROUP BY agent HAVING count(*) != max(position) + 1",
    "an agent's prompt prefix is missing": (
        "SELECT 1 FROM agents WHERE json_extract(spec, '$.charter') NOT IN (SELECT id FROM charters)"
    ),
}
"""For each kind of inconsistency, a query that returns a row only if the database has it."""


def create_database(path: Path) -> Database:
    """Create a database in the current format at `path`, which must not exist."""
    try:
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))
        connection = sqlite3.connect(path, isolation_level=None)
        # Nothing refers to this team yet, so the schema does not need an fsync.
        connection.executescript(f"PRAGMA synchronous = OFF; PRAGMA journal_mode = WAL; BEGIN; {_SCHEMA} COMMIT;")
        connection.execute("PRAGMA synchronous = NORMAL")
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"Cannot create {path}: {error}.") from error
    return Database(connection, str(path))


def create_memory_database() -> Database:
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.executescript(_SCHEMA)
    return Database(connection, "memory")


def open_database(path: Path, *, write: bool, min_version: int = FORMAT_VERSION) -> Database:
    """Open an existing database. A damaged or newer one raises `StoreError`, and is not modified.

    With `write`, the caller must hold the team's exclusive lock. The file is checked for corruption, and an older
    format is migrated in place.

    Without `write`, the file is never modified, because an older release may still be running the team. A format older
    than `min_version` is read through a migrated temporary copy, which does not reflect later writes. A caller that
    needs nothing from recent migrations passes a lower `min_version` to avoid that copy.
    """
    try:
        connection = sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, isolation_level=None)
    except sqlite3.Error as error:
        raise StoreError(f"Cannot open {path}: {error}.") from error
    with ExitStack() as cleanup:
        cleanup.callback(connection.close)
        try:
            version = _read_format_version(connection, path)
            if write:
                _check_integrity(connection, path)
                connection.execute("PRAGMA synchronous = NORMAL")
                migrate_database(connection, str(path))
            else:
                if version < min_version:
                    connection = _move_to_temporary_copy(connection)
                    cleanup.callback(connection.close)
                    migrate_database(connection, f"a temporary copy of {path}")
                connection.execute("PRAGMA query_only = ON")
        except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite's message can quote corrupt bytes.
            is_disk_error = getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            hint = "Is the disk full?" if is_disk_error else "It is damaged."
            raise StoreError(f"Cannot read {path}: {error}. {hint}") from error
        cleanup.pop_all()
    logger.debug("Opened %s (format version %d, write=%s)", path, version, write)
    return Database(connection, str(path))


def _read_format_version(connection: sqlite3.Connection, path: Path) -> int:
    application_id, version = connection.execute("SELECT * FROM pragma_application_id, pragma_user_version").fetchone()
    if application_id != _APPLICATION_ID or version < 1:
        raise StoreError(f"{path} is damaged, or is not a ramet team.")
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} was written by a newer ramet: it has format version {version}, and this release supports "
            f"versions up to {FORMAT_VERSION}. Upgrade ramet to open it."
        )
    return int(version)


def _move_to_temporary_copy(source: sqlite3.Connection) -> sqlite3.Connection:
    """Close `source`, and return a connection to a private copy that SQLite deletes when it is closed."""
    with closing(source), ExitStack() as cleanup:
        copy = sqlite3.connect("", isolation_level=None)
        cleanup.callback(copy.close)
        source.backup(copy)
        cleanup.pop_all()
    return copy


def _check_integrity(connection: sqlite3.Connection, path: Path) -> None:
    if _is_truncated(connection, path):
        raise StoreError(f"{path} is damaged: its last page is truncated.")
    (check_result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    if check_result != "ok":
        raise StoreError(f"{path} is damaged: {' '.join(check_result.split())}.")
    for description, query in _INTEGRITY_QUERIES.items():
        if connection.execute(query).fetchone():
            raise StoreError(f"{path} is damaged: {description}.")


def _is_truncated(connection: sqlite3.Connection, path: Path) -> bool:
    """SQLite silently pads a partial last page with zeros, so its own check can miss one."""
    wal_path = path.with_name(f"{path.name}-wal")
    if wal_path.exists() and wal_path.stat().st_size:
        return False  # A partial page is then an interrupted checkpoint, which the write-ahead log completes.
    (page_size,) = connection.execute("PRAGMA page_size").fetchone()
    return bool(path.stat().st_size % page_size)
