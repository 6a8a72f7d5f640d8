"""`SharedLimits`: a request limit and a budget for several teams in one process."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator
from concurrent.futures import Future
from contextlib import asynccontextmanager

from ramet.conversation.items import Usage
from ramet.errors import SettingsError
from ramet.providers.protocol import ProgressCallback


class SharedLimits:
    """Limits that apply to all the teams that receive this object as `limits`, in addition to their own.

    The teams may run in different threads. A team that reaches `max_requests` or a budget is suspended: to continue,
    assign a higher value to that attribute, and call `run` again. Requests in flight still finish, so they can exceed
    a budget. The counts start at zero, and are not stored.

    Args:
        max_concurrent_requests: Further model requests wait, in order of arrival.
        max_requests: The total number of model requests.
        budget_tokens: The total number of input and output tokens.
        budget_usd: The total cost in US dollars. Every model must have a known price.

    Attributes:
        request_count: The requests that were admitted, excluding retries.
        usage: The token usage of the completed requests.
        cost_usd: The cost of the completed requests whose price is known.
    """

    def __init__(
        self,
        *,
        max_concurrent_requests: int | None = None,
        max_requests: int | None = None,
        budget_tokens: int | None = None,
        budget_usd: float | None = None,
    ) -> None:
        _check_limit("max_concurrent_requests", max_concurrent_requests, int)
        _check_limit("max_requests", max_requests, int)
        _check_limit("budget_tokens", budget_tokens, int)
        _check_limit("budget_usd", budget_usd, int, float)
        self.max_requests = max_requests
        self.budget_tokens = budget_tokens
        self.budget_usd = budget_usd
        self.request_count = 0
        self.usage = Usage()
        self.cost_usd = 0.0
        self._lock = threading.Lock()
        self._semaphore = _SharedSemaphore(max_concurrent_requests) if max_concurrent_requests else None

    def get_exceeded_budget(self) -> str | None:
        """Return a message that names the exhausted budget, or None. A service can use it to refuse new work."""
        token_count = self.usage.total_tokens
        if self.budget_tokens is not None and token_count >= self.budget_tokens:
            return _format_limit_message("budget_tokens", self.budget_tokens, f"used {token_count:,} tokens")
        if self.budget_usd is not None and self.cost_usd >= self.budget_usd:
            return _format_limit_message("budget_usd", self.budget_usd, f"spent ${self.cost_usd:.4f}")
        return None

    def admit_request(self) -> str | None:
        """Called by teams. Count a request and return None, or return the message of an exceeded `max_requests`."""
        with self._lock:
            if self.max_requests is not None and self.request_count >= self.max_requests:
                return _format_limit_message("max_requests", self.max_requests, f"made {self.request_count:,} requests")
            self.request_count += 1
            return None

    def record_usage(self, usage: Usage, cost_usd: float) -> None:
        """Called by teams. A program can also call it, to count what an earlier process has spent."""
        with self._lock:
            self.usage += usage
            self.cost_usd += cost_usd

    @asynccontextmanager
    async def hold_permit(self, listener: ProgressCallback) -> AsyncIterator[None]:
        """Called by teams. The block counts as one of `max_concurrent_requests`."""
        if not self._semaphore:
            yield
            return
        permit = self._semaphore.request_permit()
        try:
            if not permit.done():
                listener("throttled", "by a shared limit")
                await asyncio.wrap_future(permit)
                listener("released", "")
            yield
        finally:
            self._semaphore.release_permit(permit)


class _SharedSemaphore:
    """A FIFO semaphore. Unlike `asyncio.Semaphore`, it works across event loops and threads."""

    def __init__(self, permit_count: int) -> None:
        self._free_count = permit_count
        self._waiters: deque[Future[None]] = deque()
        self._lock = threading.Lock()

    def request_permit(self) -> Future[None]:
        """Return a future that completes when the permit is issued. Always pass it to `release_permit`."""
        permit = Future[None]()
        with self._lock:
            self._waiters.append(permit)
            self._issue_permits()
        return permit

    def release_permit(self, permit: Future[None]) -> None:
        with self._lock:
            if not permit.cancel():  # Only a permit that was issued cannot be cancelled.
                self._free_count += 1
                self._issue_permits()

    def _issue_permits(self) -> None:
        while self._free_count and self._waiters:
            permit = self._waiters.popleft()
            if permit.set_running_or_notify_cancel():
                self._free_count -= 1
                permit.set_result(None)


def _check_limit(name: str, value: float | None, *types: type) -> None:
    if value is not None and not (type(value) in types and value > 0):
        raise SettingsError(f"{name} must be a positive {types[-1].__name__} or None, not {value!r}.")


def _format_limit_message(name: str, limit: float, consumption: str) -> str:
    return f"The teams have {consumption}, and their shared {name} is {limit}. To continue, raise SharedLimits.{name}."
