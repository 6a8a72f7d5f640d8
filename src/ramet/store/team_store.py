"""Queries on a team's state, agents, events, histories, mail, script values and attachments."""

from collections.abc import Iterable, Iterator
from functools import cache
from hashlib import sha256
from typing import Any, Literal, cast

import msgspec

from ramet.conversation.history import HistoryEntry
from ramet.conversation.items import Attachment, PromptPrefix
from ramet.errors import StoreError
from ramet.events.agent_spec import AgentSpec
from ramet.events.types import ApprovalRequested, Event, ItemEvent, MessageQueued
from ramet.store.database import Database
from ramet.store.records import AgentState, MailboxEntry, TeamState

_encode_json = msgspec.json.Encoder().encode
_get_decoder = cache(msgspec.json.Decoder)

_JSON_PARAMETER = "CAST(? AS TEXT)"
"""Stores encoded bytes as text, which SQLite's JSON functions require, without decoding them in Python."""

_EVENTS_PER_PAGE = 2000
_UNBOUNDED = 2**62


class TeamStore:
    """Writes are queued, and `Database` describes when they are committed. Reads raise `StoreError` for invalid rows.

    An `agent_id` is the agent's index in creation order. The root's is 0.
    """

    def __init__(self, database: Database) -> None:
        self.database = database

    # Team

    def load_team_state(self) -> TeamState:
        rows = self.database.read("SELECT state FROM team")
        if not rows:
            raise StoreError(f"{self.database.name} is damaged: the table `team` is empty.")
        return cast(TeamState, self._decode_json(TeamState, rows[0][0]))

    def save_team_state(self, state: TeamState) -> None:
        self.database.write(f"REPLACE INTO team VALUES (1, {_JSON_PARAMETER})", _encode_json(state))

    def load_prompt_prefixes(self) -> list[PromptPrefix]:
        """Return the prefixes in order of id."""
        rows = self.database.read("SELECT body FROM charters ORDER BY id")
        return [self._decode_json(PromptPrefix, body) for (body,) in rows]

    def add_prompt_prefix(self, prefix_id: int, prefix: PromptPrefix) -> None:
        self.database.write(f"INSERT INTO charters VALUES (?, {_JSON_PARAMETER})", prefix_id, _encode_json(prefix))

    # Agents

    def load_agents(self) -> Iterator[tuple[int, AgentSpec, AgentState]]:
        """Yield `(agent_id, spec, state)`, with parents before their children."""
        for agent_id, spec, state in self.database.read("SELECT id, spec, state FROM agents ORDER BY id"):
            yield agent_id, self._decode_json(AgentSpec, spec), self._decode_json(AgentState, state)

    def load_agent_paths(self) -> dict[str, str]:
        """Return each agent's path by thread id, with parents before their children."""
        query = "SELECT json_extract(spec, '$.thread_id'), json_extract(spec, '$.path') FROM agents ORDER BY id"
        return dict(self.database.read(query))

    def count_agents_and_open_turns(self) -> tuple[int, int, Literal["completed", "errored", "interrupted"] | None]:
        """Return `(agent_count, open_turn_count, root_status)`.

        `root_status` is meaningful only if no turn is open. It is None if the root has never had a turn.
        """
        ((agent_count, open_turn_count, root_status),) = self.database.read(
            """SELECT count(*), count(json_extract(state, '$.turn')),
                      (SELECT json_extract(state, '$.status') FROM agents WHERE id = 0)
               FROM agents"""
        )
        return agent_count, open_turn_count, root_status

    def save_agent_spec_and_state(self, agent_id: int, spec: AgentSpec, state: AgentState) -> None:
        statement = f"REPLACE INTO agents VALUES (?, {_JSON_PARAMETER}, {_JSON_PARAMETER})"
        self.database.write(statement, agent_id, _encode_json(spec), _encode_json(state))

    def save_agent_state(self, agent_id: int, state: AgentState) -> None:
        self.database.write(f"UPDATE agents SET state = {_JSON_PARAMETER} WHERE id = ?", _encode_json(state), agent_id)

    def save_spawn_edge(self, parent_thread_id: str, child_thread_id: str, *, is_open: bool) -> None:
        status = "open" if is_open else "closed"
        self.database.write(
            "REPLACE INTO thread_spawn_edges VALUES (?, ?, ?)", parent_thread_id, child_thread_id, status
        )

    # Events

    def load_last_seq(self) -> int:
        return int(self.database.read("SELECT coalesce(max(seq), 0) FROM events")[0][0])

    def add_event(self, event: Event) -> None:
        statement = f"INSERT INTO events VALUES (?, ?, {_JSON_PARAMETER})"
        self.database.write(statement, event.seq, event.agent, _encode_json(event))

    def load_events(self, after: int = 0, upto: int = _UNBOUNDED, agent: str | None = None) -> Iterator[Event]:
        """Yield the events with `after < seq <= upto` in order, optionally only those of the agent path `agent`.

        Rows are read in pages, so that a long log is never completely in memory.
        """
        query = """SELECT seq, body FROM events WHERE seq > ?1 AND seq <= ?2 AND (?3 IS NULL OR agent = ?3)
                   ORDER BY seq LIMIT ?4"""
        while rows := self.database.read(query, after, upto, agent, _EVENTS_PER_PAGE):
            for _, body in rows:
                yield self._decode_json(Event, body)
            after = rows[-1][0]

    def load_item(self, seq: int) -> HistoryEntry:
        """Return the `item` of the event `seq`."""
        rows = self.database.read("SELECT body FROM events WHERE seq = ?", seq)
        return self._decode_item(rows[0][0] if rows else None)

    def load_approval_request(self, seq: int) -> ApprovalRequested:
        rows = self.database.read("SELECT body FROM events WHERE seq = ?", seq)
        return cast(ApprovalRequested, self._decode_json(ApprovalRequested, rows[0][0] if rows else ""))

    # Histories

    def append_history(self, agent_id: int, position: int, seq: int, *, is_checkpoint: bool) -> None:
        """Record that the entry at `position` in the agent's history is the item of the event `seq`."""
        self.database.write("INSERT INTO histories VALUES (?, ?, ?, ?)", agent_id, position, seq, is_checkpoint)

    def load_history(self, agent_id: int, entry_count: int = _UNBOUNDED) -> tuple[int, list[HistoryEntry]]:
        """Return `(start_position, entries)`: the first `entry_count` entries, from their last checkpoint onward."""
        rows = self.database.read(
            """SELECT position, body FROM histories LEFT JOIN events ON seq = event
               WHERE histories.agent = ?1 AND position < ?2 AND position >= coalesce(
                   (SELECT max(position) FROM histories WHERE agent = ?1 AND position < ?2 AND is_checkpoint), 0)
               ORDER BY position""",
            agent_id,
            entry_count,
        )
        start_position = rows[0][0] if rows else 0
        return start_position, [self._decode_item(body) for _, body in rows]

    # Mail

    def add_mail(self, recipient_id: int, entry: MailboxEntry) -> None:
        statement = "INSERT INTO mail VALUES (?, ?, ?, ?)"
        self.database.write(statement, entry.seq, recipient_id, entry.delivery_kind, entry.requester)

    def remove_mail(self, entry: MailboxEntry) -> None:
        self.database.write("DELETE FROM mail WHERE event = ?", entry.seq)

    def load_unread_mail(self) -> Iterator[tuple[int, MailboxEntry]]:
        """Yield `(recipient_id, entry)` for all agents, oldest first."""
        query = "SELECT recipient, urgency, asker, body FROM mail LEFT JOIN events ON seq = event ORDER BY event"
        for recipient_id, delivery_kind, requester, body in self.database.read(query):
            event: MessageQueued = self._decode_json(MessageQueued, body or "")
            yield recipient_id, MailboxEntry(event.seq, event.item, delivery_kind, requester, event.report)

    # Script values

    def load_script_values(self, agent_id: int) -> dict[str, str]:
        return dict(self.database.read("SELECT key, value FROM script_values WHERE agent = ?", agent_id))

    def save_script_value(self, agent_id: int, key: str, value: str | None) -> None:
        """Store the JSON text `value`, or delete `key` if it is None."""
        if value is None:
            self.database.write("DELETE FROM script_values WHERE agent = ? AND key = ?", agent_id, key)
        else:
            self.database.write("REPLACE INTO script_values VALUES (?, ?, ?)", agent_id, key, value)

    # Attachments

    def save_attachment(self, data: bytes, media_type: str, name: str = "") -> Attachment:
        """Store `data`, once per distinct content, and return a reference that an item can hold."""
        digest = sha256(data).hexdigest()
        self.database.write("INSERT OR IGNORE INTO blobs VALUES (?, ?)", digest, data)
        return Attachment(digest, media_type, name, len(data))

    def load_attachment_data(self, attachments: Iterable[Attachment]) -> dict[str, bytes]:
        """Return the content of each attachment by digest."""
        data_by_digest = {}
        for digest in {attachment.digest for attachment in attachments}:
            rows = self.database.read("SELECT data FROM blobs WHERE digest = ?", digest)
            if not rows:
                raise StoreError(f"{self.database.name} is damaged: the blob {digest} is missing.")
            data_by_digest[digest] = rows[0][0]
        return data_by_digest

    def _decode_item(self, event_body: str | None) -> HistoryEntry:
        """`event_body` is None if the event is missing, which is reported like an invalid one."""
        return cast(ItemEvent, self._decode_json(ItemEvent, event_body or "")).item

    def _decode_json(self, expected_type: Any, body: str) -> Any:
        try:
            return _get_decoder(expected_type).decode(body)
        except msgspec.DecodeError as error:
            raise StoreError(f"{self.database.name} is damaged: {error}.") from error
