"""Formats tool calls for display.

Events and stored teams are read without a tool registry, so the display data of the built-in tools is defined here.
"""

import re
from collections.abc import Mapping

from ramet.conversation.items import ToolCall
from ramet.text.encoding import encode_json_line, parse_json
from ramet.text.truncation import truncate_to_line

CALL_VERBS = {
    "exec_command": "Run",
    "write_stdin": "Write to command",
    "apply_patch": "Edit",
    "view_image": "View",
    "edit_file": "Edit",
    "write_file": "Write",
    "exec": "Script",
    "spawn_agent": "Spawn",
    "send_message": "Tell",
    "followup_task": "Follow up",
    "wait_agent": "Wait for mail",
    "interrupt_agent": "Interrupt",
    "list_agents": "List agents",
    "send_input": "Send input",
    "close_agent": "Close",
    "resume_agent": "Resume",
}
"""The display verb of each built-in tool. Any other tool is displayed by its name."""

_PRIMARY_ARGUMENT_NAMES = ("cmd", "task_name", "target")
_MAX_SUMMARIZED_ARGUMENT_CHARS = 100_000
_PATCHED_FILE_PATTERN = (
    r"(?mi)^\*{2,} ?(?:(?:Add|Delete|Update) File|Move to):(.*)"
    r"|^--- (?:a/)?([^\t\n]*).*\n\+\+\+ (?:b/)?([^\t\n]*).*\n@@"
)


def describe(call: ToolCall, limit: int = 100) -> str:
    """Return the tool's name and the call's summary on one line of at most `limit` characters."""
    return truncate_to_line(f"{call.name} {_extract_summary(call)}", limit)


def summarize_call(call: ToolCall, max_chars: int = 100) -> str:
    """Return the call's most informative argument on one line, or an empty string if it has none."""
    return truncate_to_line(_extract_summary(call), max_chars)


def get_call_verb(tool_name: str) -> str:
    return CALL_VERBS.get(tool_name, tool_name)


def parse_call_arguments(call: ToolCall) -> dict[str, object]:
    """Return the call's arguments, or an empty dict if they are not a valid JSON object."""
    try:
        arguments = parse_json(call.arguments)
    except ValueError:
        return {}
    return arguments if isinstance(arguments, dict) else {}


def format_call_arguments(call: ToolCall) -> str:
    """Return one `name: value` line per argument. Strings are not quoted or escaped, so that text search finds them."""
    arguments = parse_call_arguments(call)
    if not arguments:
        return "" if call.arguments == "{}" else call.arguments
    lines = []
    for name, value in arguments.items():
        formatted_value = value if isinstance(value, str) else encode_json_line(value)
        lines.append(f"{name}: {formatted_value}")
    return "\n".join(lines)


def list_edited_files(call: ToolCall) -> list[str]:
    """Return the files that a call of an edit tool names, as it spells them. The call may be invalid."""
    if call.name == "apply_patch":
        matches = re.findall(_PATCHED_FILE_PATTERN, str(parse_call_arguments(call).get("input")))
        names = [name.strip(" \t\r*`") for groups in matches for name in groups]
    elif call.name in ("edit_file", "write_file"):
        names = [str(parse_call_arguments(call).get("file_path") or "")]
    else:
        return []
    return [name for name in dict.fromkeys(names) if name not in ("", "/dev/null")]


def _extract_summary(call: ToolCall) -> str:
    if len(call.arguments) >= _MAX_SUMMARIZED_ARGUMENT_CHARS:
        return ""
    return ", ".join(list_edited_files(call)) or _find_primary_argument(parse_call_arguments(call))


def _find_primary_argument(arguments: Mapping[str, object]) -> str:
    candidates = [*(arguments.get(name) for name in _PRIMARY_ARGUMENT_NAMES), *arguments.values()]
    return next((value for value in candidates if isinstance(value, str)), "")
