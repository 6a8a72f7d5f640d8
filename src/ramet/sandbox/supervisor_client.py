"""Starts one supervisor process and runs jobs in it. The `supervisor` package describes the protocol."""

import asyncio
import logging
import marshal
import os
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ramet.errors import Refused
from ramet.sandbox.backends.base import ConfinementSpec
from ramet.sandbox.job import Job
from ramet.sandbox.supervisor.bundle import LOADER_SCRIPT, build_bundle

if TYPE_CHECKING:
    from landlockpy import Ruleset

_logger = logging.getLogger(__name__)

_MAX_CONCURRENT_STARTS = 16
"""The kernel limits the number of descriptors that are in flight on Unix sockets."""
_MAX_IDLE_SUBREAPERS = 16
_START_TIMEOUT_SECONDS = 30
_CLOSE_TIMEOUT_SECONDS = 1.0
_MAX_OUTPUT_TAIL_CHARS = 1000


class _SubreaperKind(NamedTuple):
    """What a subreaper cannot undo, and therefore determines the jobs that can reuse it."""

    ruleset: "Ruleset | None"
    is_traced: bool


class SupervisorClient:
    """A running supervisor. All of its jobs are confined by the same `ConfinementSpec`."""

    def __init__(self, confinement: ConfinementSpec, environment: Mapping[str, str]) -> None:
        self.is_closed = False
        self._failure_reason = ""
        self._ready = asyncio.Event()
        self._idle_channels: dict[socket.socket, _SubreaperKind] = {}
        """The channels of idle subreapers, oldest first."""
        self._start_semaphore = asyncio.Semaphore(_MAX_CONCURRENT_STARTS)
        bundle = build_bundle()
        self._control_socket, child_socket = socket.socketpair()
        with child_socket:
            try:
                self._process = _start_supervisor(confinement, environment, child_socket)
            except OSError:
                self._control_socket.close()
                raise
        _logger.debug("Started supervisor %d", self._process.pid)
        self._control_socket.setblocking(False)
        self._exit_task = asyncio.create_task(self._run_until_exit(bundle))

    @property
    def has_exited(self) -> bool:
        """Whether the supervisor and all of its descendants have exited."""
        return self._exit_task.done()

    async def run_job(
        self, job: Job, argv: Sequence[str], environment: Mapping[str, str], cwd: Path, ruleset: "Ruleset | None"
    ) -> None:
        """Run `job` until all of its processes have exited. Raises `OSError` or `Refused` if it cannot be sent."""
        request = _encode_request(argv, environment, cwd)
        # A terminal remains the controlling terminal of the subreaper, which therefore cannot be reused.
        uses_terminal = os.isatty(job.streams[0])
        kind = _SubreaperKind(ruleset, is_traced=job.trace_fd is not None)
        await self._ready.wait()
        with ExitStack() as stack:
            async with self._start_semaphore:
                if job.is_killed:
                    return
                channel = stack.enter_context(self._take_idle_channel(kind) or await self._start_subreaper(ruleset))
                if job.is_killed:
                    return
                await job.send_request(channel, request)
                status_text = await _receive_text(channel)
            while status_text and not job.handle_status_lines(status_text, f"{argv[0]} in {cwd}"):
                status_text = await _receive_text(channel)
            has_exited_normally = bool(status_text) and job.exit_code is not None and not job.is_killed
            if has_exited_normally and not uses_terminal:
                # Commands of one subreaper share a listener, so this job's tracer must stop before the next job starts.
                await job.prepare_end()
                if not self.is_closed:
                    stack.pop_all()
                    self._add_idle_channel(channel, kind)
        if not status_text:
            # The fork server was killed, and the supervisor is terminating all remaining processes.
            self.close()
            await asyncio.shield(self._exit_task)
            job.add_notice("The sandbox was killed, with every command in it. The next command gets a new sandbox.")

    async def request_descriptor(self, request: bytes) -> int:
        """Return a descriptor for a key of `fork_server.NETWORK_DESCRIPTORS`. Raises `OSError` on failure."""
        await self._ready.wait()
        if self.is_closed:
            raise OSError(f"the sandbox has stopped: {self._failure_reason or 'it was killed'}")
        loop = asyncio.get_running_loop()
        is_readable = asyncio.Event()
        async with self._start_semaphore:
            channel, child_channel = socket.socketpair()
            with channel:
                with child_channel:
                    socket.send_fds(self._control_socket, [request], [child_channel.fileno()])
                loop.add_reader(channel.fileno(), is_readable.set)
                try:
                    await is_readable.wait()
                finally:
                    loop.remove_reader(channel.fileno())
                _, fds, _, _ = socket.recv_fds(channel, 1, 1)
        if not fds:
            raise OSError(f"the sandbox provided no descriptor for the request {request!r}")
        os.set_inheritable(fds[0], False)
        return fds[0]

    def close(self) -> None:
        """Begin to terminate the supervisor and all of its descendants."""
        if not self.is_closed:
            self.is_closed = True
            with suppress(OSError):
                self._control_socket.shutdown(socket.SHUT_WR)

    async def wait_closed(self) -> None:
        """Wait for the exit that `close` requested. Kill the supervisor after `_CLOSE_TIMEOUT_SECONDS`."""
        await asyncio.wait([self._exit_task], timeout=_CLOSE_TIMEOUT_SECONDS)
        self._process.kill()
        await self._exit_task

    def _take_idle_channel(self, kind: _SubreaperKind) -> socket.socket | None:
        """Return the channel of the most recently used live subreaper of `kind`."""
        channels = [channel for channel, idle_kind in self._idle_channels.items() if idle_kind == kind]
        for channel in reversed(channels):
            del self._idle_channels[channel]
            if _is_subreaper_idle(channel):
                return channel
            channel.close()
        return None

    def _add_idle_channel(self, channel: socket.socket, kind: _SubreaperKind) -> None:
        """Retain a subreaper for a later job, because forking one costs as much as running a short command."""
        self._idle_channels[channel] = kind
        if len(self._idle_channels) > _MAX_IDLE_SUBREAPERS:
            oldest_channel = next(iter(self._idle_channels))
            del self._idle_channels[oldest_channel]
            oldest_channel.close()

    async def _start_subreaper(self, ruleset: "Ruleset | None") -> socket.socket:
        """Request a new subreaper that `ruleset` restricts, and return its channel."""
        if self.is_closed:
            raise Refused(f"The sandbox did not start: {self._failure_reason or 'it was killed'}.")
        channel, child_channel = socket.socketpair()
        channel.setblocking(False)
        with child_channel:
            fds = [child_channel.fileno()]
            if ruleset:
                fds.append(ruleset.fileno())
            try:
                socket.send_fds(self._control_socket, [b"!"], fds)
                if sys.platform == "darwin":
                    # macOS can discard the data of a socket that is only referenced by a message in flight.
                    await asyncio.wait_for(_receive_text(channel), _START_TIMEOUT_SECONDS)
            except BaseException:
                channel.close()
                raise
        return channel

    async def _run_until_exit(self, bundle: bytes) -> None:
        """Send `bundle`, then wait for `ready` and for end of file. The last other line is the failure reason."""
        output_tail = ""
        with self._control_socket:
            with suppress(OSError):  # If the supervisor has failed, its output gives the reason.
                await asyncio.get_running_loop().sock_sendall(self._control_socket, bundle)
            while text := await _receive_text(self._control_socket):
                output_tail = (output_tail + text)[-_MAX_OUTPUT_TAIL_CHARS:]
                if output_tail.endswith("ready\n"):
                    output_tail = ""
                    self._ready.set()
            self.is_closed = True
        for channel in self._idle_channels:
            channel.close()
        self._idle_channels.clear()
        self._failure_reason = output_tail.strip().rpartition("\n")[2]
        self._ready.set()
        exit_code = await asyncio.to_thread(self._process.wait)
        _logger.debug("Supervisor %d exited with code %d %s", self._process.pid, exit_code, self._failure_reason)


def _start_supervisor(
    confinement: ConfinementSpec, environment: Mapping[str, str], control_socket: socket.socket
) -> subprocess.Popen[bytes]:
    ruleset_fd = confinement.ruleset.fileno() if confinement.ruleset else -1
    argv = [*confinement.wrapper_argv, os.path.realpath(sys.executable), "-I", "-S", "-c", LOADER_SCRIPT]
    if confinement.seccomp_filter:
        argv += [str(ruleset_fd), confinement.seccomp_filter.hex()]
    # `Popen` uses vfork, whose cost does not grow with this process's memory, whereas uvloop's subprocesses use fork.
    return subprocess.Popen(
        argv,
        stdin=control_socket.fileno(),
        stdout=control_socket.fileno(),
        stderr=control_socket.fileno(),
        cwd="/",
        env=environment,
        pass_fds=[ruleset_fd] if confinement.ruleset else [],
        start_new_session=True,
    )


def _encode_request(argv: Sequence[str], environment: Mapping[str, str], cwd: Path) -> bytes:
    encoded_argv = [os.fsencode(argument) for argument in argv]
    encoded_environment = {os.fsencode(name): os.fsencode(value) for name, value in environment.items()}
    return marshal.dumps((encoded_argv, encoded_environment, os.fsencode(cwd)))


def _is_subreaper_idle(channel: socket.socket) -> bool:
    """An idle subreaper sends nothing, so a readable `channel` means that it has been killed."""
    try:
        channel.recv(1)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


async def _receive_text(connection: socket.socket) -> str:
    """Return the next data, or "" at end of file. Each message is one short write, so it is never split."""
    try:
        data = await asyncio.get_running_loop().sock_recv(connection, 4096)
    except ConnectionError:
        return ""
    return data.decode(errors="replace")
