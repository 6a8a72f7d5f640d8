"""The entry point of the process that `team_process` starts: it serves one team until its stdin is closed."""

import asyncio
import gc
import pickle
import socket
import sys
from collections.abc import Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from typing import Any

import uvloop

from ramet.api.team import Team
from ramet.control import messages
from ramet.control.server import serve
from ramet.control.switchboard import Switchboard
from ramet.errors import RametError
from ramet.events.types import Event, RunEnded, TurnStarted
from ramet.settings.search_paths import get_ramet_home
from ramet.system.logging_config import LOG_FILE_NAME, configure_logging
from ramet.system.signals import add_shutdown_handler

_STDIN_FD = 0


def main(connection_fd: int) -> None:
    gc.set_threshold(150_000, 10, 10)  # The same thresholds as in `ramet.cli.main`.
    connection = socket.socket(fileno=connection_fd)
    connection.set_inheritable(False)  # Any process with this descriptor can answer approval requests.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(encoding="utf-8", errors="replace")  # type: ignore[union-attr]
    sys.stderr.isatty = lambda: True  # type: ignore[method-assign]  # The parent can display a progress bar.
    team_arguments = pickle.load(sys.stdin.buffer)
    environ = team_arguments["environ"]
    configure_logging(environ, get_ramet_home(environ) / LOG_FILE_NAME)  # The parent displays stderr to the user.
    uvloop.run(_run_until_shutdown(serve_team(team_arguments, connection, _print_notice)))
    gc.freeze()


async def serve_team(
    team_arguments: Mapping[str, Any], connection: socket.socket, on_notice: Callable[[str], None]
) -> None:
    """Open `Team(**team_arguments)`, and serve it on `connection` and on its control socket until cancelled."""
    switchboard = Switchboard(waits_for_client=True)
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    async with AsyncExitStack() as stack:
        stack.enter_context(closing(writer))
        try:
            team = await stack.enter_async_context(Team(**team_arguments, approve=switchboard.approve))
        except (RametError, OSError) as error:
            writer.write(messages.encode_frame(messages.CommandFailed.from_error(error)))
            return
        server = await stack.enter_async_context(serve(team, switchboard))
        for notice in team.take_notices():
            on_notice(notice)
        if server.listen_error:
            on_notice(server.listen_error)
        stack.callback(team.subscribe(partial(_forward_notices, team, on_notice)))
        writer.write(messages.encode_frame(messages.TeamReady(str(team.team_directory.path))))
        server.accept_client(reader, writer)
        await asyncio.Event().wait()


def _forward_notices(team: Team, on_notice: Callable[[str], None], event: Event) -> None:
    """Instructions and roles are loaded on first use, so their notices can appear after start-up."""
    if isinstance(event, TurnStarted | RunEnded):
        for notice in team.take_notices():
            on_notice(notice)


def _print_notice(notice: str) -> None:
    with suppress(BrokenPipeError):
        print(notice, flush=True)


async def _run_until_shutdown(coroutine: Coroutine[None, None, None]) -> None:
    """Run `coroutine`, and cancel it at EOF on stdin or on a shutdown signal."""
    loop = asyncio.get_running_loop()
    task = asyncio.create_task(coroutine)

    def request_shutdown() -> None:
        loop.remove_reader(_STDIN_FD)
        if not task.cancelling():  # A second cancellation would interrupt the clean-up.
            task.cancel()

    loop.add_reader(_STDIN_FD, request_shutdown)
    add_shutdown_handler(lambda _: request_shutdown())
    with suppress(asyncio.CancelledError):
        await task
