"""Runs a team in a child process, so that its load cannot delay the process that displays it."""

import asyncio
import codecs
import logging
import os
import pickle
import socket
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, cast

from ramet.api.team_lookup import TeamDirectory
from ramet.control import messages
from ramet.control.client import RemoteTeam, TeamNotRunningError
from ramet.events.projection import CostFunction
from ramet.providers.pricing import PriceTable
from ramet.settings.config import load_config
from ramet.settings.validation import COMMAND_LINE

logger = logging.getLogger(__name__)

_CHILD_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[2:]; from ramet.control.team_process_main import main; main(int(sys.argv[1]))"
)
"""The child uses its parent's `sys.path`, so it never imports from the project in its working directory."""

_STDIN_FD = 0
_STDERR_FD = 2


class ChildOutputCallbacks(NamedTuple):
    """The receivers of the child process's output."""

    on_notice: Callable[[str], None]
    """Receives each notice for the user, as one line."""
    on_stderr: Callable[[str], None]
    """Receives standard error in chunks, which need not be complete lines."""


TeamRunner = Callable[[Mapping[str, Any], socket.socket, ChildOutputCallbacks], AbstractAsyncContextManager[None]]
"""Runs `team_process_main.serve_team` with the arguments of `Team` and a connection, until its block ends."""


@asynccontextmanager
async def run_in_child_process(
    team_arguments: Mapping[str, Any], connection: socket.socket, callbacks: ChildOutputCallbacks
) -> AsyncIterator[None]:
    """The default `TeamRunner`. The child closes the team at EOF on its stdin, so also if this process is killed."""
    command = (sys.executable, "-P", "-c", _CHILD_SCRIPT, str(connection.fileno()), *sys.path)
    with connection:
        process, protocol = await asyncio.get_running_loop().subprocess_exec(
            lambda: _ChildOutputProtocol(callbacks),
            *command,
            pass_fds=[connection.fileno()],
            start_new_session=True,  # Detach the team from the terminal and its signals.
        )
    logger.debug("Started the team process %d", process.get_pid())
    child_stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(_STDIN_FD))
    try:
        child_stdin.write(pickle.dumps(team_arguments))
        yield
    finally:
        child_stdin.close()
        await protocol.exit_event.wait()
        process.close()


@dataclass(frozen=True)
class TeamLauncher:
    """Opens teams in a child process.

    `settings` and `environ` can contain API keys, so they are omitted from the repr, which Textual prints on a crash.
    """

    directory: Path
    settings: Mapping[str, object] = field(default_factory=dict, repr=False)
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ, repr=False)
    team_arguments: Mapping[str, Any] = field(default_factory=dict)
    """Additional keyword arguments for `Team`."""
    runner: TeamRunner = run_in_child_process

    @asynccontextmanager
    async def open_team(
        self, team_directory: TeamDirectory | None, callbacks: ChildOutputCallbacks
    ) -> AsyncIterator[RemoteTeam]:
        """Open the stored team in `team_directory`, or a new team. Exiting the block suspends and closes it.

        The connection is a socket pair, which works even if the team's directory cannot contain a socket.
        """
        team_arguments = {
            "directory": self.directory,
            "settings": self.settings,
            "settings_source": COMMAND_LINE,
            "environ": dict(self.environ),
            "resume": team_directory.id if team_directory else None,
            **self.team_arguments,
        }
        parent_socket, child_socket = socket.socketpair()
        async with AsyncExitStack() as stack:
            reader, writer = await asyncio.open_unix_connection(sock=parent_socket)
            stack.callback(writer.transport.abort)
            await stack.enter_async_context(self.runner(team_arguments, child_socket, callbacks))
            try:
                message = await messages.read_frame(reader, messages.TeamReady | messages.CommandFailed)
                if isinstance(message, messages.CommandFailed):
                    raise message.to_error()
                team = RemoteTeam(TeamDirectory(Path(message.team_directory)), self.environ, streams=(reader, writer))
                await stack.enter_async_context(team)
            except messages.CONNECTION_ERRORS:
                raise TeamNotRunningError("The team's process exited during start-up.") from None
            yield team

    def load_cost_function(self, team: RemoteTeam) -> CostFunction:
        """Return the cost function that `team` itself uses, given that this launcher opened it."""
        config = load_config(team.stored_team.directory, self.settings, self.environ)
        return PriceTable(config.settings, config.home).compute_cost


class _ChildOutputProtocol(asyncio.SubprocessProtocol):
    """Passes the child's stdout lines to `on_notice` and its stderr to `on_stderr`, and reports an abnormal exit."""

    def __init__(self, callbacks: ChildOutputCallbacks) -> None:
        self.exit_event = asyncio.Event()
        self._callbacks = callbacks
        self._stderr_decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial_line = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._process = cast(asyncio.SubprocessTransport, transport)

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDERR_FD:
            self._callbacks.on_stderr(self._stderr_decoder.decode(data))
            return
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            self._callbacks.on_notice(line.decode(errors="replace"))

    def process_exited(self) -> None:
        return_code = self._process.get_returncode() or 0
        logger.debug("The team process %d exited with code %d", self._process.get_pid(), return_code)
        if return_code < 0:
            self._callbacks.on_notice(f"The team's process was killed by signal {-return_code}.")
        elif return_code > 0:
            self._callbacks.on_notice(f"The team's process failed with exit code {return_code}.")
        self.exit_event.set()
