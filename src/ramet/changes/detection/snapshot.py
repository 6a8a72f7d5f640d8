"""The last known state of one directory tree, which a scan compares with the file system."""

import os
import stat
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet.changes.capture import format_metadata_version, format_signature, is_signature_reliable
from ramet.changes.detection.scope import RecordingScope
from ramet.changes.detection.tree_walker import TreeWalker, has_symlink_ancestor
from ramet.changes.observations import Attribution, Observation
from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import is_directory_version
from ramet.store.content_store import SnapshotEntry, WriteIntent
from ramet.system.files import ABSENT_VERSION, FileContent, compute_version, read_file
from ramet.system.paths import get_status
from ramet.text.dotenv import is_dotenv_name

MAX_SCAN_BYTES = 8 * 2**30
"""One scan stores at most this much, smallest files first. A home directory can be larger than the free space."""

_MAX_SECRET_FILE_BYTES = 2**20
_MAX_TOTAL_SECRET_BYTES = 64 * 2**20
_ABSENT_ENTRY = SnapshotEntry(ABSENT_VERSION, None)


class _DeletedFile(NamedTuple):
    path: Path
    version: str


class Snapshot:
    """The methods block, and raise `StoreError`. One scan may run at a time, concurrently with the other methods."""

    def __init__(self, tracker: ChangeTracker, root: Path) -> None:
        self.agents: tuple[str, ...] = ()
        """The agents that have a command running. It can change during a scan."""
        self._tracker = tracker
        self._root = root
        self._entries = tracker.contents.load_snapshot(root)
        self._unsaved_entries: dict[str, SnapshotEntry] = {}
        self._walker = TreeWalker(root)
        self._skipped_paths: set[str] = set()
        """The next scan examines these, although their events have been consumed."""
        self._secret_contents: dict[str, FileContent] = {}
        """By version. A `.env` file or a denied file is stored only when it changes during a command."""
        self._secret_bytes = 0
        self._lock = threading.Lock()

    def scan_directory(self, scope: RecordingScope) -> None:
        """Update every entry. If there are `agents`, report each difference as a change that they may have made."""
        try:
            self._update_entries(*self._find_differences(scope))
        except BaseException:
            self._walker = TreeWalker(self._root)  # The next scan walks the whole tree.
            raise
        with self._lock:
            unsaved_entries = self._unsaved_entries
            self._unsaved_entries = {}
        if unsaved_entries:
            self._tracker.contents.update_snapshot(self._root, unsaved_entries)

    def update_entry(
        self,
        path: str,
        status: os.stat_result | None,
        deleted_file: _DeletedFile | None = None,
        should_store: bool = True,
    ) -> None:
        """`deleted_file` had the same inode, and is the origin of a rename if it also had the same version."""
        old_entry = self._entries.get(path, _ABSENT_ENTRY)
        signature = format_signature(status) if status and is_signature_reliable(status) else None
        if signature and signature == old_entry.signature:
            return
        if status and stat.S_ISREG(status.st_mode) and not should_store:
            version = format_metadata_version(status)
        else:
            version = self._capture_entry(Path(path))
        with self._lock:
            is_outdated = self._entries.get(path, _ABSENT_ENTRY) is not old_entry
            if is_outdated or Path(path) in self._tracker.change_log.paths_in_transaction:
                self._skipped_paths.add(path)
                return
            self._set_entry(path, SnapshotEntry(version, signature))
            agents = self.agents
            if agents and version != old_entry.version:
                is_rename = deleted_file and deleted_file.version == version and not is_directory_version(version)
                origin = deleted_file.path if deleted_file and is_rename else None
                attribution = Attribution("guess", agents)
                self._report_change(Observation(Path(path), old_entry.version, version, attribution, origin))

    def record_own_write(self, path: str, version: str) -> None:
        with self._lock:
            self._set_entry(path, SnapshotEntry(version, None))
            self._skipped_paths.add(path)

    def _update_entries(self, statuses: dict[str, os.stat_result], deleted_paths: list[str]) -> None:
        deleted_files = {}
        for path in deleted_paths:
            version, signature = self._entries.get(path, _ABSENT_ENTRY)
            inode = signature.partition("-")[0] if signature else None
            deleted_files[inode] = _DeletedFile(Path(path), version)
            self.update_entry(path, None)
        remaining_bytes = MAX_SCAN_BYTES
        for path, status in sorted(statuses.items(), key=lambda item: item[1].st_size):
            remaining_bytes -= status.st_size
            self.update_entry(path, status, deleted_files.get(str(status.st_ino)), remaining_bytes >= 0)

    def _find_differences(self, scope: RecordingScope) -> tuple[dict[str, os.stat_result], list[str]]:
        """Return the status of each entry that may have changed, and the paths that no longer exist."""
        with self._lock:
            skipped_paths = self._skipped_paths
            self._skipped_paths = set()
        subtree_roots, statuses = self._walker.walk_changed_entries(scope, skipped_paths)
        changed_statuses = {
            path: status
            for path, status in statuses.items()
            if self._entries.get(path, _ABSENT_ENTRY).signature != format_signature(status)
        }
        unseen_paths = self._list_known_paths(subtree_roots) - statuses.keys()
        # An unseen path that still exists has left the scope, or is behind a new symlink.
        deleted_paths = [path for path in unseen_paths if not get_status(path) or has_symlink_ancestor(path)]
        return changed_statuses, sorted(deleted_paths)

    def _list_known_paths(self, subtree_roots: set[str] | None) -> set[str]:
        """Return the entries that are among `subtree_roots` or below them. None means every entry."""
        with self._lock:
            if subtree_roots is None:
                return set(self._entries)
            paths = {path for path in subtree_roots if path in self._entries}
            prefixes = tuple(f"{path}/" for path in paths if is_directory_version(self._entries[path].version))
            candidates = list(self._entries) if prefixes else []
        return paths | {path for path in candidates if path.startswith(prefixes)}

    def _capture_entry(self, path: Path) -> str:
        status = get_status(path)
        if not status or not stat.S_ISREG(status.st_mode):
            return self._tracker.capturer.capture_entry(path)
        if self._tracker.denied_files.contains_path(path):
            return self._hold_in_memory(path) or format_metadata_version(status)
        version = self._hold_in_memory(path) if is_dotenv_name(path.name) else None
        return version or self._tracker.capturer.capture_entry(path)

    def _hold_in_memory(self, path: Path) -> str | None:
        """Return the version of a file with secrets, or None if it is too large or unreadable."""
        with suppress(OSError):
            content = read_file(path, min(_MAX_SECRET_FILE_BYTES, _MAX_TOTAL_SECRET_BYTES - self._secret_bytes))
            version = compute_version(content)
            if content and version not in self._secret_contents:
                self._secret_contents[version] = content
                self._secret_bytes += content.size
            return version
        return None

    def _set_entry(self, path: str, entry: SnapshotEntry) -> None:
        if entry != self._entries.get(path, _ABSENT_ENTRY):
            # After a restart, a file that was kept only in memory must be read again.
            is_in_memory = entry.version in self._secret_contents
            self._unsaved_entries[path] = entry._replace(signature=None) if is_in_memory else entry
        if entry.version == ABSENT_VERSION:
            self._entries.pop(path, None)
        else:
            self._entries[path] = entry

    def _report_change(self, observation: Observation) -> None:
        contents = self._tracker.contents
        for version in (observation.old_version, observation.new_version):
            content = self._secret_contents.get(version)
            if content:
                contents.save_content(content.mode, [content.data], len(content.data))
        agents = observation.attribution.agents
        contents.add_intent(WriteIntent("guess", observation.path, observation.old_version, agents, time.time()))
        self._tracker.add_observation(observation)
