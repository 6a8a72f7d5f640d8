"""The MCP request handlers: they run the host's tool calls, and append the root's mail to the results."""

import asyncio
import logging
import os
import sys
import time
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from typing import Any, TypeVar

import anyio
import msgspec
from mcp import stdio_server, types
from mcp.server import Server, ServerRequestContext

from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import Note
from ramet.errors import RametError, Refused, Suspended
from ramet.mcp_server.elicitation import HostApprover, supports_elicitation
from ramet.mcp_server.mail_delivery import MAX_RESULT_BYTES, RequestId
from ramet.mcp_server.team_session import HostTeamSession, McpServerOptions, TeamSessionManager, print_notice
from ramet.mcp_server.tools import HOST_TOOLS, build_tool_spec, format_suspension
from ramet.settings.roles.catalog import RoleCatalog
from ramet.text.truncation import truncate_middle, truncate_to_line
from ramet.tools.definition import ToolOutput

logger = logging.getLogger(__name__)

_PROGRESS_INTERVAL_SECONDS = 2
_MAX_NOTICE_CHARS = 1500
_MAX_ERROR_CHARS = 8000
_STDOUT_FD = 1
_RAMET_NAME = "ramet"
"""The name of this server, and of ramet as an MCP client.

ramet can find this server in a `.mcp.json` that was written for another host. The server offers no tools to that
client, because its team would start another server, recursively.
"""

_RequestContext = ServerRequestContext[Any]
_Result = TypeVar("_Result")


class McpRequestHandler:
    """Handles the requests and notifications of one host."""

    def __init__(self, options: McpServerOptions, session_manager: TeamSessionManager) -> None:
        self._options = options
        self._session_manager = session_manager
        self._approver = HostApprover()
        self._latest_wait_id: RequestId | None = None

    async def serve_stdio(self) -> None:
        """Serve the host on stdin and stdout until EOF."""
        server: Server[Any] = Server(
            _RAMET_NAME,
            version=version("ramet"),
            instructions=files(__package__).joinpath("instructions.md").read_text("utf-8"),
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        server.add_notification_handler("notifications/initialized", types.NotificationParams, self._on_initialized)
        server.add_notification_handler(
            "notifications/cancelled", types.CancelledNotificationParams, self._on_cancelled
        )
        async with stdio_server(stdout=_ProtocolStdout(self._on_response_written)) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())

    def _register_host(self, context: _RequestContext) -> str:
        """Record whether the host can answer approval requests, and return its name."""
        if supports_elicitation(context):
            self._session_manager.approver = self._approver.await_answer
        client_params = context.session.client_params
        return client_params.client_info.name if client_params else ""

    async def _on_initialized(self, context: _RequestContext, _: object) -> None:
        host_name = self._register_host(context)
        if host_name != _RAMET_NAME:
            self._session_manager.resume_stored_team(host_name)

    async def _on_cancelled(self, _: _RequestContext, notification: types.CancelledNotificationParams) -> None:
        session = self._session_manager.session
        if session:
            session.mail_delivery.requeue_messages(str(notification.request_id))

    def _on_response_written(self, request_id: RequestId) -> None:
        session = self._session_manager.session
        if session:
            session.mail_delivery.mark_response_written(request_id)

    async def _list_tools(self, context: _RequestContext, _: object) -> types.ListToolsResult:
        host_name = self._register_host(context)
        if host_name == _RAMET_NAME:
            return types.ListToolsResult(tools=[])
        self._session_manager.resume_stored_team(host_name)  # The latest protocol version has no handshake.
        try:
            roles = self._options.load_config().roles
        except RametError:
            roles = RoleCatalog()  # The first tool call reports the error, where the user sees it.
        role_list = roles.format_for_prompt()
        listed_tools = []
        for tool in HOST_TOOLS.values():
            spec = build_tool_spec(tool, role_list, self._options.max_wait_seconds)
            annotations = types.ToolAnnotations(read_only_hint=tool.is_idempotent)
            listed_tools.append(
                types.Tool(
                    name=spec.name, description=spec.description, input_schema=spec.parameters, annotations=annotations
                )
            )
        return types.ListToolsResult(tools=listed_tools)

    async def _call_tool(
        self, context: _RequestContext, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        request_id = str(context.request_id)
        host_name = self._register_host(context)
        logger.debug("Request %s calls %.80s", request_id, call.name)
        is_wait = call.name == "wait_agent"
        if is_wait:
            self._latest_wait_id = request_id
        try:
            result = await _await_with_progress(context, self._run_tool(context, host_name, call))
            if isinstance(result, types.InputRequiredResult):
                return result
            session = await self._session_manager.ensure_session(host_name)
            blocks = [result, *_take_notice_blocks(session)]
            # A host that has started a newer wait may have abandoned this one without cancelling it.
            if not is_wait or self._latest_wait_id == request_id:
                remaining_bytes = MAX_RESULT_BYTES - len("".join(blocks).encode())
                blocks += await session.mail_delivery.take_blocks(request_id, remaining_bytes)
        except (RametError, OSError) as error:
            message = format_suspension(error) if isinstance(error, Suspended) else str(error)
            return self._build_result([f"Error: {truncate_middle(message, _MAX_ERROR_CHARS)}"], is_error=True)
        return self._build_result(blocks, is_error=False)

    async def _run_tool(
        self, context: _RequestContext, host_name: str, call: types.CallToolRequestParams
    ) -> str | types.InputRequiredResult:
        tool = HOST_TOOLS.get(call.name)
        if tool is None:
            tool_name = truncate_to_line(call.name, 80)
            raise Refused(f"The tool {tool_name!r} does not exist. The tools are {', '.join(HOST_TOOLS)}.")
        session = await self._session_manager.ensure_session(host_name)
        run_handler = partial(tool.handler, session, tool.parse_arguments(call.arguments or {}))
        if call.name == "wait_agent" and supports_elicitation(context):
            result = await self._approver.run_wait(context, call, session.team, run_handler)
        else:
            result = await run_handler()
        if isinstance(result, types.InputRequiredResult):
            return result
        return ToolOutput.from_value(result).text

    def _build_result(self, blocks: list[str], *, is_error: bool) -> types.CallToolResult:
        """The result has no structured content: hosts would show that to the model instead of the text and its mail."""
        session = self._session_manager.session
        undelivered_count = session.mail_delivery.undelivered_count if session else 0
        if undelivered_count:
            note = Note(f"Messages still waiting for you: {undelivered_count}. Call wait_agent to read them.")
            blocks = [*blocks, render_input_item(note)]
        # Some hosts concatenate the blocks without a separator.
        texts = [*(f"{block}\n" for block in blocks[:-1]), blocks[-1]]
        return types.CallToolResult(content=[types.TextContent(text=text) for text in texts], is_error=is_error)


class _JsonRpcHeader(msgspec.Struct):
    id: int | str | None = None


class _ProtocolStdout(anyio.AsyncFile[str]):
    """Reserves stdout for the protocol, redirecting all other output to stderr, and reports each written response."""

    def __init__(self, on_response_written: Callable[[RequestId], None]) -> None:
        super().__init__(os.fdopen(os.dup(_STDOUT_FD), "w", encoding="utf-8", buffering=1, closefd=False))
        os.dup2(sys.stderr.fileno(), _STDOUT_FD)
        self._on_response_written = on_response_written

    async def write(self, line: Any) -> int:
        written_count = await super().write(line)
        self._on_response_written(str(msgspec.json.decode(line, type=_JsonRpcHeader).id))
        return written_count

    async def flush(self) -> None:
        """Do nothing: the file is line-buffered, and the inherited method would cost a round trip to a thread."""


def _take_notice_blocks(session: HostTeamSession) -> list[str]:
    """Return the session's and the team's new notices as at most one block. The team's are also printed on stderr."""
    team_notices = session.team.take_notices()
    for notice in team_notices:
        print_notice(notice)
    text = "\n".join([*session.pending_notices, *team_notices])
    session.pending_notices.clear()
    return [render_input_item(Note(truncate_middle(text, _MAX_NOTICE_CHARS)))] if text else []


async def _await_with_progress(context: _RequestContext, operation: Awaitable[_Result]) -> _Result:
    """Await `operation`, and send the host a progress notification every `_PROGRESS_INTERVAL_SECONDS`.

    It runs in a separate task, because the SDK cancels a handler again at every `await`, interrupting its clean-up.
    """
    task = asyncio.ensure_future(operation)
    start_time = time.monotonic()
    try:
        while True:
            await asyncio.wait([task], timeout=_PROGRESS_INTERVAL_SECONDS)
            if task.done():
                return task.result()
            elapsed_seconds = round(time.monotonic() - start_time)
            await context.session.report_progress(elapsed_seconds, None, "The team is running.")
    finally:
        task.cancel()
