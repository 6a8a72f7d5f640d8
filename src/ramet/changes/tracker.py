"""Detects and records the versions of the files that agents use."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from ramet.changes.active_edits import ActiveEdits
from ramet.changes.capture import (
    LARGE_FILE_BYTES,
    MAX_STORED_FILE_BYTES,
    FileCapturer,
    format_metadata_version,
    format_signature,
    is_metadata_version,
    is_signature_reliable,
)
from ramet.changes.change_log import ChangeLog
from ramet.changes.denied_files import DeniedFiles
from ramet.changes.observations import (
    EXTERNAL_ATTRIBUTION,
    Attribution,
    CheckGuard,
    NullCheckGuard,
    Observation,
    split_type_change,
    squash_observations,
)
from ramet.changes.read_detector import ReadDetector
from ramet.changes.read_state import ReadStateTable
from ramet.changes.write_locks import PathWriteLocks
from ramet.store.change_store import ChangeStore, FileChange, is_directory_version
from ramet.store.database import Database
from ramet.store.worktree_store import WorktreeStore
from ramet.system.event_loop import YieldingIterator
from ramet.system.file_content import ContentStream
from ramet.system.files import ABSENT_VERSION, MAX_FILE_BYTES, FileContent, compute_version
from ramet.system.paths import get_status

logger = logging.getLogger(__name__)

_OBSERVATIONS_PER_BATCH = 500
_MISSING_FILE_SIGNATURE = ""


class ContentNotStoredError(LookupError):
    """A version's content is not in the store, because the file was too large or unreadable."""


@dataclass(slots=True)
class _TrackedFile:
    version: str
    signature: str | None = None
    """None forces the next check to read the content."""


class ChangeTracker:
    """The current version and the change history of every tracked file.

    All paths are real paths that the caller has checked against a sandbox policy. Detectors report the changes of
    commands to `add_observation`. Any other change that `detect_changes` finds is external to the team.
    """

    def __init__(self, database: Database) -> None:
        self.store = ChangeStore(database)
        self.contents = database.contents
        self.capturer = FileCapturer(database.contents)
        self.denied_files = DeniedFiles(database.contents)
        self.change_log = ChangeLog(self.store)
        self.read_states = ReadStateTable(self.store, self.change_log)
        self.writer_directories = self.store.load_writer_directories()
        self.path_locks = PathWriteLocks()
        """Held from reading the files that some edits are based on until `commit_edits` has written the edits."""
        self.active_edits = ActiveEdits()
        worktrees = WorktreeStore(database).load_worktrees().values()
        self.removed_worktree_roots = {worktree.root_directory for worktree in worktrees if worktree.state == "absent"}
        """Files under these directories are missing because ramet removed the worktree, which is not a change."""
        self.check_guard: CheckGuard = NullCheckGuard()
        self.on_observation: Callable[[], None] = lambda: None
        """Called, in any thread, after an observation is queued."""
        self.notify_user: Callable[[str, str], None] = lambda agent, text: None
        self._read_detector = ReadDetector(self.store)
        self._files = {path: _TrackedFile(version) for path, version in self.store.load_heads().items()}
        self._observations = deque[Observation]()
        self._squashed_observations = deque[Observation]()
        self._paths_without_copy: set[Path] = set()
        self._last_saved: tuple[FileContent | None, str] = (None, ABSENT_VERSION)

    def is_tracked(self, path: Path) -> bool:
        return path in self._files

    def list_tracked_paths(self) -> list[Path]:
        return list(self._files)

    def register_writer(self, agent: str, directory: Path) -> None:
        """Record the directory of an agent that changes files."""
        if agent not in self.writer_directories:
            self.writer_directories[agent] = directory
            self.store.save_writer_directory(agent, directory)

    def record_output_read(self, agent: str, path: Path, change_id: int, output: str) -> None:
        """Mark `path` as read up to `change_id`, if the command `output` contains the lines that were unread."""
        unread_changes = [change for change in self.find_unread_changes(agent, path) if change.id <= change_id]
        if unread_changes:
            first_change = unread_changes[0]
            file_changes = self.change_log.get_file_changes(path)
            last_change = next((change for change in reversed(file_changes) if change.id <= change_id), first_change)
            old_version = first_change.old_version
            if not self._read_detector.record_output(agent, path, old_version, last_change.new_version, output):
                return
        self.read_states.track_file(agent, path, change_id)

    def find_unread_changes(self, agent: str, path: Path) -> list[FileChange]:
        return self.read_states.get_unread_changes(agent, path)

    def add_observation(self, observation: Observation) -> None:
        """Queue a change for the next call of `record_observations`. Any thread may call this."""
        self._observations.append(observation)
        self.on_observation()

    def record_observations(self, max_count: int | None = None) -> bool:
        """Move up to `max_count` queued observations to the change log. Return whether any remain."""
        new_observations = [self._observations.popleft() for _ in range(len(self._observations))]
        pending = self._squashed_observations
        pending += squash_observations(new_observations)
        for _ in range(len(pending) if max_count is None else min(max_count, len(pending))):
            for observation in split_type_change(pending.popleft()):
                if observation.path in self.change_log.paths_in_transaction:
                    self._observations.append(observation)  # It follows the edit, which is not yet recorded.
                else:
                    self._record_observation(observation)
        return bool(pending)

    def record_observation_batch(self) -> bool:
        return self.record_observations(_OBSERVATIONS_PER_BATCH)

    async def record_observations_in_batches(self) -> None:
        while self.record_observation_batch():
            await asyncio.sleep(0)

    def detect_changes(self, paths: Iterable[Path]) -> None:
        """Record the current version of each file, and start to track the files that are untracked."""
        for path in paths:
            self._check_file(path, EXTERNAL_ATTRIBUTION)

    def attribute_changes(self, agent: str, paths: Iterable[Path]) -> None:
        """Record the new versions of tracked files that an untraced process of `agent` has probably written."""
        for path in filter(self.is_tracked, paths):
            self._check_file(path, Attribution("guess", (agent,)))

    def refresh_if_tracked(self, path: Path) -> None:
        self.record_observations()
        if path in self._files:
            self.detect_changes([path])

    async def record_checkout(self, worktree_root: Path) -> None:
        """Record the current versions of the tracked files in a worktree that ramet has just checked out."""
        prefix = f"{worktree_root}/"
        async for path in YieldingIterator([path for path in self._files if str(path).startswith(prefix)]):
            self._check_file(path, Attribution("sync", ()))

    def record_write(self, path: Path, old_version: str, new_version: str, attribution: Attribution, size: int) -> None:
        """Record that ramet itself has written `size` bytes to `path`."""
        self.check_guard.record_own_write(path, new_version)
        self._record_change(Observation(path, old_version, new_version, attribution))
        status = get_status(path) if size > LARGE_FILE_BYTES else None
        if status:  # The next check does not read the file, and must find the same version.
            self.contents.save_signature(format_signature(status), new_version)

    def record_directory_change(self, observation: Observation) -> None:
        """Record that ramet itself has created, removed or changed the mode of a directory."""
        self._add_change(observation)

    def save_content(self, content: FileContent | None) -> str:
        """Store `content`, and return its version. Any thread may call this."""
        if content is None:
            return ABSENT_VERSION
        # The new content of one edit is usually the old content of the next, and comparing is cheaper than hashing.
        last_content, last_version = self._last_saved
        if content == last_content:
            return last_version
        version = compute_version(content)
        if self.contents.get_size(version) is None:
            self.contents.save_content(content.mode, content.iter_chunks(), content.size)
        if content.size <= MAX_FILE_BYTES:
            self._last_saved = (content, version)
        return version

    def load_content(self, version: str) -> FileContent | None:
        """Return the content of `version`, or None for `ABSENT_VERSION`. Raises `ContentNotStoredError`."""
        if version == ABSENT_VERSION:
            return None
        data = self.store.load_content(version, max_bytes=None)
        if data is None:
            raise ContentNotStoredError(version)
        return FileContent(data, mode=int(version.partition("-")[0], 8))

    def open_content(self, version: str) -> FileContent | None:
        """As `load_content`, but a content over `MAX_FILE_BYTES` becomes a stream."""
        size = self.contents.get_size(version) or 0
        if size <= MAX_FILE_BYTES:
            return self.load_content(version)
        mode, _, digest = version.partition("-")
        return FileContent(b"", int(mode, 8), ContentStream(digest, size, partial(self.contents.iter_chunks, version)))

    def _check_file(self, path: Path, attribution: Attribution) -> None:
        if path in self.change_log.paths_in_transaction:
            return
        status = get_status(path)
        signature = format_signature(status) if status else _MISSING_FILE_SIGNATURE
        tracked_file = self._files.get(path)
        if tracked_file and attribution.source != "sync":
            if tracked_file.signature == signature:
                return
            if self._is_in_removed_worktree(path):
                tracked_file.signature = None if status else signature
                return
        is_reliable = not status or is_signature_reliable(status)
        with self.check_guard.guard_check(path) as is_unclaimed:
            self.record_observations()
            if is_unclaimed:
                self._update_version(path, attribution)
                self._files[path].signature = signature if is_reliable else None

    def _is_in_removed_worktree(self, path: Path) -> bool:
        return bool(self.removed_worktree_roots) and not self.removed_worktree_roots.isdisjoint(path.parents)

    def _update_version(self, path: Path, attribution: Attribution) -> None:
        status = get_status(path)
        if status and status.st_size > LARGE_FILE_BYTES:
            version = self.capturer.get_large_file_version(status)
        else:
            version = self.capturer.capture_file(path)
        tracked_file = self._files.get(path)
        if not tracked_file or (status and tracked_file.version == format_metadata_version(status)):
            self._set_head(path, version)
        elif tracked_file.version != version:
            self._record_change(Observation(path, tracked_file.version, version, attribution))

    def _record_observation(self, observation: Observation) -> None:
        path = observation.path
        if is_directory_version(observation.old_version) or is_directory_version(observation.new_version):
            self._add_change(observation)
            return
        head_version = self._files[path].version if path in self._files else observation.old_version
        if head_version != observation.old_version and not is_metadata_version(head_version):
            last_changes = self.change_log.get_file_changes(path)[-1:]
            last_versions = [(change.old_version, change.new_version) for change in last_changes]
            if last_versions == [(observation.old_version, observation.new_version)]:
                return  # The detector has observed a write by ramet itself.
            self._record_change(Observation(path, head_version, observation.old_version, EXTERNAL_ATTRIBUTION))
        if observation.renamed_from not in self._files or observation.renamed_from == path:
            observation = observation._replace(renamed_from=None)  # The origin was a temporary file.
        self._record_change(observation)
        if is_metadata_version(observation.old_version):
            self._report_missing_copy(observation)

    def _report_missing_copy(self, observation: Observation) -> None:
        if observation.path not in self._paths_without_copy:
            self._paths_without_copy.add(observation.path)
            self.notify_user(
                observation.attribution.agents[0],
                f"A command changed {observation.path}, and the change cannot be reverted: the file was unreadable, "
                f"or larger than the limit of {MAX_STORED_FILE_BYTES // 2**30} GiB.",
            )

    def _record_change(self, observation: Observation) -> None:
        if observation.attribution.source in ("patch", "command", "guess"):
            for agent in observation.attribution.agents:
                self.read_states.track_file(agent, observation.path)
        self._add_change(observation)
        self._set_head(observation.path, observation.new_version)

    def _add_change(self, observation: Observation) -> None:
        path, old_version, new_version, (source, agents), renamed_from = observation
        change_id = self.change_log.last_id + 1
        logger.debug("Change %d to %s: source=%s agents=%s", change_id, path, source, agents)
        change = FileChange(change_id, path, old_version, new_version, source, agents, time.time(), renamed_from)
        self.change_log.add_change(change)

    def _set_head(self, path: Path, version: str) -> None:
        self._files[path] = _TrackedFile(version)
        self.store.save_head(path, version)
