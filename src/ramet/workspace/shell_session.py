"""The standard streams of one command: a pipe or a pseudo-terminal that is read continuously."""

import asyncio
import os
import termios
from collections.abc import Callable, Sequence
from contextlib import suppress

from ramet.sandbox.job import Job
from ramet.text.redaction import SecretRedactor
from ramet.workspace.output_buffer import OutputBuffer

_READ_CHUNK_BYTES = 65_536
_MAX_PIPE_CAPACITY_BYTES = 2**20
_READ_THROTTLE_SECONDS = 0.01
_WRITE_RETRY_SECONDS = 0.005
_OUTPUT_DELAY_RANGE_SECONDS = (5, 30)
_EXIT_GRACE_SECONDS = 0.2
"""After a command exits, the processes that it started have this long to end before they count as background jobs."""
_TERMINAL_SIZE = (50, 200)
"""Rows and columns."""


class ShellSession:
    def __init__(
        self, command: str, has_tty: bool, launch_job: Callable[[Sequence[int]], Job], redactor: SecretRedactor
    ) -> None:
        """`launch_job` receives the descriptors of the command's standard streams, and takes ownership of them."""
        self.command = command
        self.has_tty = has_tty
        self._loop = asyncio.get_running_loop()
        self._buffer = OutputBuffer(redactor)
        self._waiter_count = 0
        self._started_at = self._loop.time()
        self._output_event = asyncio.Event()
        self.is_exit_reported = False
        parent_fd, child_fds = _open_terminal() if has_tty else _open_pipe()
        os.set_blocking(parent_fd, False)
        self._parent_fd: int | None = parent_fd
        self.job = launch_job(child_fds)
        self.job.on_end = self._close_stream
        self._start_reading()

    @property
    def is_running(self) -> bool:
        """True if the command has a live process, and is not being killed."""
        return not (self.job.ended.is_set() or self.job.is_killed)

    async def wait_for_exit(self, timeout_seconds: float | None) -> None:
        """Wait until the command exits or, if its exit has already been reported, until its background jobs end."""
        self._waiter_count += 1
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds) as timeout:
                    if not self.is_exit_reported:
                        await self.job.exited.wait()
                        timeout.reschedule(self._loop.time() + _EXIT_GRACE_SECONDS)
                    await self.job.ended.wait()
            if self.job.is_ending:
                await self.job.ended.wait()
        finally:
            self._waiter_count -= 1

    async def wait_for_output(self) -> None:
        """Wait until there is unread output. An older command accumulates it for longer, so it needs fewer calls."""
        min_delay_seconds, max_delay_seconds = _OUTPUT_DELAY_RANGE_SECONDS
        age_seconds = self._loop.time() - self._started_at
        await asyncio.sleep(min(max(age_seconds, min_delay_seconds), max_delay_seconds))
        await self._output_event.wait()

    async def write_input(self, data: bytes, timeout_seconds: float) -> int:
        """Write `data` to the terminal. Return the number of bytes that were still unwritten at the timeout."""
        deadline = self._loop.time() + timeout_seconds
        remaining = memoryview(data)
        while remaining and self._parent_fd is not None:
            try:
                written_bytes = os.write(self._parent_fd, remaining)
            except OSError:
                if self._loop.time() >= deadline:
                    break
                await asyncio.sleep(_WRITE_RETRY_SECONDS)
            else:
                remaining = remaining[written_bytes:]
                await asyncio.sleep(0)
        return len(remaining)

    def take_output(self, max_chars: int, on_truncation: Callable[[str], None]) -> str:
        """Return the output since the previous call. If it exceeds `max_chars`, pass all of it to `on_truncation`."""
        self._drain_stream()
        self._output_event.clear()
        self.is_exit_reported = self.job.exited.is_set()
        text = self._buffer.take_text(max_chars, is_final=self._parent_fd is None, on_truncation=on_truncation)
        return text.replace("\r\n", "\n") if self.has_tty else text

    def _start_reading(self) -> None:
        if self._parent_fd is not None:
            self._loop.add_reader(self._parent_fd, self._handle_readable, self._parent_fd)

    def _handle_readable(self, parent_fd: int) -> None:
        # One chunk per event loop iteration, so that continuous output does not starve other tasks.
        if self._read_chunk() == 0:
            self._loop.remove_reader(parent_fd)
        elif self._buffer.dropped_bytes and not self._waiter_count:  # Throttle output that is only being discarded.
            self._loop.remove_reader(parent_fd)
            self._loop.call_later(_READ_THROTTLE_SECONDS, self._start_reading)

    def _read_chunk(self) -> int | None:
        """Return the number of bytes read: 0 at end of file, and None if the read would block."""
        if self._parent_fd is None:
            return 0
        try:
            data = os.read(self._parent_fd, _READ_CHUNK_BYTES)
        except BlockingIOError:
            return None
        except OSError:  # A pseudo-terminal reports end of file as EIO.
            return 0
        self._buffer.append_bytes(data)
        if data:
            self._output_event.set()
        return len(data)

    def _drain_stream(self) -> None:
        """Read the buffered output. The limit ensures that a command that keeps writing cannot block the loop."""
        remaining_bytes = _MAX_PIPE_CAPACITY_BYTES
        while remaining_bytes > 0:
            byte_count = self._read_chunk()
            if not byte_count:
                break
            remaining_bytes -= byte_count

    def _close_stream(self) -> None:
        self._drain_stream()
        if self._parent_fd is not None:
            self._loop.remove_reader(self._parent_fd)
            os.close(self._parent_fd)
            self._parent_fd = None


def _open_pipe() -> tuple[int, Sequence[int]]:
    """Standard input is /dev/null, so that a command that reads it gets end of file instead of blocking."""
    null_fd = os.open(os.devnull, os.O_RDONLY)
    try:
        read_fd, write_fd = os.pipe()
    except OSError:
        os.close(null_fd)
        raise
    return read_fd, (null_fd, write_fd, write_fd)


def _open_terminal() -> tuple[int, Sequence[int]]:
    parent_fd, child_fd = os.openpty()
    termios.tcsetwinsize(child_fd, _TERMINAL_SIZE)
    return parent_fd, (child_fd, child_fd, child_fd)
