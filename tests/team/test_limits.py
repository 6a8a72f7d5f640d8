"""Spawn limits, request limits, budgets, and the reporting of failed turns."""

import asyncio

import pytest

from ramet import AgentFailed, SettingsError, Suspended
from ramet.conversation.items import Reply
from ramet.events.types import Replied, RunEnded, SubAgentActivity, TurnEnded
from ramet.providers.protocol import AccountError, ProviderError, TransientError
from ramet.testing import call
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent
from tests.support.waiting import filter_events


async def test_max_total_resets_with_each_prompt(open_team):
    async def root_script(view):
        for first_name, second_name in ("ab", "cd"):
            yield [spawn_agent(first_name), spawn_agent(second_name), wait_agent()]
            assert "max_total" in view.outputs[1]
            yield "done"

    async with open_team({"/root": root_script, "/root/[ac]": ["ok"]}, max_total=1) as team:
        await team.run("One.")
        await team.run("Two.")


async def test_spawn_beyond_max_depth_returns_an_error_result(run_team):
    async def child_script(view):
        yield spawn_agent("b")
        assert "max_depth" in view.output
        yield "ok"

    await run_team({"/root": [[spawn_agent("a"), wait_agent()], "done"], "/root/a": child_script}, max_depth=1)


@pytest.mark.parametrize(
    ("setting", "low_limit", "high_limit"),
    [("max_requests", 10, 1000), ("budget_tokens", 2000, 10**6), ("budget_usd", 0.002, 1.0)],
)
async def test_exceeded_limit_suspends_team_and_higher_limit_resumes_it(open_team, setting, low_limit, high_limit):
    async def child_script(view):
        while len(view.text.split("agents")) < 8:
            yield call("list_agents", path_prefix="nobody")
        yield "ok"

    async def resumed_root_script(view):
        assert view.answers == ["ok"] * 3
        yield "done"

    prices = {"prices": {"custom:model": {"input": 1, "output": 1}}}
    scripts = {
        "/root": [[spawn_agent("a"), spawn_agent("b"), spawn_agent("c"), wait_agent(until="all")]],
        "/root/*": child_script,
    }
    with pytest.raises(Suspended, match=setting):
        async with open_team(scripts, settings=prices, **{setting: low_limit}) as first_team:
            team_view = first_team.view
            await first_team.run("Go.")
    assert {agent.activity for agent in team_view.walk()} == {"suspended"}
    assert team_view.totals.requests == len(first_team.model.requests)
    if setting == "max_requests":
        assert team_view.totals.requests == 10
    else:
        assert 2000 <= team_view.totals.usage.total_tokens < 3200

    async with open_team({}, settings=prices, resume="last", **{setting: low_limit}) as team:
        with pytest.raises(Suspended, match=setting):
            await team.run()
    async with open_team(
        {"/root": resumed_root_script, "/root/*": child_script}, settings=prices, resume="last", **{setting: high_limit}
    ) as team:
        assert await team.run() == "done"
        replies = filter_events([event async for event in team.events()], Replied)
        assert team.usage.total_tokens == sum(reply.usage.total_tokens for reply in replies)


async def test_budget_usd_requires_a_known_price(open_team):
    with pytest.raises(SettingsError, match=r"budget_usd.*unknown"):
        async with open_team({}, budget_usd=1.0):
            pass


async def test_cost_is_none_when_price_is_unknown(open_team):
    async with open_team({"/root": ["done"]}) as team:
        await team.run("Go.")
        assert team.view.totals.cost is None


async def test_invalid_api_key_suspends_team_once_and_run_resumes_it(open_team):
    root_steps = [[spawn_agent("a"), spawn_agent("b"), wait_agent(until="all")], "done"]
    async with open_team({"/root": root_steps, "/root/*": [AccountError("The key is invalid."), "ok"]}) as team:
        with pytest.raises(Suspended, match="key is invalid"):
            await team.run("Go.")
        events = [event async for event in team.events()]
        assert not filter_events(events, TurnEnded)
        assert len(filter_events(events, RunEnded)) == 1
        assert await team.run() == "done"


@pytest.mark.parametrize(
    ("step", "expected_text"),
    [
        (ProviderError("No such model."), "No such model."),
        (Reply("Half an ans", stop="cut_off"), "cut off"),
        (Reply("I will not.", stop="refused"), "refused"),
        (Reply(" \n"), "empty"),
    ],
)
async def test_child_failure_is_reported_as_errored_without_affecting_siblings(run_team, step, expected_text):
    async def root_script(view):
        yield [spawn_agent("a"), spawn_agent("b"), wait_agent(until="all")]
        failure, success = sorted(view.answers)
        assert failure.startswith("Agent errored")
        assert expected_text in failure
        assert success == "ok"
        yield "done"

    events = await run_team({"/root": root_script, "/root/a": [step], "/root/b": ["ok"]})
    assert [event.status for event in filter_events(events, TurnEnded, "/root/a")] == ["errored"]
    assert filter_events(events, SubAgentActivity, "/root/a")[-1].kind == "failed"


async def test_failed_root_raises_and_retries_when_resumed(open_team):
    async with open_team({"/root": [Reply("")]}) as team:
        with pytest.raises(AgentFailed, match="empty"):
            await team.run("Go.")
    async with open_team({"/root": ["done"]}, resume="last") as team:
        assert await team.run() == "done"
    assert not isinstance(team.model.requests[0].items[-1], Reply)


async def test_result_reports_the_childs_actual_calls_and_changes(run_team, require_sandbox):
    async def root_script(view):
        yield [spawn_agent("idle"), spawn_agent("busy"), wait_agent(until="all")]
        assert "/root/idle: no tool calls; no file changes seen" in view.text
        assert "/root/busy: 3 tool calls (1 failed); changed made.txt; left running: `sleep 100`" in view.text
        yield "done"

    busy_steps = [
        [apply_patch("*** Add File: made.txt\n+x"), exec_command("false"), exec_command("sleep 100", yield_time_ms=0)],
        "All tests pass.",
    ]
    await run_team({"/root": root_script, "/root/idle": ["I fixed everything."], "/root/busy": busy_steps})


async def test_queued_requests_are_not_sent_when_budget_is_exhausted(open_team):
    async def child_script(view):
        await asyncio.sleep(0)
        yield "word " * 1000

    serial_settings = {"providers.custom": {"max_concurrent_requests": 1, "base_url": "http://unused.invalid"}}
    scripts = {
        "/root": [[*(spawn_agent(f"w{index}") for index in range(7)), wait_agent(until="all")]],
        "/root/*": child_script,
    }
    async with open_team(scripts, settings=serial_settings, budget_tokens=1000) as team:
        with pytest.raises(Suspended, match="budget_tokens"):
            await team.run("Go.")
    assert len(team.model.requests) == 2


async def test_suspension_does_not_wait_for_retry_delay(open_team):
    scripts = {
        "/root": [[spawn_agent("a"), spawn_agent("b"), wait_agent(until="all")]],
        "/root/a": [TransientError("busy", retry_after=500)],
    }
    async with open_team(scripts | {"/root/b": [call("list_agents")]}, max_requests=3) as team:
        with pytest.raises(Suspended, match="max_requests"):
            await team.run("Go.")


async def test_suspended_map_keeps_partial_results(open_team):
    async with open_team({"/root/*": ["ok"]}, max_requests=2, max_concurrent=1) as team:
        with pytest.raises(Suspended) as error_info:
            await team.map(str, range(3))
    assert error_info.value.results[:2] == ["ok", "ok"]
