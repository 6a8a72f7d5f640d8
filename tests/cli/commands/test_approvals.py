"""`ramet approve` and `ramet deny`, on killed, suspended and running teams."""

import asyncio

import pytest

from ramet.events.types import ApprovalRequested, TurnEnded
from tests.support.cli_assertions import assert_command_fails, assert_command_succeeds, has_no_control_characters
from tests.support.script_steps import exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.usefixtures("require_sandbox")


async def test_requests_are_answered_on_running_and_killed_teams(harness):
    log_path = harness.cli.root_directory / "log"
    has_child_started = asyncio.Event()
    is_resumed = False

    async def handle_request(request):
        name = request.agent.removeprefix("/root/")
        if request.agent == "/root":
            spawn_calls = map(spawn_agent, ["live", "killed", "denied", "busy"])
            return "done" if request.results else [*spawn_calls, wait_agent(3_600_000, until="all")]
        has_child_started.set()
        if name == "busy" and not is_resumed:
            await asyncio.Event().wait()
        if name == "busy" or request.results:
            assert ("was denied: Not today." in request.text) == (name == "denied")
            return "ok"
        command = f"echo {name} >> {log_path}"
        return exec_command(command, sandbox_permissions="require_escalated", justification="\x1b[2J\n99  /root asks")

    process = await harness.start_exec(handle_request, "Go.", "-c", "approval_policy=suspend")
    await has_child_started.wait()
    request_ids = {}
    for name in ("live", "killed", "denied"):
        request_ids[name] = str((await harness.wait_for_event(ApprovalRequested, f"/root/{name}")).id)
    await assert_command_succeeds(harness, "approve", "--last", request_ids["live"])
    await harness.wait_for_event(TurnEnded, "/root/live")
    process.kill()
    await harness.wait_for_exit()

    listing = await assert_command_succeeds(harness, "approve", "--last")
    listed_ids = {line.split()[0] for line in listing.splitlines() if not line.startswith(" ")}
    assert listed_ids == {request_ids["killed"], request_ids["denied"]}
    assert f"> echo killed >> {log_path}\n" in listing and has_no_control_characters(listing)
    await assert_command_fails(
        harness, "deny", "--last", request_ids["live"], exit_code=2, expected_message="has no pending request"
    )
    await assert_command_succeeds(harness, "approve", "--last", request_ids["killed"])

    is_resumed = True
    result = await harness.run_exec(handle_request, None, resume=True)
    assert result.exit_code == 3 and f"request {request_ids['denied']} (/root/denied asks" in result.stderr
    await assert_command_succeeds(harness, "deny", "--last", request_ids["denied"], "--reason", "Not today.")
    await harness.run_and_assert_done(handle_request, None, resume=True)
    assert log_path.read_text() == "live\nkilled\n"
