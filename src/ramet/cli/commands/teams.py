"""`ramet teams`: lists the stored teams."""

import time
from collections import Counter
from pathlib import Path

import click

from ramet.api.stored_team import TeamSummary, list_team_summaries
from ramet.cli import console, options

_SHORT_ID_LENGTH = 8
_AGENT_COUNT_COLUMN = 3
_DIRECTORY_COLUMN = 4


@click.command("teams")
@click.option("--all", "all_directories", is_flag=True, help="List the teams of all directories.")
@options.directory_option
@options.json_option
def show_teams(all_directories: bool, directory: Path, as_json: bool) -> None:
    """List this directory's teams, most recently used first."""
    summaries = list_team_summaries(None if all_directories else directory)
    if as_json:
        console.print_json(summaries)
    elif summaries:
        rows = _build_rows(summaries, include_directory=all_directories)
        console.print_lines(console.format_table(rows, right_aligned_columns=[_AGENT_COUNT_COLUMN]))
    elif all_directories:
        console.print_warning("There are no teams.")
    else:
        console.print_warning(f"No team has run in {directory}. Try --all.")


def _build_rows(summaries: list[TeamSummary], *, include_directory: bool) -> list[list[str]]:
    short_id_counts = Counter(summary.id[:_SHORT_ID_LENGTH] for summary in summaries)
    rows = [["id", "last used", "status", "agents", "directory", "title"]]
    for summary in summaries:
        short_id = summary.id[:_SHORT_ID_LENGTH]
        unique_id = short_id if short_id_counts[short_id] == 1 else summary.id
        last_used = time.strftime("%F %R", time.localtime(summary.used_at))
        rows.append([unique_id, last_used, summary.status, str(summary.agents), summary.directory, summary.title])
    if not include_directory:
        for row in rows:
            del row[_DIRECTORY_COLUMN]
    return rows
