"""The tools of one team by name, and the rules for which of them an agent gets."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ramet.errors import SettingsError
from ramet.settings.providers import EditTool
from ramet.settings.roles.catalog import Role
from ramet.tools.definition import Tool
from ramet.tools.editing import APPLY_PATCH_TOOL, EDIT_FILE_TOOL, EDIT_TOOLS_BY_FORMAT, WRITE_FILE_TOOL
from ramet.tools.images import VIEW_IMAGE_TOOL
from ramet.tools.script.tool import EXEC_TOOL
from ramet.tools.shell import EXEC_COMMAND_TOOL, WRITE_STDIN_TOOL


class ToolRegistry(Mapping[str, Tool[Any]]):
    """Maps names to tools in registration order, which is the order in which a model sees them."""

    def __init__(self, tools: Iterable[Tool[Any]] = ()) -> None:
        self._tools: dict[str, Tool[Any]] = {}
        self.register_tools(tools)

    def __getitem__(self, name: str) -> Tool[Any]:
        return self._tools[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tools)

    def __len__(self) -> int:
        return len(self._tools)

    def register_tools(self, tools: Iterable[Tool[Any]]) -> None:
        """Add `tools`. Raises `SettingsError` if a name is already registered.

        A program's own `edit_file` or `write_file` replaces the built-in one.
        """
        for tool in tools:
            if self._tools.get(tool.name) in EDIT_TOOLS_BY_FORMAT["edit_file"]:
                del self._tools[tool.name]
            if tool.name in self._tools:
                raise SettingsError(f"Two tools are named {tool.name}.")
            self._tools[tool.name] = tool

    def list_root_tools(self, *, is_read_only: bool, has_code_mode: bool) -> list[Tool[Any]]:
        """Return the tools to offer to a root agent. Tools that only scripts call are never offered."""
        return [
            tool
            for tool in self._tools.values()
            if tool.required_tool is None
            and not tool.is_role_only
            and (tool.is_allowed_when_read_only or not is_read_only)
            and (tool.capability != "script" or has_code_mode)
        ]

    def is_edit_tool(self, name: str) -> bool:
        return name in self._tools and self._tools[name].capability == "edit"

    def list_edit_tools(self, edit_tool: EditTool) -> Sequence[Tool[Any]]:
        """Return the tools of the format `edit_tool`, or `apply_patch` if a program has replaced one of them."""
        tools = EDIT_TOOLS_BY_FORMAT[edit_tool]
        return tools if all(self.is_edit_tool(tool.name) for tool in tools) else [APPLY_PATCH_TOOL]

    def list_workspace_tool_names(self, offered_names: Sequence[str]) -> tuple[str, ...]:
        """Return the workspace tools that an agent can call. One that is offered an edit tool can call all of them."""
        may_edit = any(map(self.is_edit_tool, offered_names))
        return tuple(
            name
            for name, tool in WORKSPACE_TOOLS.items()
            if self._tools.get(name) is tool and (name in offered_names or (may_edit and tool.capability == "edit"))
        )

    def is_listed_function(self, name: str, role: Role) -> bool:
        """Return whether `name` is a Python tool that `role` lists, which even a read-only agent then gets."""
        return name in self._tools and self._tools[name].is_python_function and role.lists_tool(name)

    def is_allowed(self, name: str, role: Role, *, is_read_only: bool) -> bool:
        """Return whether a child with `role` inherits its parent's tool `name`.

        The parent in a resumed team can have a tool that is not registered, such as one from an MCP server that failed
        to start. It is treated as an external tool that can write.
        """
        tool = self._tools.get(name)
        if tool is None:
            return not is_read_only and role.allows_tool(name, "external")
        if is_read_only and not tool.is_allowed_when_read_only and not self.is_listed_function(name, role):
            return False
        return role.allows_tool(tool.full_name or name, tool.capability)


WORKSPACE_TOOLS = ToolRegistry(
    [EXEC_COMMAND_TOOL, WRITE_STDIN_TOOL, APPLY_PATCH_TOOL, EDIT_FILE_TOOL, WRITE_FILE_TOOL, VIEW_IMAGE_TOOL, EXEC_TOOL]
)
"""The built-in tools with `location="workspace"`. Their handlers take a `ToolContext`."""
