"""Asks for approval of the hosts that one agent's commands connect to."""

import asyncio
import contextvars
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from ramet.errors import Refused

HostApprover = Callable[[str, int], Awaitable[bool]]
"""Receives a host and a port."""


class HostApprovals:
    """An answer holds until the agent's tool call returns, so that a client's retries do not repeat the question."""

    def __init__(self) -> None:
        self.token = os.urandom(8).hex()
        """The user name in the agent's proxy URL, by which the proxy attributes a request."""
        self._approver: HostApprover | None = None
        self._call_context = contextvars.Context()
        self._call_count = 0
        self._decisions: dict[tuple[str, int], asyncio.Task[bool]] = {}
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def enable_requests(self, approver: HostApprover) -> AsyncIterator[None]:
        """Send requests to `approver` during the block. The block's exit waits for the pending answers."""
        self._approver = approver
        self._call_context = contextvars.copy_context()
        self._call_count += 1
        try:
            yield
            while pending_tasks := [task for task in self._decisions.values() if not task.done()]:
                await asyncio.wait(pending_tasks)
        finally:
            self._call_count -= 1
            if not self._call_count:
                self._approver = None
                for task in self._decisions.values():
                    task.cancel()
                self._decisions.clear()

    async def request_approval(self, host: str, port: int) -> bool:
        """Return whether the connection is approved. Between tool calls, nobody can be asked."""
        if self._approver is None:
            return False
        if (host, port) not in self._decisions:
            coroutine = self._call_approver(self._approver, host, port)
            self._decisions[host, port] = asyncio.create_task(coroutine, context=self._call_context.copy())
        task = self._decisions[host, port]
        await asyncio.wait([task])
        return not task.cancelled() and task.result()

    async def _call_approver(self, approver: HostApprover, host: str, port: int) -> bool:
        async with self._lock:
            try:
                return await approver(host, port)
            except Refused:
                return False
