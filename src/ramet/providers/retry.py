"""Retries a model request until it succeeds or fails permanently."""

import asyncio
import logging
import random

from ramet.providers.outage import OutageMonitor
from ramet.providers.protocol import (
    AccountError,
    Completion,
    ProgressCallback,
    Provider,
    RateLimitError,
    Request,
    TransientError,
    UnreachableError,
)
from ramet.providers.rate_limiter import MAX_RETRY_AFTER_SECONDS, AdaptiveRateLimiter
from ramet.text.formatting import format_duration

logger = logging.getLogger(__name__)

_INITIAL_BACKOFF_SECONDS = 0.5
_MAX_BACKOFF_SECONDS = 8.0
_MAX_UNREACHABLE_RETRIES = 2
_RETRIES_BEFORE_OUTAGE = 2
_MAX_RATE_LIMIT_ERRORS = 30
"""Bounds a request that is always rate-limited while other requests succeed."""


async def request_with_retries(
    provider: Provider,
    request: Request,
    listener: ProgressCallback,
    rate_limiter: AdaptiveRateLimiter,
    outage_monitor: OutageMonitor,
    max_retries: int,
) -> Completion:
    """Call `provider.stream`, and retry after each `TransientError`.

    Two kinds of failure do not count towards `max_retries`, because they concern the whole team: `rate_limiter` sets
    the delay and the timeout for a `RateLimitError`, and `outage_monitor` does so while no request succeeds.
    """
    retry_policy = _RetryPolicy(request, listener, outage_monitor, max_retries)
    rate_limit_count = 0
    while True:
        try:
            completion = await _attempt_request(provider, request, listener, rate_limiter)
        except RateLimitError as error:
            rate_limit_count += 1
            if rate_limit_count > _MAX_RATE_LIMIT_ERRORS:
                raise
            logger.debug("Request for %s was rate-limited (%d times)", request.agent, rate_limit_count)
            listener("retrying", str(error))
        except TransientError as error:
            # The error message is not logged, because a server can quote the prompt in it.
            logger.debug("Request for %s failed with %s", request.agent, type(error).__name__)
            await retry_policy.wait_for_retry(error)
        else:
            outage_monitor.record_success()
            return completion


class _RetryPolicy:
    """Decides whether and when one request is retried after a `TransientError`."""

    def __init__(
        self, request: Request, listener: ProgressCallback, outage_monitor: OutageMonitor, max_retries: int
    ) -> None:
        self._request = request
        self._listener = listener
        self._outage_monitor = outage_monitor
        self._max_retries = max_retries
        self._retry_count = 0
        self._loop = asyncio.get_running_loop()
        self._failing_since = self._loop.time()
        """The start of the request, or the last time at which it observed that another request had succeeded."""
        self._observed_success_count = outage_monitor.success_count

    async def wait_for_retry(self, error: TransientError) -> None:
        """Return when the request should be sent again. Raise `error`, or `AccountError` after a long outage."""
        has_other_succeeded = self._outage_monitor.success_count != self._observed_success_count
        if has_other_succeeded:
            self._observed_success_count = self._outage_monitor.success_count
            self._failing_since = self._loop.time()
        is_outage = not has_other_succeeded and self._outage_monitor.is_outage_plausible(self._request)
        if is_outage and self._retry_count >= min(_RETRIES_BEFORE_OUTAGE, self._max_retries):
            await self._wait_during_outage(error)
        else:
            await self._wait_for_backoff(error, is_outage=is_outage)
        self._listener("released", "")

    async def _wait_for_backoff(self, error: TransientError, *, is_outage: bool) -> None:
        delay_seconds = _compute_backoff(self._retry_count) if error.retry_after is None else error.retry_after
        if self._retry_count >= self._max_retries or delay_seconds > MAX_RETRY_AFTER_SECONDS:
            raise error
        may_have_wrong_url = isinstance(error, UnreachableError) and not is_outage
        if may_have_wrong_url and self._retry_count >= _MAX_UNREACHABLE_RETRIES:
            raise error
        self._retry_count += 1
        self._listener("retrying", str(error))
        self._listener("throttled", "")
        await asyncio.sleep(delay_seconds)

    async def _wait_during_outage(self, error: TransientError) -> None:
        timeout = format_duration(self._outage_monitor.timeout_seconds)
        reason = str(error).rstrip(".")
        if self._loop.time() - self._failing_since >= self._outage_monitor.timeout_seconds:
            raise AccountError(f"{reason}. No request has succeeded for {timeout} (outage_timeout_ms).") from None
        self._listener("retrying", f"{reason}. No request is succeeding, so the team keeps trying for up to {timeout}.")
        self._listener("throttled", "")
        await self._outage_monitor.wait_for_probe(min(error.retry_after or 0, MAX_RETRY_AFTER_SECONDS))


def _compute_backoff(retry_count: int) -> float:
    backoff_seconds = min(_INITIAL_BACKOFF_SECONDS * 2.0 ** min(retry_count, 10), _MAX_BACKOFF_SECONDS)
    return backoff_seconds * random.uniform(0.75, 1)


async def _attempt_request(
    provider: Provider, request: Request, listener: ProgressCallback, rate_limiter: AdaptiveRateLimiter
) -> Completion:
    permit = await rate_limiter.acquire_permit(listener)
    try:
        completion = await provider.stream(request, listener)
    except RateLimitError as error:
        rate_limiter.release_permit(permit, rate_limit_error=error)
        raise
    except BaseException:
        rate_limiter.release_permit(permit)
        raise
    rate_limiter.release_permit(permit, has_succeeded=True)
    return completion
