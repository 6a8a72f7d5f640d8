"""The files that each agent tracks, and the last change to each that it has read or been notified of."""

from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from ramet.changes.change_log import ChangeLog
from ramet.store.change_store import ChangeStore, FileChange, FileReadState

NEVER_READ = -1
"""The `last_read_id` of a file that the agent has not read."""
MAX_RECENT_PATHS = 200
"""The number of an agent's files, and of the team's changed files, that a routine check examines."""


class ReadStateTable:
    def __init__(self, store: ChangeStore, change_log: ChangeLog) -> None:
        self._store = store
        self._change_log = change_log
        self._states_by_agent: dict[str, dict[Path, FileReadState]] = {}
        """Each agent's files, least recently used first."""
        self._last_notified_ids: dict[str, int] = {}
        for agent, path, state in store.load_read_states():
            self._states_by_agent.setdefault(agent, {})[path] = state

    def track_file(self, agent: str, path: Path, last_read_id: int = NEVER_READ) -> None:
        """Subscribe `agent` to later changes to `path`, and mark the changes up to `last_read_id` as read."""
        states = self._states_by_agent.setdefault(agent, {})
        previous_state = states.pop(path, None)
        if previous_state:
            state = FileReadState(max(previous_state.last_read_id, last_read_id), previous_state.last_notified_id)
        else:
            state = FileReadState(last_read_id, self._change_log.last_id)
        states[path] = state
        if state != previous_state:
            self._store.save_read_state(agent, path, state)

    def get_recent_paths(self, agent: str) -> list[Path]:
        return list(islice(reversed(self._states_by_agent.get(agent, {})), MAX_RECENT_PATHS))

    def get_last_read_id(self, agent: str, path: Path) -> int:
        state = self._states_by_agent.get(agent, {}).get(path)
        return state.last_read_id if state else NEVER_READ

    def get_unread_changes(self, agent: str, path: Path) -> list[FileChange]:
        """Return the changes by others since `agent` last read `path`. If it never has, only those by other agents."""
        last_read_id = self.get_last_read_id(agent, path)
        return [
            change
            for change in self._change_log.get_attributed_changes(path, after_id=last_read_id)
            if not change.is_authored_by(agent) and (change.agents or last_read_id != NEVER_READ)
        ]

    def take_unnotified_changes(self, agent: str) -> dict[Path, Sequence[FileChange]]:
        """Return the changes to the agent's files since its last notification, and mark them as notified."""
        states = self._states_by_agent.get(agent, {})
        last_notified_id = self._last_notified_ids.get(agent, 0)
        self._last_notified_ids[agent] = self._change_log.last_id
        # Both the tracked files and the new changes can be numerous, so iterate over the smaller collection.
        candidate_paths: Iterable[Path] = states
        if self._change_log.last_id - last_notified_id < len(states):
            candidate_paths = [change.path for change in self._change_log.get_changes(after_id=last_notified_id)]
        changes_by_path: dict[Path, Sequence[FileChange]] = {}
        for path in candidate_paths:
            state = states.get(path)
            if state is None:
                continue
            changes = self._change_log.get_attributed_changes(path, after_id=state.last_notified_id)
            if changes:
                changes_by_path[path] = changes
                state.last_notified_id = changes[-1].id
                self._store.save_read_state(agent, path, state)
        return changes_by_path
