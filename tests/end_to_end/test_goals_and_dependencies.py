"""`ramet exec --check` and `after`, in a process that is killed and resumed."""

import pytest

from ramet.events.types import ActivityChanged
from tests.support.script_steps import exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.usefixtures("require_sandbox")


async def test_exec_fails_if_the_goal_never_passes(harness):
    flags = ["--check", "false", "-c", "agents.max_requests=2"]
    result = await harness.run_exec({"/root": ["done", "done"]}, "Go.", *flags)
    assert result.exit_code == 3
    assert result.stdout == ""


async def test_goal_and_dependency_survive_sigkill(harness):
    async def killing_script(view):
        await harness.wait_for_event(ActivityChanged, "/root/b", activity="waiting")
        harness.process.kill()
        yield "never read"

    root_script = [[spawn_agent("a"), spawn_agent("b", after=["a"]), wait_agent(until="all")]]
    result = await harness.run_exec({"/root": root_script, "/root/a": killing_script}, "Go.", "--check", "cat proof")
    assert result.exit_code == -9

    async def dependent_script(view):
        assert view.answers == ["schema"]
        yield "built"

    scripts = {
        "/root": ["premature", exec_command("touch proof"), "done"],
        "/root/a": ["schema"],
        "/root/b": dependent_script,
    }
    await harness.run_and_assert_done(scripts, None, resume=True)
    assert "b (after a)" in (await harness.cli.run("tree", "--last")).stdout
