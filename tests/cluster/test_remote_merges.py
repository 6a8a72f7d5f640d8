"""The merge queue with children on workers."""

import asyncio
import signal

import pytest

from ramet.events.types import ActivityChanged, TurnEnded
from tests.support.script_steps import exec_command, spawn_agent, wait_agent
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("cluster")


async def test_remote_child_fixes_a_failure_of_the_merged_tree(cluster, harness):
    await cluster.add_worker()
    b_started = asyncio.Event()

    async def a_script(view):
        await b_started.wait()
        yield exec_command("echo 'value = 2' > app.py; echo a > log")
        yield "ok"

    async def b_script(view):
        yield exec_command("cp app.py copy.py")
        b_started.set()
        await harness.wait_for_event(TurnEnded, "/root/a")
        yield "ok"
        assert "differ" in view.request.text
        assert "+value = 2" in view.request.text
        assert not (harness.workspace / "copy.py").exists()
        (harness.workspace / "log").write_text("a\nuser\n")
        yield exec_command("cp app.py copy.py; echo b >> log")
        yield "ok"

    root_script = [[spawn_agent("a"), spawn_agent("b", check="cmp app.py copy.py"), wait_agent(until="all")], "done"]
    await harness.run_and_assert_done({"/root": root_script, "/root/a": a_script, "/root/b": b_script})
    assert (harness.workspace / "copy.py").read_text() == "value = 2\n"
    assert (harness.workspace / "log").read_text() == "a\nuser\nb\n"


@pytest.mark.parametrize("killed_process", ["coordinator", "worker"])
async def test_queue_dependency_goal_and_overlap_note_survive_a_kill(cluster, harness, killed_process):
    """The kill comes while the queue checks the work of `b`, for which `c` is waiting."""
    worker = await cluster.add_worker()
    release_path = harness.workspace.with_name("released")
    check = f"test -e from_a || exit 0; until test -e {release_path}; do sleep 0.05; done"
    a_edited = asyncio.Event()
    b_notified = asyncio.Event()

    async def a_script(view):
        yield exec_command("echo a >> app.py; touch from_a")
        a_edited.set()
        await b_notified.wait()
        yield "answer of a"

    async def b_script(view):
        await a_edited.wait()
        yield exec_command("echo b >> app.py")
        assert view.text.count("By /root/a, not merged yet") == 1
        b_notified.set()
        await harness.wait_for_event(TurnEnded, "/root/a")
        yield "answer of b"

    async def c_script(view):
        assert view.answers == ["answer of a", "answer of b"]
        yield exec_command("cp app.py copy.py")
        yield "ok"

    spawn_calls = [spawn_agent("a"), spawn_agent("b", check=check), spawn_agent("c", after=["a", "b"])]
    root_script = [[*spawn_calls, wait_agent(until="all")], "premature", exec_command("touch proof"), "done"]
    scripts = {"/root": root_script, "/root/a": a_script, "/root/b": b_script, "/root/c": c_script}
    coordinator = await harness.start_exec(scripts, "Use sub-agents.", "--check", "cat proof")
    await b_notified.wait()
    await wait_until(lambda: any("checking the" in event.detail for event in harness.load_events(ActivityChanged)))
    if killed_process == "worker":
        worker.kill()
        await cluster.add_worker()
        release_path.touch()
    else:
        coordinator.kill()
        assert (await harness.wait_for_exit()).exit_code == -signal.SIGKILL
        assert (harness.workspace / "app.py").read_text() == "value = 1\na\n"
        release_path.touch()
        await harness.start_exec(harness.server.handler, None, resume=True)
    result = await harness.wait_for_exit()
    assert (result.exit_code, result.stdout.strip()) == (0, "done"), result.stderr
    assert (harness.workspace / "copy.py").read_text() == "value = 1\na\nb\n"
