"""Upgrades a database from any released format version to the current one.

To change the format, append a function to `_MIGRATIONS`, make the same change in `schema.py`, and record samples with
`python -m tests.store.record_samples`.

A migration works on SQL and plain JSON, never on ramet's structs: those describe only the latest format, and a released
migration must not change when they do.
"""

import logging
import re
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from ramet.errors import StoreError

logger = logging.getLogger(__name__)

_JsonObject = dict[str, Any]

_EVENTS_PER_PAGE = 500

_V1_OVERFLOW_FOOTER_PATTERN = r"\n\[Clipped to fit the context window\. The whole text is in ([^\n]+) \]"
_V1_COMMAND_HEADER_PATTERN = (
    r"(?s)Process (?:exited with code (?P<exit_code>-?\d+)|running with session ID (?P<session_id>\d+))\n"
    r"(?P<notes>.*?)(?<=\n)Output:\n"
)
_V1_COMMAND_TOOLS = ("exec_command", "write_stdin", "check")


def _migrate_to_version_2(connection: sqlite3.Connection) -> None:
    """Add the blob table, and derive the structured event fields from the text that version 1 stored."""
    connection.execute("CREATE TABLE blobs (digest TEXT PRIMARY KEY, data BLOB NOT NULL)")
    connection.execute("ALTER TABLE file_changes ADD COLUMN renamed_from BLOB")
    # DROP COLUMN requires SQLite 3.35.
    writer_rows = connection.execute("SELECT agent, directory FROM file_workers").fetchall()
    connection.execute("DROP TABLE file_workers")
    connection.execute("CREATE TABLE file_workers (agent TEXT PRIMARY KEY, directory BLOB NOT NULL) WITHOUT ROWID")
    connection.executemany("INSERT INTO file_workers VALUES (?, ?)", writer_rows)
    call_tracker = _V1CallTracker()
    for seq, event in _iterate_events(connection):
        call_tracker.apply_event(event)
        new_fields = _derive_v2_fields(event, call_tracker)
        has_overflow_files = "item" in event and _add_overflow_files(event["item"])
        if new_fields or has_overflow_files:
            body = msgspec.json.encode(event | new_fields).decode()
            connection.execute("UPDATE events SET body = ? WHERE seq = ?", (body, seq))
    from ramet.store.version_1_snapshots import add_snapshots  # Deferred, because every run imports this module.

    add_snapshots(connection, _iterate_events(connection))


_MIGRATIONS: tuple[Callable[[sqlite3.Connection], None], ...] = (_migrate_to_version_2,)
"""The function at index `i` upgrades version `i + 1` to version `i + 2`."""

FORMAT_VERSION = len(_MIGRATIONS) + 1


def migrate_database(connection: sqlite3.Connection, name: str) -> None:
    """Apply all pending migrations in one transaction, so that a failure or a crash leaves the database unchanged.

    Raises `StoreError`, naming the database by `name`, if a stored record is invalid.
    """
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version == FORMAT_VERSION:
        return
    logger.info("Migrating %s from format version %d to %d", name, version, FORMAT_VERSION)
    connection.execute("BEGIN IMMEDIATE")
    with connection:  # Commits, or rolls back after an exception.
        try:
            for apply_migration in _MIGRATIONS[version - 1 :]:
                apply_migration(connection)
        except (msgspec.DecodeError, LookupError, TypeError, AttributeError) as error:
            raise StoreError(f"Cannot migrate {name}, which is damaged: invalid record ({error!r}).") from error
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def _iterate_events(connection: sqlite3.Connection) -> Iterator[tuple[int, _JsonObject]]:
    """Yield `(seq, event)` in order. Rows are fetched in pages, so the caller may update them while it iterates."""
    query = "SELECT seq, body FROM events WHERE seq > ? ORDER BY seq LIMIT ?"
    last_seq = 0
    while rows := connection.execute(query, (last_seq, _EVENTS_PER_PAGE)).fetchall():
        for seq, body in rows:
            yield seq, msgspec.json.decode(body)
        last_seq = rows[-1][0]


class _V1CallTracker:
    """Tracks each agent's unfinished calls, to infer which of them queued a message."""

    def __init__(self) -> None:
        self._arguments_by_call_id: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._worktree_agents: set[str] = set()

    def apply_event(self, event: _JsonObject) -> None:
        open_calls = self._arguments_by_call_id[event["agent"]]
        match event["type"]:
            case "agent_created" if event["spec"].get("worktree"):
                self._worktree_agents.add(event["agent"])
            case "tool_started":
                open_calls[event["call"]["id"]] = event["call"]["arguments"]
            case "tool_finished" if event["nested"]:
                open_calls.pop(event["item"]["call_id"], None)
            case "tool_finished" | "turn_ended":
                open_calls.clear()

    def find_sending_call_id(self, sender: str, recipient: str) -> str | None:
        """Return the sender's newest open call.

        A spawn with a worktree awaits the checkout, during which a script can start other calls. For such a recipient,
        prefer the newest call whose arguments contain its name.
        """
        open_calls = self._arguments_by_call_id[sender]
        if recipient in self._worktree_agents:
            quoted_name = f'"{recipient.rpartition("/")[2]}"'
            for call_id, arguments in reversed(open_calls.items()):
                if quoted_name in arguments:
                    return call_id
        return next(reversed(open_calls), None)


def _derive_v2_fields(event: _JsonObject, call_tracker: _V1CallTracker) -> _JsonObject:
    match event["type"]:
        case "tool_finished":
            details = _parse_tool_details(event["tool"], event["item"])
            return {"details": details} if details else {}
        case "message_queued" if event["item"].get("type") in ("NEW_TASK", "MESSAGE"):
            return {"call_id": call_tracker.find_sending_call_id(event["item"]["sender"], event["agent"])}
        case "approval_requested":
            subject = {key: event[key] for key in ("command", "directory", "justification")}
            return {"subject": {"kind": "sandbox_escalation", **subject}}
    return {}


def _parse_tool_details(tool_name: str, result: _JsonObject) -> _JsonObject | None:
    text = result["text"]
    if tool_name == "wait_agent" and not result.get("is_error"):
        return {"kind": "wait", "timed_out": '"timed_out":true' in text.replace(" ", "")}
    header = re.match(_V1_COMMAND_HEADER_PATTERN, text) if tool_name in _V1_COMMAND_TOOLS else None
    if not header:
        return None
    return {
        "kind": "command",
        "exit_code": int(header["exit_code"]) if header["exit_code"] else None,
        "session_id": int(header["session_id"]) if header["session_id"] else None,
        "notes": header["notes"].splitlines(),
        "output_offset": header.end(),
    }


def _add_overflow_files(item: _JsonObject) -> bool:
    """Set `overflow_files` on `item`, or on the items of a checkpoint. Returns whether any item was modified."""
    if item["kind"] == "checkpoint":
        modified_flags = [_add_overflow_files(retained_item) for retained_item in item["items"]]
        return any(modified_flags)
    if item["kind"] == "reply":
        return False
    paths = re.findall(_V1_OVERFLOW_FOOTER_PATTERN, item["text"])
    if paths:
        item["overflow_files"] = paths
    return bool(paths)
