"""Waiting for commands without polling, and the output and exit of commands."""

import asyncio
import re

import pytest

from ramet.events.types import MessageQueued, ToolStarted
from ramet.testing import call
from ramet.workspace import shell_session
from tests.support.script_steps import exec_command, followup_task, spawn_agent, wait_agent
from tests.support.waiting import wait_for_event

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]

BLOCKING_COMMAND = "until [ -e go ]; do sleep 0.02; done; exit 73"


def wait_for_session(view):
    return call("write_stdin", session_id=int(re.search(r"session ID (\d+)", view.output)[1]))


async def wait_for_call(team, name):
    async for event in team.events(follow=True):
        if isinstance(event, ToolStarted) and event.call.name == name:
            return


async def run_and_release_command(team, project, tool_name):
    run_task = asyncio.create_task(team.run("Go."))
    await wait_for_call(team, tool_name)
    (project / "go").touch()
    await run_task


async def test_write_stdin_waits_for_exit_of_silent_command(open_team, monkeypatch):
    monkeypatch.setattr(shell_session, "_OUTPUT_DELAY_RANGE_SECONDS", (0, 0))

    async def root_script(view):
        yield exec_command("sleep 1; exit 73", yield_time_ms=0)
        yield wait_for_session(view)
        assert "exited with code 73" in view.output
        assert "Your command" not in view.text
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await team.run("Go.")


async def test_write_stdin_returns_new_output_of_running_command(open_team, monkeypatch):
    monkeypatch.setattr(shell_session, "_OUTPUT_DELAY_RANGE_SECONDS", (0, 0))

    async def root_script(view):
        yield exec_command("sleep 1; echo ready; sleep 600", yield_time_ms=0)
        yield wait_for_session(view)
        assert "Process running" in view.output and "ready" in view.output
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await team.run("Go.")


async def test_write_stdin_ends_on_task(open_team):
    async def root_script(view):
        yield spawn_agent("a")
        await wait_for_call(team, "write_stdin")
        yield followup_task("a", "stop waiting")
        yield wait_agent()
        assert view.answers == ["ok"]
        yield "done"

    async def child_script(view):
        yield exec_command("sleep 600", yield_time_ms=0)
        yield wait_for_session(view)
        assert "Process running" in view.output and "stop waiting" in view.text
        yield "ok"

    async with open_team({"/root": root_script, "/root/a": child_script}) as team:
        await team.run("Go.")


async def test_write_stdin_ends_on_user_input(open_team):
    async def root_script(view):
        yield exec_command("sleep 600", yield_time_ms=0)
        yield wait_for_session(view)
        assert "Process running" in view.output and "Stop waiting." in view.text
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await team.start("Go.")
        await wait_for_call(team, "write_stdin")
        assert await team.run("Stop waiting.") == "done"


async def test_write_stdin_ends_after_maximum_wait(open_team):
    async def root_script(view):
        yield exec_command("sleep 600", yield_time_ms=0)
        yield wait_for_session(view)
        assert "Process running" in view.output
        yield "done"

    timeouts = {f"{kind}_wait_timeout_ms": 100 for kind in ("min", "default", "max")}
    async with open_team({"/root": root_script}, **timeouts) as team:
        await team.run("Go.")


async def test_background_exit_wakes_wait_agent(open_team, project):
    async def root_script(view):
        yield exec_command(BLOCKING_COMMAND, yield_time_ms=0)
        yield wait_agent()
        assert "exited with code 73" in view.text
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await run_and_release_command(team, project, "wait_agent")


async def test_background_exit_of_idle_child_reaches_parent(open_team, project):
    async def root_script(view):
        yield spawn_agent("a")
        yield wait_agent()
        yield exec_command("sleep 600", yield_time_ms=0)  # Keeps the next wait from ending as a deadlock.
        (project / "go").touch()
        yield wait_agent()
        assert re.search(r"/root/a left a command running: .* exited with code 73", view.text)
        yield "done"

    child_script = [exec_command(BLOCKING_COMMAND, yield_time_ms=0), "started"]
    async with open_team({"/root": root_script, "/root/a": child_script}) as team:
        await team.run("Go.")


async def test_exit_during_final_answer_reaches_parent(open_team, project):
    async def root_script(view):
        yield [spawn_agent("a"), wait_agent()]
        assert "exited with code 73" in view.text
        yield "done"

    async def child_script(view):
        yield exec_command(BLOCKING_COMMAND, yield_time_ms=0)
        (project / "go").touch()
        await wait_for_event(team, MessageQueued, "/root/a", call_id=None)
        yield "ok"

    async with open_team({"/root": root_script, "/root/a": child_script}) as team:
        await team.run("Go.")


async def test_truncated_output_is_saved_without_secrets(open_team, project):
    (project / ".env").write_text("API_KEY=fake-4471-value\n")

    async def root_script(view):
        yield exec_command("seq 15000; cat .env; seq 15001 30000")
        assert "\n15000\n" not in view.output
        path = re.search(r"Read the rest in (.*)", view.output)[1]
        yield exec_command(f"wc -l < {path}; grep -c 'API_KEY=.redacted' {path}")
        assert view.output.split()[-2:] == ["30001", "1"]
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await team.run("Go.")


async def test_exec_command_accepts_codex_parameters(open_team):
    async def root_script(view):
        yield exec_command("echo $((6 * 7))", login=False, shell="/bin/bash", prefix_rule=["echo"])
        assert view.output.endswith("42\n")
        yield exec_command("print(1)", shell="python")
        assert "Commands run in bash" in view.output
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await team.run("Go.")
