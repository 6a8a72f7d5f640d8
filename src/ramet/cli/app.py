"""The top-level command group, which imports subcommands on first use, and the mapping of errors to exit codes."""

import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click
from click.shell_completion import CompletionItem

from ramet.cli import console, exit_codes
from ramet.errors import RametError
from ramet.system.logging_config import configure_logging
from ramet.text.name_matching import find_closest_match

logger = logging.getLogger(__name__)

# Each value is MODULE:FUNCTION, relative to `ramet.cli.commands`.
_UI_COMMAND = "attach:run_interactive"
_COMMANDS = {
    "exec": "exec:execute_prompt",
    "teams": "teams:show_teams",
    "tree": "tree:show_tree",
    "log": "log:show_log",
    "send": "agent_control:send_message",
    "followup": "agent_control:send_followup",
    "interrupt": "agent_control:interrupt_agent",
    "approve": "approvals:approve_request",
    "deny": "approvals:deny_request",
    "attach": "attach:attach_to_team",
    "report": "report:write_report",
    "diff": "changes:show_diff",
    "revert": "changes:revert_changes",
    "rewind": "rewind:rewind_team",
    "merge": "merge:merge_work",
    "rm": "remove:delete_teams",
    "roles": "roles:show_roles",
    "trust": "trust:manage_trust",
    "doctor": "doctor:run_diagnostics",
    "mcp": "mcp:run_mcp_server",
    "worker": "worker:run_worker",
}
_SUGGESTIONS = {"resume": "exec resume", "help": "--help", "version": "--version"}


class _LazyCommandGroup(click.Group):
    """Loads the subcommands from `_COMMANDS`, and passes a command line with no subcommand to the terminal UI."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load_command(_COMMANDS[cmd_name]) if cmd_name in _COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            raise click.UsageError(f"Unknown command {args[0]!r}. {_format_suggestion(args[0])}")
        return super().resolve_command(ctx, args)

    def make_context(
        self, info_name: str | None, args: list[str], parent: click.Context | None = None, **extra: Any
    ) -> click.Context:
        # During shell completion (`resilient_parsing`), a missing first word may still become a subcommand.
        is_ui_invocation = _is_ui_argument(args[0]) if args else not extra.get("resilient_parsing")
        if is_ui_invocation:
            return _load_command(_UI_COMMAND).make_context(info_name, args, parent, **extra)
        return super().make_context(info_name, args, parent, **extra)

    def invoke(self, ctx: click.Context) -> Any:
        return super().invoke(ctx) if ctx.command is self else ctx.command.invoke(ctx)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        items = super().shell_complete(ctx, incomplete) + _load_command(_UI_COMMAND).shell_complete(ctx, incomplete)
        return list({item.value: item for item in items}.values())


@click.group(
    cls=_LazyCommandGroup,
    subcommand_metavar="[PROMPT | COMMAND ...]",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="ramet")
def ramet() -> None:
    """A coding agent that runs a durable tree of sub-agents, on any model provider.

    With no command, ramet opens the terminal UI. It accepts a quoted prompt, and the options -i, -m, -s, -C, -c,
    --add-dir and --proactive of `ramet exec`.

    Set RAMET_LOG=debug to log to stderr, or to $RAMET_HOME/ramet.log in the terminal UI.
    """


def run_command_line(arguments: list[str]) -> int:
    """Run the command and return its exit code. An expected error is printed as one line, without a traceback."""
    try:
        configure_logging(os.environ)
        result = ramet.main(arguments, prog_name="ramet", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        console.print_warning(error.format_message())
        return exit_codes.INVALID_INPUT
    except click.Abort:
        return exit_codes.get_signal_exit_code(signal.SIGINT)
    except RametError as error:
        logger.debug("The command failed", exc_info=True)
        console.print_warning(str(error))
        return exit_codes.get_error_exit_code(error)
    except BrokenPipeError:
        # Otherwise the interpreter reports the error again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return exit_codes.FAILURE
    except OSError as error:
        logger.debug("The command failed", exc_info=True)
        path_suffix = f": {error.filename}" if error.filename else ""
        console.print_warning(f"{error.strerror or error}{path_suffix}")
        return exit_codes.FAILURE
    return result if isinstance(result, int) else exit_codes.SUCCESS


def _load_command(reference: str) -> click.Command:
    module_name, _, function_name = reference.partition(":")
    command: click.Command = getattr(import_module(f"ramet.cli.commands.{module_name}"), function_name)
    return command


def _format_suggestion(unknown_command: str) -> str:
    suggestion = _SUGGESTIONS.get(unknown_command) or find_closest_match(unknown_command, _COMMANDS)
    if suggestion:
        return f"Did you mean `ramet {suggestion}`?"
    return "`ramet --help` lists the commands. To pass a one-word prompt, put `--` before it."


def _is_ui_argument(first_argument: str) -> bool:
    """Whether `first_argument` is an option or a prompt for the terminal UI.

    A single unknown word is more likely a typo than a prompt, and a prompt costs money, so it must follow `--`.
    """
    if first_argument in ("-h", "--help", "--version"):
        return False
    return first_argument.startswith("-") or len(first_argument.split()) > 1
