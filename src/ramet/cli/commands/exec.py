"""`ramet exec`: runs a team on a prompt, and prints the answer."""

import os
import select
import signal
import stat
import sys
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
import uvloop
from click.shell_completion import CompletionItem

from ramet.api.team import Team
from ramet.cli import console, exit_codes, options
from ramet.cli.agent_failures import ensure_no_agent_failed
from ramet.cli.durations import DurationType
from ramet.cli.headless import run_headless
from ramet.cli.team_arguments import complete_team_id, last_option, split_team_argument
from ramet.errors import SettingsError
from ramet.events.agent_spec import JsonSchema
from ramet.settings.validation import COMMAND_LINE

_FILE_PATH = click.Path(dir_okay=False, path_type=Path)
_STDIN_FD = 0
_STDIN_TIMEOUT_SECONDS = 3


def _complete_argument(context: click.Context, parameter: click.Parameter, prefix: str) -> list[CompletionItem]:
    arguments = context.params.get("arguments")
    if arguments == ("resume",):
        return complete_team_id(context, parameter, prefix)
    return [CompletionItem("resume")] if not arguments and "resume".startswith(prefix) else []


@click.command("exec", options_metavar="[OPTIONS] [resume (--last | ID)]")
@click.argument("arguments", nargs=-1, metavar="[PROMPT | -]", shell_complete=_complete_argument)
@options.add_settings_options
@last_option
@options.image_option
@click.option("--json", "as_json", is_flag=True, help="Print each event as a JSON line instead of the answer.")
@click.option("-o", "--output-last-message", "output_path", type=_FILE_PATH, help="Also write the answer to this file.")
@click.option("--output-schema", "schema_path", type=_FILE_PATH, help="A JSON Schema file that the answer must match.")
@click.option("--check", metavar="COMMAND", help="Keep the root working until this shell command passes.")
@click.option("--timeout", "timeout_seconds", type=DurationType(), help="Suspend the team after this long, as in 10m.")
@click.option("--fail-on-agent-error", is_flag=True, help="Exit with 1 if a child failed or left work unmerged.")
def execute_prompt(
    arguments: tuple[str, ...],
    last: bool,
    image_paths: tuple[str, ...],
    as_json: bool,
    output_path: Path | None,
    schema_path: Path | None,
    check: str | None,
    timeout_seconds: float | None,
    fail_on_agent_error: bool,
    directory: Path,
    **settings_options: Any,
) -> int:
    """Run a team until it is idle, and print the answer.

    Progress is printed on stderr.

    `ramet exec resume` resumes a stored team, with a new prompt or with only its unfinished turns.

    Exit codes: 0 success; 1 failure; 2 invalid input; 3 suspended by a limit, --timeout or an invalid API key; 128 + N
    stopped by signal N.
    """
    team_name, prompt_argument = _parse_arguments(arguments, last)
    if output_path:
        _ensure_writable(output_path)
    try:
        output_schema = _read_schema(schema_path) if schema_path else None
        prompt = _read_prompt(prompt_argument, is_required=not team_name)
    finally:  # The file is emptied only now, because it may be the standard input.
        if output_path and output_path.is_file():
            output_path.write_bytes(b"")
    team = Team(
        directory=directory,
        settings=options.build_overrides(**settings_options),
        settings_source=COMMAND_LINE,
        resume=team_name,
    )
    start_work = partial(team.start, prompt, images=image_paths, output_schema=output_schema, check=check)
    outcome = uvloop.run(run_headless(team, start_work, as_json=as_json, timeout_seconds=timeout_seconds))
    if isinstance(outcome, signal.Signals):
        return exit_codes.get_signal_exit_code(outcome)
    try:
        if output_path:
            output_path.write_text(outcome, "utf-8")
    finally:  # If one destination fails, the other still receives the answer.
        if not as_json:
            console.print_answer(outcome)
    if fail_on_agent_error:
        uvloop.run(ensure_no_agent_failed(team.team_directory))
    return exit_codes.SUCCESS


def _parse_arguments(arguments: tuple[str, ...], last: bool) -> tuple[str | None, str | None]:
    """Return the name of the team to resume and the prompt argument. Each is None if omitted."""
    team_name = None
    prompt_arguments = list(arguments)
    if arguments[:1] == ("resume",):
        team_name, prompt_arguments = split_team_argument(last, arguments[1:])
    if len(prompt_arguments) > 1 or (last and not team_name):
        raise click.UsageError("Usage: ramet exec [resume (--last | ID)] [PROMPT | -]. Put the prompt in quotes.")
    return team_name, prompt_arguments[0] if prompt_arguments else None


def _ensure_writable(output_path: Path) -> None:
    if not os.access(output_path if output_path.exists() else output_path.parent, os.W_OK):
        reason = "permission denied" if output_path.parent.is_dir() else "no such directory"
        raise click.UsageError(f"Cannot write {output_path}: {reason}.")


def _read_prompt(prompt_argument: str | None, *, is_required: bool) -> str | None:
    """Read stdin for `-` or a missing required prompt. Piped input is appended to an explicit prompt."""
    if prompt_argument is None:
        if not is_required:
            return None
        if sys.stdin is None or sys.stdin.isatty():
            raise click.UsageError("Specify a prompt, or - to read it from standard input.")
        return console.read_stdin()
    if prompt_argument == "-":
        return console.read_stdin()
    piped_text = console.read_stdin() if _has_piped_input() else ""
    return f"{prompt_argument}\n\n<stdin>\n{piped_text}\n</stdin>" if piped_text.strip() else prompt_argument


def _has_piped_input() -> bool:
    """A caller may hold the pipe open without ever writing, so wait at most `_STDIN_TIMEOUT_SECONDS` for data."""
    if sys.stdin is None:
        return False
    file_mode = os.fstat(_STDIN_FD).st_mode
    if not (stat.S_ISFIFO(file_mode) or stat.S_ISREG(file_mode)):
        return False
    readable_fds, _, _ = select.select([_STDIN_FD], [], [], _STDIN_TIMEOUT_SECONDS)
    if not readable_fds:
        console.print_warning(
            f"Standard input sent no data within {_STDIN_TIMEOUT_SECONDS} s and is ignored. "
            "To wait for it, pass - as the prompt."
        )
    return bool(readable_fds)


def _read_schema(schema_path: Path) -> JsonSchema:
    try:
        return msgspec.json.decode(schema_path.read_text("utf-8-sig"), type=JsonSchema)
    except (OSError, ValueError) as error:
        raise SettingsError(f"Cannot read a JSON Schema from {schema_path}: {error}") from error
