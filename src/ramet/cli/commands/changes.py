"""`ramet diff` and `revert`: show and revert a team's file changes."""

import asyncio
import os
import sys

import click

from ramet.api.stored_team import RevertOptions, RevertResult, StoredTeam, revert_team
from ramet.api.team_lookup import TeamDirectory
from ramet.cli import console, options
from ramet.cli.team_arguments import add_team_argument
from ramet.diff.binary import omit_binary_data
from ramet.text.encoding import escape_control_characters

_COLORS_BY_PREFIX = {"+": "green", "-": "red", "@": "cyan"}

_include_uncertain_option = click.option(
    "--include-uncertain", is_flag=True, help="Include the changes whose author is uncertain, which may be yours."
)


@click.command("diff")
@add_team_argument("[AGENT]")
@options.directory_option
@_include_uncertain_option
def show_diff(team_directory: TeamDirectory, agent: str | None, include_uncertain: bool) -> None:
    """Show the file changes of a team or of one agent.

    If stdout is not a terminal, the output is an exact patch for `git apply`. Notes on uncertain changes go to stderr.
    """
    with StoredTeam(team_directory) as stored_team:
        team_diff = asyncio.run(stored_team.diff(agent, include_uncertain=include_uncertain))
    sys.stdout.buffer.write(_format_for_terminal(team_diff.patch) if sys.stdout.isatty() else team_diff.patch)
    sys.stdout.buffer.flush()
    for note in team_diff.notes:
        console.print_warning(note)


@click.command("revert")
@add_team_argument("[AGENT]")
@options.directory_option
@click.option("--dry-run", is_flag=True, help="List the files that would change, and change none.")
@click.option("--force", is_flag=True, help="Also revert the changes that have since been committed.")
@_include_uncertain_option
@click.option("--exclude", metavar="PATH", multiple=True, help="Leave this file or directory unchanged. Repeatable.")
def revert_changes(
    team_directory: TeamDirectory,
    agent: str | None,
    dry_run: bool,
    force: bool,
    include_uncertain: bool,
    exclude: tuple[str, ...],
) -> None:
    """Revert the file changes of a team or of one agent.

    All other changes are preserved. If a file cannot be reverted, none is, and the exit code is 1.
    """
    with StoredTeam(team_directory) as stored_team:
        agent_path = None if agent is None else stored_team.resolve_agent_path(agent)
    revert_options = RevertOptions(
        agent=agent_path,
        dry_run=dry_run,
        force=force,
        include_uncertain=include_uncertain,
        excluded_paths=tuple(map(os.fsencode, exclude)),
    )
    result = asyncio.run(_revert_live_or_stored_team(team_directory, revert_options))
    verb = "Would revert" if dry_run else "Reverted"
    console.print_lines([f"{verb} {file_name}" for file_name in result.files] or ["There is nothing to revert."])
    for note in result.notes:
        console.print_warning(note)


async def _revert_live_or_stored_team(team_directory: TeamDirectory, revert_options: RevertOptions) -> RevertResult:
    if not team_directory.is_live:
        return await revert_team(team_directory, revert_options)
    from ramet.control.client import RemoteTeam

    async with RemoteTeam(team_directory) as remote_team:
        return await remote_team.revert(revert_options)


def _format_for_terminal(patch: bytes) -> bytes:
    colors_by_prefix = {} if os.environ.get("NO_COLOR") else _COLORS_BY_PREFIX
    styled_lines = []
    for line in escape_control_characters(omit_binary_data(patch.decode(errors="replace"))).split("\n"):
        color = colors_by_prefix.get(line[:1])
        styled_lines.append(click.style(line, color) if color else line)
    return "\n".join(styled_lines).encode()
