"""`ramet mcp`: serves a team to an MCP host."""

import asyncio
import signal
from pathlib import Path
from typing import Any

import click
import uvloop

from ramet.cli import options
from ramet.errors import require_extra
from ramet.mcp_server.team_session import McpServerOptions, TeamSessionManager
from ramet.system.signals import add_shutdown_handler, exit_with_signal

_MAX_WAIT_LIMIT_SECONDS = 86_400


@click.command("mcp")
@options.add_settings_options
@click.option("--team", "team_name", metavar="NAME", help="Bind the team to NAME, for any host, instead of this host.")
@click.option("--new", "starts_new_team", is_flag=True, help="Start a new team instead of resuming the previous one.")
@click.option(
    "--max-wait",
    "max_wait_seconds",
    type=click.FloatRange(0, _MAX_WAIT_LIMIT_SECONDS, min_open=True),
    default=50,
    metavar="SECONDS",
    help="The maximum duration of one wait_agent call (default 50). Keep it below the host's timeout.",
)
def run_mcp_server(
    directory: Path, team_name: str | None, starts_new_team: bool, max_wait_seconds: float, **settings_options: Any
) -> None:
    """Serve the six team tools to an MCP host over stdio.

    The host acts as /root and receives its mail in the tool results. When it reconnects, its team is resumed.
    """
    require_extra("MCP", "mcp", "mcp")
    overrides = options.build_overrides(**settings_options)
    uvloop.run(_serve_host(McpServerOptions(directory, overrides, team_name, starts_new_team, max_wait_seconds)))


async def _serve_host(server_options: McpServerOptions) -> None:
    """Serve until EOF on stdin or a shutdown signal, and then close the team."""
    from ramet.mcp_server.server import McpRequestHandler  # It imports the optional MCP SDK.

    session_manager = TeamSessionManager(server_options)
    shutdown_signal: asyncio.Future[signal.Signals] = asyncio.get_running_loop().create_future()
    add_shutdown_handler(shutdown_signal.set_result)
    server_task = asyncio.create_task(McpRequestHandler(server_options, session_manager).serve_stdio())
    outcomes: list[asyncio.Future[Any]] = [server_task, shutdown_signal]
    await asyncio.wait(outcomes, return_when=asyncio.FIRST_COMPLETED)
    await session_manager.close()
    if not server_task.done():
        # The SDK reads stdin in a thread, which would prevent a normal exit.
        exit_with_signal(shutdown_signal.result())
    try:
        await server_task
    except* BrokenPipeError:
        pass  # The host has exited.
