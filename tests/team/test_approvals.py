"""Approval of commands that request to run outside the sandbox."""

import asyncio

import pytest

from ramet.events.types import ApprovalAnswered, ApprovalRequested, TurnEnded
from tests.support.script_steps import exec_command, spawn_agent, wait_agent
from tests.support.waiting import filter_events, wait_for_event

pytestmark = pytest.mark.usefixtures("require_sandbox")


@pytest.fixture
def outside_path(tmp_path):
    return tmp_path / "outside"


@pytest.fixture
def escalated_call(outside_path):
    return exec_command(f"touch {outside_path}", sandbox_permissions="require_escalated", justification="It is needed.")


async def test_request_from_any_depth_reaches_approver_while_other_agents_run(open_team, escalated_call, outside_path):
    async def approve(request):
        received_requests.append((request.agent, request.command, request.justification))
        await wait_for_event(team, TurnEnded, "/root/other")
        assert team.view.agents[request.agent].activity == "awaiting_approval"
        return True

    async def sibling_script(view):
        await wait_for_event(team, ApprovalRequested)
        yield "ok"

    received_requests = []
    scripts = {
        "/root": [[spawn_agent("a"), spawn_agent("other"), wait_agent(until="all")], "done"],
        "/root/other": sibling_script,
    }
    scripts |= {"/root/a": [[spawn_agent("b"), wait_agent()], "ok"], "/root/a/b": [escalated_call, "ok"]}
    async with open_team(scripts, approve=approve, max_concurrent=2) as team:
        await team.run("Go.")
    assert received_requests == [("/root/a/b", f"touch {outside_path}", "It is needed.")]
    assert outside_path.exists()


@pytest.mark.parametrize(
    ("policy", "approve", "should_run"),
    [
        ("on-request", None, False),
        ("on-request", lambda _: "no", False),
        ("never", lambda _: True, False),
        ("allow", None, True),
    ],
)
async def test_policy_decides_when_no_approver_is_consulted(
    run_team, escalated_call, outside_path, policy, approve, should_run
):
    events = await run_team({"/root": [escalated_call, "done"]}, settings={"approval_policy": policy}, approve=approve)
    assert outside_path.exists() == should_run == filter_events(events, ApprovalAnswered)[0].approved


async def test_read_only_role_cannot_leave_the_sandbox(run_team, escalated_call, outside_path):
    scripts = {
        "/root": [[spawn_agent("a", agent_type="explorer"), wait_agent()], "done"],
        "/root/a": [escalated_call, "ok"],
    }
    await run_team(scripts, settings={"approval_policy": "allow"})
    assert not outside_path.exists()


async def test_pending_request_is_repeated_after_resume(open_team, escalated_call, outside_path):
    async def block_forever(request):
        await asyncio.Event().wait()

    async with open_team({"/root": [escalated_call]}, approve=block_forever) as team:
        await team.start("Go.")
        await wait_for_event(team, ApprovalRequested)
    async with open_team({"/root": ["done"]}, approve=lambda _: True, resume="last") as team:
        await team.run()
    assert outside_path.exists()


async def test_identity_note_follows_the_approver_after_a_resume(run_team):
    texts = []

    async def root_script(view):
        texts.append(view.text)
        yield "done"

    await run_team({"/root": root_script})
    for approve in (None, lambda _: True, None):
        await run_team({"/root": root_script}, approve=approve, resume="last")
    counts = [(text.count("nobody can approve"), text.count("escalation is possible")) for text in texts]
    assert counts == [(1, 0), (1, 0), (1, 1), (2, 1)]
