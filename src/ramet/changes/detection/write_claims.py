"""Attributes the changes of a file to the command that has a claim on it.

A command claims a path before a system call changes it. The claim is released, and the difference is recorded, once the
call has returned and no process has the file open for writing.
"""

import fcntl
import os
import signal
import stat
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ramet.changes.capture import LARGE_FILE_BYTES
from ramet.changes.detection.directory_moves import DirectoryMoves
from ramet.changes.detection.suspended_call import SuspendedCall
from ramet.changes.observations import Attribution, Observation
from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import is_directory_version
from ramet.store.content_store import WriteIntent
from ramet.system.paths import get_status

_MAX_WAIT_SECONDS = 0.5
"""How long a call waits for another command to close the file. A server that writes a log never does."""
_RETRY_SECONDS = 0.002


@dataclass(eq=False, slots=True)
class WriteClaim:
    path: Path
    calls_by_writer: dict["Writer", list[SuspendedCall]] = field(default_factory=dict)
    version: str | None = None
    """The last version that was recorded. None until the first is captured."""
    renamed_from: Path | None = None
    inode: int | None = None
    """The file that the writers have open. If `path` gets another one without a rename, somebody else replaced it."""
    is_opened: bool = False
    """Whether a writer has opened the file, possibly under the name from which it was renamed."""
    is_released: bool = False
    lock: threading.Lock = field(default_factory=threading.Lock)


@dataclass(eq=False, slots=True)
class Writer:
    """One command."""

    agent: str
    claims: dict[Path, WriteClaim] = field(default_factory=dict)


class WriteClaimTable:
    """Thread-safe. The methods that capture a file block, and raise `StoreError`."""

    def __init__(self, tracker: ChangeTracker) -> None:
        self.moves = DirectoryMoves()
        self._tracker = tracker
        self._paths_in_transaction = tracker.change_log.paths_in_transaction
        """While ramet writes a file, a command's write to it could be neither ordered nor attributed."""
        self._claims: dict[Path, WriteClaim] = {}
        self._lock = threading.Lock()

    def claim_path(self, writer: Writer, path: Path, call: SuspendedCall) -> WriteClaim:
        """Save the version that `call` is about to change, and attribute the following changes to `writer`."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while True:
            self._paths_in_transaction.wait_for_release(path)
            claim = self._get_or_create_claim(path, call)
            with claim.lock:
                if claim.is_released or path in self._paths_in_transaction:
                    continue
                is_contended = bool(claim.calls_by_writer) and writer not in claim.calls_by_writer
                if not is_contended or time.monotonic() > deadline:
                    self._add_call(claim, writer, call)
                    return claim
            if not self.try_release_claim(claim):
                time.sleep(_RETRY_SECONDS)

    def list_claimed_paths(self, directory: str) -> list[str]:
        """Return the claimed descendants of `directory`, and those that a call or a transaction will create."""
        prefix = f"{directory}/"
        paths = [*self._claims.copy(), *self._paths_in_transaction.list_paths()]
        return [path for path in map(str, paths) if path.startswith(prefix)]

    def try_release_claim(self, claim: WriteClaim) -> bool:
        """Record the changes and release `claim` if its writes are complete. Return whether it is released."""
        with claim.lock:
            calls = [call for calls in claim.calls_by_writer.values() for call in calls]
            can_release = (
                not claim.is_released
                and all(call.has_completed() for call in calls)
                and not (claim.is_opened and _may_be_open_for_writing(claim.path))
            )
            if can_release and self._record_version(claim):
                self._remove_claim(claim)
            return claim.is_released

    def end_claim(self, writer: Writer, claim: WriteClaim) -> None:
        """Record the changes of `writer`, which has no process left."""
        with claim.lock:
            if claim.is_released:
                return
            try:
                while not self._record_version(claim):
                    self._paths_in_transaction.wait_for_release(claim.path)
            finally:
                claim.calls_by_writer.pop(writer, None)
                if not claim.calls_by_writer:
                    self._remove_claim(claim)

    @contextmanager
    def guard_check(self, path: Path) -> Iterator[bool]:
        """Implements `CheckGuard`. No command can claim a path during the check."""
        with self._lock:
            claim = self._claims.get(path)
            if claim is None:
                yield True
                return
        status = get_status(path)
        if not status or status.st_size <= LARGE_FILE_BYTES:
            with claim.lock:
                if not claim.is_released:
                    self._record_version(claim)
        yield False

    def record_own_write(self, path: Path, version: str) -> None:
        """Implements `CheckGuard`."""
        claim = self._claims.get(path)
        if claim and claim.version is not None:
            claim.version = version
            claim.inode = None

    def has_pending_move(self, paths: Collection[Path]) -> bool:
        """Implements `CheckGuard`."""
        return self.moves.affects_paths(paths)

    def _get_or_create_claim(self, path: Path, call: SuspendedCall) -> WriteClaim:
        claim = self._claims.get(path)
        if claim and any(call in calls for calls in claim.calls_by_writer.copy().values()):
            return claim  # A move that began since then waits for `call`, so `call` must not wait for the move.
        with self.moves.exclude_moves(call, path), self._lock:
            return self._claims.setdefault(path, WriteClaim(path))

    def _add_call(self, claim: WriteClaim, writer: Writer, call: SuspendedCall) -> None:
        if writer not in claim.calls_by_writer:
            if claim.version is None:
                claim.version = self._tracker.capturer.capture_entry(claim.path)
            else:
                self._record_version(claim)
            intent = WriteIntent("command", claim.path, claim.version, (writer.agent,), time.time())
            self._tracker.contents.add_intent(intent)
            writer.claims[claim.path] = claim
        incomplete_calls = [
            earlier for earlier in claim.calls_by_writer.get(writer, []) if not earlier.is_known_complete
        ]
        claim.calls_by_writer[writer] = [*incomplete_calls, call]
        claim.is_opened |= call.syscall.operation == "open"
        status = get_status(claim.path) if call.syscall.operation in ("open", "modify") else None
        claim.inode = status.st_ino if status and not incomplete_calls else None

    def _record_version(self, claim: WriteClaim) -> bool:
        """Record the current version of the claimed file. Return False if a transaction prevents that."""
        old_version = claim.version
        if old_version is None:
            return True
        if claim.path in self._paths_in_transaction:
            return False
        status = get_status(claim.path)
        is_replaced = claim.inode is not None and (not status or status.st_ino != claim.inode)
        claim.version = self._tracker.capturer.capture_entry(claim.path)
        claim.inode = claim.inode and status and status.st_ino
        if claim.version != old_version:
            agents = tuple(sorted({writer.agent for writer in claim.calls_by_writer}))
            attribution = Attribution("guess" if is_replaced else "command", agents)
            renamed_from = None if is_directory_version(claim.version) else claim.renamed_from
            self._tracker.add_observation(
                Observation(claim.path, old_version, claim.version, attribution, renamed_from)
            )
            claim.renamed_from = None
        return True

    def _remove_claim(self, claim: WriteClaim) -> None:
        with self._lock:
            claim.is_released = True
            del self._claims[claim.path]


def _may_be_open_for_writing(path: Path) -> bool:
    """The kernel grants a read lease only on a file that no process has open or mapped for writing."""
    status = get_status(path)
    if not status or not stat.S_ISREG(status.st_mode):
        return False
    try:
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY)
    except OSError:
        return True
    try:
        # A writer that arrives during the lease causes a signal. The default, SIGIO, would terminate this process.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError:
        return True
    finally:
        os.close(fd)
    return False
