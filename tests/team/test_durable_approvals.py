"""Approval requests that wait for `Team.resolve_approval`, in this process or in a later one."""

import asyncio

import pytest

from ramet import Refused, SettingsError, StoredTeam, Suspended, tool
from ramet.events.types import ApprovalAnswered, ApprovalRequested, TurnEnded
from ramet.testing import call
from tests.support.script_steps import exec_command, spawn_agent, wait_agent
from tests.support.waiting import filter_events, wait_for_event

REFUND_CALL = call("issue_refund", amount=5)
SUSPEND_POLICY = {"approval_policy": "suspend"}


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def tools(refunds):
    @tool(requires_approval=True)
    async def issue_refund(amount: int) -> str:
        refunds.append(amount)
        return "refunded"

    return [issue_refund]


async def run_until_suspended(team, prompt="Go."):
    with pytest.raises(Suspended, match="awaits your answer to approval request"):
        await team.run(prompt)
    return team.pending_approvals


def escalate_command(command):
    return exec_command(command, sandbox_permissions="require_escalated")


async def test_request_keeps_its_id_across_restarts_and_its_call_runs_once(open_team, tools, refunds):
    async with open_team({"/root": [REFUND_CALL]}, tools=tools) as team:
        (request,) = await run_until_suspended(team)
    async with open_team({}, tools=tools, resume="last") as team:
        assert team.pending_approvals == [request] == await run_until_suspended(team, None)
    async with open_team({}, tools=tools, resume="last") as team:
        await team.resolve_approval(request.id, approved=True)
        with pytest.raises(Refused, match="already answered"):
            await team.resolve_approval(request.id, approved=False)
    assert refunds == []
    async with open_team({"/root": ["done"]}, tools=tools, resume="last") as team:
        assert team.pending_approvals == []
        assert await team.run() == "done"
    assert refunds == [5]


async def test_approval_does_not_cover_an_identical_later_call(open_team, tools, refunds):
    async def root_script(view):
        yield [call("issue_refund", amount=5), call("issue_refund", amount=5)]
        assert view.outputs == ["refunded", "Error: The request to call issue_refund was denied: It is a duplicate."]
        yield "done"

    async with open_team({"/root": root_script}, tools=tools) as team:
        (first_request,) = await run_until_suspended(team)
        await team.resolve_approval(first_request.id, approved="always")
        (second_request,) = await run_until_suspended(team, None)
        await team.resolve_approval(second_request.id, approved=False, reason="It is a duplicate.")
        assert await team.run() == "done"
    assert refunds == [5]


async def test_requests_hold_no_slot_and_other_agents_finish_before_the_suspension(open_team, tools, refunds):
    scripts = {
        "/root": [[*map(spawn_agent, "abc"), wait_agent(until="all")], "done"],
        "/root/a": [REFUND_CALL, "ok"],
        "/root/b": [REFUND_CALL, "ok"],
        "/root/c": ["ok"],
    }
    async with open_team(scripts, tools=tools, max_concurrent=1) as team:
        requests = await run_until_suspended(team)
        assert {request.agent for request in requests} == {"/root/a", "/root/b"}
        assert team.view.agents["/root/c"].status == "completed"
        for request in requests:
            await team.resolve_approval(request.id, approved=True)
        assert await team.run() == "done"
    assert refunds == [5, 5]


async def test_answer_continues_a_running_team(open_team, tools, refunds):
    async def sibling_script(view):
        request = await wait_for_event(team, ApprovalRequested)
        await team.resolve_approval(request.id, approved=True)
        await wait_for_event(team, TurnEnded, "/root/a")
        yield "ok"

    scripts = {
        "/root": [[spawn_agent("a"), spawn_agent("b"), wait_agent(until="all")], "done"],
        "/root/a": [REFUND_CALL, "ok"],
        "/root/b": sibling_script,
    }
    async with open_team(scripts, tools=tools) as team:
        assert await team.run("Go.") == "done"
    assert refunds == [5]


async def test_answer_cancels_the_approver(open_team, tools, refunds):
    requests = asyncio.Queue()
    was_cancelled = asyncio.Event()

    async def block_approver(request):
        requests.put_nowait(request)
        try:
            await asyncio.Event().wait()
        finally:
            was_cancelled.set()

    async with open_team({"/root": [REFUND_CALL, "done"]}, tools=tools, approve=block_approver) as team:
        await team.start("Go.")
        await team.resolve_approval((await requests.get()).id, approved=True)
        assert await team.join() == "done"
    assert was_cancelled.is_set()
    assert refunds == [5]


async def test_call_is_not_stored_as_running_before_it_is_approved(open_team, tools, project, environ):
    """A crash after any commit must not turn a call that has not run into one with an unknown outcome."""
    running_call_ids = set()

    def record_running_call(event):
        with StoredTeam.find("last", project, environ) as stored_team:
            running_call_ids.update(state.turn.running_call_id for _, _, state in stored_team.store.load_agents())

    async with open_team({"/root": [REFUND_CALL]}, tools=tools) as team:
        team.subscribe(record_running_call)
        await run_until_suspended(team)
        await run_until_suspended(team, None)
    assert running_call_ids == {None}


async def test_approved_call_that_was_stopped_while_running_is_not_repeated(open_team, refunds):
    has_started = asyncio.Event()

    @tool(requires_approval=True)
    async def issue_refund(amount: int):
        refunds.append(amount)
        has_started.set()
        await asyncio.Event().wait()

    async def resumed_script(view):
        assert "outcome unknown" in view.output
        yield "done"

    async with open_team({"/root": [REFUND_CALL]}, tools=[issue_refund]) as team:
        (request,) = await run_until_suspended(team)
        await team.resolve_approval(request.id, approved=True)
        await team.start()
        await has_started.wait()
    async with open_team({"/root": resumed_script}, tools=[issue_refund], resume="last") as team:
        assert await team.run() == "done"
    assert refunds == [5]


async def test_interrupt_withdraws_the_request(open_team, tools, refunds, project, environ):
    async with open_team({"/root": [REFUND_CALL]}, tools=tools) as team:
        (request,) = await run_until_suspended(team)
        with StoredTeam.find("last", project, environ) as stored_team:
            assert stored_team.pending_approvals == [request]
            await team.interrupt("/root")
            assert stored_team.pending_approvals == team.pending_approvals == []
        with pytest.raises(Refused, match="withdrawn"):
            await team.resolve_approval(request.id, approved=True)
    assert refunds == []


async def test_program_wait_is_suspended_and_the_next_call_continues(open_team, tools, refunds):
    async with open_team({"/root/a": [REFUND_CALL, "ok"]}, tools=tools) as team:
        await team.spawn_agent("a", "work")
        with pytest.raises(Suspended, match="/root/a asks to call issue_refund"):
            await team.wait_agent()
        await team.resolve_approval(team.pending_approvals[0].id, approved=True)
        await team.wait_agent()
        assert (await team.read_mail())[0].text == "ok"
    assert refunds == [5]


async def test_allow_policy_does_not_approve_a_tool_that_requires_approval(open_team, tools, refunds):
    async with open_team({"/root": [REFUND_CALL]}, tools=tools, settings={"approval_policy": "allow"}) as team:
        await run_until_suspended(team)
    async with open_team(
        {"/root": ["done"]}, tools=tools, settings={"approval_policy": "never"}, resume="last"
    ) as team:
        assert await team.run() == "done"
    assert refunds == []


@pytest.mark.parametrize(
    "arguments", [{"approved": "no"}, {"approved": 1}, {"approval_id": "7"}, {"approved": True, "reason": "Fine."}]
)
async def test_invalid_answer_is_rejected(open_team, tools, arguments):
    async with open_team({"/root": [REFUND_CALL]}, tools=tools) as team:
        (request,) = await run_until_suspended(team)
        with pytest.raises(SettingsError):
            await team.resolve_approval(**{"approval_id": request.id, "approved": False, **arguments})
        assert team.pending_approvals == [request]


@pytest.mark.slow
async def test_remembered_approval_covers_other_requests_but_not_a_denied_one(open_team, tmp_path, require_sandbox):
    scripts = {"/root": [[*map(spawn_agent, "abc"), wait_agent(until="all")], "done"]}
    scripts |= {f"/root/{name}": [escalate_command(f"echo x >> {tmp_path}/log"), "ok"] for name in "abc"}
    async with open_team(scripts, settings=SUSPEND_POLICY) as team:
        denied_request, approved_request, _ = await run_until_suspended(team)
        await team.resolve_approval(denied_request.id, approved=False)
        await team.resolve_approval(approved_request.id, approved="team")
        assert team.pending_approvals == []
        assert await team.run() == "done"
        answers = filter_events([event async for event in team.events()], ApprovalAnswered)
    assert [answer.approved for answer in answers] == [False, True, True]
    assert (tmp_path / "log").read_text() == "x\nx\n"


async def test_deferred_escalation_is_not_denied_by_a_run_with_the_default_policy(open_team, require_sandbox):
    async with open_team({"/root": [escalate_command("true")]}, settings=SUSPEND_POLICY) as team:
        requests = await run_until_suspended(team)
    async with open_team({}, resume="last") as team:
        assert await run_until_suspended(team, None) == requests


async def test_repeated_ask_joins_the_child_that_awaited_approval(open_team, tools, refunds):
    async with open_team({"/root/*": [REFUND_CALL, "ok"]}, tools=tools) as team:
        with pytest.raises(Suspended):
            await team.ask("Refund it.")
        await team.resolve_approval(team.pending_approvals[0].id, approved=True)
        assert await team.ask("Refund it.") == "ok"
        assert len(team.view.agents) == 2
    assert refunds == [5]
