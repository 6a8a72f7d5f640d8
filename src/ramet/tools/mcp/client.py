"""The client of one MCP server: calls, timeouts, reconnection and error messages."""

import asyncio
import logging
from collections.abc import Mapping
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from typing import Any

from ramet.errors import Refused
from ramet.settings.mcp_servers import McpServerSettings
from ramet.text.redaction import SecretRedactor
from ramet.text.truncation import truncate_to_line
from ramet.tools.definition import ToolOutput
from ramet.tools.mcp.connection import McpConnection
from ramet.tools.mcp.errors import CONNECTION_CLOSED_REASON, ConnectionLostError
from ramet.tools.mcp.result_conversion import convert_result
from ramet.tools.mcp.secrets import build_server_redactor
from ramet.tools.mcp.stdio_process import StdioServerProcess
from ramet.tools.mcp.tool_conversion import McpToolDefinition

logger = logging.getLogger(__name__)

_MAX_REASON_CHARS = 1000
_MAX_STDERR_CHARS = 500


class McpClient:
    """Shared by all agents of a team. It connects on first use, and again on the first use after a failure."""

    def __init__(
        self, server_name: str, settings: McpServerSettings, directory: Path, environ: Mapping[str, str]
    ) -> None:
        self.server_name = server_name
        self.settings = settings
        self._directory = directory
        self._environ = environ
        self._connection: McpConnection | None = None
        self._connection_lock = asyncio.Lock()
        self._call_tasks: set[asyncio.Task[dict[str, Any]]] = set()

    async def list_tools(self) -> list[McpToolDefinition]:
        """Return the server's tools. Raises `Refused` if the server does not start."""
        connection = await self._get_connection()
        assert connection.session
        instructions = self._redactor.redact(connection.session.instructions).strip()
        return [
            McpToolDefinition(
                server_name=self.server_name,
                name=tool["name"],
                description=tool["description"],
                input_schema=tool["inputSchema"],
                is_read_only=tool["annotations"]["readOnlyHint"],
                call_tool=self.call_tool,
                server_instructions=instructions,
                can_write_user_checkout=self.settings.shares_user_checkout and not tool["annotations"]["readOnlyHint"],
            )
            for tool in connection.listed_tools
        ]

    async def call_tool(self, tool_name: str, arguments: dict[str, Any]) -> ToolOutput:
        """Return the tool's result, or raise `Refused` if there is none.

        A call is retried once, and only if the server cannot have executed it.
        """
        for is_last_attempt in (False, True):
            connection = await self._get_connection()
            try:
                result = await self._send_call(connection, tool_name, arguments)
                break
            except ConnectionLostError as error:
                logger.debug("MCP server %s disconnected during a call of %s", self.server_name, tool_name)
                await connection.close()
                if is_last_attempt or not error.is_retry_safe:
                    message = self._format_error("stopped before it answered", str(error), connection.process)
                    raise Refused(f"{message} The call may have had effects. The next call reconnects.") from None
        return convert_result(result, self._redactor.redact)

    async def close(self) -> None:
        if self._connection:
            await self._connection.close()
        for task in self._call_tasks:
            task.cancel()
        await asyncio.gather(*self._call_tasks, return_exceptions=True)

    async def _get_connection(self) -> McpConnection:
        """Return a connection that has a session, or raise `Refused`."""
        async with self._connection_lock:
            if self._connection and self._connection.is_closed:
                await self._connection.close()
                self._connection = None
            if self._connection is None:
                logger.debug("Connecting to MCP server %s", self.server_name)
                self._connection = McpConnection(self.settings, self._directory, self._environ)
            connection = self._connection
        await connection.startup_finished.wait()
        if not connection.session:
            raise Refused(self._format_error("did not start", connection.startup_error, connection.process))
        return connection

    async def _send_call(self, connection: McpConnection, tool_name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        assert connection.session
        had_timed_out = connection.has_timed_out
        timeout_seconds = self.settings.tool_timeout_sec
        # The call runs in its own task, because sending the cancellation to a hung server can itself hang.
        task = asyncio.create_task(connection.session.call_tool(tool_name, arguments))
        self._call_tasks.add(task)
        task.add_done_callback(self._discard_call_task)
        try:
            await asyncio.wait([task], timeout=timeout_seconds)
        finally:
            task.cancel()
        if task.done():
            connection.has_timed_out = False
            return await self._get_call_result(connection, task)
        logger.debug("MCP server %s: %s timed out after %g s", self.server_name, tool_name, timeout_seconds)
        if had_timed_out and connection.has_timed_out:
            await connection.close()  # Two consecutive timeouts indicate a hung server, not a slow tool.
        connection.has_timed_out = True
        raise Refused(
            f"The MCP server {self.server_name} did not answer in {timeout_seconds:g} s (tool_timeout_sec). "
            "The call was cancelled, but may have had effects."
        )

    async def _get_call_result(self, connection: McpConnection, task: asyncio.Task[dict[str, Any]]) -> dict[str, Any]:
        try:
            return task.result()
        except Refused as error:
            message = self._format_error("refused the call", str(error))
            if connection.last_http_status == HTTPStatus.BAD_REQUEST:
                await connection.close()  # Many servers respond to an unknown session with 400.
            raise Refused(message) from None

    def _discard_call_task(self, task: asyncio.Task[dict[str, Any]]) -> None:
        self._call_tasks.discard(task)
        if not task.cancelled():
            task.exception()  # Marks it as retrieved, since the caller may have stopped waiting.

    def _format_error(self, predicate: str, reason: str, ended_process: StdioServerProcess | None = None) -> str:
        """Format a failure for the model or the user. Redaction precedes truncation, so no partial secret remains."""
        reason = truncate_to_line(self._redactor.redact(reason), _MAX_REASON_CHARS).rstrip(".")
        if self._connection and self._connection.last_http_status >= HTTPStatus.BAD_REQUEST:
            reason += f" (HTTP {self._connection.last_http_status})"
        stderr_suffix = ""
        if ended_process:
            if ended_process.exit_code and reason == CONNECTION_CLOSED_REASON:
                reason = f"it exited with code {ended_process.exit_code}"
            stderr = " ".join(self._redactor.redact(ended_process.stderr_tail.decode(errors="replace")).split())
            if stderr:
                stderr_suffix = f' Its stderr ends: "{stderr[-_MAX_STDERR_CHARS:]}".'
        return f"The MCP server {self.server_name} {predicate}: {reason}.{stderr_suffix}"

    @cached_property
    def _redactor(self) -> SecretRedactor:
        return build_server_redactor(self.settings, self._environ)
