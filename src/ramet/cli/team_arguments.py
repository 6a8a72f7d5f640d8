"""The positional arguments that select a team and an agent, and their shell completion."""

from collections.abc import Callable, Sequence
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from ramet.api.stored_team import StoredTeam, load_team_summary
from ramet.api.team_lookup import LAST_TEAM, find_team, list_teams
from ramet.errors import RametError
from ramet.text.encoding import escape_control_characters

TEAM_METAVAR = "(--last | ID)"
_MAX_COMPLETION_TITLES = 30
"""Loading a title opens the team's database, so later completions have none."""

last_option = click.option("--last", is_flag=True, help="Select the most recently used team of this directory.")


def split_team_argument(last: bool, arguments: Sequence[str]) -> tuple[str, list[str]]:
    """Parse `(--last | ID) ARGUMENTS...` into the team's name and the remaining arguments."""
    if last:
        return LAST_TEAM, list(arguments)
    if not arguments:
        raise click.UsageError("Specify a team: --last, or an id from `ramet teams`.")
    return arguments[0], list(arguments[1:])


def get_team_name(last: bool, team_id: str | None) -> str:
    """Parse `(--last | ID)` into the team's name."""
    team_name, remaining_arguments = split_team_argument(last, [] if team_id is None else [team_id])
    if remaining_arguments:
        raise click.UsageError("Specify either --last or an id, not both.")
    return team_name


def add_team_argument(*metavars: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Decorate a command with the usage `(--last | ID) METAVARS...`. The command must have the `directory` option.

    Instead of `directory`, the callback receives the `TeamDirectory`, followed by one argument per metavar. A metavar
    in brackets is optional, and its argument is None if omitted.
    """
    usage = " ".join([TEAM_METAVAR, *metavars])
    required_count = sum(not metavar.startswith("[") for metavar in metavars)

    def decorate_callback(callback: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(callback)
        def call_with_team(arguments: tuple[str, ...], last: bool, directory: Path, **other_options: Any) -> Any:
            team_name, values = split_team_argument(last, arguments)
            if not required_count <= len(values) <= len(metavars):
                advice = " Put the text in quotes." if "TEXT" in metavars and len(values) > required_count else ""
                raise click.UsageError(f"Usage: {click.get_current_context().command_path} {usage}.{advice}")
            omitted_values = [None] * (len(metavars) - len(values))
            return callback(find_team(team_name, directory), *values, *omitted_values, **other_options)

        complete_argument = partial(_complete_team_or_agent, accepts_agent=bool(metavars))
        add_argument = click.argument("arguments", nargs=-1, metavar=usage, shell_complete=complete_argument)
        return add_argument(last_option(call_with_team))

    return decorate_callback


def complete_team_id(context: click.Context, _: click.Parameter, prefix: str) -> list[CompletionItem]:
    """Complete the ids of this directory's teams or, if `prefix` is not empty, of the teams of all directories."""
    if context.params.get("last"):
        return []
    items: list[CompletionItem] = []
    for team_directory in list_teams(None if prefix else _get_directory(context)):
        if team_directory.id.startswith(prefix):
            title = None
            if len(items) < _MAX_COMPLETION_TITLES:
                title = escape_control_characters(load_team_summary(team_directory).title)
            items.append(CompletionItem(team_directory.id, help=title))
    return items


def _complete_team_or_agent(
    context: click.Context, parameter: click.Parameter, prefix: str, *, accepts_agent: bool
) -> list[CompletionItem]:
    arguments = list(context.params.get("arguments") or ())
    if context.params.get("last"):
        arguments.insert(0, LAST_TEAM)
    if not arguments:
        return complete_team_id(context, parameter, prefix)
    if len(arguments) > 1 or not accepts_agent:
        return []
    try:
        with StoredTeam.find(arguments[0], _get_directory(context)) as stored_team:
            agent_names = list(stored_team.load_agent_paths().values())
    except RametError:
        return []
    if prefix and not prefix.startswith("/"):
        agent_names = [path.removeprefix("/root/") for path in agent_names]
    return [CompletionItem(name) for name in agent_names if name.startswith(prefix)]


def _get_directory(context: click.Context) -> Path:
    return Path(context.params.get("directory") or ".").resolve()
