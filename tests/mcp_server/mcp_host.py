"""An MCP host for `ramet mcp`, built on the SDK's client."""

import json
from contextlib import asynccontextmanager

import psutil
from mcp import Client, StdioServerParameters, stdio_client, types

from tests.support.cli_runner import RAMET_COMMAND


class McpHost:
    """Calls the tools of a connected server. `process` is the server's `psutil.Process`."""

    def __init__(self, client, process):
        self.client = client
        self.process = process

    async def call_tool(self, tool_name, **arguments):
        """Assert that the call succeeds, and return the text blocks of its result."""
        result = await self.client.call_tool(tool_name, arguments)
        assert not result.is_error, result.content
        return [block.text.removesuffix("\n") for block in result.content]

    async def call_failing_tool(self, tool_name, **arguments):
        """Assert that the call fails, and return the text of its result."""
        result = await self.client.call_tool(tool_name, arguments)
        assert result.is_error, result.content
        return "\n".join(block.text for block in result.content)

    async def spawn_agent(self, task_name, **arguments):
        return await self.call_tool("spawn_agent", task_name=task_name, message="work", **arguments)

    async def get_child_statuses(self):
        """Return the status of each agent except the root, by path."""
        blocks = await self.call_tool("list_agents")
        return {agent["agent_name"]: agent["agent_status"] for agent in json.loads(blocks[0])["agents"][1:]}


def get_payloads(blocks):
    """Return the payload of each mail block."""
    return [block.partition("\nPayload:\n")[2] for block in blocks if block.startswith("Message Type: ")]


@asynccontextmanager
async def connect_host(cli, *options, name="editor", mode="legacy", command=None, **client_options):
    """Start `ramet mcp` in the environment of the `CliRunner`, and yield an `McpHost`.

    On exit, assert that stdout contained only protocol messages, and that stderr contained no traceback.
    """
    executable, *arguments = command or [*RAMET_COMMAND, "mcp", *options]
    parameters = StdioServerParameters(command=executable, args=arguments, env=cli.environ, cwd=cli.workspace)
    existing_children = set(psutil.Process().children())
    protocol_errors = []

    async def record_protocol_error(message):
        if isinstance(message, Exception):
            protocol_errors.append(message)

    client_info = types.Implementation(name=name, version="1")
    stderr_path = cli.root_directory / "stderr.txt"
    with stderr_path.open("a") as stderr:
        transport = stdio_client(parameters, stderr)
        async with Client(
            transport, client_info=client_info, mode=mode, message_handler=record_protocol_error, **client_options
        ) as client:
            (process,) = set(psutil.Process().children()) - existing_children
            yield McpHost(client, process)
    assert not protocol_errors
    assert "Traceback" not in stderr_path.read_text(), stderr_path.read_text()
