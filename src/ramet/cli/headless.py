"""Runs a team without the terminal UI, until it is idle or a signal stops it."""

import asyncio
import os
import signal
from collections.abc import Awaitable, Callable
from contextlib import suppress

from ramet.api.team import Team
from ramet.api.unmerged_work import describe_unmerged_work
from ramet.cli.progress import ProgressPrinter
from ramet.control.server import serve
from ramet.errors import Suspended
from ramet.system.signals import add_shutdown_handler

_FLUSH_TIMEOUT_SECONDS = 0.3
"""After a shutdown signal, how long to wait for a blocked reader of the output."""


async def run_headless(
    team: Team,
    start_work: Callable[[], Awaitable[None]],
    *,
    as_json: bool = False,
    timeout_seconds: float | None = None,
) -> str | signal.Signals:
    """Open `team`, call `start_work`, and run until idle. Returns the root's answer, or the signal that stopped it.

    After `timeout_seconds`, it stops the team and raises `Suspended`.
    """
    _import_aiohttp()
    task = asyncio.current_task()
    assert task
    received_signal: signal.Signals | None = None

    def cancel_run(signal_number: signal.Signals) -> None:
        nonlocal received_signal
        received_signal = signal_number
        task.cancel()

    add_shutdown_handler(cancel_run)
    printer = ProgressPrinter(as_json=as_json)
    try:
        try:
            return await _run_team(team, start_work, printer, timeout_seconds)
        finally:
            if received_signal:
                printer.print_notice(f"Stopped. {printer.resume_hint}")
            elif printer.resume_hint:  # The team was opened.
                for line in await describe_unmerged_work(team.team_directory):
                    printer.print_notice(line)
            with suppress(TimeoutError):
                await asyncio.wait_for(printer.close(), _FLUSH_TIMEOUT_SECONDS if received_signal else None)
    except asyncio.CancelledError:
        if received_signal is None:
            raise
        return received_signal


async def _run_team(
    team: Team, start_work: Callable[[], Awaitable[None]], printer: ProgressPrinter, timeout_seconds: float | None
) -> str:
    deadline = None if timeout_seconds is None else asyncio.get_running_loop().time() + timeout_seconds
    async with team, serve(team) as server:
        printer.subscribe_to_team(team)
        await start_work()
        for notice in team.take_notices():
            printer.print_notice(notice)
        if server.listen_error:
            printer.print_notice(server.listen_error)
        try:
            return await _join_until(team, deadline)
        except Suspended as error:
            raise Suspended(f"{error} {printer.resume_hint}") from None
        finally:
            printer.print_usage(team)


async def _join_until(team: Team, deadline: float | None) -> str:
    with suppress(TimeoutError):
        async with asyncio.timeout_at(deadline):
            return await team.join()
    await team.stop("The run has reached its --timeout.")
    return await team.join()


def _import_aiohttp() -> None:
    """Import aiohttp with an empty CA bundle.

    On import it loads all trusted certificates twice, for SSL contexts that ramet never uses. That would take a fifth
    of the start-up time.
    """
    original_value = os.environ.get("SSL_CERT_FILE")
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        import aiohttp  # noqa: F401
    finally:
        if original_value is None:
            del os.environ["SSL_CERT_FILE"]
        else:
            os.environ["SSL_CERT_FILE"] = original_value
