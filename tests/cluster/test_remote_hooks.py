"""The hooks of an agent on a worker run on the coordinator."""

from pathlib import Path

import pytest

from ramet import Hook, Refused
from tests.cluster.test_remote_turns import create_coordinator_team
from tests.hooks.hook_files import write_hook_file
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.xdist_group("cluster")


async def test_hooks_block_and_post_process_calls_of_remote_agent(cluster, harness):
    await cluster.add_worker()
    write_hook_file(harness.workspace, {}, permissions={"deny": ["Bash(rm *)"]})

    def forbid_touch(data):
        if "touch" in data["tool_input"]["command"]:
            raise Refused("no touching")

    def convert_to_upper_case(data):
        path = Path(data["tool_input"]["file_path"])
        path.write_text(path.read_text().upper())

    async def child_script(view):
        yield exec_command("touch forbidden")
        assert "no touching" in view.output
        yield exec_command("rm app.py")
        assert "`Bash(rm *)`" in view.output
        yield [apply_patch("*** Add File: new.txt\n+text"), exec_command("cat new.txt")]
        assert view.outputs[-1].endswith("TEXT\n")
        yield "ok"

    scripts = {"/root": [[spawn_agent("a"), wait_agent()], "done"], "/root/a": child_script}
    harness.server.handler = ScriptHandler(scripts)
    hooks = [Hook("PreToolUse", forbid_touch, "Bash"), Hook("PostToolUse", convert_to_upper_case, "Write")]
    async with create_coordinator_team(harness, hooks=hooks) as team:
        assert await team.run("Go.") == "done"

    assert (harness.workspace / "new.txt").read_text() == "TEXT\n"
    assert not (harness.workspace / "forbidden").exists()
