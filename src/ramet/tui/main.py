"""Start-up and shutdown of the terminal UI."""

import asyncio
import gc
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from ramet.api.team_lookup import TeamDirectory
from ramet.api.unmerged_work import describe_unmerged_work
from ramet.control.team_process import TeamLauncher
from ramet.images.loading import load_images
from ramet.system.signals import add_shutdown_handler, restore_default_handlers
from ramet.text.encoding import escape_control_characters
from ramet.tui.team_session import TeamSession

_SLOW_SHUTDOWN_SECONDS = 1


async def run_tui(
    launcher: TeamLauncher,
    home: Path,
    team_directory: TeamDirectory | None,
    initial_prompt: str | None,
    image_paths: Sequence[str] = (),
) -> int:
    """Run the UI on the team in `team_directory`, or on a new team for None, and return the exit code.

    The team is opened before the alternate screen, so an error in opening it is printed on the normal one.
    """
    loop = asyncio.get_running_loop()
    # Textual is slow to import, so a thread imports it while the team's process starts.
    app_import = loop.run_in_executor(None, import_module, "ramet.tui.app")
    images = await load_images(image_paths)
    session = await TeamSession.open_team(launcher, team_directory)
    session.attach_images(images)
    app_module = await app_import
    app = app_module.RametApp(session, home, initial_prompt)
    add_shutdown_handler(lambda signal_number: app.exit(return_code=128 + signal_number))
    # A garbage collection delays the next key, so many short collections are better than a few long ones.
    gc.freeze()
    gc.set_threshold(2000, 2, 5000)
    try:
        await app.run_async()
    finally:
        slow_shutdown_timer = loop.call_later(_SLOW_SHUTDOWN_SECONDS, _handle_slow_shutdown)
        await app.main_screen.close_session()
        slow_shutdown_timer.cancel()
    if app.return_code != 128 + signal.SIGHUP:
        for line in await _format_exit_lines(app.main_screen.session):
            print(escape_control_characters(line), file=sys.stderr)
    return app.return_code or 0


def _handle_slow_shutdown() -> None:
    """Let a signal end this process. The team's process has been told to stop, and can finish without it."""
    restore_default_handlers()
    with suppress(OSError):  # The terminal may have been closed.
        print("Waiting for the team to stop. Press ctrl+c to exit without waiting.", file=sys.stderr)


async def _format_exit_lines(session: TeamSession) -> list[str]:
    lines = list(session.stderr.lines)
    team_directory = session.saved_directory
    if team_directory is not None:
        if not team_directory.is_live:
            lines += await describe_unmerged_work(team_directory)
        state = "is still running" if team_directory.is_live else "is saved"
        lines.append(f"The team {state}. Reopen it with `ramet attach {team_directory.id[:8]}`.")
    return lines
