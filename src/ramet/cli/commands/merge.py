"""`ramet merge`: merges the work that a run has left in a worktree."""

import asyncio

import click

from ramet.api.stored_team import StoredTeam
from ramet.api.team import Team
from ramet.api.team_lookup import TeamDirectory
from ramet.api.unmerged_work import describe_unmerged_work
from ramet.cli import console, options
from ramet.cli.team_arguments import add_team_argument
from ramet.control.client import RemoteTeam
from ramet.errors import RametError, Refused
from ramet.events.types import Notice


@click.command("merge")
@add_team_argument("AGENT")
@click.option("--force", is_flag=True, help="Merge without running any check.")
@options.directory_option
def merge_work(team_directory: TeamDirectory, agent: str, force: bool) -> None:
    """Merge an agent's unmerged work into its parent's files.

    The work is merged on whatever branch is checked out. The result must pass the agent's check, and those of the
    work merged since its worktree was made. If it cannot be merged, no file changes and the exit code is 1.
    """
    with StoredTeam(team_directory) as stored_team:
        agent_path = stored_team.resolve_agent_path(agent)
        last_seq = stored_team.last_seq
        asyncio.run(_merge_in_live_or_stored_team(stored_team, agent_path, force))
    with StoredTeam(team_directory) as stored_team:  # Opened again, because the merge may have migrated the store.
        events = stored_team.events(last_seq, agent=agent_path)
        console.print_lines(f"{event.agent}: {event.text}" for event in events if isinstance(event, Notice))
    if not team_directory.is_live:
        for line in asyncio.run(describe_unmerged_work(team_directory)):
            console.print_warning(line)


async def _merge_in_live_or_stored_team(stored_team: StoredTeam, agent_path: str, force: bool) -> None:
    team: RemoteTeam | Team
    if stored_team.is_live:
        team = RemoteTeam(stored_team.team_directory)
    else:
        team = Team(directory=stored_team.directory, resume=stored_team.id, paused=True)
    async with team:
        try:
            await team.merge_work(agent_path, force=force)
        except Refused as error:  # Its exit code would mean invalid input.
            raise RametError(str(error)) from error
