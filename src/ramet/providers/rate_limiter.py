"""Keeps a team's requests within a provider's rate limit, which is inferred from rejected requests (HTTP 429).

No request is delayed until the first rejection. A rejection pauses all requests and closes the current sample window:
further rejections of requests that were already in flight add no information. After the pause, one probe request is
sent ahead of the others.

If more requests were in flight than had ever succeeded in the window, the limit is on concurrency, so concurrency is
capped. Otherwise the limit is on the rate, so requests are spaced at the mean interval of the accepted ones. Both
limits hold for one cooldown period, relax by a factor of two in each further period, and are finally removed. The
cooldown grows while rejections continue, so a permanent limit is probed less and less often.
"""

import asyncio
import logging
import math
from collections import deque

from msgspec import Struct, field

from ramet.providers.protocol import AccountError, ProgressCallback, RateLimitError

logger = logging.getLogger(__name__)

MAX_RETRY_AFTER_SECONDS = 600

_MAX_BACKOFF_SECONDS = 8.0
_MAX_INTERVAL_SECONDS = 2.0
_MIN_COOLDOWN_SECONDS = 0.5
_MAX_COOLDOWN_SECONDS = 30.0
_COOLDOWNS_UNTIL_RESET = 8
_MIN_PROBE_DELAY_SECONDS = 0.02
_MAX_PROBE_DELAY_SECONDS = 1.0
_RATE_SAMPLE_SECONDS = 5.0
_MAX_SAMPLE_COUNT = 4096
_INTERVAL_SAFETY_FACTOR = 1.05


class _SampleWindow(Struct):
    """The requests that were sent between two pauses."""

    send_times: deque[float] = field(default_factory=lambda: deque(maxlen=_MAX_SAMPLE_COUNT))
    rejected_count: int = 0
    max_successful_in_flight: int = 0
    """The highest in-flight count at which a request was sent and then succeeded."""
    peak_in_flight: int = 0
    """The in-flight count when a concurrency limit closed the window, otherwise 0."""

    @property
    def accepted_count(self) -> int:
        return len(self.send_times) - self.rejected_count


class Permit(Struct, frozen=True):
    """Allows one request to be sent."""

    window: _SampleWindow
    sent_at: float
    in_flight_count: int
    """The number of requests in flight when this one was sent, including itself."""


class AdaptiveRateLimiter:
    """Limits concurrent requests to `max_in_flight`, and to the limits inferred from rejections.

    Raises `AccountError` if every request is rejected for `timeout_seconds`.
    """

    def __init__(self, max_in_flight: int | None, timeout_seconds: float) -> None:
        self._max_in_flight = max_in_flight or math.inf
        self._timeout_seconds = timeout_seconds
        self._waiters: deque[asyncio.Future[Permit]] = deque()
        self._dispatch_timer: asyncio.TimerHandle | None = None
        self._in_flight_count = 0
        self._window = _SampleWindow()
        self._reset_limits()

    def _reset_limits(self) -> None:
        self._concurrency_limit = math.inf
        self._is_limit_provisional = False
        self._interval_seconds = 0.0
        self._cooldown_seconds = 0.0
        """Zero while no inferred limit is active."""
        self._probe_delay_seconds = 0.0
        self._seconds_without_success = 0.0
        self._consecutive_failed_windows = 0
        self._pause_ends_at = -math.inf
        self._next_send_at = -math.inf
        self._rate_sample: _SampleWindow | None = None
        """The closed window from which `_interval_seconds` is computed."""

    async def acquire_permit(self, listener: ProgressCallback) -> Permit:
        """Wait in FIFO order until a request may be sent. The caller must pass the result to `release_permit`."""
        loop = asyncio.get_running_loop()
        if not self._waiters and not self._cooldown_seconds and self._in_flight_count < self._max_in_flight:
            return self._issue_permit(loop.time())
        waiter: asyncio.Future[Permit] = loop.create_future()
        self._waiters.append(waiter)
        self._dispatch_waiters()
        try:
            if not waiter.done():
                listener("throttled", "by a rate limit" if self._cooldown_seconds else "")
                await waiter
                listener("released", "")
            return waiter.result()
        except BaseException:
            waiter.cancel()
            # The permit may have been issued just before the cancellation, or before `listener` raised.
            if not waiter.cancelled() and not waiter.exception():
                self.release_permit(waiter.result())
            raise

    def release_permit(
        self, permit: Permit, *, has_succeeded: bool = False, rate_limit_error: RateLimitError | None = None
    ) -> None:
        """Record the outcome of the request that held `permit`.

        Raise `AccountError`, here and in all waiters, if `rate_limit_error` shows that further waiting is pointless.
        """
        self._in_flight_count -= 1
        if has_succeeded:
            window = permit.window
            window.max_successful_in_flight = max(window.max_successful_in_flight, permit.in_flight_count)
            if self._is_limit_provisional:
                self._concurrency_limit += 1
        if rate_limit_error:
            self._abort_if_timed_out(permit, rate_limit_error)
            self._record_rejection(permit, rate_limit_error.retry_after)
        else:
            self._seconds_without_success = 0
        if self._waiters:
            self._dispatch_waiters()

    def _abort_if_timed_out(self, permit: Permit, error: RateLimitError) -> None:
        is_last_of_window = permit.window is self._window and not self._in_flight_count
        if error.retry_after and error.retry_after > MAX_RETRY_AFTER_SECONDS:
            message = f"{error} The provider requests a delay of {error.retry_after / 60:,.0f} minutes."
        elif is_last_of_window and self._seconds_without_success >= self._timeout_seconds:
            message = f"{error} No request was accepted for {self._timeout_seconds:g} s (rate_limit_timeout_ms)."
        else:
            return
        while self._waiters:
            waiter = self._waiters.popleft()
            if not waiter.done():
                waiter.set_exception(AccountError(message))
        self._reset_limits()
        raise AccountError(message)

    def _record_rejection(self, permit: Permit, retry_after: float | None) -> None:
        now = asyncio.get_running_loop().time()
        window = permit.window
        window.rejected_count += 1
        pause_seconds = retry_after or 0.0
        if window is self._window:
            if window.accepted_count > 0 or self._in_flight_count:
                self._consecutive_failed_windows = 0
            else:
                self._consecutive_failed_windows += 1
            initial_backoff = 0.05 if retry_after else 0.25
            backoff_seconds = initial_backoff * 2 ** min(self._consecutive_failed_windows, 10)
            pause_seconds = max(pause_seconds, min(backoff_seconds, _MAX_BACKOFF_SECONDS))
            self._seconds_without_success += pause_seconds
            self._close_window(permit, pause_seconds, now)
            logger.debug("Pausing requests for %.2f s; the cooldown is %.2f s", pause_seconds, self._cooldown_seconds)
        if window.peak_in_flight:
            self._concurrency_limit = max(1, window.peak_in_flight - window.rejected_count)
            # If all requests were rejected, concurrency was not the cause, so each success raises the limit.
            self._is_limit_provisional = window.rejected_count >= window.peak_in_flight
        self._pause_ends_at = max(self._pause_ends_at, now + pause_seconds)
        self._next_send_at = self._pause_ends_at

    def _close_window(self, permit: Permit, pause_seconds: float, now: float) -> None:
        """Infer the kind of limit from the current window, whose request `permit` was rejected, and open a new one."""
        window = self._window
        relaxation_factor = self._compute_relaxation_factor(now)
        self._concurrency_limit *= relaxation_factor
        self._interval_seconds /= relaxation_factor
        if not (self._consecutive_failed_windows and self._cooldown_seconds):
            cooldown_seconds = max(2 * self._cooldown_seconds, 2 * pause_seconds, _MIN_COOLDOWN_SECONDS)
            self._cooldown_seconds = min(cooldown_seconds, _MAX_COOLDOWN_SECONDS)
            self._rate_sample = None
        if permit.in_flight_count > max(window.max_successful_in_flight, 1):
            window.peak_in_flight = max(permit.in_flight_count, self._in_flight_count + 1)
        elif window.accepted_count > 0:
            while len(window.send_times) > 2 and window.send_times[0] < now - _RATE_SAMPLE_SECONDS:
                window.send_times.popleft()
            self._concurrency_limit = math.inf
            self._rate_sample = window
        round_trip_seconds = now - permit.sent_at
        self._probe_delay_seconds = min(max(2 * round_trip_seconds, _MIN_PROBE_DELAY_SECONDS), _MAX_PROBE_DELAY_SECONDS)
        self._window = _SampleWindow()

    def _compute_relaxation_factor(self, now: float) -> float:
        """Return the factor by which the inferred limits have relaxed since the last pause."""
        if not self._cooldown_seconds:
            return 1.0
        elapsed_cooldowns = (now - self._pause_ends_at) / self._cooldown_seconds
        return math.exp2(min(max(0, elapsed_cooldowns - 1), _COOLDOWNS_UNTIL_RESET))

    def _issue_permit(self, now: float) -> Permit:
        self._in_flight_count += 1
        self._window.send_times.append(now)
        return Permit(self._window, now, self._in_flight_count)

    def _dispatch_waiters(self) -> None:
        """Issue as many permits as the limits allow, and schedule the next dispatch."""
        loop = asyncio.get_running_loop()
        now = loop.time()
        if self._cooldown_seconds and now > self._pause_ends_at + _COOLDOWNS_UNTIL_RESET * self._cooldown_seconds:
            self._reset_limits()
        relaxation_factor = self._compute_relaxation_factor(now)
        in_flight_limit = min(self._concurrency_limit * relaxation_factor, self._max_in_flight)
        while self._waiters and now >= self._next_send_at and self._in_flight_count + 1 <= in_flight_limit:
            waiter = self._waiters.popleft()
            if not waiter.done():
                self._next_send_at = now + self._compute_send_interval(now) / relaxation_factor
                waiter.set_result(self._issue_permit(now))
        if self._dispatch_timer:
            self._dispatch_timer.cancel()
        if self._waiters and self._cooldown_seconds:
            # A reached concurrency limit needs a timer too, because it relaxes even while no request finishes.
            delay_seconds = self._next_send_at - now if now < self._next_send_at else self._cooldown_seconds / 4
            self._dispatch_timer = loop.call_later(max(delay_seconds, 0.001), self._dispatch_waiters)

    def _compute_send_interval(self, now: float) -> float:
        """Return the delay between the request sent at `now` and the next. A probe updates `_interval_seconds`."""
        is_probe = not self._window.send_times
        if not is_probe:
            return self._interval_seconds
        # Only the probe's send time shows how long the provider needed to recover from the accepted requests.
        sample = self._rate_sample
        if sample and sample.accepted_count > 0:
            sample_seconds = min(now, self._pause_ends_at) - sample.send_times[0]
            interval_seconds = _INTERVAL_SAFETY_FACTOR * sample_seconds / sample.accepted_count
            self._interval_seconds = min(interval_seconds, _MAX_INTERVAL_SECONDS)
        return max(self._interval_seconds, self._probe_delay_seconds)
