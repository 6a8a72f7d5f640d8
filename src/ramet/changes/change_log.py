"""The recorded file changes, indexed by path and by author."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from ramet.changes.peer_teams import PeerTeams
from ramet.changes.transaction_paths import TransactionPaths
from ramet.store.change_store import ChangeStore, FileChange
from ramet.system.files import ABSENT_VERSION, MAX_FILE_BYTES

_CHANGE_ID = attrgetter("id")


class ChangeLog:
    """An append-only log. Change ids start at 1 and ascend, and every query returns changes in that order."""

    def __init__(self, store: ChangeStore) -> None:
        self.last_id = 0
        self.peers = PeerTeams()
        self.on_change: Callable[[FileChange], None] = lambda change: None
        self.paths_in_transaction = TransactionPaths()
        self._store = store
        self._changes: list[FileChange] = []
        self._directory_changes: list[FileChange] = []
        self._changes_by_path = defaultdict[Path, list[FileChange]](list)
        self._changes_by_agent = defaultdict[str, list[FileChange]](list)
        self._team_changed_paths: dict[Path, None] = {}
        self._written_paths: set[str] = set()
        for change in store.load_changes():
            self._index_change(change)

    def add_change(self, change: FileChange) -> None:
        self._store.add_change(change)
        self._index_change(change)
        self.on_change(change)

    def get_changes(self, after_id: int = 0) -> Sequence[FileChange]:
        return _slice_after(self._changes, after_id)

    def get_directory_changes(self, after_id: int = 0) -> Sequence[FileChange]:
        """Return the creations, deletions and mode changes of directories, which no other query returns."""
        return _slice_after(self._directory_changes, after_id)

    def get_file_changes(self, path: Path, after_id: int = 0) -> Sequence[FileChange]:
        return _slice_after(self._changes_by_path.get(path, []), after_id)

    def get_agent_changes(self, agent: str) -> Sequence[FileChange]:
        """Return the changes whose only candidate author is `agent`."""
        return self._changes_by_agent.get(agent, ())

    def iter_team_changed_paths(self) -> Iterator[Path]:
        """Iterate over the files that an agent has or may have changed, most recent first."""
        return reversed(self._team_changed_paths)

    def is_written_by_ramet(self, path: Path) -> bool:
        """Return True if ramet itself has written the file, for a patch, a merge or a worktree update."""
        return str(path) in self._written_paths

    def get_written_files(self, root_directory: Path) -> set[str]:
        """Return the relative names of the files under `root_directory` that ramet itself has written.

        Snapshots include these files even if git ignores them.
        """
        prefix = f"{root_directory}/"
        return {path.removeprefix(prefix) for path in self._written_paths if path.startswith(prefix)}

    def get_attributed_changes(self, path: Path, after_id: int) -> list[FileChange]:
        """As `get_file_changes`, with the agents of other teams as the authors of their changes.

        If `after_id` is negative, this includes their changes that this log has not recorded.
        """
        changes = list(self.get_file_changes(path, after_id))
        peer_changes = {change.new_version: change for change in self.peers.get_file_changes(path)}
        for index, change in enumerate(changes):
            peer_change = peer_changes.pop(change.new_version, None)
            if peer_change and change.source in ("outside", "guess") and peer_change.source != "guess":
                changes[index] = replace(change, source=peer_change.source, agents=peer_change.agents)
        if after_id < 0 and peer_changes:
            return sorted([*peer_changes.values(), *changes], key=attrgetter("timestamp"))
        return changes

    def load_data(self, version: str, max_bytes: int = MAX_FILE_BYTES) -> bytes | None:
        """Return the content of a version of this team or of another, or None if it is not stored or too large."""
        if version == ABSENT_VERSION:
            return b""
        contents = (store.load_content(version, max_bytes) for store in [self._store, *self.peers.list_stores()])
        return next((data for data in contents if data is not None), None)

    def load_text(self, version: str, max_bytes: int) -> bytes | None:
        """As `load_data`, but also return None if the content is binary."""
        data = self.load_data(version, max_bytes)
        return None if data is None or len(data) > max_bytes or b"\0" in data else data

    def _index_change(self, change: FileChange) -> None:
        self.last_id = change.id
        if change.is_directory_change:
            self._directory_changes.append(change)
            return
        self._changes.append(change)
        self._changes_by_path[change.path].append(change)
        if change.source in ("patch", "merge", "sync"):
            self._written_paths.add(str(change.path))
        if change.agents:
            self._team_changed_paths.pop(change.path, None)
            self._team_changed_paths[change.path] = None
        if len(change.agents) == 1:
            self._changes_by_agent[change.agents[0]].append(change)


def _slice_after(changes: list[FileChange], change_id: int) -> list[FileChange]:
    return changes[bisect_right(changes, change_id, key=_CHANGE_ID) :]
