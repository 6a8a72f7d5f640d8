"""Runs consecutive read-only calls of one reply concurrently, while their results are still recorded in order."""

import asyncio
from collections.abc import Callable, Coroutine
from itertools import islice

from ramet.conversation.items import ToolCall
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.handle import TurnHandle
from ramet.tools.definition import ToolOutput

_MAX_CONCURRENT_CALLS = 16

CallCoroutine = Coroutine[None, None, ToolOutput]


class ReadAhead:
    """A call that is started early is not recorded until its turn, so after a crash it runs again."""

    def __init__(self, handle: TurnHandle, histories: HistoryCache) -> None:
        self._handle = handle
        self._histories = histories
        self._tasks: dict[ToolCall, asyncio.Task[ToolOutput]] = {}

    async def run_call(
        self, call: ToolCall, execute: Callable[[ToolCall], CallCoroutine], can_start_early: Callable[[ToolCall], bool]
    ) -> ToolOutput:
        """Return the output of the current `call`. Start the calls after it, up to the first that must wait."""
        if not self._tasks:
            self._handle.add_stop_callback(self._cancel_calls)
        pending_calls = self._histories.get_history(self._handle.agent).pending_calls
        for pending_call in islice(pending_calls, _MAX_CONCURRENT_CALLS):
            if pending_call != call and not can_start_early(pending_call):
                break
            if pending_call not in self._tasks:
                self._tasks[pending_call] = asyncio.create_task(execute(pending_call))
        return await self._tasks.pop(call)

    def _cancel_calls(self) -> None:
        for task in self._tasks.values():
            task.cancel()
