"""`RunStream`: the deltas and events of one run, followed by its answer."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from typing import Generic, TypeVar

from ramet.errors import RametError
from ramet.events.types import Delta, Event

_Output = TypeVar("_Output")

_Subscribe = Callable[[Callable[[Event], None], Callable[[Delta], None]], Callable[[], None]]


class RunStream(Generic[_Output]):
    """What `Team.stream` returns. Iterate over it once with `async for`, and then read `output`."""

    def __init__(self, run: Callable[[], Coroutine[None, None, _Output]], subscribe: _Subscribe) -> None:
        self._run = run
        self._subscribe = subscribe
        self._task: asyncio.Task[_Output] | None = None

    @property
    def output(self) -> _Output:
        """The root's answer, as `Team.run` returns it. It is available once the iteration has ended."""
        if not self._task or not self._task.done() or self._task.cancelled():
            raise RametError("The stream has no output, because it was not iterated to its end.")
        return self._task.result()

    def __aiter__(self) -> AsyncIterator[Delta | Event]:
        # This object holds no reference to the generator, so `break` finalizes it.
        return self._generate_items()

    async def _generate_items(self) -> AsyncGenerator[Delta | Event]:
        if self._task:
            raise RametError("A stream can be iterated only once. To follow the run again, call stream().")
        queue = asyncio.Queue[Delta | Event | None]()
        unsubscribe = self._subscribe(queue.put_nowait, queue.put_nowait)
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: queue.put_nowait(None))
        try:
            while (item := await queue.get()) is not None:
                yield item
            await self._task
        finally:
            unsubscribe()
            self._task.cancel()  # For a task that has failed, this stops asyncio from logging the exception.
