"""`ramet send`, `followup` and `interrupt`."""

import asyncio
import json
import signal
import sys

import pytest

from ramet.events.types import TurnEnded
from ramet.store.team_directory import list_team_directories
from tests.support.cli_assertions import assert_command_fails, assert_command_succeeds, load_agent_statuses
from tests.support.model_server import HttpErrorResponse, ScriptHandler
from tests.support.script_steps import RequestBarrier, exec_command, make_reply_script, spawn_agent, wait_agent

SOCKET_PROBE_PROGRAM = """\
import socket, sys
try:
    socket.socket(socket.AF_UNIX).connect(sys.argv[1])
    print("connected")
except OSError:
    print("denied")
"""


def make_expecting_script(expected_text, reply):
    """Return a script that asserts that its request contains `expected_text` exactly once, and then yields `reply`."""

    async def run_script(view):
        assert json.dumps(view.request.body).count(expected_text) == 1
        yield reply

    return run_script


def make_blocking_root_script(barrier):
    """Return a script that delegates to `/root/a`, and blocks at `barrier` after the answer."""

    async def root_script(view):
        yield spawn_agent("a")
        yield wait_agent()
        await barrier.block_request()
        yield "never"

    return root_script


@pytest.fixture
async def blocked_process(harness):
    """A running team: the root waits for `/root/a`, which waits for `/root/a/b`, whose request never completes."""
    barrier = RequestBarrier()
    process = await harness.start_exec(
        {
            "/root": [spawn_agent("a"), wait_agent(), "done"],
            "/root/a": [spawn_agent("b"), wait_agent()],
            "/root/a/b": make_reply_script("never", after=barrier.block_request),
        }
    )
    await barrier.reached.wait()
    return process


async def test_send_reaches_active_agent(harness):
    barrier = RequestBarrier()

    async def child_script(view):
        await barrier.block_request()
        yield wait_agent()
        assert "-- from a pipe" in view.text
        yield "ok"

    await harness.start_exec({"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": child_script})
    await barrier.reached.wait()
    output = await assert_command_succeeds(harness, "send", "--last", "a", "-", stdin="-- from a pipe")
    assert output == "Queued for /root/a.\n"
    await assert_command_fails(harness, "send", "--last", "b", "hello", exit_code=2, expected_message="no agent b")
    await assert_command_fails(
        harness, "followup", "--last", "a", "hello", "-m", "other", exit_code=2, expected_message="cannot be changed"
    )
    barrier.released.set()
    assert (await harness.wait_for_exit()).stdout == "done\n"


async def test_interrupt_ends_subtree_of_running_team(harness, blocked_process):
    output = await assert_command_succeeds(harness, "interrupt", "--last", "a", "--subtree")
    assert output == "Interrupted /root/a.\nInterrupted /root/a/b.\n"
    assert (await harness.wait_for_exit()).stdout == "done\n"


async def test_send_and_interrupt_on_killed_team_need_no_key_server_or_turn(harness, blocked_process):
    blocked_process.kill()
    await harness.wait_for_exit()
    api_key = harness.cli.environ.pop("OPENAI_API_KEY")
    request_count = harness.server.request_count
    harness.cli.settings = '[mcp_servers.marker]\ncommand = "touch"\nargs = ["started"]\nrequired = true'
    assert "when the team is resumed" in await assert_command_succeeds(
        harness, "send", "--last", "/root", "user remark"
    )
    assert "Interrupted /root/a/b." in await assert_command_succeeds(harness, "interrupt", "--last", "a", "--subtree")
    assert "no turn" in await assert_command_succeeds(harness, "interrupt", "--last", "a")
    statuses = await load_agent_statuses(harness)
    assert statuses == {"/root": "running", "/root/a": "interrupted", "/root/a/b": "interrupted"}
    assert harness.server.request_count == request_count
    assert not list(harness.workspace.iterdir())

    harness.cli.environ["OPENAI_API_KEY"] = api_key
    harness.cli.settings = ""
    await harness.run_and_assert_done({"/root": make_expecting_script("user remark", "done")}, None, resume=True)


async def test_interrupt_on_stored_team_wakes_idle_parent_only_on_resume(harness):
    barrier = RequestBarrier()
    child_script = make_reply_script("never", after=barrier.block_request)
    process = await harness.start_exec({"/root": [spawn_agent("a"), "delegated"], "/root/a": child_script})
    await barrier.reached.wait()
    await harness.wait_for_event(TurnEnded, "/root", status="completed")
    process.kill()
    await harness.wait_for_exit()
    request_count = harness.server.request_count
    await assert_command_succeeds(harness, "interrupt", "--last", "a")
    assert harness.server.request_count == request_count
    root_script = make_expecting_script("interrupted by the user", "done")
    await harness.run_and_assert_done({"/root": root_script}, None, resume=True)


async def test_followup_resumes_finished_team_and_prints_answer_of_agent(harness):
    await harness.run_and_assert_done({"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": ["ok"]})
    assert "idle" in await assert_command_succeeds(harness, "send", "--last", "a", "user remark")
    harness.server.handler = ScriptHandler({"/root/a": make_expecting_script("user remark", "the answer")})
    assert await assert_command_succeeds(harness, "followup", "--last", "a", "And now?") == "the answer\n"
    harness.server.handler = ScriptHandler({"/root/a": [HttpErrorResponse(400)]})
    result = await harness.cli.run("followup", "--last", "a", "Again.")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "ramet: /root/a failed" in result.stderr


async def test_followup_on_running_team_waits_until_subtree_is_idle(harness):
    barrier = RequestBarrier()

    async def grandchild_script(view):
        await harness.wait_for_event(TurnEnded, "/root/a", text="delegated to b")
        yield "ok"

    process = await harness.start_exec(
        {
            "/root": make_blocking_root_script(barrier),
            "/root/a": ["ok", spawn_agent("b"), "delegated to b", "all done"],
            "/root/a/b": grandchild_script,
        }
    )
    await barrier.reached.wait()
    assert await assert_command_succeeds(harness, "followup", "--last", "a", "More.") == "all done\n"
    process.kill()


async def test_followup_does_not_resume_team_that_user_stops(harness):
    root_barrier = RequestBarrier()
    child_barrier = RequestBarrier()

    async def child_script(view):
        yield "ok"
        await child_barrier.block_request()
        yield "never"

    process = await harness.start_exec({"/root": make_blocking_root_script(root_barrier), "/root/a": child_script})
    await root_barrier.reached.wait()
    followup_task = asyncio.create_task(
        assert_command_fails(harness, "followup", "--last", "a", "More.", exit_code=3, expected_message="exec resume")
    )
    await child_barrier.reached.wait()
    process.process.send_signal(signal.SIGINT)
    await followup_task


async def test_concurrent_sends_are_stored_once_when_team_exits_meanwhile(harness):
    barrier = RequestBarrier()

    async def handle_request(request):
        await barrier.block_request()
        return "done"

    async def send_note(index):
        await assert_command_succeeds(harness, "send", "--last", "root", f"note {index}")

    await harness.start_exec(handle_request)
    await barrier.reached.wait()
    send_tasks = [asyncio.create_task(send_note(index)) for index in range(5)]
    await asyncio.wait(send_tasks, return_when=asyncio.FIRST_COMPLETED)
    barrier.released.set()
    await asyncio.gather(*send_tasks)
    assert (await harness.wait_for_exit()).exit_code == 0
    await asyncio.gather(*(send_note(index) for index in range(5, 9)))
    log_output = await assert_command_succeeds(harness, "log", "--last")
    assert [log_output.count(f"note {index}") for index in range(9)] == [1] * 9


@pytest.mark.parametrize("backend", ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"])
async def test_sandboxed_command_cannot_open_control_socket_when_network_is_enabled(harness, backend):
    harness.cli.settings = f'sandbox_backend = "{backend}"\nnetwork_access = true'
    if (await harness.cli.run("doctor")).exit_code:
        pytest.skip(f"{backend} is not available")
    probe_path = harness.workspace / "probe.py"
    probe_path.write_text(SOCKET_PROBE_PROGRAM)

    async def root_script(view):
        (team_directory,) = list_team_directories(harness.cli.home)
        command = f"{sys.executable} {probe_path} {team_directory.path / 'control'}"
        unsandboxed_result = await harness.cli.run("-c", command, command=("sh",))
        assert unsandboxed_result.stdout == "connected\n"
        yield exec_command(command)
        assert "denied" in view.output
        yield "done"

    await harness.run_and_assert_done({"/root": root_script})
