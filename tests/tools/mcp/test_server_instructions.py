"""The `instructions` of an MCP server's handshake."""

import pytest

from ramet.settings.config import load_config
from ramet.tools.mcp.startup import start_mcp_servers
from tests.tools.mcp.server_config import make_server_settings


@pytest.mark.slow
async def test_server_instructions_are_in_one_tool_description(project, environ):
    config = load_config(project, {"mcp_servers": {"sample": make_server_settings("instructions")}}, environ)
    async with start_mcp_servers(config) as tools:
        descriptions = [tool.spec.description for tool in tools]
    assert sum(description.endswith("sample:\nSearch first.") for description in descriptions) == 1
