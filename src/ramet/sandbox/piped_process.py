"""A job whose standard streams are pipes to the caller."""

import asyncio
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Self

from ramet.sandbox.job import Job, NoticeCallback


class PipedProcess:
    """Exposes a job's streams as asyncio streams. After `start`, use it in `async with` or call `close`."""

    stdin: asyncio.StreamWriter
    _job: Job

    def __init__(self, max_line_bytes: int) -> None:
        self.stdout = asyncio.StreamReader(max_line_bytes)
        self.stderr = asyncio.StreamReader(max_line_bytes)
        self.notices: list[str] = []
        """The job's notices, such as reverted changes to protected paths."""
        self._transports: list[asyncio.BaseTransport] = []

    async def start(self, launch_job: Callable[[Sequence[int], NoticeCallback], Job]) -> None:
        """Create the pipes, pass their child ends to `launch_job`, and wait until the job has started."""
        loop = asyncio.get_running_loop()
        child_stdin_fd, parent_stdin_fd = os.pipe()
        parent_stdout_fd, child_stdout_fd = os.pipe()
        parent_stderr_fd, child_stderr_fd = os.pipe()
        stdin_pipe = os.fdopen(parent_stdin_fd, "wb", 0)
        stdout_pipe = os.fdopen(parent_stdout_fd, "rb", 0)
        stderr_pipe = os.fdopen(parent_stderr_fd, "rb", 0)
        self._job = launch_job((child_stdin_fd, child_stdout_fd, child_stderr_fd), self.notices.append)
        try:
            stdin_protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
            write_transport, _ = await loop.connect_write_pipe(lambda: stdin_protocol, stdin_pipe)
            self.stdin = asyncio.StreamWriter(write_transport, stdin_protocol, None, loop)
            self._transports.append(write_transport)
            for pipe, reader in ((stdout_pipe, self.stdout), (stderr_pipe, self.stderr)):
                read_transport, _ = await loop.connect_read_pipe(partial(asyncio.StreamReaderProtocol, reader), pipe)
                self._transports.append(read_transport)
            await self._job.wait_until_started()
        except BaseException:
            # A transport closes its own pipe. The pipes that have no transport yet are closed here.
            for pipe in (stdin_pipe, stdout_pipe, stderr_pipe)[len(self._transports) :]:
                pipe.close()
            self.close()
            raise

    @property
    def returncode(self) -> int | None:
        """The exit code, or 128 + N if signal N killed the process. `None` while it runs."""
        return self._job.exit_code

    async def wait(self) -> int:
        """Wait until the process and all of its descendants have exited, and return the exit code."""
        await self._job.ended.wait()
        assert self._job.exit_code is not None
        return self._job.exit_code

    def kill(self) -> None:
        """Begin to terminate the process and its descendants. Their buffered output stays readable."""
        self._job.kill()

    def close(self) -> None:
        """Kill the process and close the pipes."""
        self.kill()
        for transport in self._transports:
            transport.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
        await self.wait()
