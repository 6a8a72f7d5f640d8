"""Starts the configured MCP servers for the lifetime of a team."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.util import find_spec
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

from ramet.errors import Refused, SettingsError, build_missing_extra_error
from ramet.settings.config import Config
from ramet.settings.mcp_servers import McpServerSettings
from ramet.tools.definition import Tool
from ramet.tools.mcp.client import McpClient
from ramet.tools.mcp.tool_conversion import McpToolDefinition, convert_tools

MISSING_SDK_MESSAGE = str(build_missing_extra_error("MCP", "mcp"))


@asynccontextmanager
async def start_mcp_servers(config: Config) -> AsyncIterator[list[Tool[Any]]]:
    """Start the enabled servers concurrently, yield their tools, and stop the servers on exit.

    A server that fails to start adds a line to `config.notices`, or raises `SettingsError` if it is `required`.
    """
    clients = _create_clients(config)
    start_tasks = [asyncio.create_task(_start_client(client, config.notices)) for client in clients]
    try:
        definitions_by_server = await asyncio.gather(*start_tasks)
        yield convert_tools(chain.from_iterable(definitions_by_server))
    finally:
        for task in start_tasks:
            task.cancel()
        await asyncio.gather(*start_tasks, return_exceptions=True)
        await asyncio.gather(*(client.close() for client in clients))


def _create_clients(config: Config) -> list[McpClient]:
    """Return a client for each enabled server, or none if the MCP SDK is not installed."""
    clients = [
        McpClient(name, settings, config.directory, config.environ)
        for name, settings in sorted(config.settings.mcp_servers.items())
        if settings.enabled and not _is_ramet_server(settings)
    ]
    if not clients or find_spec("mcp"):
        return clients
    server_names = ", ".join(client.server_name for client in clients)
    message = f"The MCP servers ({server_names}) cannot be used. {MISSING_SDK_MESSAGE}"
    if any(client.settings.required for client in clients):
        raise SettingsError(message)
    config.notices.append(message)
    return []


async def _start_client(client: McpClient, notices: list[str]) -> list[McpToolDefinition]:
    """Return the server's enabled tools. A server that has none is stopped."""
    settings = client.settings
    try:
        definitions = await client.list_tools()
    except Refused as error:
        if settings.required:
            raise SettingsError(f"{error} It is required.") from None
        notices.append(f"{error} Its tools are unavailable.")
        return []
    configured_names = {*(settings.enabled_tools or ()), *settings.disabled_tools}
    unknown_names = sorted(configured_names - {definition.name for definition in definitions})
    if unknown_names:
        notices.append(f"The MCP server {client.server_name} has no tool named {', '.join(unknown_names)}.")
    enabled_definitions = [definition for definition in definitions if settings.is_tool_enabled(definition.name)]
    if not enabled_definitions:
        await client.close()
    return enabled_definitions


def _is_ramet_server(settings: McpServerSettings) -> bool:
    """Detect `ramet mcp`, which a `.mcp.json` can list for another host. ramet's agents already have its tools."""
    argv = [settings.command or "", *settings.args]
    return any(Path(program).name == "ramet" and subcommand == "mcp" for program, subcommand in pairwise(argv))
