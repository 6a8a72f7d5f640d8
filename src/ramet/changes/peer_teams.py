"""The other teams that work in the same directory, and their file changes."""

import json
import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from ramet.errors import StoreError
from ramet.store.change_store import ChangeStore, FileChange
from ramet.store.schema import open_database
from ramet.store.writer_registry import WriterRegistry

logger = logging.getLogger(__name__)

_TEAM_SEPARATOR = " of team "


@dataclass(slots=True)
class _Peer:
    store: ChangeStore
    last_change_id: int = 0


class PeerTeams:
    """Reads the stores of the teams in `registry`. Their agents are named like `/root/a of team <id>`."""

    def __init__(self, registry: WriterRegistry | None = None) -> None:
        self._registry = registry
        self._peers: dict[str, _Peer] = {}
        self._changes_by_path = defaultdict[Path, list[FileChange]](list)

    def load_new_changes(self) -> None:
        for team in self._registry.list_other_teams() if self._registry else ():
            try:
                if team.id not in self._peers:
                    self._peers[team.id] = _Peer(ChangeStore(open_database(team.database_path, write=False)))
                self._index_new_changes(team.id, self._peers[team.id])
            except StoreError as error:
                logger.debug("Cannot read the changes of team %s: %s", team.id, error)

    def get_file_changes(self, path: Path) -> Sequence[FileChange]:
        """Return the changes by other teams' agents, as of the last `load_new_changes`. Their ids are 0."""
        return self._changes_by_path.get(path, ())

    def list_stores(self) -> list[ChangeStore]:
        return [peer.store for peer in self._peers.values()]

    def is_peer_agent(self, agent: str) -> bool:
        return _TEAM_SEPARATOR in agent

    def send_warning(self, peer_agent: str, warning: str) -> None:
        agent, _, team_id = peer_agent.partition(_TEAM_SEPARATOR)
        if self._registry:
            self._registry.send_line(team_id, json.dumps([agent, warning]).encode())

    def take_warnings(self) -> list[tuple[str, str]]:
        """Return the `(agent, warning)` pairs that other teams have sent since the last call."""
        warnings = []
        for line in self._registry.take_lines() if self._registry and self._peers else ():
            with suppress(ValueError):  # A full disk can truncate a line.
                agent, warning = json.loads(line)
                warnings.append((agent, warning))
        return warnings

    def close(self) -> None:
        for peer in self._peers.values():
            peer.store.database.close()
        self._peers.clear()

    def _index_new_changes(self, team_id: str, peer: _Peer) -> None:
        for change in peer.store.load_changes(after_id=peer.last_change_id):
            peer.last_change_id = change.id
            if change.agents:
                agents = tuple(f"{agent}{_TEAM_SEPARATOR}{team_id}" for agent in change.agents)
                self._changes_by_path[change.path].append(replace(change, id=0, agents=agents))
