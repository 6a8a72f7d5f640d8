"""The exact detector: a thread saves each file while the system call that will change it is suspended."""

import asyncio
import errno
import logging
import marshal
import os
import select
import socket
import stat
import threading
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from ramet.changes.detection.scope import MARKER_NAMES, RecordingScope
from ramet.changes.detection.seccomp_listener import FilterRequest, SeccompListener
from ramet.changes.detection.suspended_call import SuspendedCall
from ramet.changes.detection.write_claims import WriteClaimTable, Writer
from ramet.changes.tracker import ChangeTracker
from ramet.errors import StoreError
from ramet.sandbox.job import Job
from ramet.sandbox.write_guard import WriteGuard, WriteRefusedError
from ramet.system.paths import get_status

logger = logging.getLogger(__name__)

_MIN_RELEASE_INTERVAL_SECONDS = 0.005
_MAX_RELEASE_INTERVAL_SECONDS = 0.25


class TracingDetector:
    """Implements `ChangeDetector`."""

    def __init__(self, tracker: ChangeTracker, filter_request: FilterRequest) -> None:
        self._claims = WriteClaimTable(tracker)
        self._encoded_request = marshal.dumps(tuple(filter_request))
        tracker.check_guard = self._claims

    async def begin_recording(self, agent: str, scope: RecordingScope) -> "CommandTracer":
        return CommandTracer(self._claims, Writer(agent), scope, self._encoded_request)


class CommandTracer:
    """Implements `CommandRecording`. Each command has its own thread, so a large copy suspends no other command."""

    def __init__(self, claims: WriteClaimTable, writer: Writer, scope: RecordingScope, encoded_request: bytes) -> None:
        self.failure: StoreError | None = None
        self._claims = claims
        self._writer = writer
        self._scope = scope
        self._encoded_request = encoded_request
        self._job: Job | None = None
        self._stop_fd: int | None = None
        """Closing it stops the thread."""
        self._loop = asyncio.get_running_loop()
        self._thread_exited = asyncio.Event()
        self._last_calls: dict[int, SuspendedCall] = {}
        """The last call of each thread that has changed a recorded path."""
        self._created_directories: set[str] = set()

    def attach_job(self, job: Job) -> None:
        """The subreaper reads the filter from a socket, and replies with the descriptor of the listener."""
        connection, subreaper_socket = socket.socketpair()
        connection.sendall(self._encoded_request)
        job.trace_fd = subreaper_socket.detach()
        self._job = job
        stop_fd, self._stop_fd = os.pipe()
        threading.Thread(target=self._run_thread, args=(connection, stop_fd), name="tracer", daemon=True).start()

    async def record_progress(self) -> None:
        """The thread records each write within milliseconds of its completion."""

    async def end_recording(self) -> None:
        if self._stop_fd is not None:
            os.close(self._stop_fd)
            await self._thread_exited.wait()

    def _run_thread(self, connection: socket.socket, stop_fd: int) -> None:
        try:
            if stop_fd not in _wait_for_readable(connection.fileno(), stop_fd):
                for listener_fd in _receive_fds(connection):
                    with closing(SeccompListener(listener_fd)) as listener:
                        self._serve_calls(listener, stop_fd)
            for claim in self._writer.claims.values():
                try:
                    self._claims.end_claim(self._writer, claim)
                except StoreError as error:
                    self.failure = error
        finally:
            connection.close()
            os.close(stop_fd)
            self._loop.call_soon_threadsafe(self._thread_exited.set)

    def _serve_calls(self, listener: SeccompListener, stop_fd: int) -> None:
        poller = select.poll()
        poller.register(listener.fd, select.POLLIN)
        poller.register(stop_fd, select.POLLIN)
        interval_seconds = _MIN_RELEASE_INTERVAL_SECONDS
        last_release_time = time.monotonic()
        while True:
            events = dict(poller.poll(interval_seconds * 1000 if self._writer.claims else None))
            if stop_fd in events or events.get(listener.fd, 0) & select.POLLHUP:
                return
            call = listener.receive_call() if events else None
            if call:
                listener.answer_call(call, self._handle_call(call))
                call.is_answered = True
                interval_seconds = _MIN_RELEASE_INTERVAL_SECONDS
            else:
                interval_seconds = min(interval_seconds * 1.5, _MAX_RELEASE_INTERVAL_SECONDS)
            if not call or time.monotonic() - last_release_time > 10 * _MIN_RELEASE_INTERVAL_SECONDS:
                self._release_claims()
                last_release_time = time.monotonic()

    def _release_claims(self) -> None:
        for path, claim in self._writer.claims.copy().items():
            try:
                if self._claims.try_release_claim(claim):
                    del self._writer.claims[path]
            except StoreError as error:
                self.failure = error

    def _handle_call(self, call: SuspendedCall) -> int:
        """Claim the paths of `call`. Return the error number with which it must fail, or 0."""
        previous_call = self._last_calls.pop(call.thread_id, None)
        if previous_call:
            previous_call.is_known_complete = True
        try:
            generation = None
            while generation != self._claims.moves.generation:
                generation = self._claims.moves.generation
                self._claim_paths(call)
        except WriteRefusedError as error:
            return error.errno or errno.EACCES
        except StoreError as error:  # Nothing may be overwritten without a copy.
            self.failure = error
            return errno.ENOSPC
        except Exception:  # Without an answer, the command would stay suspended.
            logger.exception("Cannot record system call %d", call.number)
            return errno.EIO
        return 0

    def _claim_paths(self, call: SuspendedCall) -> None:
        try:
            paths = call.resolve_paths()
        except OSError as error:
            logger.debug("Cannot resolve the paths of system call %d: %s", call.number, error)
            return
        if paths and self._job and self._job.write_guard:
            _apply_guard(self._job.write_guard, call, paths)
        if call.syscall.operation == "rename":
            self._claim_rename(call, *paths)
        elif paths and self._scope.contains_entry(paths[-1]):
            self._claim_entry(call, paths[-1])

    def _claim_entry(self, call: SuspendedCall, path: str) -> None:
        operation = call.syscall.operation
        directory, name = os.path.split(path)
        if name in MARKER_NAMES and directory in self._created_directories:
            self._scope.exclude_directory(directory)
            return
        status = get_status(path)
        if status and operation == "mkdir":
            return  # The call fails with EEXIST.
        is_directory = operation == "mkdir" or bool(status and stat.S_ISDIR(status.st_mode))
        if is_directory and (operation == "open" or not self._scope.contains_directory(path)):
            return
        if operation == "mkdir":
            self._created_directories.add(path)
        self._claims.claim_path(self._writer, Path(path), call)
        self._last_calls[call.thread_id] = call

    def _claim_rename(self, call: SuspendedCall, source: str, destination: str) -> None:
        moves = [(source, destination), (destination, source)] if call.is_exchange else [(source, destination)]
        for old_root, new_root in moves:
            for suffix, is_directory in self._iter_moved_entries(call, old_root, new_root):
                self._claim_move(call, old_root + suffix, new_root + suffix, is_directory)
        self._last_calls[call.thread_id] = call

    def _claim_move(self, call: SuspendedCall, source: str, destination: str, is_directory: bool) -> None:
        source_claim = None
        if self._scope.contains_entry(source, is_directory):
            source_claim = self._claims.claim_path(self._writer, Path(source), call)
        if self._scope.contains_entry(destination, is_directory):
            claim = self._claims.claim_path(self._writer, Path(destination), call)
            if source_claim:
                claim.renamed_from = source_claim.renamed_from or source_claim.path
                claim.is_opened |= source_claim.is_opened

    def _iter_moved_entries(self, call: SuspendedCall, old_root: str, new_root: str) -> Iterator[tuple[str, bool]]:
        """Yield the path of each moved entry as a suffix of `old_root`, and whether the entry is a directory."""
        if not self._scope.contains_entry(old_root) and not self._scope.contains_entry(new_root):
            return
        visible_root = f"/proc/{call.thread_id}/root{old_root}"  # The sandbox may have its own /tmp.
        status = get_status(visible_root)
        # Another command may create a missing source before the call runs. The claim makes that command wait.
        if status is None or not stat.S_ISDIR(status.st_mode):
            yield "", False
            return
        is_generated = self._scope.contains_entry(old_root) and not self._scope.contains_directory(old_root)
        if is_generated or not (self._scope.contains_directory(old_root) or self._scope.contains_directory(new_root)):
            return
        self._claims.moves.begin_move(call, Path(old_root), Path(new_root))
        claimed_paths = self._claims.list_claimed_paths(old_root)
        yield "", True
        yield from ((path.removeprefix(old_root), False) for path in claimed_paths)
        for entry in RecordingScope([Path(visible_root)], Path("/")).walk_entries(visible_root):
            yield entry.path.removeprefix(visible_root), entry.is_dir(follow_symlinks=False)


def _apply_guard(guard: WriteGuard, call: SuspendedCall, paths: list[str]) -> None:
    match call.syscall.operation:
        case "rename":
            guard.check_move(*paths)
        case "link":
            guard.check_link(*paths)
        # A descriptor would still refer to the original file after a copy has replaced it.
        case "open" | "modify" if call.syscall.paths[0].path_index is not None:
            guard.prepare_write(*paths)
        case _:
            guard.check_change(*paths)


def _wait_for_readable(*fds: int) -> list[int]:
    poller = select.poll()
    for fd in fds:
        poller.register(fd, select.POLLIN)
    return [fd for fd, _ in poller.poll()]


def _receive_fds(connection: socket.socket) -> list[int]:
    """Return no descriptor if the command did not start."""
    try:
        return socket.recv_fds(connection, 1, 1)[1]
    except ConnectionError:
        return []
