"""Writes output from a thread, so that a slow reader cannot block the team."""

import asyncio
import errno
import os
import select
import threading
from concurrent.futures import Future
from queue import SimpleQueue

_BATCH_DELAY_SECONDS = 0.02
_READER_CLOSED_ERRNOS = (errno.EPIPE, errno.ECONNRESET, errno.EIO, errno.EBADF)


class BackgroundWriter:
    """Writes lines to `output_fd` in batches. A pager or a paused terminal blocks only the writer's thread."""

    def __init__(self, output_fd: int) -> None:
        self._output_fd = output_fd
        self._queue: SimpleQueue[str | None] = SimpleQueue()
        """The lines to write. None marks the end."""
        self._close_requested = threading.Event()
        self._write_error: Future[OSError | None] = Future()
        self._write_error.set_running_or_notify_cancel()  # So that cancelling `close` cannot cancel the future.
        threading.Thread(target=self._write_batches, daemon=True).start()

    def write_line(self, line: str) -> None:
        self._queue.put(f"{line}\n")

    async def close(self) -> None:
        """Wait until all lines are written. Raises `OSError` if a write failed, unless the reader has closed."""
        self._queue.put(None)
        self._close_requested.set()
        error = await asyncio.wrap_future(self._write_error)
        if error:
            raise error

    def _write_batches(self) -> None:
        batch: list[str | None] = []
        write_error = None
        while None not in batch:
            batch = [self._queue.get()]
            self._close_requested.wait(_BATCH_DELAY_SECONDS)
            batch += [self._queue.get() for _ in range(self._queue.qsize())]
            try:
                self._write_all(memoryview("".join(filter(None, batch)).encode()))
            except OSError as error:
                if error.errno not in _READER_CLOSED_ERRNOS:
                    write_error = error
        self._write_error.set_result(write_error)

    def _write_all(self, data: memoryview) -> None:
        while data:
            try:
                written_bytes = os.write(self._output_fd, data)
                data = data[written_bytes:]
            except BlockingIOError:  # Another process that shares the descriptor has made it non-blocking.
                select.select([], [self._output_fd], [])
