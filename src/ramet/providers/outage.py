"""Coordinates the retries of all requests to a provider while none of them succeeds."""

import asyncio
from contextlib import suppress

from ramet.conversation.items import Reply
from ramet.providers.protocol import Request

_INITIAL_PROBE_DELAY_SECONDS = 2.0
_MAX_PROBE_DELAY_SECONDS = 30.0


class OutageMonitor:
    """Lets one failed request at a time probe a provider, and releases all of them when any request succeeds.

    A request waits for the end of an outage for at most `timeout_seconds`. With 0, no failure counts as an outage.
    """

    def __init__(self, timeout_seconds: float) -> None:
        self.timeout_seconds = timeout_seconds
        self.success_count = 0
        self._has_answered = False
        self._probe_delay_seconds = _INITIAL_PROBE_DELAY_SECONDS
        self._probe_lock = asyncio.Lock()
        self._recovered: asyncio.Event | None = None

    def record_success(self) -> None:
        self.success_count += 1
        self._has_answered = True
        if self._recovered:
            self._recovered.set()
            self._recovered = None
            self._probe_delay_seconds = _INITIAL_PROBE_DELAY_SECONDS

    def is_outage_plausible(self, request: Request) -> bool:
        """Return False if the provider has never answered, in which case wrong settings are the likely cause.

        A reply in the history counts as an answer, so that a team that is resumed during an outage keeps waiting.
        """
        self._has_answered = self._has_answered or any(isinstance(item, Reply) for item in request.items)
        return self._has_answered and self.timeout_seconds > 0

    async def wait_for_probe(self, retry_after: float | None) -> None:
        """Return when it is the caller's turn to probe the provider, or when another request has succeeded."""
        recovered = self._recovered or asyncio.Event()
        self._recovered = recovered
        async with self._probe_lock:
            with suppress(TimeoutError):
                async with asyncio.timeout(max(self._probe_delay_seconds, retry_after or 0)):
                    await recovered.wait()
            if not recovered.is_set():
                self._probe_delay_seconds = min(2 * self._probe_delay_seconds, _MAX_PROBE_DELAY_SECONDS)
