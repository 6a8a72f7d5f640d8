"""Roles in code on a cluster."""

import os

import pytest

from ramet import Role, Team
from ramet.testing import call
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import exec_command

pytestmark = pytest.mark.xdist_group("cluster")


async def test_only_roles_with_a_workspace_run_on_workers(cluster, harness):
    await cluster.add_worker()

    def get_process_id() -> str:
        return str(os.getpid())

    async def coder_script(view):
        yield [exec_command('echo "$WORKER" > worker'), call("get_process_id")]
        yield view.output

    harness.server.handler = ScriptHandler({"/root/coder": coder_script, "/root/clerk": ["filed"]})
    harness.cli.write_config()
    root = Role("lead", children=[Role("coder", tools=["Bash", get_process_id]), Role("clerk")])
    async with Team(root=root, directory=harness.workspace, environ=harness.cli.environ) as team:
        assert await team.ask("Go.", task_name="coder", agent_type="coder") == get_process_id()
        assert await team.ask("Go.", task_name="clerk", agent_type="clerk") == "filed"
        assert [agent.spec.path for agent in team.view.walk() if agent.spec.worktree] == ["/root/coder"]
    assert (harness.workspace / "worker").read_text().strip()
