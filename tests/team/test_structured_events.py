"""Events carry structured fields, so that no reader has to parse a tool's text."""

from ramet.events.approvals import SandboxEscalation
from ramet.events.details import WaitDetails
from ramet.events.types import ApprovalRequested, MessageQueued, ToolFinished
from ramet.testing import call
from tests.support.script_steps import (
    block_until_cancelled,
    exec_command,
    followup_task,
    interrupt_agent,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import filter_events


async def test_queued_message_names_sending_call(run_team):
    sending_calls = [spawn_agent("child"), send_message("child", "note"), followup_task("child", "more")]
    scripts = {"/root": [sending_calls, wait_agent(), "done"], "/root/child": ["ok"]}

    events = await run_team(scripts, max_concurrent=1)

    child_call_ids = [event.call_id for event in filter_events(events, MessageQueued, "/root/child")]
    assert child_call_ids == [sending_call.id for sending_call in sending_calls]
    prompt, result = filter_events(events, MessageQueued, "/root")
    assert prompt.call_id is None and result.call_id is None


async def test_wait_result_has_timeout_flag(run_team):
    scripts = {
        "/root": [spawn_agent("child"), wait_agent(1), interrupt_agent("child"), wait_agent(), "done"],
        "/root/child": block_until_cancelled,
    }

    events = await run_team(scripts, min_wait_timeout_ms=1)

    details = [event.details for event in filter_events(events, ToolFinished, tool="wait_agent")]
    assert details == [WaitDetails(timed_out=True), WaitDetails(timed_out=False)]


async def test_v1_wait_result_has_timeout_flag(run_team):
    events = await run_team(
        {"/root": [call("wait_agent", targets=["missing"]), "done"]}, settings={"agents.tools": "v1"}
    )

    (finished,) = filter_events(events, ToolFinished)
    assert finished.details == WaitDetails(timed_out=False)


async def test_approval_request_has_subject_with_absolute_directory(run_team, project):
    command = exec_command("true", workdir="sub", sandbox_permissions="require_escalated", justification="reason")

    events = await run_team({"/root": [command, "done"]}, approve=lambda request: False)

    (request,) = filter_events(events, ApprovalRequested)
    assert request.subject == SandboxEscalation(command="true", directory=str(project / "sub"), justification="reason")
    assert (request.command, request.directory, request.justification) == ("true", str(project / "sub"), "reason")
