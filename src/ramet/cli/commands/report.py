"""`ramet report`: writes a team's HTML report."""

import os
import stat
import sys
from pathlib import Path

import click

from ramet.api.stored_team import StoredTeam
from ramet.cli import options
from ramet.cli.team_arguments import TEAM_METAVAR, get_team_name, last_option
from ramet.errors import RametError, Refused
from ramet.report.page import render_report

_DEFAULT_FILE_NAME = "report.html"
_OWNER_ONLY_MODE = 0o600


@click.command("report")
@click.argument("team_id", required=False, metavar=TEAM_METAVAR)
@last_option
@options.directory_option
@click.option(
    "-o",
    "--output",
    "output_path",
    type=click.Path(dir_okay=False, readable=False, allow_dash=True),
    help=f"The output file, or - for standard output. The default is {_DEFAULT_FILE_NAME}, which must not exist.",
)
def write_report(team_id: str | None, last: bool, directory: Path, output_path: str | None) -> None:
    """Write a team's timeline, costs and transcripts as HTML."""
    with StoredTeam.find(get_team_name(last, team_id), directory) as stored_team:
        page_chunks = render_report(stored_team)
    if output_path == "-":
        sys.stdout.buffer.writelines(page_chunks)
    elif output_path is not None:
        _write_page(page_chunks, output_path, "wb")
    else:
        try:
            _write_page(page_chunks, _DEFAULT_FILE_NAME, "xb")
        except FileExistsError:
            raise Refused(
                f"{_DEFAULT_FILE_NAME} exists. Overwrite it with `-o {_DEFAULT_FILE_NAME}`, or specify another file."
            ) from None
        print(f"Wrote {_DEFAULT_FILE_NAME}.", file=sys.stderr)


def _write_page(page_chunks: list[bytes], output_path: str, open_mode: str) -> None:
    with open(output_path, open_mode, opener=_open_owner_only) as file:
        file.writelines(page_chunks)


def _open_owner_only(path: str, flags: int) -> int:
    """Open `path` with mode 0600, because the page is as sensitive as the team's database.

    An existing file is truncated only after its mode has been changed, so it is left intact if that fails.
    """
    file_fd = os.open(path, flags & ~os.O_TRUNC, _OWNER_ONLY_MODE)
    if stat.S_ISREG(os.fstat(file_fd).st_mode):
        try:
            os.fchmod(file_fd, _OWNER_ONLY_MODE)
        except OSError as error:
            os.close(file_fd)
            raise RametError(f"Cannot set the mode of {path} to 0600: {error.strerror}. Use another file.") from error
        os.ftruncate(file_fd, 0)
    return file_fd
