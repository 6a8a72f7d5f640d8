"""An MCP session and its transports, on the official SDK. This is the only client module that imports the SDK."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from mcp import ClientSession, ConnectionClosedError, MCPError, SessionNotFoundError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from ramet.errors import Refused
from ramet.settings.mcp_servers import McpServerSettings
from ramet.text.encoding import parse_json
from ramet.tools.mcp.errors import CONNECTION_CLOSED_REASON, ConnectionLostError
from ramet.tools.mcp.schema_normalization import normalize_input_schema
from ramet.tools.mcp.stdio_process import MAX_MESSAGE_BYTES, StdioServerProcess

MessageStreams = tuple[Any, Any]
"""The stream from which the SDK reads messages, and the stream to which it writes them."""

_MAX_TOOL_PAGES = 1000
_SDK_LOGGER_NAMES = ("mcp", "client")


class McpSession:
    """The requests that ramet sends to a server. Results are returned in their JSON form."""

    def __init__(self, session: ClientSession) -> None:
        self._session = session

    @property
    def instructions(self) -> str:
        """The server's advice on using its tools, from the handshake."""
        return self._session.instructions or ""

    async def perform_handshake(self) -> None:
        """Send `initialize`, and fall back to `server/discover` for a protocol version that has no `initialize`.

        The order matters: some servers exit if the first message is not `initialize`.
        """
        try:
            await self._session.initialize()
        except MCPError as initialize_error:
            try:
                await self._session.discover()
            except MCPError:
                raise initialize_error from None

    async def list_tools(self) -> list[dict[str, Any]]:
        capabilities = self._session.server_capabilities
        if not capabilities or capabilities.tools is None:
            return []
        tools = []
        cursor = None
        for _ in range(_MAX_TOOL_PAGES):
            page = await self._session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))
            tools += [tool.model_dump(by_alias=True, exclude_none=True) for tool in page.tools]
            cursor = page.next_cursor
            if not cursor:
                return tools
        raise Refused(f"its tool list has more than {_MAX_TOOL_PAGES:,} pages")

    async def call_tool(self, tool_name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Raises `Refused` for a failure that leaves the session usable, and otherwise `ConnectionLostError`."""
        try:
            result = await self._session.call_tool(tool_name, arguments)
        except (ConnectionClosedError, SessionNotFoundError) as error:
            is_retry_safe = isinstance(error, SessionNotFoundError)
            raise ConnectionLostError(format_sdk_error(error), is_retry_safe=is_retry_safe) from None
        except (MCPError, ValueError, RuntimeError) as error:
            raise Refused(format_sdk_error(error)) from None
        return result.model_dump(by_alias=True, exclude_none=True, mode="json")


@asynccontextmanager
async def open_session(streams: MessageStreams) -> AsyncIterator[McpSession]:
    # Without a handler, Python prints the SDK's warnings, including URLs and tracebacks, to the terminal.
    for sdk_logger in map(logging.getLogger, _SDK_LOGGER_NAMES):
        if not sdk_logger.handlers:
            sdk_logger.addHandler(logging.NullHandler())
    client_info = types.Implementation(name="ramet", version=version("ramet"))
    async with ClientSession(
        *streams, client_info=client_info, middleware=[_normalize_tool_list], validate_tool_results=False
    ) as session:
        yield McpSession(session)


@asynccontextmanager
async def open_stdio_transport(
    process: StdioServerProcess, on_eof: Callable[[], None]
) -> AsyncIterator[MessageStreams]:
    """Connect the SDK to a running process. `on_eof` is called when its stdout can no longer be read."""
    incoming_writer, incoming_reader = anyio.create_memory_object_stream[SessionMessage]()
    outgoing_writer, outgoing_reader = anyio.create_memory_object_stream[SessionMessage]()

    async def forward_incoming() -> None:
        with incoming_writer, suppress(ValueError, OSError, anyio.BrokenResourceError):
            while line := await process.stdout.readline():
                with suppress(ValueError):  # Servers print banners and log lines between their messages.
                    message = types.jsonrpc_message_adapter.validate_python(parse_json(line.decode(errors="replace")))
                    await incoming_writer.send(SessionMessage(message))
        on_eof()

    async def forward_outgoing() -> None:
        async for session_message in outgoing_reader:
            line = session_message.message.model_dump_json(by_alias=True, exclude_unset=True)
            process.write(line.encode() + b"\n")

    with incoming_writer, incoming_reader, outgoing_writer, outgoing_reader:
        async with asyncio.TaskGroup() as task_group:
            tasks = [task_group.create_task(forward_incoming()), task_group.create_task(forward_outgoing())]
            yield incoming_reader, outgoing_writer
            for task in tasks:
                task.cancel()


@asynccontextmanager
async def open_http_transport(
    settings: McpServerSettings, environ: Mapping[str, str], on_status: Callable[[int], None]
) -> AsyncIterator[MessageStreams]:
    """Connect the SDK to a streamable HTTP endpoint. `on_status` receives the status code of each POST request."""

    async def report_status(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            on_status(response.status_code)

    url = settings.url or ""
    if "${" in url:
        raise Refused("its url uses a variable that is not set")
    async with (
        httpx2.AsyncClient(
            headers=_build_headers(settings, environ),
            timeout=None,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            event_hooks={"response": [report_status]},
        ) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES, keep_open_on_network_error=True
        ) as streams,
    ):
        yield streams


def format_sdk_error(error: BaseException) -> str:
    """Return the root cause of `error` as a short clause. The result can contain secrets."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"]))
        return f"its reply is not valid MCP ({location}: {first_error['msg']})"
    if isinstance(error, ConnectionClosedError):
        return format_sdk_error(error.__cause__) if error.__cause__ else CONNECTION_CLOSED_REASON
    return str(error) or type(error).__name__


def _build_headers(settings: McpServerSettings, environ: Mapping[str, str]) -> dict[str, str]:
    headers = dict(settings.http_headers)
    for name, variable in settings.env_http_headers.items():
        if environ.get(variable):
            headers[name] = environ[variable]
    if settings.bearer_token_env_var:
        token = environ.get(settings.bearer_token_env_var)
        if not token:
            raise Refused("the variable that bearer_token_env_var names is not set")
        headers = {name: value for name, value in headers.items() if name.lower() != "authorization"}
        headers["Authorization"] = f"Bearer {token.strip()}"
    for name, value in headers.items():
        if not (value.isascii() and value.strip().isprintable()):
            raise Refused(f"its header {name} contains a character that HTTP does not allow")
    return {name: value.strip() for name, value in headers.items()}


async def _normalize_tool_list(message: Any, call_next: Any) -> dict[str, Any]:
    """Middleware that normalizes `tools/list` results, because the SDK rejects a whole list for one invalid tool."""
    result: dict[str, Any] = await call_next(message)
    if message.method != "tools/list" or not isinstance(result.get("tools"), list):
        return result
    named_tools = [tool for tool in result["tools"] if isinstance(tool, dict) and isinstance(tool.get("name"), str)]
    return result | {"tools": [_normalize_tool(tool) for tool in named_tools]}


def _normalize_tool(tool: dict[str, Any]) -> dict[str, Any]:
    annotations = tool.get("annotations")
    return {
        "name": tool["name"],
        "description": str(tool.get("description") or tool.get("title") or tool["name"]),
        "inputSchema": normalize_input_schema(tool.get("inputSchema")),
        "annotations": {"readOnlyHint": isinstance(annotations, dict) and annotations.get("readOnlyHint") is True},
    }
