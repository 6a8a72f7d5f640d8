"""Both sides of a child process that cannot outlive ramet, and the jobs that it runs.

The child reads its job as one line of JSON from stdin, and writes reports as lines of JSON to stdout. It exits when
stdin closes, which the kernel guarantees however ramet terminates. Its other output goes to an unnamed log file.
"""

import asyncio
import fcntl
import logging
import os
import re
import select
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Literal, NoReturn, Self, TypeVar

import msgspec
from msgspec import Struct

from ramet.errors import RametError, SettingsError
from ramet.providers.local.model_sources import HubRepository, SafetensorsDirectory
from ramet.providers.protocol import AccountError, ProviderError
from ramet.text.truncation import truncate_to_line

logger = logging.getLogger(__name__)

JobT = TypeVar("JobT")
ProgressSink = Callable[[str], None]

_EXIT_TIMEOUT_SECONDS = 1.0
_LOG_TAIL_BYTES = 16_384
_ERROR_CLASS_BY_NAME = {
    error_class.__name__: error_class for error_class in (SettingsError, AccountError, ProviderError)
}
_LOG_ERROR_PATTERN = re.compile(r"^(?:[\d.]+ )?E +(.+)|^(\S+:\d+: .+)|^(\w+Error\b.*)", re.MULTILINE)
"""Matches a llama.cpp error (level `E`), a failed assertion with its source line, or a Python exception."""


class DownloadJob(Struct, frozen=True):
    """The job of `download_main`. Its result is the path of the GGUF file."""

    source: SafetensorsDirectory | HubRepository
    models_directory: str
    is_interactive: bool
    """Whether progress is shown on a terminal. Otherwise it is updated far less often."""


class ServerJob(Struct, frozen=True):
    """The job of `server_main`. Its result is the base URL of the server."""

    model_path: str
    api_key: str
    context_window: int
    max_output_tokens: int


class _ChildReport(Struct):
    kind: Literal["progress", "result", "error"]
    text: str
    error_class_name: str = ""


class ChildProcess:
    """The parent's handle on a child. The owner must call `stop_process`."""

    def __init__(self, process: asyncio.subprocess.Process, log_file: IO[bytes]) -> None:
        self._process = process
        self._log_file = log_file

    @classmethod
    async def start_module(cls, module_name: str, job: Struct, environment: Mapping[str, str]) -> Self:
        """Run `python -m module_name`, which must call `run_job`, and send it `job`."""
        log_file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `stop_process`
        try:
            # -P prevents a file in the user's repository from shadowing a library.
            # The new session keeps Ctrl-C from reaching the child, because ramet handles it.
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", module_name),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log_file,
                env=environment,
                start_new_session=True,
            )
        except BaseException:
            log_file.close()
            raise
        logger.debug("Started %s with pid %d", module_name, process.pid)
        assert process.stdin
        process.stdin.write(msgspec.json.encode(job) + b"\n")
        return cls(process, log_file)

    @property
    def is_running(self) -> bool:
        return self._process.returncode is None

    async def read_result(self, on_progress: ProgressSink) -> str | None:
        """Return the job's result, or None if the child exited first. Raise the error that it reports, if any."""
        assert self._process.stdout
        while (line := await self._process.stdout.readline()).endswith(b"\n"):
            report = msgspec.json.decode(line, type=_ChildReport)
            if report.kind == "error":
                error_class = _ERROR_CLASS_BY_NAME.get(report.error_class_name, ProviderError)
                raise error_class(report.text)
            if report.kind == "result":
                return report.text
            on_progress(report.text)
        await self._process.wait()
        return None

    def format_exit_reason(self) -> str:
        """Explain why the child exited, from its exit status and its log. Call this before `stop_process`."""
        exit_code = self._process.returncode or 0
        if exit_code == -signal.SIGKILL:
            return "it was killed, perhaps for lack of memory"
        if exit_code < 0 and exit_code != -signal.SIGABRT:
            return f"signal {-exit_code}, {signal.strsignal(-exit_code)}"
        log_fd = self._log_file.fileno()
        tail_offset = max(0, os.fstat(log_fd).st_size - _LOG_TAIL_BYTES)
        log_tail = os.pread(log_fd, _LOG_TAIL_BYTES, tail_offset).decode(errors="replace")
        # The first error is the cause. Later ones only propagate it.
        error_match = _LOG_ERROR_PATTERN.search(log_tail)
        if error_match:
            return truncate_to_line("".join(error_match.groups("")), 300)
        return "it aborted" if exit_code < 0 else f"exit code {exit_code}"

    async def stop_process(self) -> None:
        """Close the child's stdin, and kill it unless it exits within `_EXIT_TIMEOUT_SECONDS`."""
        assert self._process.stdin
        self._process.stdin.close()
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), _EXIT_TIMEOUT_SECONDS)
        finally:
            self._log_file.close()
            if self.is_running:
                with suppress(ProcessLookupError):
                    self._process.kill()
            await self._process.wait()
            logger.debug("Process %d exited with code %s", self._process.pid, self._process.returncode)


def run_job(
    job_type: type[JobT], execute_job: Callable[[JobT, ProgressSink], str], install_exit_handler: Callable[[], None]
) -> NoReturn:
    """The child's main function: call `execute_job(job, send_progress)`, report the outcome, and block.

    `install_exit_handler` is `install_graceful_exit` or `install_immediate_exit`.
    """
    # Libraries print to stdout, so it is redirected to the log, and reports use a duplicate of it.
    report_stream = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)

    def send_report(report: _ChildReport) -> None:
        report_stream.write(msgspec.json.encode(report) + b"\n")
        report_stream.flush()

    job = msgspec.json.decode(sys.stdin.buffer.readline(), type=job_type)
    install_exit_handler()
    try:
        result = execute_job(job, lambda text: send_report(_ChildReport("progress", text)))
        send_report(_ChildReport("result", result))
    except RametError as error:
        send_report(_ChildReport("error", truncate_to_line(str(error), 1000), type(error).__name__))
    while True:
        signal.pause()


def install_graceful_exit() -> None:
    """When stdin closes, raise `SystemExit` in the calling thread, so that the job can delete its partial files."""
    main_thread_id = threading.get_ident()

    def exit_on_stdin_close() -> None:
        with suppress(OSError):
            os.read(0, 1)
        signal.pthread_kill(main_thread_id, signal.SIGTERM)
        time.sleep(_EXIT_TIMEOUT_SECONDS)
        os._exit(1)

    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=exit_on_stdin_close, daemon=True).start()


def install_immediate_exit() -> None:
    """When stdin closes, exit without running Python code, because llama.cpp holds the GIL while it loads a model."""
    # Deferred, because only the server's process needs it.
    import ctypes

    libc = ctypes.CDLL(None)
    libc.signal(signal.SIGIO, libc._exit)
    fcntl.fcntl(0, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(0, fcntl.F_SETFL, fcntl.fcntl(0, fcntl.F_GETFL) | os.O_ASYNC)
    # No SIGIO is sent if stdin was closed before `O_ASYNC` was set.
    readable_fds, _, _ = select.select([0], [], [], 0)
    if readable_fds:
        os._exit(1)
