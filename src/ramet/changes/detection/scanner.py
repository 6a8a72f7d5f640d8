"""The portable detector: it saves the project before a command, and compares the files with that copy afterwards.

The file system does not say who made a change. Every change during a command is therefore a guess, whose candidates are
the agents that had a command running. The user may be the author too.
"""

import asyncio
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ramet.changes.capture import LARGE_FILE_BYTES
from ramet.changes.detection.scope import RecordingScope
from ramet.changes.detection.snapshot import Snapshot
from ramet.changes.observations import CheckGuard
from ramet.changes.tracker import ChangeTracker
from ramet.errors import StoreError
from ramet.sandbox.job import Job
from ramet.store.content_store import WriteIntent
from ramet.system.files import ABSENT_VERSION
from ramet.system.paths import get_status


@dataclass(eq=False)
class _ScannedRoot:
    snapshot: Snapshot
    commands: set["ScannedCommand"] = field(default_factory=set)
    """The commands that may have changed the directory since the last scan."""
    scan_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    last_scan_started_at: float = 0

    def set_commands(self, commands: set["ScannedCommand"]) -> None:
        self.commands = commands
        self.snapshot.agents = tuple(sorted({command.agent for command in commands}))


class ScanningDetector:
    """Implements `ChangeDetector`, and `CheckGuard` on top of the tracker's previous guard."""

    def __init__(self, tracker: ChangeTracker) -> None:
        self._tracker = tracker
        self._roots: dict[Path, _ScannedRoot] = {}
        self._next_guard: CheckGuard = tracker.check_guard
        tracker.check_guard = self

    async def begin_recording(self, agent: str, scope: RecordingScope) -> "ScannedCommand":
        command = ScannedCommand(self, agent, scope)
        await self.scan_roots(scope)
        for path in scope.roots:
            self._tracker.contents.add_intent(WriteIntent("scan", path, ABSENT_VERSION, (agent,), time.time()))
            root = self._roots[path]
            root.set_commands(root.commands | {command})
        return command

    async def scan_roots(self, scope: RecordingScope) -> None:
        """Record the changes since the previous scan. Concurrent calls share a scan. Raises `StoreError`."""
        requested_at = time.monotonic()
        for path in scope.roots:
            if path not in self._roots:
                snapshot = await asyncio.to_thread(Snapshot, self._tracker, path)
                self._roots.setdefault(path, _ScannedRoot(snapshot))
            # Cancellation does not stop a thread, so the lock must stay held until the scan has finished.
            await asyncio.shield(self._scan_root(self._roots[path], scope, requested_at))

    def remove_command(self, command: "ScannedCommand") -> None:
        for root in self._roots.values():
            root.set_commands(root.commands - {command})

    @contextmanager
    def guard_check(self, path: Path) -> Iterator[bool]:
        """While a command runs, a change to a file in its scope is recorded with that command as a candidate."""
        for root in self._find_roots(path):
            if not any(command.scope.contains_entry(str(path)) for command in root.commands):
                continue
            status = get_status(path)
            if not status or status.st_size <= LARGE_FILE_BYTES:
                root.snapshot.update_entry(str(path), status)
            self._tracker.record_observations()  # The first change of a file makes it tracked.
            if self._tracker.is_tracked(path):
                yield False
                return
        with self._next_guard.guard_check(path) as is_unclaimed:
            yield is_unclaimed

    def record_own_write(self, path: Path, version: str) -> None:
        self._next_guard.record_own_write(path, version)
        for root in self._find_roots(path):
            root.snapshot.record_own_write(str(path), version)

    def has_pending_move(self, paths: Collection[Path]) -> bool:
        return self._next_guard.has_pending_move(paths)

    def _find_roots(self, path: Path) -> list[_ScannedRoot]:
        return [self._roots[parent] for parent in path.parents if parent in self._roots]

    async def _scan_root(self, root: _ScannedRoot, scope: RecordingScope, requested_at: float) -> None:
        async with root.scan_lock:
            if root.last_scan_started_at <= requested_at:
                started_at = time.monotonic()
                await asyncio.to_thread(root.snapshot.scan_directory, scope.copy_without_cache())
                root.last_scan_started_at = started_at


class ScannedCommand:
    """Implements `CommandRecording`."""

    def __init__(self, detector: ScanningDetector, agent: str, scope: RecordingScope) -> None:
        self.agent = agent
        self.scope = scope
        self.failure: StoreError | None = None
        self._detector = detector

    def attach_job(self, job: Job) -> None:
        """Scanning needs nothing from the process."""

    async def record_progress(self) -> None:
        try:
            await self._detector.scan_roots(self.scope)
        except StoreError as error:
            self.failure = error

    async def end_recording(self) -> None:
        try:
            await self.record_progress()
        finally:
            self._detector.remove_command(self)
