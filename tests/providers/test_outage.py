"""Provider outages, on a virtual clock."""

import asyncio

import pytest

from ramet.conversation.items import Reply, UserMessage
from ramet.providers.outage import OutageMonitor
from ramet.providers.protocol import AccountError, TransientError, UnreachableError
from tests.providers.fake_http_provider import make_request
from tests.providers.simulated_provider import SimulatedProvider, assert_all_completed
from tests.providers.virtual_clock import get_loop_time, run_with_virtual_clock


def run_through_outage(outage_seconds, agent_count, error_class=TransientError, **provider_settings):
    """Send one successful request, and then one for each agent during an outage."""

    def get_error(provider, agent):
        return error_class("Overloaded.") if provider.accept_times and get_loop_time() < outage_seconds else None

    async def run_requests():
        await provider.send_request()
        return await provider.run_agents(agent_count), get_loop_time()

    provider = SimulatedProvider(get_error, **provider_settings)
    outcomes, end_time = run_with_virtual_clock(run_requests())
    return provider, outcomes, end_time


@pytest.mark.parametrize("error_class", [TransientError, UnreachableError])
@pytest.mark.parametrize("agent_count", [1, 200])
def test_every_request_survives_outage_with_one_probe_at_a_time(agent_count, error_class):
    provider, outcomes, end_time = run_through_outage(1200, agent_count, error_class)
    assert_all_completed(outcomes)
    assert end_time < 1200 + 31
    assert len(provider.error_times) < 3 * agent_count + 50


def test_outage_beyond_timeout_raises_error_that_suspends_team():
    _, outcomes, end_time = run_through_outage(10_000, 1)
    assert isinstance(outcomes[0], AccountError) and "outage_timeout_ms" in str(outcomes[0])
    assert 1800 <= end_time < 1800 + 31


def test_explicit_max_retries_bounds_attempts_during_outage():
    provider, outcomes, _ = run_through_outage(10_000, 1, max_retries=3)
    assert type(outcomes[0]) is TransientError
    assert len(provider.error_times) == 4


def test_request_that_fails_while_others_succeed_fails_alone():
    provider = SimulatedProvider(lambda _, agent: TransientError("Bad.") if agent == "bad" else None, latency_seconds=9)

    async def run_requests():
        return await asyncio.gather(provider.send_request("bad"), provider.run_agents(1, 20), return_exceptions=True)

    error, outcomes = run_with_virtual_clock(run_requests())
    assert type(error) is TransientError
    assert_all_completed(outcomes)


def test_reply_in_history_counts_as_earlier_answer():
    monitor = OutageMonitor(60)
    assert not monitor.is_outage_plausible(make_request("any:any", [UserMessage("Hi.")]))
    assert monitor.is_outage_plausible(make_request("any:any", [UserMessage("Hi."), Reply("Hello.")]))
