"""`SharedLimits`, and `run_sync`, with which teams share them across threads."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ramet import RametError, SettingsError, SharedLimits, Suspended, Team, Usage
from ramet.events.types import ActivityChanged
from ramet.providers import Completion, Reply, UserMessage
from tests.support.waiting import wait_for_event

PRICES = {"prices": {"custom:model": {"input": 1000, "output": 1000}}}


class CountingModel:
    """Answers with the number of prompts, for 1,000 tokens, once `released` is set."""

    def __init__(self, *, is_released=True):
        self.request_count = 0
        self.released = threading.Event()
        if is_released:
            self.released.set()

    async def stream(self, request, listener):
        self.request_count += 1
        assert await asyncio.to_thread(self.released.wait, 50)
        prompt_count = sum(isinstance(item, UserMessage) for item in request.items)
        return Completion(Reply(str(prompt_count)), Usage(output_tokens=1000))


@pytest.fixture
def create_team(project, environ):
    return lambda model, **options: Team(model, directory=project, environ=environ, **options)


@pytest.mark.parametrize(("name", "limit"), [("max_requests", 1), ("budget_tokens", 1000), ("budget_usd", 1.0)])
async def test_limit_that_one_team_reaches_suspends_another_until_it_is_raised(create_team, name, limit):
    limits = SharedLimits(**{name: limit})
    model = CountingModel()
    options = {"limits": limits, "settings": PRICES}
    async with create_team(model, **options) as first_team, create_team(model, **options) as second_team:
        await first_team.run("Go.")
        with pytest.raises(Suspended, match=f"shared {name} is {limit}"):
            await second_team.run("Go.")
        assert model.request_count == 1
        setattr(limits, name, 2 * limit)
        assert await second_team.run() == "1"
    assert (limits.request_count, limits.usage.total_tokens, limits.cost_usd) == (2, 2000, pytest.approx(2))


async def test_shared_cost_budget_needs_a_price(create_team):
    with pytest.raises(SettingsError, match="price of custom:model is unknown"):
        await create_team(CountingModel(), limits=SharedLimits(budget_usd=1)).__aenter__()


async def test_waiting_request_is_not_sent_once_the_budget_is_spent(create_team):
    limits = SharedLimits(max_concurrent_requests=1, budget_tokens=1000)
    model = CountingModel(is_released=False)
    async with create_team(model, limits=limits) as first_team, create_team(model, limits=limits) as second_team:
        await first_team.start("Go.")
        await wait_for_event(first_team, ActivityChanged, activity="thinking")
        await second_team.start("Go.")
        await wait_for_event(second_team, ActivityChanged, activity="throttled")
        model.released.set()
        with pytest.raises(Suspended, match="budget_tokens"):
            await second_team.join()
    assert model.request_count == 1


async def test_permits_are_issued_in_order_and_survive_cancellation():
    limits = SharedLimits(max_concurrent_requests=1)
    entered_names = []

    async def use_permit(name):
        async with limits.hold_permit(lambda kind, text: None):
            entered_names.append(name)

    async with limits.hold_permit(None):
        tasks = {name: asyncio.create_task(use_permit(name)) for name in "abcd"}
        await asyncio.sleep(0)
        tasks["c"].cancel()
    tasks["a"].cancel()  # Its permit has just been issued.
    await asyncio.wait(tasks.values())
    assert entered_names == ["b", "d"]


def test_teams_in_different_threads_share_the_concurrency_limit(create_team):
    limits = SharedLimits(max_concurrent_requests=2)
    barrier = threading.Barrier(2)
    active_requests = []

    class PairedModel:
        async def stream(self, request, listener):
            active_requests.append(None)
            await asyncio.to_thread(barrier.wait, 50)
            active_count = len(active_requests)
            await asyncio.to_thread(barrier.wait, 50)
            active_requests.pop()
            return Completion(Reply(str(active_count)), Usage(output_tokens=1))

    with ThreadPoolExecutor(6) as executor:
        answers = executor.map(lambda _: create_team(PairedModel(), limits=limits).run_sync("Go."), range(6))
        assert list(answers) == ["2"] * 6


@pytest.mark.parametrize("options", [{"max_requests": 0}, {"budget_usd": float("nan")}, {"budget_tokens": "9"}])
def test_invalid_limit_is_named(options):
    with pytest.raises(SettingsError, match=f"^{next(iter(options))} must be a positive"):
        SharedLimits(**options)


@pytest.mark.parametrize("options", [{}, {"id": "ticket-1"}])
def test_run_sync_continues_the_team_of_its_earlier_call(create_team, options):
    team = create_team(CountingModel(), **options)
    assert [team.run_sync("Go."), team.run_sync("Again.", output_type=int)] == ["1", 2]
    assert team.usage.total_tokens == 2000


async def test_run_sync_refuses_to_block_an_event_loop(create_team):
    with pytest.raises(RametError, match="would block an event loop"):
        create_team(CountingModel()).run_sync("Go.")
