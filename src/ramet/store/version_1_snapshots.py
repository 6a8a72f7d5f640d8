"""The step of the migration to version 2 that reconstructs a snapshot for each prompt from the event log.

Like every migration, it works on SQL and plain JSON. The log does not hold the state of an unfinished turn, so a prompt
that arrived during a turn gets no snapshot, and is rewound together with the prompt before it.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

_JsonObject = dict[str, Any]
_Row = tuple[str, tuple[Any, ...]]

_SCHEMA_STATEMENTS = (
    "CREATE TABLE snapshots (seq INTEGER PRIMARY KEY, record TEXT NOT NULL)",
    """CREATE TABLE snapshot_rows (
        id INTEGER PRIMARY KEY, table_name TEXT NOT NULL, data BLOB NOT NULL, added_seq INTEGER NOT NULL,
        removed_seq INTEGER
    )""",
    """CREATE TABLE rewound_events (
        seq INTEGER PRIMARY KEY, agent TEXT NOT NULL, body TEXT NOT NULL, rewind_seq INTEGER NOT NULL
    )""",
)
_TABLES_BY_AGENT_PATH = ("file_views", "file_workers", "worktrees")


def add_snapshots(connection: sqlite3.Connection, events: Iterable[tuple[int, _JsonObject]]) -> None:
    """Create the snapshot tables and fill them. `events` yields `(seq, event)` for the whole log."""
    for statement in _SCHEMA_STATEMENTS:
        connection.execute(statement)
    replay = _LogReplay(connection)
    ids_by_row: dict[_Row, int | None] = {}
    idle_prompt: tuple[int, float] | None = None
    for seq, event in events:
        # A user message is a prompt if it starts a turn. The turn is queued by the next event.
        if idle_prompt and event["type"] == "turn_queued":
            _save_snapshot(connection, *idle_prompt, set(replay.iterate_rows(idle_prompt[0])), ids_by_row)
        is_user_message = event["type"] == "message_queued" and event["item"]["kind"] == "user"
        idle_prompt = (seq, event["at"]) if is_user_message and not replay.active_paths else None
        replay.apply_event(seq, event)


def _save_snapshot(
    connection: sqlite3.Connection, seq: int, timestamp: float, rows: set[_Row], ids_by_row: dict[_Row, int | None]
) -> None:
    """`ids_by_row` has the rows of the previous snapshot, and is updated."""
    for row in ids_by_row.keys() - rows:
        connection.execute("UPDATE snapshot_rows SET removed_seq = ? WHERE id = ?", (seq, ids_by_row.pop(row)))
    for row in rows - ids_by_row.keys():
        table, values = row
        parameters = (table, msgspec.msgpack.encode(values), seq)
        cursor = connection.execute("INSERT INTO snapshot_rows VALUES (NULL, ?, ?, ?, NULL)", parameters)
        ids_by_row[row] = cursor.lastrowid
    query = "SELECT coalesce(max(id), 0) FROM file_changes WHERE at < ?"
    (last_change_id,) = connection.execute(query, (timestamp,)).fetchone()
    record = {"seq": seq, "last_seq": seq - 1, "last_change_id": last_change_id}
    connection.execute("INSERT INTO snapshots VALUES (?, ?)", (seq, _encode_json(record)))


class _LogReplay:
    """Follows the event log, and derives the rows of an idle team from it and from the final tables."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self.active_paths: set[str] = set()
        self._connection = connection
        self._specs: dict[str, _JsonObject] = {}
        self._states = defaultdict[str, _JsonObject](dict)
        self._unread_mail: dict[int, _JsonObject] = {}
        self._instruction_seqs: list[int] = []

    def apply_event(self, seq: int, event: _JsonObject) -> None:
        path = event["agent"]
        match event["type"]:
            case "agent_created" | "agent_changed":
                self._specs[path] = event["spec"]
            case "instructions_loaded":
                self._instruction_seqs.append(seq)
            case "message_queued":
                self._unread_mail[seq] = event
            case "messages_read":
                for message_seq in event["messages"]:
                    self._unread_mail.pop(message_seq, None)
            case "turn_queued":
                self.active_paths.add(path)
            case "turn_ended":
                self.active_paths.discard(path)
                state = {"status": event["status"], "answer": event["text"]}
                if event["status"] == "shutdown":
                    state["closed_as"] = self._states[path].get("status", "pending_init")
                self._states[path] = state

    def iterate_rows(self, prompt_seq: int) -> Iterator[_Row]:
        """Yield the rows as they were before the event `prompt_seq`, which was the last one applied."""
        execute = self._connection.execute
        (team_json,) = execute("SELECT state FROM team").fetchone()
        team_state = msgspec.json.decode(team_json) | {"instructions": max(self._instruction_seqs, default=None)}
        yield "team", (1, _encode_json(team_state))
        for agent_id, path in enumerate(self._specs):
            yield from self._iterate_agent_rows(agent_id, path, prompt_seq)
        agent_ids = {path: agent_id for agent_id, path in enumerate(self._specs)}
        for seq, event in self._unread_mail.items():
            if seq != prompt_seq:
                yield "mail", (seq, agent_ids[event["agent"]], "message", None)
        for table in _TABLES_BY_AGENT_PATH:
            yield from ((table, row) for row in execute(f"SELECT * FROM {table}") if row[0] in self._specs)

    def _iterate_agent_rows(self, agent_id: int, path: str, prompt_seq: int) -> Iterator[_Row]:
        execute = self._connection.execute
        history = self._load_history(agent_id, prompt_seq)
        yield from (("histories", row) for row in history)
        spec = self._specs[path]
        (state_json,) = execute("SELECT state FROM agents WHERE id = ?", (agent_id,)).fetchone()
        final_state = msgspec.json.decode(state_json)
        retained_keys = ("output_schema", "knows_itself", "told_proactive") if history else ()
        state = {key: final_state[key] for key in retained_keys if key in final_state} | self._states[path]
        state["instructions"] = max((row[2] for row in history if row[2] in self._instruction_seqs), default=None)
        yield "agents", (agent_id, _encode_json(spec), _encode_json(state))
        if agent_id:
            parent_spec = self._specs[path.rpartition("/")[0]]
            edge_status = "closed" if "closed_as" in state else "open"
            yield "thread_spawn_edges", (parent_spec["thread_id"], spec["thread_id"], edge_status)
        yield from (
            ("script_values", row) for row in execute("SELECT * FROM script_values WHERE agent = ?", [agent_id])
        )

    def _load_history(self, agent_id: int, prompt_seq: int) -> list[tuple[Any, ...]]:
        """Return the rows up to the first whose event is later than the prompt, or is mail that was still unread."""
        rows = []
        for row in self._connection.execute("SELECT * FROM histories WHERE agent = ? ORDER BY position", (agent_id,)):
            if row[2] >= prompt_seq or row[2] in self._unread_mail:
                break
            rows.append(row)
        return rows


def _encode_json(value: _JsonObject) -> str:
    return msgspec.json.encode(value).decode()
