"""Parses the tool names in a `ramet.Role`. They are those of a role file, but a doubtful entry is an error."""

from collections.abc import Sequence
from typing import NamedTuple, NoReturn

from ramet.settings.roles.restrictions import (
    BUILT_IN_TOOL_NAMES,
    DELEGATE_TOOLS,
    EDIT_TOOLS,
    MESSAGE_TOOLS,
    SCRIPT_TOOLS,
    SHELL_TOOLS,
    ToolFilter,
    parse_allow_list,
)

_COLLABORATION_CAPABILITIES = (DELEGATE_TOOLS, MESSAGE_TOOLS, SCRIPT_TOOLS)


class ToolAccess(NamedTuple):
    tool_filter: ToolFilter
    has_workspace: bool
    read_only_shell: bool


def parse_tool_names(names: Sequence[str], has_children: bool) -> ToolAccess:
    """Return the built-in and MCP tools that `names` grant. Raise `ValueError` for an invalid name."""
    restrictions = parse_allow_list(names, _raise_warning)
    if len(restrictions.tool_filters) != 1:
        raise ValueError(f"tools must name each tool, but has {', '.join(names)}.")
    # A role file always gets the message and script tools.
    patterns = [
        pattern for pattern in restrictions.tool_filters[0].only if pattern not in (MESSAGE_TOOLS, SCRIPT_TOOLS)
    ]
    if DELEGATE_TOOLS in patterns:
        raise ValueError("to let it spawn agents, list their roles in children.")
    collaboration_names = [name for key in _COLLABORATION_CAPABILITIES for name in BUILT_IN_TOOL_NAMES[key]]
    has_workspace = any(pattern not in collaboration_names and not pattern.startswith("mcp__") for pattern in patterns)
    # Without a shell, the restriction would only affect the role's descendants.
    read_only_shell = restrictions.read_only_shell and (SHELL_TOOLS in patterns or EDIT_TOOLS in patterns)
    if has_children:
        patterns += [DELEGATE_TOOLS, MESSAGE_TOOLS]
    return ToolAccess(ToolFilter("*", tuple(patterns)), has_workspace, read_only_shell)


def _raise_warning(warning: str) -> NoReturn:
    raise ValueError(f"its tools are invalid. {warning}")
