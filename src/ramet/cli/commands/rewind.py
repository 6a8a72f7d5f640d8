"""`ramet rewind`: returns a running or stored team to just before one of the user's prompts."""

import os
import time
from collections.abc import Iterator

import click

from ramet.api.rewind_types import RewindResult
from ramet.api.stored_team import StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.cli import console, options
from ramet.cli.team_access import run_without_turns
from ramet.cli.team_arguments import add_team_argument
from ramet.text.truncation import truncate_to_line

_MAX_PROMPT_CHARS = 100


@click.command("rewind")
@add_team_argument("[N]")
@options.directory_option
@click.option("--keep-files", is_flag=True, help="Rewind only the agents, and leave your files as they are.")
@click.option("--include-uncertain", is_flag=True, help="Also revert file changes whose author is uncertain.")
@click.option("--exclude", metavar="PATH", multiple=True, help="Leave this file or directory unchanged. Repeatable.")
@click.option("--dry-run", is_flag=True, help="Show what would change, and change nothing.")
@click.option("--redo", is_flag=True, help="Take back the last rewind.")
@click.option("--list", "should_list", is_flag=True, help="List the prompts with their numbers, and change nothing.")
def rewind_team(
    team_directory: TeamDirectory, number: str | None, should_list: bool, exclude: tuple[str, ...], **flags: bool
) -> None:
    """Go back to just before your Nth prompt, by default the last.

    Agents, mail and files go back. Your own edits stay, and spent tokens still count.
    """
    if should_list:
        console.print_lines(_format_prompts(team_directory))
        return
    prompt_number = _parse_prompt_number(number)
    excluded_paths = tuple(map(os.fsencode, exclude))
    result = run_without_turns(team_directory, lambda team: team.rewind(prompt_number, exclude=excluded_paths, **flags))
    console.print_lines(_format_result(result, is_redo=flags["redo"], is_dry_run=flags["dry_run"]))
    for note in result.notes:
        console.print_warning(note)


def _parse_prompt_number(text: str | None) -> int | None:
    if text is None:
        return None
    if not (text.isascii() and text.isdecimal() and len(text) < 10):
        raise click.UsageError(f"N must be the number of a prompt, not {text!r}. --list shows the numbers.")
    return int(text)


def _format_prompts(team_directory: TeamDirectory) -> Iterator[str]:
    rows = [("N", "time", "agent", "prompt")]
    with StoredTeam(team_directory) as stored_team:
        for prompt in stored_team.list_prompts():
            sent_at = time.strftime("%F %T", time.localtime(prompt.at))
            rows.append((str(prompt.number), sent_at, prompt.agent, truncate_to_line(prompt.text, _MAX_PROMPT_CHARS)))
    return console.format_table(rows, right_aligned_columns=[0])


def _format_result(result: RewindResult, *, is_redo: bool, is_dry_run: bool) -> Iterator[str]:
    restore_verb = "Would restore" if is_dry_run else "Restored"
    remove_verb = "Would remove" if is_dry_run else "Removed"
    for file_name in result.files:
        yield f"{restore_verb} {file_name}"
    for path in result.agents:
        yield f"{restore_verb if is_redo else remove_verb} the agent {path}"
    prompt = f"prompt {result.prompt.number}: {truncate_to_line(result.prompt.text, _MAX_PROMPT_CHARS)}"
    if is_redo:
        yield f"{'Would undo' if is_dry_run else 'Undid'} the rewind to before {prompt}"
    else:
        yield f"{'Would rewind' if is_dry_run else 'Rewound'} to before {prompt}"
