"""`ramet rm`: deletes one team, or the teams that have not been used for some time."""

import asyncio
import time
from pathlib import Path

import click

from ramet.api.stored_team import remove_team
from ramet.api.team_lookup import TeamDirectory, find_team, list_teams
from ramet.cli import console, options
from ramet.cli.durations import DurationType
from ramet.cli.team_arguments import complete_team_id, get_team_name, last_option
from ramet.errors import Refused, TeamLockedError


@click.command("rm")
@click.argument(
    "team_id", required=False, metavar="(--last | ID | --older-than DURATION)", shell_complete=complete_team_id
)
@last_option
@options.directory_option
@click.option("--force", is_flag=True, help="Delete the team even if a worktree contains unmerged work.")
@click.option(
    "--older-than", "age_seconds", type=DurationType(), help="Delete the teams unused for this long, as in 30d."
)
@click.option("--all", "all_directories", is_flag=True, help="With --older-than, include the teams of all directories.")
def delete_teams(
    team_id: str | None, last: bool, directory: Path, force: bool, age_seconds: float | None, all_directories: bool
) -> None:
    """Delete a team's stored data and worktrees.

    Its changes to your files are preserved. --older-than skips running teams, and those with unmerged work.
    """
    if age_seconds is None:
        if all_directories:
            raise click.UsageError("--all needs --older-than.")
        _delete_team(find_team(get_team_name(last, team_id), directory), force=force)
    elif team_id or last or force:
        raise click.UsageError("--older-than cannot be combined with an id, --last or --force.")
    else:
        _delete_old_teams(list_teams(None if all_directories else directory), time.time() - age_seconds)


def _delete_team(team_directory: TeamDirectory, *, force: bool = False) -> None:
    deleted_work = asyncio.run(remove_team(team_directory, force=force))
    console.print_lines(f"Deleted {description}." for description in deleted_work)
    console.print_lines([f"Removed team {team_directory.id}."])


def _delete_old_teams(team_directories: list[TeamDirectory], cutoff_time: float) -> None:
    old_teams = [team for team in team_directories if team.get_last_activity_time() < cutoff_time]
    if not old_teams:
        console.print_warning("No team is that old.")
    for team_directory in old_teams:
        try:
            _delete_team(team_directory)
        except (Refused, TeamLockedError) as error:
            console.print_warning(f"Skipped team {team_directory.id}. {error}")
