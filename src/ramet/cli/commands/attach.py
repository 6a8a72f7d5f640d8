"""`ramet` with no subcommand, and `ramet attach`: the terminal UI on a new or an existing team."""

import asyncio
import os
from pathlib import Path
from typing import Any

import click

from ramet.api.team_lookup import TeamDirectory, find_team
from ramet.cli import console, options
from ramet.cli.app import ramet
from ramet.cli.team_arguments import TEAM_METAVAR, get_team_name, last_option
from ramet.control.team_process import TeamLauncher
from ramet.settings.search_paths import get_ramet_home
from ramet.system.logging_config import LOG_FILE_NAME, configure_logging


@click.command(context_settings=ramet.context_settings)
@click.argument("arguments", nargs=-1, metavar="[PROMPT]")
@options.image_option
@options.add_settings_options
def run_interactive(
    arguments: tuple[str, ...], image_paths: tuple[str, ...], directory: Path, **settings_options: Any
) -> int:
    """Start a new team in the terminal UI."""
    command_names = ramet.list_commands(click.get_current_context())
    if len(arguments) > 1 or any(argument in command_names for argument in arguments):
        raise click.UsageError("Put a prompt in quotes, and a command before any option.")
    prompt = arguments[0] if arguments else None
    launcher = TeamLauncher(directory, options.build_overrides(**settings_options))
    return _run_terminal_ui(launcher, None, prompt, image_paths)


@click.command("attach")
@click.argument("team_id", required=False, metavar=TEAM_METAVAR)
@last_option
@options.add_settings_options
def attach_to_team(team_id: str | None, last: bool, directory: Path, **settings_options: Any) -> int:
    """Open an existing team in the terminal UI.

    A running team continues after you quit. A stored team is opened without resuming its turns.
    """
    team_directory = find_team(get_team_name(last, team_id), directory)
    overrides = options.build_overrides(**settings_options)
    if overrides and team_directory.is_live:
        raise click.UsageError(
            f"Team {team_directory.id} is running, so its settings cannot be changed. Attach without settings options."
        )
    return _run_terminal_ui(TeamLauncher(directory, overrides), team_directory, None)


def _run_terminal_ui(
    launcher: TeamLauncher, team_directory: TeamDirectory | None, prompt: str | None, image_paths: tuple[str, ...] = ()
) -> int:
    if not all(os.isatty(fd) for fd in (0, 1, 2)) or os.environ.get("TERM") == "dumb":
        alternative = "`ramet log --follow` shows a team" if team_directory else "`ramet exec PROMPT` runs a team"
        raise click.UsageError(f"The terminal UI needs a terminal. {alternative} without one.")

    from ramet.tui.main import run_tui  # Slow to import, and `ramet --help` loads this module.

    home = get_ramet_home()
    log_path = home / LOG_FILE_NAME
    if configure_logging(os.environ, log_path):  # Records on stderr would corrupt the screen.
        console.print_warning(f"Logging to {log_path}.")
    return asyncio.run(run_tui(launcher, home, team_directory, prompt, image_paths))
