"""The life cycle of one command, from before it starts until all of its processes have exited."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

from ramet.errors import Refused
from ramet.sandbox.host_approvals import HostApprovals
from ramet.sandbox.write_guard import WriteGuard

NoticeCallback = Callable[[str], None]
"""Receives a message for the agent that started a command."""

_logger = logging.getLogger(__name__)


class Job:
    """A command and all of its descendants.

    The owner calls `wait_until_started` and `kill`, and waits for `exited` and `ended`. The other methods are for the
    code that runs the job.
    """

    def __init__(self, streams: Sequence[int], add_notice: NoticeCallback) -> None:
        self.streams = list(streams)
        """The descriptors of standard input, output and error. The job closes them."""
        self.add_notice = add_notice
        self.check_protected_paths: Callable[[], None] = lambda: None
        """Immediately reverts the changes that the command has made to protected paths."""
        self.trace_fd: int | None = None
        """A socket on which the subreaper receives a seccomp filter and returns its listener. The job closes it."""
        self.write_guard: WriteGuard | None = None
        """For the tracer of a confined command. It is set before the command starts."""
        self.before_end: Callable[[], Awaitable[None]] | None = None
        """Awaited when no process is left, before `on_end`."""
        self.host_approvals = HostApprovals()
        """The owner can replace it before its next `await`."""
        self.find_hint: Callable[[str], str | None] = lambda _: None
        """Receives the command's output, and returns a note if the sandbox seems to have caused its failure."""
        self.on_end: Callable[[], None] = lambda: None
        """Called just before `ended` is set."""
        self.exit_code: int | None = None
        """The exit code of the command's main process, or 128 + N if signal N killed it."""
        self.is_killed = False
        self.is_ending = False
        """True once no process is left. `before_end` may still delay `ended`."""
        self.exited = asyncio.Event()
        """Set when the main process has exited."""
        self.ended = asyncio.Event()
        """Set when the main process and all of its descendants have exited."""
        self._start_error: Refused | None = None
        self._started = asyncio.Event()
        self._channel: socket.socket | None = None

    async def wait_until_started(self) -> None:
        """Return when the command is running, or was killed before it started. Raises `Refused` if it cannot start."""
        await self._started.wait()
        if self._start_error:
            raise self._start_error

    def kill(self) -> None:
        """Begin to terminate all processes of the job. A job that has not started will not start."""
        self.is_killed = True
        if self._channel:
            with suppress(OSError):
                self._channel.shutdown(socket.SHUT_WR)

    async def send_request(self, channel: socket.socket, request: bytes) -> None:
        """Send `request` and the streams to a subreaper. If it has died, the next read of `channel` reports that."""
        self._channel = channel
        with suppress(ConnectionError):
            trace_fds = [] if self.trace_fd is None else [self.trace_fd]
            socket.send_fds(channel, [len(request).to_bytes(4)], [*self.streams, *trace_fds])
            await asyncio.get_running_loop().sock_sendall(channel, request)
        self._close_streams()

    def handle_status_lines(self, status_text: str, command_description: str) -> bool:
        """Apply status lines from the subreaper. Return whether they include the final line, `ended`."""
        for line in status_text.splitlines():
            status, _, detail = line.partition(" ")
            if status == "started":
                self._started.set()
            elif status == "failed":
                self.set_start_error(Refused(f"Cannot run {command_description}: {detail}."))
            elif status == "exited":
                return_code = int(detail)
                self.exit_code = return_code if return_code >= 0 else 128 - return_code
                self.exited.set()
            elif status == "ended":
                self._channel = None
                return True
        return False

    def set_start_error(self, error: Refused) -> None:
        """Make `wait_until_started` raise `error`, unless the job has been killed."""
        if not self.is_killed:
            self._start_error = error

    async def prepare_end(self) -> None:
        """Record that no process is left, and run `before_end`. Later calls do nothing."""
        if self.is_ending:
            return
        self.is_ending = True
        if self.before_end:
            try:
                await self.before_end()
            except Exception:  # The job must still end, or its agent would wait for ever.
                _logger.exception("Cannot finish the recording of a command")

    def mark_ended(self) -> None:
        """Release the streams and wake all waiters. A job with no exit code is reported as killed by SIGKILL."""
        self._close_streams()
        if self.exit_code is None:
            self.exit_code = 128 + signal.SIGKILL
        self.on_end()
        self._started.set()
        self.exited.set()
        self.ended.set()

    def _close_streams(self) -> None:
        for fd in set(self.streams):
            os.close(fd)
        self.streams = []
        if self.trace_fd is not None:
            os.close(self.trace_fd)
            self.trace_fd = None
