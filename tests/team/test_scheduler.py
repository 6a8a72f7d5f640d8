"""Waits, wake-ups, interrupts and deadlock resolution."""

import asyncio

import pytest

from ramet import AgentFailed
from ramet.events.types import ActivityChanged, MessageQueued, MessagesRead, MessagesShown, TurnEnded, TurnStarted
from ramet.testing import call
from tests.support.script_steps import (
    block_until_cancelled,
    followup_task,
    get_agent_statuses,
    interrupt_agent,
    make_reply_script,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import filter_events, wait_for_event


async def test_mail_is_queued_then_read_then_shown(run_team):
    events = await run_team({"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": ["ok"]})
    queued_event = filter_events(events, MessageQueued, "/root/a")[0]
    (read_event,) = filter_events(events, MessagesRead, "/root/a")
    (shown_event,) = filter_events(events, MessagesShown, "/root/a")
    assert read_event.messages == shown_event.messages == [queued_event.seq]
    assert queued_event.seq < read_event.seq < shown_event.seq
    assert [event.seq for event in events] == list(range(1, len(events) + 1))


async def test_wait_until_all_continues_after_an_early_answer(open_team):
    child_released = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        yield wait_agent(until="all")
        assert view.answers == ["They are on it.", "all in"]
        assert "its own sub-agents are still at work" in view.text
        yield "done"

    scripts = {
        "/root": root_script,
        "/root/a": [spawn_agent("b"), "They are on it.", "all in"],
        "/root/a/b": make_reply_script("ok", after=child_released.wait),
    }
    async with open_team(scripts) as team:
        await team.start("Go.")
        await wait_for_event(team, TurnEnded, "/root/a")
        child_released.set()
        assert await team.join() == "done"


async def test_message_ends_wait_until_all_and_result_lists_unfinished_children(run_team):
    message_read = asyncio.Event()

    async def root_script(view):
        yield [spawn_agent("a"), wait_agent(until="all")]
        assert not view.answers
        assert list(view.json["unfinished"]) == ["/root/a"]
        message_read.set()
        yield wait_agent(until="all")
        yield "done"

    async def child_script(view):
        yield send_message("/root", "a question")
        await message_read.wait()
        yield "ok"

    await run_team({"/root": root_script, "/root/a": child_script})


async def test_user_prompt_ends_a_wait(open_team):
    async def root_script(view):
        yield [spawn_agent("a"), wait_agent(until="all")]
        assert "user" in view.json["message"]
        assert "Change of plan." in view.text
        yield interrupt_agent("a")
        yield "done"

    async with open_team({"/root": root_script, "/root/a": block_until_cancelled}) as team:
        await team.start("Go.")
        await wait_for_event(team, ActivityChanged, "/root/a", activity="thinking")
        assert await team.run("Change of plan.") == "done"


async def test_default_wait_timeout_renews_up_to_the_maximum(run_team):
    async def root_script(view):
        yield [spawn_agent("a"), wait_agent()]
        assert view.json["timed_out"] is True
        yield [wait_agent(timeout_ms=0), wait_agent(timeout_ms=301)]
        assert "raised from 0" in view.outputs[0]
        assert "at most 300" in view.outputs[1]
        yield interrupt_agent("a")
        yield "done"

    timeouts = {"min_wait_timeout_ms": 5, "default_wait_timeout_ms": 10, "max_wait_timeout_ms": 300}
    events = await run_team({"/root": root_script, "/root/a": block_until_cancelled}, **timeouts)
    start_event, end_event, *_ = (event for event in events if getattr(event, "tool", "") == "wait_agent")
    assert end_event.at - start_event.at > 0.25


async def test_answer_goes_to_requesting_sibling_without_waking_parent(open_team):
    async def sibling_script(view):
        yield [followup_task("/root/a", "for b"), wait_agent()]
        assert view.answers == ["second"]
        yield send_message("/root/a", "thanks")
        await sibling_released.wait()
        yield "ok"

    sibling_released = asyncio.Event()
    async with open_team(
        {"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": ["first", "second"], "/root/b": sibling_script}
    ) as team:
        await team.run("Go.")
        await team.spawn_agent("b", "work")
        sibling_released.set()
        assert await team.join() == "done"
        assert [mail.text for mail in await team.read_mail()][:2] == ["second", "ok"]


async def test_task_that_races_a_final_answer_starts_the_next_turn(open_team):
    task_sent = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        await wait_for_event(team, ActivityChanged, "/root/a", activity="thinking")
        yield followup_task("a", "more")
        task_sent.set()
        yield wait_agent(until="all")
        assert view.answers == ["one", "two"]
        yield "done"

    async def child_script(view):
        await task_sent.wait()
        yield "one"
        assert view.task == "more"
        yield "two"

    async with open_team({"/root": root_script, "/root/a": child_script}) as team:
        assert await team.run("Go.") == "done"


async def test_deadlock_wakes_idle_ancestor_that_has_the_waiters_mail(open_team):
    async def root_script(view):
        yield spawn_agent("a")
        yield "They are on it."
        assert [mail.text for mail in view.get_mail("MESSAGE")] == ["which one?"]
        yield [send_message("a", "the left"), wait_agent()]
        yield "done"

    async def child_script(view):
        await wait_for_event(team, TurnEnded, "/root")
        yield [send_message("/root", "which one?"), wait_agent()]
        assert [mail.text for mail in view.get_mail("MESSAGE")] == ["the left"]
        yield "ok"

    async with open_team({"/root": root_script, "/root/a": child_script}) as team:
        assert await team.run("Go.") == "done"


async def test_third_consecutive_deadlocked_wait_fails_turn(run_team):
    async def root_script(view):
        yield [spawn_agent("a"), wait_agent()]
        assert "kept waiting" in view.answers[0]
        yield "done"

    await run_team({"/root": root_script, "/root/a": [wait_agent(), call("list_agents"), wait_agent(), wait_agent()]})


async def test_result_does_not_wake_parent_when_wake_parents_is_false(open_team):
    child_released = asyncio.Event()
    async with open_team(
        {"/root": [spawn_agent("a"), "early"], "/root/a": make_reply_script("ok", after=child_released.wait)},
        wake_parents=False,
    ) as team:
        await team.start("Go.")
        await wait_for_event(team, TurnEnded, "/root")
        child_released.set()
        assert await team.join() == "early"


async def test_user_interrupt_notifies_and_wakes_the_parent(open_team):
    async def root_script(view):
        yield spawn_agent("a")
        yield "They are on it."
        assert "/root/a was interrupted by the user" in view.text
        assert not view.answers
        yield "done"

    async with open_team({"/root": root_script, "/root/a": block_until_cancelled}) as team:
        await team.start("Go.")
        await wait_for_event(team, TurnEnded, "/root")
        await team.interrupt("a")
        assert await team.join() == "done"


async def test_result_does_not_wake_an_interrupted_parent(open_team):
    child_released = asyncio.Event()
    async with open_team(
        {"/root": [[spawn_agent("a"), wait_agent()]], "/root/a": make_reply_script("ok", after=child_released.wait)}
    ) as team:
        await team.start("Go.")
        await wait_for_event(team, ActivityChanged, "/root", activity="waiting")
        await team.interrupt("/root")
        child_released.set()
        with pytest.raises(AgentFailed, match="interrupted"):
            await team.join()
        assert team.view.agents["/root/a"].status == "completed"


async def test_subtree_interrupt_stops_running_and_queued_descendants(open_team):
    async def root_script(view):
        yield spawn_agent("a")
        await wait_for_event(team, ActivityChanged, "/root/a/b", activity="thinking")
        yield [followup_task("a/b", "and this"), interrupt_agent("a", subtree=True), call("list_agents")]
        assert set(get_agent_statuses(view).values()) == {"running", "interrupted"}
        yield "done"

    scripts = {
        "/root": root_script,
        "/root/a": [[spawn_agent("b"), spawn_agent("c"), wait_agent()]],
        "/root/a/b": block_until_cancelled,
    }
    async with open_team(scripts, max_concurrent=2) as team:
        assert await team.run("Go.") == "done"
        assert [agent.status for agent in team.view.walk("/root/a")] == ["interrupted"] * 3


async def test_interrupted_queued_child_keeps_its_task_for_a_follow_up(run_team):
    async def child_script(view):
        assert [mail.text for mail in view.get_mail("NEW_TASK")] == ["first", "second"]
        assert view.text.index("first") < view.text.index("was interrupted") < view.text.index("second")
        yield "ok"

    root_steps = [
        [spawn_agent("a", "first"), interrupt_agent("a")],
        [followup_task("a", "second"), wait_agent()],
        "done",
    ]
    await run_team({"/root": root_steps, "/root/a": child_script}, max_concurrent=1)


async def test_woken_waiter_gets_the_next_slot(run_team):
    root_steps = [[spawn_agent("a"), spawn_agent("b"), spawn_agent("c"), wait_agent()], wait_agent(until="all"), "done"]
    events = await run_team({"/root": root_steps, "/root/*": ["ok"]}, max_concurrent=1)
    requesting_agents = [
        event.agent for event in filter_events(events, ActivityChanged) if event.activity == "thinking"
    ]
    assert requesting_agents == ["/root", "/root/a", "/root", "/root/b", "/root/c", "/root"]
    assert len(filter_events(events, TurnStarted)) == 4


@pytest.mark.parametrize("options", [{}, {"output_schema": {}}], ids=["plain", "deferred until subtree is idle"])
async def test_child_that_tasks_its_parent_receives_one_answer(run_team, options):
    async def root_script(view):
        yield [spawn_agent("p", **options), wait_agent(until="all")]
        assert view.answers[-1] == "2"
        yield "done"

    async def grandchild_script(view):
        yield [followup_task("/root/p", "which?"), wait_agent()]
        assert view.answers == ["1"]
        yield "ok"

    await run_team(
        {"/root": root_script, "/root/p": [[spawn_agent("c"), wait_agent()], "1", "2"], "/root/p/c": grandchild_script}
    )


async def test_interrupt_note_does_not_restart_an_interrupted_agent(open_team):
    async def root_script(view):
        yield spawn_agent("a")
        await request_started.wait()
        yield [interrupt_agent("a/b"), interrupt_agent("a"), call("list_agents")]
        assert get_agent_statuses(view)["/root/a"] == "interrupted"
        yield "done"

    async def grandchild_script(view):
        request_started.set()
        await asyncio.Event().wait()
        yield "never"

    request_started = asyncio.Event()
    async with open_team(
        {"/root": root_script, "/root/a": [[spawn_agent("b"), wait_agent()]], "/root/a/b": grandchild_script}
    ) as team:
        await team.run("Go.")


async def test_programs_call_does_not_suppress_root_wakeup(open_team):
    child_released = asyncio.Event()
    async with open_team(
        {
            "/root": [spawn_agent("a"), "They are on it.", "done"],
            "/root/a": make_reply_script("ok", after=child_released.wait),
        }
    ) as team:
        run_task = asyncio.create_task(team.run("Go."))
        await wait_for_event(team, TurnEnded, "/root")
        await team.send_message("a", "a hint")
        child_released.set()
        assert await run_task == "done"
