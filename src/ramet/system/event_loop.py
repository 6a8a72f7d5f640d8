"""Cooperative iteration, so that a long synchronous loop does not block other tasks."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import Generic, TypeVar

_TIME_SLICE_SECONDS = 0.002

_Item = TypeVar("_Item")


class YieldingIterator(AsyncIterator[_Item], Generic[_Item]):
    """Iterates over `items`, and yields to the event loop between two items after each `_TIME_SLICE_SECONDS`."""

    def __init__(self, items: Iterable[_Item]) -> None:
        self._iterator = iter(items)
        self._slice_started_at = time.monotonic()

    async def __anext__(self) -> _Item:
        if time.monotonic() - self._slice_started_at > _TIME_SLICE_SECONDS:
            await asyncio.sleep(0)
            self._slice_started_at = time.monotonic()
        try:
            return next(self._iterator)
        except StopIteration:
            raise StopAsyncIteration from None
