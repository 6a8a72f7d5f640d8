"""`Team.stream`."""

import asyncio
from dataclasses import dataclass

import pytest

from ramet import AgentFailed, Delta, RametError, Suspended
from ramet.events.types import Replied, RunEnded, TurnStarted
from ramet.providers.protocol import ProviderError
from tests.support.script_steps import RequestBarrier, make_delegating_script, make_reply_script, spawn_agent


@dataclass
class Total:
    count: int


async def test_stream_yields_each_reply_as_deltas_before_its_event(open_team):
    scripts = {"/root": make_delegating_script(spawn_agent("a"), answer='{"count": 40}'), "/root/a": ["forty"]}
    async with open_team(scripts) as team:
        stream = team.stream("Count.", output_type=Total)
        items = [item async for item in stream]
    assert stream.output == Total(40)
    texts = [(type(item), item.item.text if isinstance(item, Replied) else item.text) for item in filter_text(items)]
    assert texts == [(Delta, "forty"), (Replied, "forty"), (Delta, '{"count": 40}'), (Replied, '{"count": 40}')]
    assert isinstance(items[-1], RunEnded)


def filter_text(items):
    return [item for item in items if isinstance(item, Delta) or (isinstance(item, Replied) and item.item.text)]


async def test_stream_yields_every_event_of_its_run_and_no_earlier_one(open_team):
    async with open_team({"/root": ["one", "two"]}) as team:
        await team.run("Go.")
        last_seq = [event.seq async for event in team.events()][-1]
        events = [item async for item in team.stream("Again.") if not isinstance(item, Delta)]
        assert events == [event async for event in team.events(after=last_seq)]


@pytest.mark.parametrize(
    ("step", "error_class"), [(ProviderError("Rejected."), AgentFailed), (spawn_agent("a"), Suspended)]
)
async def test_stream_raises_after_its_last_event(open_team, step, error_class):
    async with open_team({"/root": [step]}, max_requests=1) as team:
        items = []
        with pytest.raises(error_class):
            async for item in team.stream("Go."):
                items.append(item)
        assert isinstance(items[-1], RunEnded)


async def test_abandoned_stream_leaves_the_team_running(open_team):
    barrier = RequestBarrier()
    async with open_team({"/root": make_reply_script("done", after=barrier.block_request)}) as team:
        abandoned_stream = team.stream("Go.")
        async for item in abandoned_stream:
            if isinstance(item, TurnStarted):
                break
        await barrier.reached.wait()
        with pytest.raises(RametError, match="not iterated to its end"):
            _ = abandoned_stream.output
        with pytest.raises(RametError, match="only once"):
            await anext(aiter(abandoned_stream))
        barrier.released.set()
        stream = team.stream()
        assert [item async for item in stream]
        assert stream.output == "done"


async def test_stream_raises_suspended_when_the_team_is_closed(open_team):
    async def collect_items(stream):
        return [item async for item in stream]

    barrier = RequestBarrier()
    async with open_team({"/root": make_reply_script(after=barrier.block_request)}) as team:
        task = asyncio.create_task(collect_items(team.stream("Go.")))
        await barrier.reached.wait()
    with pytest.raises(Suspended, match="closed"):
        await task
