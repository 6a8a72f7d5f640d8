"""`RemoteTeam`, connected to a team in the same process."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from ramet import RametError, Refused, Suspended, TeamView
from ramet.control import messages
from ramet.control.client import RemoteTeam, TeamNotRunningError
from ramet.control.server import serve
from ramet.events.types import ActivityChanged, Delta, MessageQueued, Replied, RunEnded, TurnEnded
from tests.support.script_steps import block_until_cancelled, make_reply_script, spawn_agent, wait_agent
from tests.support.waiting import filter_events, wait_for_event


def subscribe_view(remote_team):
    view = TeamView()
    remote_team.subscribe(view.apply_event, after=0)
    return view


async def yield_to_event_loop(iteration_count):
    for _ in range(iteration_count):
        await asyncio.sleep(0)


async def test_remote_team_controls_team_like_local_api(open_team, environ):
    async def root_script(view):
        yield spawn_agent("a")
        yield wait_agent()
        assert "interrupted by the user" in view.text
        yield "first"
        assert "once more" in view.text
        yield "done"

    async with open_team({"/root": root_script, "/root/a": block_until_cancelled}) as team, serve(team):
        async with RemoteTeam(team.team_directory, environ) as remote_team:
            team_view = subscribe_view(remote_team)
            await remote_team.tell("/root", "Go.", wake=True)
            assert remote_team.id == team.id
            assert team_view.title == "Go."
            await wait_for_event(team, ActivityChanged, "/root/a", activity="thinking")
            await remote_team.tell("/root/a", "a note \ud800")
            queued_events = filter_events(remote_team.stored_team.events(agent="/root/a"), MessageQueued)
            assert queued_events[-1].item.text == "a note \ufffd"
            await remote_team.set_proactive(True)
            assert team_view.proactive
            await remote_team.interrupt("/root/a")
            assert team_view.agents["/root/a"].status == "interrupted"
            assert await team.join() == "first"
            await remote_team.tell("/root", "once more", wake=True)
        assert await team.join() == "done"


async def test_errors_keep_their_class(open_team, environ):
    async with open_team({}) as team, serve(team), RemoteTeam(team.team_directory, environ) as remote_team:
        with pytest.raises(Refused, match="nobody"):
            await remote_team.tell("nobody", "hello")
        with pytest.raises(Refused, match="empty"):
            await remote_team.tell("/root", " ")


async def test_each_client_receives_every_event_once_whenever_it_connects(open_team, environ):
    async def root_script(view):
        for index in range(20):
            yield spawn_agent(f"c{index}")
            yield wait_agent()
        yield "done"

    events_by_client = {}
    async with AsyncExitStack() as client_stack:
        async with open_team({"/root": root_script, "/root/*": ["ok"]}) as team, serve(team):
            await team.start("Go.")
            for _ in range(12):
                remote_team = await client_stack.enter_async_context(RemoteTeam(team.team_directory, environ))
                events_by_client[remote_team] = []
                remote_team.subscribe(events_by_client[remote_team].append, after=0)
            await team.join()
            expected_events = [event async for event in team.events()]
        for remote_team, events in events_by_client.items():
            await remote_team.wait_until_closed()
            assert events == expected_events


async def test_deltas_arrive_before_their_reply(open_team, environ):
    received = []
    async with (
        open_team({"/root": ["done"]}) as team,
        serve(team),
        RemoteTeam(team.team_directory, environ) as remote_team,
    ):
        remote_team.subscribe(received.append, received.append)
        await team.run("Go.")
        await remote_team.set_proactive(False)  # Its response follows all earlier frames.
    assert [type(update) for update in received if isinstance(update, Delta | Replied)] == [Delta, Replied]


async def test_final_events_arrive_after_socket_closes(open_team, environ):
    events = []
    async with AsyncExitStack() as stack:
        async with open_team({"/root": block_until_cancelled}) as team, serve(team):
            remote_team = await stack.enter_async_context(RemoteTeam(team.team_directory, environ))
            remote_team.subscribe(events.append)
            team_view = subscribe_view(remote_team)
            await remote_team.tell("/root", "Go.", wake=True)
            await wait_for_event(team, ActivityChanged, activity="thinking")
        await remote_team.wait_until_closed()
        assert isinstance(events[-1], RunEnded)
        assert team_view.agents["/root"].activity == "suspended"
        with pytest.raises(TeamNotRunningError):
            await remote_team.tell("/root", "too late")
        await remote_team.stop()
    with pytest.raises(TeamNotRunningError):
        await RemoteTeam(remote_team.team_directory, environ).__aenter__()


async def test_stop_suspends_team(open_team, environ):
    async with open_team({"/root": block_until_cancelled}) as team, serve(team):
        await team.start("Go.")
        await wait_for_event(team, ActivityChanged, activity="thinking")
        async with RemoteTeam(team.team_directory, environ) as remote_team:
            await remote_team.stop("Enough.")
        with pytest.raises(Suspended, match="Enough"):
            await team.join()


@pytest.mark.parametrize("iteration_count", range(8))
async def test_tell_succeeds_exactly_if_message_is_stored_when_team_closes(open_team, environ, iteration_count):
    async with AsyncExitStack() as stack:
        async with open_team({"/root": ["done"]}) as team, serve(team):
            await team.run("Go.")
            remote_team = await stack.enter_async_context(RemoteTeam(team.team_directory, environ))
            tell_task = asyncio.create_task(remote_team.tell("/root", "racing"))
            await yield_to_event_loop(iteration_count)
        (error,) = await asyncio.gather(tell_task, return_exceptions=True)
        await remote_team.wait_until_closed()
        texts = [event.item.text for event in filter_events(remote_team.stored_team.events(), MessageQueued)]
    assert error is None or isinstance(error, TeamNotRunningError)
    assert texts.count("racing") == (1 if error is None else 0)


@pytest.mark.parametrize("iteration_count", range(12))
async def test_join_does_not_raise_suspended_when_task_arrives_as_team_becomes_idle(
    open_team, environ, iteration_count
):
    async def child_script(view):
        yield "first"
        await asyncio.sleep(0.01)  # Keeps the turn active while `join` wakes.
        yield "second"

    root_released = asyncio.Event()
    scripts = {"/root": make_reply_script("done", after=root_released.wait), "/root/a": child_script}
    async with open_team(scripts) as team, serve(team):
        await team.ask("work", task_name="a")
        await team.start("Go.")
        await wait_for_event(team, ActivityChanged, "/root", activity="thinking")
        async with RemoteTeam(team.team_directory, environ) as remote_team:
            join_task = asyncio.create_task(team.join())
            root_released.set()
            await yield_to_event_loop(iteration_count)
            await remote_team.tell("/root/a", "more", wake=True)
            assert await join_task == "done"
        await team.join()
        assert filter_events(team.load_agent_events("a"), TurnEnded)[-1].text == "second"


async def test_client_waits_for_team_that_is_starting(open_team, environ):
    async with open_team({}) as team, AsyncExitStack() as stack:
        connect_task = asyncio.create_task(stack.enter_async_context(RemoteTeam(team.team_directory, environ)))
        await asyncio.sleep(0)
        async with serve(team):
            remote_team = await connect_task
            await remote_team.set_proactive(True)
        assert team.view.proactive


async def test_client_rejects_other_protocol_version(open_team, environ):
    def send_hello(reader, writer):
        writer.write(messages.encode_frame(messages.Hello(messages.VERSION - 1, 0)))
        writer.close()

    async with open_team({}) as team:
        with messages.use_socket_address(team.team_directory) as address:
            server = await asyncio.start_unix_server(send_hello, address)
        async with server:
            with pytest.raises(RametError, match="another version of ramet"):
                await RemoteTeam(team.team_directory, environ).__aenter__()
