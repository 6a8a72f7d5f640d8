"""Runs one agent's commands in the sandbox, under the observation of a change detector."""

import asyncio
import itertools
import logging
import os
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from ramet.changes.detection.base import CommandRecording
from ramet.changes.detection.read_observer import ReadObserver
from ramet.changes.detection.recorder import CommandRecorder
from ramet.errors import Refused
from ramet.sandbox.host_approvals import HostApprovals
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.text.encoding import replace_lone_surrogates, validate_text
from ramet.text.truncation import truncate_to_line
from ramet.workspace.command_result import CommandExit, CommandResult, ShellStatus
from ramet.workspace.overflow_files import OverflowFiles
from ramet.workspace.shell_session import ShellSession
from ramet.worktrees.manager import WorktreeManager

logger = logging.getLogger(__name__)

MAX_COMMAND_CHARS = 1_000_000
MAX_SESSIONS = 64

_MAX_NOTICES = 30
_MAX_ARGUMENT_CHARS = 30_000
"""Linux limits one argument to 128 KiB, and a character takes up to four bytes."""
_OUTPUT_FILTER_PATTERN = re.compile(r"\|\s*(tail|head|tee)\b")
"""Such a pipeline hides the exit code of its first command."""
_CTRL_C = "\x03"


class _ObservedSession(NamedTuple):
    session: ShellSession
    recording: CommandRecording | None
    reads: ReadObserver


class Shell:
    """A command that is still running when its call returns continues as a session, which `write_stdin` addresses."""

    def __init__(
        self,
        agent: str,
        directory: Path,
        permissions: Permissions,
        *,
        sandbox: Sandbox,
        recorder: CommandRecorder,
        worktrees: WorktreeManager,
    ) -> None:
        self.host_approvals = HostApprovals()
        self.report_exit: Callable[[CommandExit], None] = lambda command_exit: None
        """Receives the exit of each command for which no call is waiting."""
        self._agent = agent
        self._directory = directory
        self._permissions = permissions
        self._sandbox = sandbox
        self._overflow_files = OverflowFiles(sandbox.config.shared_directory, lambda: sandbox.secrets.redactor)
        self._recorder = recorder
        self._worktrees = worktrees
        self._sessions: dict[int, _ObservedSession] = {}
        self._awaited_ids: set[int] = set()
        """The sessions for which a call is waiting."""
        self._exit_watchers: dict[int, asyncio.Task[None]] = {}
        # The first id is random, so that an id in the history of a resumed agent does not match a new session.
        self._session_ids = itertools.count(1000 + int.from_bytes(os.urandom(2)))
        self._kill_count = 0
        self._pending_notices: dict[str, None] = {}

    @property
    def running_commands(self) -> dict[int, str]:
        """The command line of each running session, by session id."""
        return {
            session_id: session.command for session_id, (session, *_) in self._sessions.items() if session.is_running
        }

    @property
    def status(self) -> ShellStatus:
        return ShellStatus(self.running_commands, frozenset(self._exit_watchers))

    @property
    def is_awaited(self) -> bool:
        """Whether a call is waiting for a command."""
        return bool(self._awaited_ids)

    async def run_command(
        self,
        command: str,
        *,
        workdir: str | None = None,
        tty: bool = False,
        yield_seconds: float | None = 10,
        max_chars: int = 40_000,
        unconfined: bool = False,
    ) -> CommandResult:
        """Run `command` in bash, and return when it exits or after `yield_seconds`.

        An `unconfined` command runs outside the sandbox, with all variables but provider keys. Cancelling the call
        kills the command. Raises `Refused` if the command cannot start.
        """
        initial_kill_count = self._kill_count
        await self._worktrees.restore_directory(self._directory)
        policy = replace(self._policy, mode="danger-full-access") if unconfined else self._policy
        command = _validate_command(command)
        working_directory = _resolve_working_directory(policy, workdir)
        self._sandbox.secrets.scan_named_files(command, working_directory)
        await self._sandbox.secrets.scan_project(self._directory)
        self._sandbox.secrets.check_no_marks(command)
        reads = ReadObserver(self._recorder.tracker, self._agent, self._policy, working_directory)
        reads.record_input(command)
        recording = await self._recorder.begin_recording(self._agent, command, self._policy, unconfined)
        try:
            session = self._start_session(command, working_directory, policy, tty, is_approved=unconfined)
        except Refused:
            if recording:
                await self._recorder.end_recording(recording)
            raise
        if recording:
            self._recorder.attach_job(recording, session.job)
        if self._kill_count != initial_kill_count:  # `kill_commands` was called before the job existed.
            session.job.kill()
        session.job.host_approvals = self.host_approvals
        session_id = next(self._session_ids)
        observed_session = _ObservedSession(session, recording, reads)
        self._sessions[session_id] = observed_session
        logger.debug("%s started session %d: tty=%s unconfined=%s", self._agent, session_id, tty, unconfined)
        try:
            await session.job.wait_until_started()
            result = await self._wait_for_result(session_id, observed_session, yield_seconds, max_chars)
        except BaseException:
            session.job.kill()
            self._sessions.pop(session_id, None)
            raise
        if result.exit_code is None:
            self._exit_watchers[session_id] = asyncio.create_task(self._watch_exit(session_id, session))
        return result

    async def write_stdin(
        self, session_id: int, chars: str = "", *, yield_seconds: float, max_chars: int = 40_000
    ) -> CommandResult:
        """Type `chars`, which may be empty, into a session. Return its new output on exit or after `yield_seconds`."""
        deadline = time.monotonic() + yield_seconds
        observed_session = self._get_session(session_id)
        self._sandbox.secrets.scan_named_files(chars, self._directory)
        self._sandbox.secrets.check_no_marks(chars)
        observed_session.reads.record_input(chars)
        if chars and not observed_session.session.job.ended.is_set():
            await self._send_input(observed_session.session, chars, yield_seconds)
        return await self._wait_for_result(session_id, observed_session, max(deadline - time.monotonic(), 0), max_chars)

    async def wait_for_activity(
        self, session_id: int, wait_for_interruption: Callable[[], Awaitable[None]], *, max_chars: int
    ) -> CommandResult:
        """Return a session's new output once it exits or has output, or once `wait_for_interruption` returns."""
        observed_session = self._get_session(session_id)
        session = observed_session.session
        self._awaited_ids.add(session_id)
        try:
            await _wait_for_first(session.wait_for_exit(None), session.wait_for_output(), wait_for_interruption())
        finally:
            self._awaited_ids.discard(session_id)
        return await self._wait_for_result(session_id, observed_session, 0, max_chars)

    def kill_commands(self) -> None:
        """Begin to kill every command and its descendants, without waiting. The shell remains usable."""
        self._kill_count += 1
        for observed_session in self._sessions.values():
            observed_session.session.job.kill()
        while self._exit_watchers:
            _, watcher = self._exit_watchers.popitem()
            watcher.cancel()

    @cached_property
    def _policy(self) -> SandboxPolicy:
        """Built on first use, because the directory may be in a worktree that must be restored first."""
        return self._sandbox.build_policy(self._directory, self._permissions)

    @cached_property
    def _extra_variables(self) -> Mapping[str, str]:
        return self._worktrees.get_command_variables(self._directory)

    def _get_session(self, session_id: int) -> _ObservedSession:
        if session_id not in self._sessions:
            raise Refused(f"There is no session {session_id}. {self._format_running_sessions()}")
        return self._sessions[session_id]

    async def _watch_exit(self, session_id: int, session: ShellSession) -> None:
        """Report the command's exit, unless it was killed or the result of a call reports it."""
        await session.job.exited.wait()
        await session.wait_for_exit(0)
        del self._exit_watchers[session_id]
        if not (session.is_exit_reported or session.job.is_killed or session_id in self._awaited_ids):
            self.report_exit(CommandExit(self._agent, session.command, session_id, session.job.exit_code))

    def _start_session(
        self, command: str, working_directory: Path, policy: SandboxPolicy, has_tty: bool, *, is_approved: bool
    ) -> ShellSession:
        self._enforce_session_limit()
        launcher = self._sandbox.launcher
        approved_variables = launcher.approved_variables if is_approved else {}
        launch_job = partial(
            launcher.launch_job,
            _build_bash_argv(launcher.bash_path, command),
            policy,
            working_directory,
            add_notice=self._add_notice,
            variables={**approved_variables, **self._extra_variables},
        )
        try:
            return ShellSession(command, has_tty, launch_job, self._sandbox.secrets.redactor)
        except OSError as error:
            raise Refused(f"The command could not be started: {error.strerror}.") from error

    def _enforce_session_limit(self) -> None:
        """At the limit, discard the oldest ended session whose output was never collected."""
        if len(self._sessions) < MAX_SESSIONS:
            return
        running_commands = self.running_commands
        if len(running_commands) >= MAX_SESSIONS:
            raise Refused(f"{MAX_SESSIONS} commands are running, which is the limit. End one with Ctrl-C (\\u0003).")
        ended_id = next(session_id for session_id in self._sessions if session_id not in running_commands)
        del self._sessions[ended_id]

    async def _send_input(self, session: ShellSession, chars: str, timeout_seconds: float) -> None:
        # Background jobs ignore the SIGINT that a terminal sends for Ctrl-C.
        if _CTRL_C in chars and (not session.has_tty or session.job.exited.is_set()):
            session.job.kill()
            await session.job.ended.wait()
            return
        if not session.has_tty:
            raise Refused("This session takes no input but Ctrl-C (\\u0003), which ends it. To type, run it with tty.")
        unwritten_bytes = await session.write_input(replace_lone_surrogates(chars).encode(), timeout_seconds)
        if unwritten_bytes:
            self._add_notice(
                f"The command is not reading its input, so the last {unwritten_bytes:,} bytes were not typed."
            )

    def _format_running_sessions(self) -> str:
        entries = [
            f"{session_id} ({truncate_to_line(command, 40)})" for session_id, command in self.running_commands.items()
        ]
        return f"Running: {', '.join(entries)}." if entries else "None is running."

    def _add_notice(self, notice: str) -> None:
        if len(self._pending_notices) < _MAX_NOTICES:
            self._pending_notices[notice] = None

    async def _wait_for_result(
        self, session_id: int, observed_session: _ObservedSession, timeout_seconds: float | None, max_chars: int
    ) -> CommandResult:
        session, recording, reads = observed_session
        self._awaited_ids.add(session_id)
        try:
            await session.wait_for_exit(timeout_seconds)
            await self._sandbox.secrets.scan_project(self._directory)  # The command may have created a `.env` file.
            if recording and not session.job.ended.is_set():
                await recording.record_progress()
                await self._recorder.tracker.record_observations_in_batches()
        finally:
            self._awaited_ids.discard(session_id)
        result = self._collect_result(session_id, session, max_chars)
        reads.record_output(result.text)
        return result

    def _collect_result(self, session_id: int, session: ShellSession, max_chars: int) -> CommandResult:
        job = session.job
        has_ended = job.ended.is_set()
        if has_ended:
            logger.debug("Session %d of %s ended: exit_code=%s", session_id, self._agent, job.exit_code)
            self._sessions.pop(session_id, None)
        else:
            job.check_protected_paths()
        notices = list(self._pending_notices)
        self._pending_notices.clear()
        if job.exited.is_set() and not has_ended:
            notices.append(
                f"The command exited with code {job.exit_code}, and what it started in the background goes on as "
                f"session {session_id}. Ctrl-C (\\u0003) in that session ends it."
            )
        output = session.take_output(max_chars, lambda text: notices.append(self._save_output(text)))
        if job.exit_code or _OUTPUT_FILTER_PATTERN.search(session.command):
            notices += filter(None, [job.find_hint(output)])
        return CommandResult(output, job.exit_code, None if has_ended else session_id, tuple(notices))

    def _save_output(self, text: str) -> str:
        """Write `text` to an overflow file, and return a notice with its path."""
        try:
            return f"The output is truncated. Read the rest in {self._overflow_files.write_text(text)}"
        except OSError as error:
            return f"The output is truncated, and could not be saved: {error.strerror}."


async def _wait_for_first(*awaitables: Awaitable[None]) -> None:
    """Wait until one of `awaitables` returns or raises, and cancel the others."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        finished_tasks, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    for task in finished_tasks:
        task.result()


def _validate_command(command: str) -> str:
    if "\0" in command:
        raise Refused("The command has a NUL character, which bash does not accept. Write it as printf '\\0'.")
    return validate_text(command, "command", MAX_COMMAND_CHARS)


def _build_bash_argv(bash_path: str, command: str) -> Sequence[str]:
    # Without --norc, bash reads ~/.bashrc whenever it infers that sshd started it.
    if len(command) <= _MAX_ARGUMENT_CHARS:
        return [bash_path, "--norc", "-c", command, "bash"]
    # A longer command is passed in several positional parameters, which bash concatenates, clears and evaluates.
    chunks = [command[start : start + _MAX_ARGUMENT_CHARS] for start in range(0, len(command), _MAX_ARGUMENT_CHARS)]
    concatenation = "".join(f"${{{index}}}" for index in range(1, len(chunks) + 1))
    return [bash_path, "--norc", "-c", f'eval "set --; {concatenation}"', "bash", *chunks]


def _resolve_working_directory(policy: SandboxPolicy, workdir: str | None) -> Path:
    path = policy.check_read(Path(workdir or policy.directory))
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long.)
        name = truncate_to_line(str(workdir or path), 200)
        raise Refused(f"The working directory {name} does not exist, or is not a directory.")
    return path
