"""Queries on file versions: their contents, who changed them, and which of them each agent has read.

A version is a string that identifies one state of a file. Paths are stored as bytes, because a file name need not be
valid UTF-8.
"""

import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from ramet.store.database import Database
from ramet.system.file_limits import MAX_FILE_BYTES

_DIRECTORY_VERSION_SUFFIX = "-directory"

ChangeSource = Literal["patch", "merge", "command", "guess", "outside", "sync", "revert"]
"""What caused a file change.

- `patch`, `merge`, `revert`: ramet applied a patch, merged a worktree, or ran `ramet revert`.
- `command`: a traced shell command. There are several agents if their commands had the file open at the same time.
- `guess`: the file changed while commands that could have written it were running. The user may be the author.
- `outside`: the file changed while no such command was running.
- `sync`: ramet copied the parent's version into a worktree.
"""


class FileChange(Struct, frozen=True):
    id: int
    path: Path
    old_version: str
    new_version: str
    source: ChangeSource
    agents: tuple[str, ...]
    """The path of the author, or of every possible author."""
    timestamp: float
    renamed_from: Path | None = None
    """The path from which a command moved the file here. Its deletion is a separate change."""

    @property
    def is_directory_change(self) -> bool:
        return is_directory_version(self.old_version) or is_directory_version(self.new_version)

    def is_authored_by(self, agent: str) -> bool:
        """Whether `agent` is known to be the only author."""
        return self.agents == (agent,) and self.source != "guess"


class FileReadState(Struct):
    """The ids of the last changes to one file that one agent has read, and has been notified of."""

    last_read_id: int
    last_notified_id: int


class ChangeStore:
    """Writes are queued. `Database` describes when they are committed."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def has_files(self) -> bool:
        """Whether the team has a tracked file, a writer, an unfinished write or a worktree."""
        tables = ("file_heads", "file_workers", "file_journal", "worktrees")
        return any(self.database.read(f"SELECT 1 FROM {table} LIMIT 1") for table in tables)

    def load_content(self, version: str, max_bytes: int | None = MAX_FILE_BYTES) -> bytes | None:
        """Return the content of `version`, or None if it is not stored or is larger than `max_bytes`."""
        size = self.database.contents.get_size(version)
        if size is None:  # Format version 1 stored contents in the team's database.
            rows = self.database.read("SELECT data FROM file_contents WHERE version = ?", version)
            return rows[0][0] if rows else None
        if max_bytes is not None and size > max_bytes:
            return None
        return b"".join(self.database.contents.iter_chunks(version))

    def save_head(self, path: Path, version: str) -> None:
        """Record `version` as the latest known version of `path`."""
        self.database.write("INSERT OR REPLACE INTO file_heads VALUES (?, ?)", bytes(path), version)

    def load_heads(self) -> dict[Path, str]:
        rows = self.database.read("SELECT path, version FROM file_heads")
        return {decode_path(path): version for path, version in rows}

    def add_change(self, change: FileChange) -> None:
        self.database.write(
            "INSERT INTO file_changes VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?)",
            change.id,
            bytes(change.path),
            change.old_version,
            change.new_version,
            change.source,
            " ".join(change.agents),
            change.timestamp,
            change.renamed_from and bytes(change.renamed_from),
        )

    def load_changes(self, after_id: int = 0) -> list[FileChange]:
        """Return the changes with an id above `after_id`, including reverted ones, oldest first."""
        query = "SELECT id, path, old, new, how, agents, at, renamed_from FROM file_changes WHERE id > ? ORDER BY id"
        return [_decode_change(row) for row in self.database.read(query, after_id)]

    def set_reverted(self, change_ids: Iterable[int], is_reverted: bool) -> None:
        for change_id in change_ids:
            self.database.write("UPDATE file_changes SET reverted = ? WHERE id = ?", is_reverted, change_id)

    def load_reverted_ids(self) -> set[int]:
        return {change_id for (change_id,) in self.database.read("SELECT id FROM file_changes WHERE reverted")}

    def save_read_state(self, agent: str, path: Path, state: FileReadState) -> None:
        self.database.write(
            "INSERT OR REPLACE INTO file_views VALUES (?, ?, ?, ?)",
            agent,
            bytes(path),
            state.last_read_id,
            state.last_notified_id,
        )

    def load_read_states(self) -> list[tuple[str, Path, FileReadState]]:
        """Return `(agent, path, state)` tuples, ordered by `last_notified_id`."""
        rows = self.database.read("SELECT agent, path, seen, told FROM file_views ORDER BY told")
        return [
            (agent, decode_path(path), FileReadState(last_read_id, last_notified_id))
            for agent, path, last_read_id, last_notified_id in rows
        ]

    def save_writer_directory(self, agent: str, directory: Path) -> None:
        self.database.write("INSERT OR REPLACE INTO file_workers VALUES (?, ?)", agent, bytes(directory))

    def load_writer_directories(self) -> dict[str, Path]:
        rows = self.database.read("SELECT agent, directory FROM file_workers")
        return {agent: decode_path(directory) for agent, directory in rows}

    def add_journal_entry(self, path: Path, old_version: str, new_version: str, existing_ancestor: Path) -> None:
        """Record a write before it happens, so that it can be rolled back after a crash."""
        self.database.write(
            "INSERT INTO file_journal VALUES (?, ?, ?, ?)",
            bytes(path),
            old_version,
            new_version,
            bytes(existing_ancestor),
        )

    def load_journal_entries(self) -> list[tuple[Path, str, str, Path]]:
        """Return the arguments of each `add_journal_entry` call whose entry has not been deleted."""
        rows = self.database.read("SELECT path, old, new, floor FROM file_journal")
        return [
            (decode_path(path), old_version, new_version, decode_path(existing_ancestor))
            for path, old_version, new_version, existing_ancestor in rows
        ]

    def delete_journal_entries(self, paths: Iterable[Path]) -> None:
        """The entries of concurrent transactions remain, because those have other paths."""
        statement = "DELETE FROM file_journal WHERE lower(hex(path)) IN (SELECT value FROM json_each(?))"
        self.database.write(statement, json.dumps([bytes(path).hex() for path in paths]))


def format_directory_version(mode: int) -> str:
    return f"{mode:o}{_DIRECTORY_VERSION_SUFFIX}"


def is_directory_version(version: str) -> bool:
    return version.endswith(_DIRECTORY_VERSION_SUFFIX)


def decode_path(encoded_path: bytes) -> Path:
    return Path(os.fsdecode(encoded_path))


def _decode_change(row: Sequence[Any]) -> FileChange:
    change_id, path, old_version, new_version, source, agents, timestamp, renamed_from = row
    origin = decode_path(renamed_from) if renamed_from else None
    return FileChange(
        change_id, decode_path(path), old_version, new_version, source, tuple(agents.split()), timestamp, origin
    )
