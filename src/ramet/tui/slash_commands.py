"""The table of slash commands, and their completion and parsing."""

import re
from typing import NamedTuple

from ramet.errors import Refused

_COMMAND_PATTERN = re.compile(r"/(?P<name>[a-z]*)(?:\s+(?P<argument>.*))?", re.DOTALL)


class SlashCommand(NamedTuple):
    name: str
    metavar: str
    """The name of its required argument, or empty if it takes none."""
    action: str
    """It runs the method `MainScreen.action_<action>`."""
    description: str

    @property
    def usage(self) -> str:
        return f"/{self.name} {self.metavar}".rstrip()


class ParsedCommand(NamedTuple):
    command: SlashCommand
    arguments: list[str]


SLASH_COMMANDS = {
    command.name: command
    for command in (
        SlashCommand("help", "", "show_help", "Show the keys and commands"),
        SlashCommand("new", "", "open_new_team", "Start a new team"),
        SlashCommand("resume", "", "pick_team", "Open a stored team"),
        SlashCommand("agent", "NAME", "select_agent", "Select an agent by its name, path or nickname"),
        SlashCommand("tell", "TEXT", "queue_message", "Send the selected agent a message without waking it"),
        SlashCommand("goal", "COMMAND", "set_goal", "Keep the root working until COMMAND passes; /goal off clears it"),
        SlashCommand("mode", "", "toggle_mode", "Switch between explicit and proactive delegation"),
        SlashCommand("model", "NAME", "change_model", "Change the root's model"),
        SlashCommand("set", "KEY=VALUE", "change_setting", "Change a setting, such as agents.budget_usd=10"),
        SlashCommand("diff", "", "show_diff", "Show the team's file changes"),
        SlashCommand("merge", "AGENT", "merge_work", "Check and merge its unmerged work; --force skips the checks"),
        SlashCommand("undo", "", "undo_prompt", "Take back your last prompt, with its agents and file changes"),
        SlashCommand("rewind", "", "pick_prompt", "Go back to before an earlier prompt"),
        SlashCommand("redo", "", "redo_rewind", "Take back the last /undo or /rewind"),
        SlashCommand("copy", "", "copy_last_reply", "Copy the selected agent's last reply"),
        SlashCommand("quit", "", "quit", "Exit"),
    )
}


def complete_command(text: str) -> list[SlashCommand]:
    """Return the commands that the partial input `text` can refer to."""
    match = _COMMAND_PATTERN.fullmatch(text)
    if not match:
        return []
    name = match["name"]
    if match["argument"] is not None and name in SLASH_COMMANDS:
        return [SLASH_COMMANDS[name]]
    return [command for command in SLASH_COMMANDS.values() if command.name.startswith(name)]


def parse_command(text: str) -> ParsedCommand | None:
    """Parse `text` as a command, whose name can be any unique prefix.

    Return None if it is a message, which includes text that starts with a path such as /root/a. Raise `Refused` for an
    unknown or ambiguous name, and for a missing or unexpected argument.
    """
    match = _COMMAND_PATTERN.fullmatch(text)
    if not match:
        return None
    name = match["name"]
    candidates = [SLASH_COMMANDS[name]] if name in SLASH_COMMANDS else complete_command(text)
    if not candidates:
        raise Refused(f"Unknown command /{name}. /help lists the commands. To send this as text, start with a space.")
    if len(candidates) > 1:
        names = ", ".join(f"/{candidate.name}" for candidate in candidates)
        raise Refused(f"Ambiguous command /{name}: it matches {names}.")
    command = candidates[0]
    argument = (match["argument"] or "").strip()
    if bool(argument) != bool(command.metavar):
        raise Refused(f"Usage: {command.usage}")
    return ParsedCommand(command, [argument] if argument else [])
