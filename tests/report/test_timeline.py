"""The timeline of real teams. Event timestamps are rewritten to be a second apart, so only their order matters."""

import asyncio
from itertools import groupby, pairwise

import pytest

from ramet.conversation.items import UserMessage
from ramet.events import types as events
from ramet.providers.protocol import ProviderError
from ramet.report.timeline import Timeline
from ramet.testing import call
from tests.support.script_steps import (
    block_until_cancelled,
    followup_task,
    interrupt_agent,
    make_reply_script,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import filter_events, wait_for_event

DAY_SECONDS = 86_400


def get_default_delay(event):
    return 1


def build_timeline(team_events, get_delay_seconds=get_default_delay):
    """Return the timeline in which each event follows the previous one by `get_delay_seconds(event)`."""
    timeline = Timeline()
    timestamp = 0
    for event in team_events:
        timestamp += get_delay_seconds(event)
        event.at = timestamp
        timeline.apply_event(event)
    timeline.close_open_segments()
    return timeline


async def join_and_build_timeline(team):
    assert await team.join() == "done"
    return build_timeline([event async for event in team.events()])


def get_critical_agents(timeline):
    """Return the agents on the critical path in order, and assert that its steps do not overlap."""
    steps = timeline.compute_critical_path()
    assert all(step.time <= next_step.segment.start for step, next_step in pairwise(steps))
    return [agent for agent, _ in groupby(step.segment.agent for step in steps)]


def get_critical_activities(timeline):
    return {step.segment.activity for step in timeline.compute_critical_path()}


def get_edges(timeline):
    return [(edge.kind, edge.sender, edge.recipient) for edge in timeline.edges]


async def test_critical_path_follows_last_child_to_finish(open_team):
    quick_may_answer = asyncio.Event()
    deep_may_answer = asyncio.Event()
    scripts = {
        "/root": [[spawn_agent("slow"), spawn_agent("quick")], wait_agent(until="all"), "done"],
        "/root/slow": [spawn_agent("deep"), wait_agent(), "ok"],
        "/root/slow/deep": make_reply_script("ok", after=deep_may_answer.wait),
        "/root/quick": make_reply_script("ok", after=quick_may_answer.wait),
    }
    async with open_team(scripts) as team:
        await team.start("Go.")
        await wait_for_event(team, events.ActivityChanged, "/root/slow", activity="waiting")
        quick_may_answer.set()
        await wait_for_event(team, events.TurnEnded, "/root/quick")
        deep_may_answer.set()
        timeline = await join_and_build_timeline(team)
    assert get_critical_agents(timeline) == ["/root", "/root/slow", "/root/slow/deep", "/root/slow", "/root"]
    assert "waiting" not in get_critical_activities(timeline)
    segments = timeline.tracks["/root/slow"].segments
    activities = [activity for activity, _ in groupby(segment.activity for segment in segments)]
    assert activities == ["queued", "thinking", "tool", "thinking", "tool", "waiting", "thinking"]


async def test_critical_path_omits_child_that_finished_before_wait(open_team):
    child_finished = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        await child_finished.wait()
        yield wait_agent()
        yield "done"

    async with open_team({"/root": root_script, "/root/a": ["ok"]}) as team:
        await team.start("Go.")
        await wait_for_event(team, events.TurnEnded, "/root/a")
        child_finished.set()
        timeline = await join_and_build_timeline(team)
    assert get_critical_agents(timeline) == ["/root"]


async def test_critical_path_follows_message_between_siblings(open_team):
    others_are_waiting = asyncio.Event()

    async def recipient_script(view):
        yield wait_agent()
        await wait_for_event(team, events.TurnEnded, "/root/sender")
        yield "ok"

    scripts = {
        "/root": [[spawn_agent("recipient"), spawn_agent("sender")], wait_agent(until="all"), "done"],
        "/root/recipient": recipient_script,
        "/root/sender": make_reply_script(send_message("/root/recipient", "hi"), "ok", after=others_are_waiting.wait),
    }
    async with open_team(scripts) as team:
        await team.start("Go.")
        for agent in ("/root", "/root/recipient"):
            await wait_for_event(team, events.ActivityChanged, agent, activity="waiting")
        others_are_waiting.set()
        timeline = await join_and_build_timeline(team)
    assert get_critical_agents(timeline) == ["/root", "/root/sender", "/root/recipient", "/root"]
    assert ("message", "/root/sender", "/root/recipient") in get_edges(timeline)


@pytest.mark.slow
async def test_critical_path_includes_wait_when_it_times_out(open_team):
    async def early_child_script(view):
        await wait_for_event(team, events.ActivityChanged, "/root", activity="waiting")
        yield "ok"

    scripts = {
        "/root": [
            [spawn_agent("early"), spawn_agent("blocked")],
            wait_agent(timeout_ms=500, until="all"),
            interrupt_agent("blocked"),
            "done",
        ],
        "/root/early": early_child_script,
        "/root/blocked": block_until_cancelled,
    }
    async with open_team(scripts, min_wait_timeout_ms=0) as team:
        await team.start("Go.")
        timeline = await join_and_build_timeline(team)
    assert get_critical_agents(timeline) == ["/root"]
    assert "waiting" in get_critical_activities(timeline)
    assert [edge for edge in get_edges(timeline) if "/root/blocked" in edge] == [
        ("task", "/root", "/root/blocked"),
        ("interrupt", "/root", "/root/blocked"),
    ]


async def test_critical_path_follows_result_that_wakes_idle_parent(open_team):
    async def child_script(view):
        await wait_for_event(team, events.TurnEnded, "/root")
        yield ProviderError("broken")
        yield "ok"

    root_steps = [spawn_agent("a"), "early", followup_task("a", "again"), wait_agent(), "done"]
    async with open_team({"/root": root_steps, "/root/a": child_script}, max_concurrent=1) as team:
        await team.start("Go.")
        timeline = await join_and_build_timeline(team)
    assert get_critical_agents(timeline) == ["/root", "/root/a", "/root", "/root/a", "/root"]
    assert [segment.failed for segment in timeline.tracks["/root/a"].segments] == [False, True, False, False]


async def test_critical_path_follows_sequential_calls_of_program(open_team):
    async with open_team({"/root/*": ["ok"]}) as team:
        await team.ask("first")
        await team.ask("second")
        timeline = build_timeline([event async for event in team.events()])
    assert get_critical_agents(timeline) == ["/root/agent_1", "/root/agent_2"]
    assert [edge.kind for edge in timeline.edges] == ["task", "result", "task", "result"]


async def test_critical_path_includes_agent_whose_steps_have_zero_duration(run_team):
    def get_delay_seconds(event):
        return 1 if isinstance(event, events.Replied) and event.agent == "/root/a" else 0

    team_events = await run_team({"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": ["ok"]})
    assert get_critical_agents(build_timeline(team_events, get_delay_seconds)) == ["/root", "/root/a", "/root"]


async def test_clock_excludes_idle_time_between_runs(run_team):
    def get_delay_seconds(event):
        is_prompt = isinstance(event, events.MessageQueued) and isinstance(event.item, UserMessage)
        return 1 + DAY_SECONDS if is_prompt else 1

    await run_team({"/root": ["done"]})
    team_events = await run_team({"/root": ["done"]}, resume="last")
    expected_duration = build_timeline(team_events).now
    timeline = build_timeline(team_events, get_delay_seconds)
    assert timeline.now == expected_duration
    assert sum(step.time - step.segment.start for step in timeline.compute_critical_path()) == expected_duration
    assert [pause.idle_seconds // 3600 for pause in timeline.pauses] == [24]


async def test_clock_excludes_time_after_crash(open_team, run_team):
    async with open_team({"/root": block_until_cancelled}) as team:
        await team.start("Go.")
        last_event = await wait_for_event(team, events.ActivityChanged, activity="thinking")
    team_events = await run_team({"/root": ["done"]}, None, resume="last")
    reopen_seq = filter_events(team_events, events.TeamOpened)[-1].seq
    # A crash writes none of the events of a clean stop.
    crash_events = [event for event in team_events if not last_event.seq < event.seq < reopen_seq]
    timeline = build_timeline(crash_events, lambda event: DAY_SECONDS if event.seq == reopen_seq else 1)
    assert timeline.now < 1000 * len(team_events)
    assert timeline.compute_critical_path()[0].segment.start == 0


@pytest.mark.slow
async def test_critical_path_follows_agent_call_in_script(open_team, require_sandbox):
    async def child_script(view):
        await wait_for_event(team, events.ActivityChanged, "/root", activity="waiting")
        yield "ok"

    exec_call = call("exec", code='await agent("first", {task_name: "a"})')
    async with open_team({"/root": [exec_call, "done"], "/root/a": child_script}) as team:
        await team.start("Go.")
        timeline = await join_and_build_timeline(team)
    assert get_critical_agents(timeline) == ["/root", "/root/a", "/root"]
