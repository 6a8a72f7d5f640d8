"""Waits, wake-ups and concurrency slots, as a model observes them."""

import asyncio
from functools import partial

from ramet.events.types import ActivityChanged, TurnEnded
from ramet.testing import call
from tests.support.harness import parametrize_wire_formats
from tests.support.script_steps import (
    exec_command,
    followup_task,
    make_delegating_script,
    make_reply_script,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import wait_until

pytestmark = parametrize_wire_formats

ONE_HOUR_MS = 3_600_000
SHORT_WAITS = "[agents]\nmin_wait_timeout_ms = 10\ndefault_wait_timeout_ms = 20"


def make_root_waiting_condition(harness):
    return partial(harness.wait_for_event, ActivityChanged, "/root", activity="waiting")


def make_turn_ended_condition(harness, agent):
    return partial(harness.wait_for_event, TurnEnded, agent)


async def test_wait_ends_on_message_before_child_finishes(harness):
    message_received = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        yield wait_agent(ONE_HOUR_MS)
        assert view.json["timed_out"] is False
        assert [mail.text for mail in view.get_mail("MESSAGE")] == ["progress"] and not view.answers
        message_received.set()
        while not view.answers:
            yield wait_agent()
        yield "done"

    async def child_a_script(view):
        await make_root_waiting_condition(harness)()
        yield send_message("/root", "progress")
        await message_received.wait()
        yield "ok"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script})


async def test_wait_returns_mail_that_arrived_during_request(harness):
    thinking = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        thinking.set()
        await make_turn_ended_condition(harness, "/root/a")()
        yield wait_agent(ONE_HOUR_MS)
        assert view.json["timed_out"] is False and view.answers == ["ok"]
        yield "done"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": make_reply_script("ok", after=thinking.wait)})


async def test_wait_timeout_stops_nobody_and_default_wait_does_not_poll(harness):
    harness.cli.settings = SHORT_WAITS
    timed_out = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        yield wait_agent(10)
        assert view.json["timed_out"] is True
        timed_out.set()
        yield call("wait_agent")
        assert view.answers == ["ok"], view.output
        yield "done"

    async def child_a_script(view):
        await timed_out.wait()
        await wait_until(lambda: len(harness.load_events(ActivityChanged, "/root", activity="waiting")) == 2)
        await asyncio.sleep(0.2)  # ten default timeouts
        yield "ok"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script})


async def test_idle_parent_is_woken_once_with_all_results(harness):
    async def root_script(view):
        yield [spawn_agent("a"), spawn_agent("b")]
        yield "They are on it."
        assert view.answers == ["one", "two"]
        yield "done"

    a = make_reply_script("one", after=make_turn_ended_condition(harness, "/root"))
    b = make_reply_script("two", after=make_turn_ended_condition(harness, "/root/a"))
    await harness.run_and_assert_done({"/root": root_script, "/root/a": a, "/root/b": b})


async def test_wait_until_all_costs_one_request(harness):
    async def root_script(view):
        yield [spawn_agent("a"), spawn_agent("b"), spawn_agent("c")]
        yield wait_agent(ONE_HOUR_MS, until="all")
        assert view.answers == ["one", "two", "three"], view.output
        yield "done"

    children = {
        "/root/a": make_reply_script("one", after=make_root_waiting_condition(harness)),
        "/root/b": make_reply_script("two", after=make_turn_ended_condition(harness, "/root/a")),
        "/root/c": make_reply_script("three", after=make_turn_ended_condition(harness, "/root/b")),
    }
    await harness.run_and_assert_done({"/root": root_script} | children)


async def test_deadlocked_wait_returns_to_deepest_waiter(harness):
    async def root_script(view):
        yield spawn_agent("a")
        yield wait_agent(ONE_HOUR_MS)
        assert view.answers == ["nothing came"]
        yield wait_agent(ONE_HOUR_MS)
        assert "Nobody can wake you" in view.output
        yield "done"

    async def child_a_script(view):
        yield wait_agent(ONE_HOUR_MS)
        assert "Nobody can wake you" in view.output
        yield "nothing came"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script})


async def test_spawns_queue_above_max_concurrent(harness):
    harness.cli.settings = "[agents]\nmax_concurrent = 3"
    names = [f"w{index}" for index in range(12)]
    slots_full = asyncio.Event()

    async def child_script(view):
        if not slots_full.is_set():
            await make_root_waiting_condition(harness)()
            await wait_until(lambda: slots_full.is_set() or harness.server.in_flight >= 3)
            slots_full.set()
        yield "ok"

    await harness.run_and_assert_done(
        {"/root": make_delegating_script(*map(spawn_agent, names))} | {f"/root/{name}": child_script for name in names}
    )
    assert harness.server.peak_in_flight == 3


async def test_waiting_parent_releases_its_slot(harness):
    harness.cli.settings = "[agents]\nmax_concurrent = 1"
    scripts = {path: make_delegating_script(spawn_agent("x")) for path in ("/root", "/root/x", "/root/x/x")}
    await harness.run_and_assert_done(scripts | {"/root/x/x/x": ["ok"]})
    assert harness.server.peak_in_flight == 1


async def test_evicted_agent_is_reloaded_with_its_history(harness, require_sandbox):
    harness.cli.settings = "[agents]\nmax_concurrent = 2\nmax_loaded = 1"

    async def root_script(view):
        for index in range(4):
            yield spawn_agent(f"w{index}", f"task-{index}")
            while len(view.answers) <= index:
                yield wait_agent()
        yield followup_task("w0", "again")
        while len(view.answers) < 5:
            yield wait_agent()
        yield "done"

    async def first_script(view):
        yield exec_command("echo kept-$((2+3))")
        before = view.request.items
        yield "ok"
        assert view.request.items[: len(before)] == before
        assert "task-0" in view.text and "kept-5" in view.text
        yield "ok again"

    await harness.run_and_assert_done(
        {"/root": root_script, "/root/w0": first_script} | {f"/root/w{index}": ["ok"] for index in (1, 2, 3)}
    )
