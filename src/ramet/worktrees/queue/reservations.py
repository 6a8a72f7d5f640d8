"""Serialises the resolution of repeated conflicts.

If N agents resolve conflicts in one file concurrently, each merge invalidates the resolutions of all the others, which
costs N²/2 model requests. An agent that conflicts a second time therefore waits until it can resolve alone.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_TIMEOUT_SECONDS = 300
"""A reservation expires, because its holder may be waiting for an agent that is waiting for the reservation."""


class _Reservation(NamedTuple):
    paths: frozenset[Path]
    deadline: float
    released: asyncio.Event


class FileReservations:
    def __init__(self) -> None:
        self._reservations: dict[str, _Reservation] = {}

    async def reserve_files(self, agent: str, paths: Collection[Path]) -> None:
        """Wait until no other agent has reserved any of `paths`, and reserve them."""
        self.release_files(agent)
        loop = asyncio.get_running_loop()
        while blocker := self._find_blocker(paths, loop.time()):
            with suppress(TimeoutError):
                async with asyncio.timeout_at(blocker.deadline):
                    await blocker.released.wait()
        self._reservations[agent] = _Reservation(frozenset(paths), loop.time() + _TIMEOUT_SECONDS, asyncio.Event())

    def release_files(self, agent: str) -> None:
        reservation = self._reservations.pop(agent, None)
        if reservation:
            reservation.released.set()

    def _find_blocker(self, paths: Collection[Path], now: float) -> _Reservation | None:
        for reservation in self._reservations.values():
            if reservation.deadline > now and not reservation.paths.isdisjoint(paths):
                return reservation
        return None
