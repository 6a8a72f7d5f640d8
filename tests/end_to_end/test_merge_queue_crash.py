"""SIGKILL while the merge queue is running a check."""

import asyncio
import os
import signal

import pytest

from ramet.events.types import ActivityChanged, TurnEnded
from tests.support.files import commit_files
from tests.support.script_steps import exec_command, spawn_agent, wait_agent

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


async def test_queued_children_are_merged_once_after_a_crash_without_another_request(harness):
    commit_files(harness.workspace, {"log": ""})
    release_path = harness.workspace.with_name("released")
    check = f"grep -q first log || exit 0; until test -e {release_path}; do sleep 0.05; done"
    barrier = asyncio.Barrier(4)

    def make_child_script(name):
        async def run_script(view):
            await barrier.wait()
            yield exec_command(f"echo {name} >> log")
            if name != "first":
                await harness.wait_for_event(TurnEnded, "/root/first")
            yield "ok"

        return run_script

    spawn_calls = [spawn_agent(name, isolation="worktree", check=check) for name in "ab"]
    scripts = {f"/root/{name}": make_child_script(name) for name in ("first", "a", "b")}
    scripts["/root"] = [[spawn_agent("first", isolation="worktree"), *spawn_calls, wait_agent(until="all")]]
    process = await harness.start_exec(scripts)
    await barrier.wait()
    await harness.wait_for_event(ActivityChanged, detail="position 2 in the queue")
    os.kill(process.pid, signal.SIGKILL)
    await harness.wait_for_exit()
    assert (harness.workspace / "log").read_text() == "first\n"

    release_path.touch()
    await harness.run_and_assert_done({"/root": ["done"]}, prompt="", resume=True)
    assert sorted((harness.workspace / "log").read_text().split()) == ["a", "b", "first"]
