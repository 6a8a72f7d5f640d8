"""The process of an MCP server that uses the stdio transport.

It runs under a supervisor without confinement. Unlike the SDK's launcher, the supervisor kills all descendants of the
server when the server stops, and also when ramet is killed.
"""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

from ramet.errors import Refused
from ramet.sandbox.backends.base import ConfinementSpec
from ramet.sandbox.job import Job
from ramet.sandbox.piped_process import PipedProcess
from ramet.sandbox.supervisor_client import SupervisorClient
from ramet.settings.mcp_servers import McpServerSettings

logger = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 64 * 1024 * 1024
_INHERITED_VARIABLES = ("HOME", "LANG", "LC_ALL", "LOGNAME", "PATH", "SHELL", "TERM", "TMPDIR", "TZ", "USER")
_STDERR_TAIL_BYTES = 16 * 1024
_EXIT_TIMEOUT_SECONDS = 0.5
"""How long a server has to exit after its stdin is closed."""


class StdioServerProcess:
    """One run of a server's `command`, with only the environment variables that its settings select."""

    def __init__(self, settings: McpServerSettings, directory: Path, environ: Mapping[str, str]) -> None:
        self._process = PipedProcess(MAX_MESSAGE_BYTES)
        self.stdout = self._process.stdout
        self.stderr_tail = b""
        self.exit_code: int | None = None
        """Set only if the server exited before ramet killed it."""
        self._settings = settings
        self._working_directory = Path(settings.cwd or directory)
        inherited = {name: environ[name] for name in (*_INHERITED_VARIABLES, *settings.env_vars) if name in environ}
        self._environment = inherited | settings.env

    def write(self, data: bytes) -> None:
        """Buffer `data` for the server's stdin. It does not block if the server has stopped reading."""
        if not self._process.stdin.is_closing():
            self._process.stdin.write(data)

    @asynccontextmanager
    async def run(self) -> AsyncIterator[None]:
        """Start the server, and stop it and its descendants on exit. Raises `Refused` or `OSError` if it cannot run."""
        argv = [self._resolve_executable(), *self._settings.args]
        async with AsyncExitStack() as stack:
            supervisor = SupervisorClient(ConfinementSpec(), self._environment)

            def launch_job(stream_fds: Sequence[int], add_notice: Callable[[str], None]) -> Job:
                job = Job(stream_fds, add_notice)
                job_task = asyncio.create_task(self._run_job(supervisor, job, argv))
                stack.push_async_callback(self._stop_job, supervisor, job, job_task)
                stack.callback(asyncio.create_task(_kill_descendants_after_exit(job)).cancel)
                return job

            stack.callback(asyncio.create_task(self._read_stderr()).cancel)
            await self._process.start(launch_job)
            stack.callback(self._close_stdin)
            yield

    def _resolve_executable(self) -> str:
        command = self._settings.command or ""
        if command.startswith("~/"):
            command = self._environment.get("HOME", "~") + command[1:]
        if not self._working_directory.is_dir():
            raise Refused(f"its cwd, {self._working_directory}, is not a directory")
        if "/" in command:
            return str(self._working_directory / command)
        executable = shutil.which(command, path=self._environment.get("PATH", os.defpath))
        if not executable:
            raise Refused(f"there is no command {command!r} on the PATH")
        return executable

    async def _run_job(self, supervisor: SupervisorClient, job: Job, argv: list[str]) -> None:
        try:
            await supervisor.run_job(job, argv, self._environment, self._working_directory, None)
        except (OSError, Refused) as error:
            job.set_start_error(Refused(str(error)))
        finally:
            job.mark_ended()

    async def _read_stderr(self) -> None:
        while chunk := await self._process.stderr.read(_STDERR_TAIL_BYTES):
            self.stderr_tail = (self.stderr_tail + chunk)[-_STDERR_TAIL_BYTES:]

    async def _stop_job(self, supervisor: SupervisorClient, job: Job, job_task: asyncio.Task[None]) -> None:
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(job.exited.wait(), _EXIT_TIMEOUT_SECONDS)
                self.exit_code = job.exit_code
            logger.debug("Stopping an MCP server process (exit code before the kill: %s)", self.exit_code)
            job.kill()
            await asyncio.wait([job_task], timeout=_EXIT_TIMEOUT_SECONDS)
        finally:
            self._process.close()
            supervisor.close()
            await supervisor.wait_closed()
            await job_task

    def _close_stdin(self) -> None:
        if not self._process.stdin.is_closing():
            self._process.stdin.transport.abort()


async def _kill_descendants_after_exit(job: Job) -> None:
    """A surviving descendant would hold the server's stdout open, and the reader would never see end of file."""
    await job.exited.wait()
    job.kill()
