"""The life cycle of one connection to an MCP server."""

import asyncio
import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack
from http import HTTPStatus
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ramet.settings.mcp_servers import McpServerSettings
from ramet.tools.mcp.stdio_process import StdioServerProcess

if TYPE_CHECKING:
    from ramet.tools.mcp.sdk_session import McpSession

logger = logging.getLogger(__name__)

_CLOSE_TIMEOUT_SECONDS = 1.0
"""How long an HTTP server has to acknowledge the end of its session."""


class McpConnection:
    """Connects on construction, and lasts until the server exits or `close` is called.

    The SDK's context managers must be exited by the task that entered them, so a dedicated task owns them. Any task
    can use `session`.
    """

    def __init__(self, settings: McpServerSettings, directory: Path, environ: Mapping[str, str]) -> None:
        self.session: McpSession | None = None
        """None until start-up has succeeded."""
        self.listed_tools: list[dict[str, Any]] = []
        self.startup_error = ""
        self.process = StdioServerProcess(settings, directory, environ) if settings.command else None
        self.last_http_status: int = HTTPStatus.OK
        self.has_timed_out = False
        """True if a call has timed out and no call has been answered since."""
        self.startup_finished = asyncio.Event()
        """Set when start-up has succeeded or failed."""
        self._settings = settings
        self._environ = environ
        self._closed = asyncio.Event()
        self._task = asyncio.create_task(self._run_until_closed())
        self._task.add_done_callback(lambda _: self.startup_finished.set())

    @property
    def is_closed(self) -> bool:
        return self._closed.is_set()

    async def close(self) -> None:
        """Return when all resources are released. The connection closes even if this call is cancelled."""
        if not self.is_closed and not self.session:
            self._task.cancel()
        self._closed.set()
        await asyncio.wait([self._task], timeout=None if self.process else _CLOSE_TIMEOUT_SECONDS)
        self._task.cancel()
        await asyncio.wait([self._task])

    async def _run_until_closed(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                try:
                    await self._open_session(stack)
                    self.startup_finished.set()
                    await self._closed.wait()
                finally:
                    self._closed.set()
        except Exception as error:
            from ramet.tools.mcp.sdk_session import format_sdk_error

            # Only the type is logged, because the message can contain secrets.
            logger.debug("MCP connection ended with %s", type(error).__name__)
            self.startup_error = self.startup_error or format_sdk_error(error)

    async def _open_session(self, stack: AsyncExitStack) -> None:
        if self.process:
            await stack.enter_async_context(self.process.run())
        # The SDK is slow to import. Importing it in a thread overlaps that time with the server's start-up.
        await asyncio.to_thread(import_module, "ramet.tools.mcp.sdk_session")
        from ramet.tools.mcp.sdk_session import open_http_transport, open_session, open_stdio_transport

        if self.process:
            transport = open_stdio_transport(self.process, self._closed.set)
        else:
            transport = open_http_transport(self._settings, self._environ, self._record_http_status)
        streams = await stack.enter_async_context(transport)
        session = await stack.enter_async_context(open_session(streams))
        timeout_seconds = self._settings.startup_timeout_sec
        try:
            async with asyncio.timeout(timeout_seconds):
                await session.perform_handshake()
                self.listed_tools = await session.list_tools()
        except TimeoutError:
            self.startup_error = f"it was not ready in {timeout_seconds:g} s (startup_timeout_sec)"
            raise
        self.session = session

    def _record_http_status(self, status: int) -> None:
        self.last_http_status = status
