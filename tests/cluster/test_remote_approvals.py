"""Approval requests of agents that run on workers."""

import asyncio

import pytest

from ramet.events.types import ApprovalRequested
from tests.support.cli_assertions import assert_command_succeeds
from tests.support.files import write_file
from tests.support.script_steps import exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.xdist_group("cluster")


async def test_request_survives_a_killed_coordinator_and_a_suspension(harness, cluster):
    await cluster.add_worker()
    write_file(harness.cli.home / "rules/default.rules", 'prefix_rule(pattern=["echo"], decision="prompt")\n')
    has_child_started = asyncio.Event()
    is_resumed = False

    async def handle_request(request):
        if request.agent == "/root/a":
            has_child_started.set()
            assert "outcome unknown" not in request.text
            return "ok" if request.results else exec_command("echo once >> log")
        if not request.results:
            return spawn_agent("a")
        if not is_resumed:
            await asyncio.Event().wait()
        return "done" if request.mail else wait_agent(3_600_000)

    process = await harness.start_exec(handle_request, "Go.", "-c", "approval_policy=suspend")
    await has_child_started.wait()
    request = await harness.wait_for_event(ApprovalRequested)
    process.kill()
    await harness.wait_for_exit()
    is_resumed = True
    assert (await harness.run_exec(handle_request, None, resume=True)).exit_code == 3
    await assert_command_succeeds(harness, "approve", "--last", str(request.id))
    await harness.run_and_assert_done(handle_request, None, resume=True)
    assert harness.load_events(ApprovalRequested) == [request]
    assert (harness.workspace / "log").read_text() == "once\n"
