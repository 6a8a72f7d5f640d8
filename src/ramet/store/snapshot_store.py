"""Snapshots of a team's tables, one before each prompt and each rewind, and the events that rewinds have removed.

A snapshot covers every table that is not listed here as retained, so a new table is rewound without further code. A
row is stored once for all the consecutive snapshots that contain it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec import Struct

from ramet.errors import StoreError
from ramet.events.agent_spec import AgentSpec
from ramet.events.types import MessageQueued
from ramet.store.database import Database

_RETAINED_TABLES = frozenset({"events", "rewound_events", "snapshots", "snapshot_rows", "blobs", "charters"})
_RETAINED_TABLE_PREFIX = "file_"
"""These tables describe the file system, in which a rewind is one more change."""
_AGENT_FILE_TABLES = frozenset({"file_views", "file_workers"})
"""Despite their prefix, these describe agents."""

_IS_REWOUND_EVENT = "seq > ? AND json_extract(body, '$.type') NOT IN ('team_opened', 'mode_changed')"
"""The process that runs the team and the user's choice of mode outlast a rewind, and so do their events."""

EncodedRow = tuple[str, bytes]
"""A table name, and the row's values as a MessagePack array."""


class Snapshot(Struct, frozen=True):
    seq: int
    """The event that directly followed the snapshot: a prompt's `MessageQueued`, or a `Rewound`."""
    last_seq: int
    """The last event that belongs to the snapshot's state."""
    last_change_id: int
    """The last file change that was recorded before the snapshot."""
    reverted_change_ids: tuple[int, ...] = ()
    """For a rewind, the file changes that it reverted."""
    revert_change_ids: tuple[int, ...] = ()
    """For a rewind, the file changes that it made."""


class TeamCapture(Struct, frozen=True):
    """A team's state at one instant, before it is saved as a snapshot."""

    rows: set[EncodedRow]
    last_seq: int
    last_change_id: int


class SnapshotStore:
    """Writes are queued. `Database` describes when they are committed."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def capture_team(self) -> TeamCapture:
        """Read the current state. An agent state that is waiting for the next commit is not included."""
        encode = msgspec.msgpack.Encoder().encode
        rows = {
            (table, encode(row))
            for table in self._list_rewound_tables()
            for row in self.database.read(f"SELECT * FROM {table}")
        }
        ((last_seq, last_change_id),) = self.database.read(
            "SELECT (SELECT coalesce(max(seq), 0) FROM events), (SELECT coalesce(max(id), 0) FROM file_changes)"
        )
        return TeamCapture(rows, last_seq, last_change_id)

    def save_snapshot(
        self,
        seq: int,
        capture: TeamCapture,
        reverted_change_ids: tuple[int, ...] = (),
        revert_change_ids: tuple[int, ...] = (),
    ) -> None:
        """Store `capture` as the state before the event `seq`, which must be later than that of any other snapshot."""
        snapshot = Snapshot(seq, capture.last_seq, capture.last_change_id, reverted_change_ids, revert_change_ids)
        latest_rows = self.database.read("SELECT id, table_name, data FROM snapshot_rows WHERE removed_seq IS NULL")
        ids_by_row = {(table, data): row_id for row_id, table, data in latest_rows}
        for row in ids_by_row.keys() - capture.rows:
            self.database.write("UPDATE snapshot_rows SET removed_seq = ? WHERE id = ?", seq, ids_by_row[row])
        for table, data in sorted(capture.rows - ids_by_row.keys()):
            self.database.write("INSERT INTO snapshot_rows VALUES (NULL, ?, ?, ?, NULL)", table, data, seq)
        self.database.write("INSERT INTO snapshots VALUES (?, CAST(? AS TEXT))", seq, msgspec.json.encode(snapshot))

    def load_snapshots(self) -> list[Snapshot]:
        """Return the snapshots whose events no rewind has removed, oldest first."""
        rows = self.database.read("SELECT record FROM snapshots JOIN events USING (seq) ORDER BY seq")
        with self._report_damage():
            return [msgspec.json.decode(record, type=Snapshot) for (record,) in rows]

    def load_rewound_prompt(self, rewind_seq: int) -> MessageQueued:
        """Return the prompt to which the event `rewind_seq` rewound."""
        query = "SELECT body FROM rewound_events JOIN snapshots USING (seq) WHERE rewind_seq = ? ORDER BY seq LIMIT 1"
        rows = self.database.read(query, rewind_seq)
        with self._report_damage():
            return msgspec.json.decode(rows[0][0] if rows else "", type=MessageQueued)

    def load_agent_paths(self, snapshot: Snapshot) -> set[str]:
        rows = self.load_table_rows("agents", snapshot)
        with self._report_damage():
            return {msgspec.json.decode(spec, type=AgentSpec).path for _, spec, _ in rows}

    def load_table_rows(self, table: str, snapshot: Snapshot) -> list[list[Any]]:
        query = """SELECT data FROM snapshot_rows
                   WHERE table_name = ?1 AND added_seq <= ?2 AND (removed_seq IS NULL OR removed_seq > ?2)"""
        rows = self.database.read(query, table, snapshot.seq)
        with self._report_damage():
            return [msgspec.msgpack.decode(data, type=list[Any]) for (data,) in rows]

    def restore_snapshot(self, snapshot: Snapshot, rewind_seq: int) -> None:
        """Replace the tables and the event log with those of `snapshot`, on behalf of the new event `rewind_seq`."""
        rows_by_table = {table: self.load_table_rows(table, snapshot) for table in self._list_rewound_tables()}
        write = self.database.write
        for table, rows in rows_by_table.items():
            write(f"DELETE FROM {table}")
            for row in rows:
                write(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
        write(
            f"INSERT INTO rewound_events SELECT *, ? FROM events WHERE {_IS_REWOUND_EVENT}",
            rewind_seq,
            snapshot.last_seq,
        )
        write(f"DELETE FROM events WHERE {_IS_REWOUND_EVENT}", snapshot.last_seq)
        # Only the snapshot of a rewind has events to bring back.
        write("INSERT INTO events SELECT seq, agent, body FROM rewound_events WHERE rewind_seq = ?", snapshot.seq)
        write("DELETE FROM rewound_events WHERE rewind_seq = ?", snapshot.seq)

    def _list_rewound_tables(self) -> list[str]:
        rows = self.database.read("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite_%'")
        return [
            name
            for (name,) in rows
            if name in _AGENT_FILE_TABLES or not (name in _RETAINED_TABLES or name.startswith(_RETAINED_TABLE_PREFIX))
        ]

    @contextmanager
    def _report_damage(self) -> Iterator[None]:
        try:
            yield
        except msgspec.DecodeError as error:
            raise StoreError(f"{self.database.name} is damaged: {error}.") from error
