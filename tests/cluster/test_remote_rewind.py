"""Rewinding a team whose children run on workers."""

import pytest

from tests.support.cli_assertions import assert_command_succeeds
from tests.support.script_steps import exec_command, followup_task, spawn_agent, wait_agent

pytestmark = pytest.mark.xdist_group("cluster")


async def test_rewind_restores_files_and_worktrees_of_remote_children(cluster, harness):
    await cluster.add_worker()
    app_path = harness.workspace / "app.py"
    followup = followup_task("a", "Continue.")
    first_scripts = {
        "/root": [[spawn_agent("a"), wait_agent()], "done"],
        "/root/a": [exec_command("echo 'value = 2' > app.py"), "ok"],
    }
    await harness.run_and_assert_done(first_scripts, "First.")
    second_scripts = {
        "/root": [[followup, spawn_agent("b"), wait_agent(until="all")], "done"],
        "/root/a": [exec_command("echo 'value = 3' > app.py"), "ok"],
        "/root/b": [exec_command("echo old > b.txt"), "ok"],
    }
    await harness.run_and_assert_done(second_scripts, "Second.", resume=True)
    assert app_path.read_text() == "value = 3\n"

    await assert_command_succeeds(harness, "rewind", "--last")
    assert app_path.read_text() == "value = 2\n"
    assert not (harness.workspace / "b.txt").exists()

    third_scripts = second_scripts | {
        "/root/a": [exec_command("cp app.py copy.py"), "ok"],
        "/root/b": [exec_command("echo new >> b.txt"), "ok"],
    }
    await harness.run_and_assert_done(third_scripts, "Third.", resume=True)
    assert (harness.workspace / "copy.py").read_text() == "value = 2\n"
    assert (harness.workspace / "b.txt").read_text() == "new\n"
