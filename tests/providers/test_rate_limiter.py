"""Retries and rate limiting. All tests except the last run on a virtual clock."""

import asyncio

import pytest

from ramet.providers.protocol import (
    AccountError,
    ProviderError,
    RateLimitError,
    TransientError,
    UnreachableError,
)
from tests.providers.fake_http_provider import make_error_response, start_stream
from tests.providers.simulated_provider import SimulatedProvider, assert_all_completed
from tests.providers.stream_events import make_reply_events
from tests.providers.virtual_clock import get_loop_time, run_with_virtual_clock


@pytest.mark.parametrize(
    ("error", "min_attempts", "max_attempts", "min_seconds", "max_seconds"),
    [
        (TransientError("down"), 6, 6, 11, 16),
        (TransientError("down", retry_after=20), 6, 6, 100, 101),
        (TransientError("down", retry_after=86_400), 1, 1, 0, 1),
        (UnreachableError("refused"), 2, 3, 0, 3),
        (ProviderError("invalid request"), 1, 1, 0, 1),
        (AccountError("invalid key"), 1, 1, 0, 1),
    ],
)
def test_retry_count_and_duration_depend_on_error(error, min_attempts, max_attempts, min_seconds, max_seconds):
    provider = SimulatedProvider(lambda *_: error)
    assert run_with_virtual_clock(provider.run_agents(1)) == [error]
    assert min_attempts <= len(provider.error_times) <= max_attempts
    assert min_seconds <= provider.error_times[-1] <= max_seconds


@pytest.mark.parametrize("retry_after", [None, 0.1, 1])
@pytest.mark.parametrize("latency_seconds", [0.05, 2])
@pytest.mark.parametrize("limit_kind", ["concurrency", "rate"])
def test_many_agents_finish_with_few_rejections_under_low_limit(limit_kind, latency_seconds, retry_after):
    def reject_above_limit(provider, agent):
        if limit_kind == "concurrency":
            load = provider.in_flight_count
        else:
            load = sum(accepted_at > get_loop_time() - 1 for accepted_at in provider.accept_times[-4:])
        return RateLimitError("slow down", retry_after) if load >= 4 else None

    provider = SimulatedProvider(reject_above_limit, latency_seconds, max_retries=0)
    assert_all_completed(run_with_virtual_clock(provider.run_agents(200, requests_per_agent=2)))
    rejections_after_first_burst = sum(rejected_at > 0.01 for rejected_at in provider.error_times)
    assert rejections_after_first_burst < 400 / 10
    optimal_seconds = 400 / 4 * (latency_seconds if limit_kind == "concurrency" else 1)
    assert provider.accept_times[-1] < 2 + 2 * optimal_seconds


def test_retry_after_pauses_all_agents():
    provider = SimulatedProvider(lambda provider, agent: None if provider.error_times else RateLimitError("wait", 7))

    async def run_scenario():
        first_request = asyncio.create_task(provider.send_request())
        await asyncio.sleep(1)
        await asyncio.gather(first_request, provider.run_agents(5))

    run_with_virtual_clock(run_scenario())
    assert len(provider.accept_times) == 6
    assert min(provider.accept_times) >= 7


def test_full_concurrency_returns_when_limit_is_removed():
    def reject_during_first_seconds(provider, agent):
        return RateLimitError("busy") if get_loop_time() < 3 and provider.in_flight_count >= 2 else None

    provider = SimulatedProvider(reject_during_first_seconds, latency_seconds=1)
    assert_all_completed(run_with_virtual_clock(provider.run_agents(50, requests_per_agent=20)))
    assert provider.peak_in_flight == 50


def test_only_probe_requests_are_sent_during_outage():
    provider = SimulatedProvider(lambda *_: RateLimitError("busy") if get_loop_time() < 60 else None)
    assert_all_completed(run_with_virtual_clock(provider.run_agents(100)))
    assert len(provider.error_times) < 100 + 20
    assert provider.accept_times[-1] < 70


@pytest.mark.parametrize(("retry_after", "expected_message"), [(None, "rate_limit_timeout_ms"), (7200, "120 minutes")])
def test_persistent_rejection_fails_all_agents_and_resets_limiter(retry_after, expected_message):
    provider = SimulatedProvider(lambda *_: RateLimitError("No.", retry_after) if get_loop_time() < 200 else None)

    async def run_scenario():
        for outcome in await provider.run_agents(30):
            assert isinstance(outcome, AccountError)
            assert expected_message in str(outcome)
        assert get_loop_time() < 120
        await asyncio.sleep(200)
        assert_all_completed(await provider.run_agents(30))

    run_with_virtual_clock(run_scenario())


def test_always_rejected_request_fails_without_affecting_others():
    provider = SimulatedProvider(lambda provider, agent: RateLimitError("rejected") if agent == 0 else None)
    rejected_outcome, *other_outcomes = run_with_virtual_clock(provider.run_agents(10, requests_per_agent=100))
    assert isinstance(rejected_outcome, ProviderError)
    assert_all_completed(other_outcomes)


def test_max_concurrent_requests_is_fifo_and_survives_cancellation_in_any_state():
    provider = SimulatedProvider(max_concurrent_requests=1)
    tasks = []

    async def run_agent(agent):
        await provider.send_request(agent)
        if agent == 3:
            # Agent 4 has just been issued a permit, but has not resumed yet.
            tasks[4].cancel()

    async def run_scenario():
        tasks.extend(asyncio.create_task(run_agent(agent)) for agent in range(7))
        await asyncio.sleep(0.01)
        tasks[0].cancel()
        tasks[2].cancel()
        await asyncio.wait(tasks)

    run_with_virtual_clock(run_scenario())
    assert provider.accepted_agents == [0, 1, 3, 5, 6]
    assert provider.peak_in_flight == 1


@pytest.mark.slow
async def test_concurrency_limit_is_inferred_over_http(server):
    in_flight_count = 0

    async def limit_concurrency(http_request):
        nonlocal in_flight_count
        if in_flight_count >= 3:
            return make_error_response(429)
        in_flight_count += 1
        await asyncio.sleep(0.01)
        in_flight_count -= 1
        return await start_stream(http_request, make_reply_events("chat"))

    server.responses += [limit_concurrency] * 1000
    router = server.open_router(max_retries=0)
    await asyncio.gather(*(server.request_completion("chat", router=router) for _ in range(60)))
    assert 60 < len(server.request_bodies) < 3 * 60
