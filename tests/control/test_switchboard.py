"""Answering approval requests over the control socket."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from ramet import Refused
from ramet.control.client import RemoteTeam
from ramet.control.server import serve
from ramet.control.switchboard import Switchboard
from ramet.events.types import ToolFinished
from tests.support.script_steps import exec_command
from tests.support.waiting import filter_events

pytestmark = pytest.mark.usefixtures("require_sandbox")


def touch_outside_sandbox(path):
    return exec_command(f"touch {path}", sandbox_permissions="require_escalated", justification="Testing.")


@pytest.fixture
def marker_path(tmp_path):
    """A path outside the project, which only an approved command can create."""
    return tmp_path / "marker"


@pytest.fixture
def serve_team(open_team):
    @asynccontextmanager
    async def open_served_team(root_steps, **options):
        switchboard = Switchboard()
        team_context = open_team({"/root": root_steps}, approve=switchboard.approve, **options)
        async with team_context as team, serve(team, switchboard):
            yield team

    return open_served_team


@pytest.fixture
def connect_approver(environ):
    """Connects a `RemoteTeam` that collects the approval requests in its `requests` queue."""

    @asynccontextmanager
    async def open_approver(team):
        async with RemoteTeam(team.team_directory, environ) as approver:
            approver.requests = asyncio.Queue()
            await approver.subscribe_to_approvals(lambda request: request and approver.requests.put_nowait(request))
            yield approver

    return open_approver


async def test_first_answer_decides_and_late_answer_is_refused(serve_team, connect_approver, tmp_path):
    steps = [touch_outside_sandbox(tmp_path / "first"), touch_outside_sandbox(tmp_path / "second"), "done"]
    async with serve_team(steps) as team, connect_approver(team) as fast_approver:
        await team.start("Go.")
        first_request = await fast_approver.requests.get()
        async with connect_approver(team) as slow_approver:
            assert await slow_approver.requests.get() == first_request
            await fast_approver.answer_approval(first_request, True)
            second_request = await slow_approver.requests.get()
            with pytest.raises(Refused, match="answered or withdrawn"):
                await slow_approver.answer_approval(first_request, True)
            await slow_approver.answer_approval(second_request, False)
        assert await team.join() == "done"
    assert (tmp_path / "first").exists()
    assert not (tmp_path / "second").exists()


async def test_request_is_denied_when_no_client_subscribes_to_approvals(serve_team, marker_path, environ):
    steps = [touch_outside_sandbox(marker_path), "done"]
    async with serve_team(steps) as team, RemoteTeam(team.team_directory, environ):
        assert await team.run("Go.") == "done"
    assert not marker_path.exists()


async def test_request_is_denied_when_last_approver_disconnects(serve_team, connect_approver, marker_path):
    async with serve_team([touch_outside_sandbox(marker_path), "done"]) as team:
        async with connect_approver(team) as approver:
            await team.start("Go.")
            await approver.requests.get()
        assert await team.join() == "done"
    assert not marker_path.exists()


async def test_pending_request_is_repeated_after_resume(serve_team, connect_approver, marker_path):
    async with AsyncExitStack() as stack, serve_team([touch_outside_sandbox(marker_path)]) as team:
        approver = await stack.enter_async_context(connect_approver(team))
        await team.start("Go.")
        first_request = await approver.requests.get()
    async with serve_team(["done"], resume="last") as team, connect_approver(team) as approver:
        assert not filter_events(team.load_agent_events("/root"), ToolFinished)
        await team.start()
        repeated_request = await approver.requests.get()
        assert repeated_request == first_request
        await approver.answer_approval(repeated_request, True)
        assert await team.join() == "done"
    assert marker_path.exists()


async def test_approver_receives_no_request_when_policy_is_never(serve_team, connect_approver, marker_path):
    steps = [touch_outside_sandbox(marker_path), "done"]
    async with serve_team(steps, settings={"approval_policy": "never"}) as team, connect_approver(team) as approver:
        assert await team.run("Go.") == "done"
        assert approver.requests.empty()
    assert not marker_path.exists()
