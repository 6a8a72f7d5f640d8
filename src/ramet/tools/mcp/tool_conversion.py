"""Converts the tools that MCP servers list to tools with names that every provider accepts."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

from ramet.conversation.items import ToolSpec
from ramet.settings.roles.restrictions import format_mcp_tool_name
from ramet.text.truncation import truncate_middle
from ramet.tools.definition import Tool, ToolDefinition, ToolOutput, accept_raw_arguments

_MAX_NAME_CHARS = 64
_MAX_DESCRIPTION_CHARS = 4000
_INVALID_NAME_CHARACTER = re.compile(r"[^A-Za-z0-9_-]")


@dataclass(frozen=True)
class McpToolDefinition:
    """A tool with the name and the parameter names that its server uses."""

    server_name: str
    name: str
    description: str
    input_schema: dict[str, Any]
    is_read_only: bool
    call_tool: Callable[[str, dict[str, Any]], Awaitable[ToolOutput]]
    can_write_user_checkout: bool = False
    server_instructions: str = ""

    @property
    def full_name(self) -> str:
        return format_mcp_tool_name(self.server_name, self.name)


def convert_tools(definitions: Iterable[McpToolDefinition]) -> list[Tool[Any]]:
    """Return the tools sorted by server and name, so that the prompt cache does not depend on the listing order."""
    by_name = {(definition.server_name, definition.name): definition for definition in definitions}
    sorted_definitions = [by_name[key] for key in sorted(by_name)]
    names = sanitize_names([definition.full_name for definition in sorted_definitions])
    descriptions = _build_descriptions(sorted_definitions)
    return list(map(_convert_tool, sorted_definitions, names, descriptions))


def _build_descriptions(definitions: list[McpToolDefinition]) -> list[str]:
    """Append each server's instructions to one of its tools: a read-only one if possible, which more agents have."""
    descriptions = [truncate_middle(definition.description, _MAX_DESCRIPTION_CHARS) for definition in definitions]
    described_servers = set()
    for index, definition in sorted(enumerate(definitions), key=lambda item: not item[1].is_read_only):
        if definition.server_instructions and definition.server_name not in described_servers:
            described_servers.add(definition.server_name)
            instructions = truncate_middle(definition.server_instructions, _MAX_DESCRIPTION_CHARS)
            descriptions[index] += f"\n\nAbout all tools of the server {definition.server_name}:\n{instructions}"
    return descriptions


def sanitize_names(original_names: Sequence[str]) -> list[str]:
    """Return a distinct name of 1 to 64 letters, digits, `_` and `-` for each original name, in the same order.

    Names that are already valid are assigned first, so they do not change. A name that is too long or already
    assigned gets a hash suffix.
    """
    valid_names_first = sorted(
        enumerate(original_names), key=lambda item: bool(_INVALID_NAME_CHARACTER.search(item[1]))
    )
    index_by_name: dict[str, int] = {}
    for index, original_name in valid_names_first:
        name = _INVALID_NAME_CHARACTER.sub("_", original_name)
        while not 0 < len(name) <= _MAX_NAME_CHARS or name in index_by_name:
            digest = blake2b(f"{original_name} {name}".encode(), digest_size=4).hexdigest()
            name = f"{name[: _MAX_NAME_CHARS - len(digest) - 1]}_{digest}"
        index_by_name[name] = index
    return sorted(index_by_name, key=index_by_name.__getitem__)


def _convert_tool(definition: McpToolDefinition, name: str, description: str) -> Tool[Any]:
    # Anthropic's API applies the rule for tool names to parameter names too, so `$filter` is sent as `_filter`.
    properties = definition.input_schema["properties"]
    sanitized_keys = dict(zip(properties, sanitize_names(list(properties)), strict=True))
    original_keys = {sanitized_key: key for key, sanitized_key in sanitized_keys.items()}
    schema = definition.input_schema | {"properties": {sanitized_keys[key]: value for key, value in properties.items()}}
    if "required" in schema:
        schema["required"] = [sanitized_keys[key] for key in schema["required"]]

    async def call_server(_context: object, arguments: dict[str, Any]) -> ToolOutput:
        server_arguments = {original_keys.get(key, key): value for key, value in arguments.items()}
        return await definition.call_tool(definition.name, server_arguments)

    return ToolDefinition(
        spec=ToolSpec(name, description, schema),
        parse_arguments=accept_raw_arguments,
        location="team",
        capability="external",
        is_allowed_when_read_only=definition.is_read_only,
        can_write_user_checkout=definition.can_write_user_checkout,
        full_name=definition.full_name,
    ).bind(call_server)
