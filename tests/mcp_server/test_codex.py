"""The real Codex as the host, with a scripted model for both Codex and ramet's agents."""

import asyncio
import os
import shutil
import tomllib

import pytest

from benchmarks.peers import configure_codex
from ramet.events.types import TurnEnded
from ramet.testing import call
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import apply_patch, spawn_agent, wait_agent
from tests.tools.mcp.server_config import SCRIPTS_DIRECTORY, find_manual_example

CODEX_PATH = os.environ.get("CODEX") or shutil.which("codex")
LONG_ANSWER = "Written. " * 2200

pytestmark = pytest.mark.skipif(not CODEX_PATH, reason="needs Codex: npm install -g @openai/codex, or set $CODEX")


@pytest.fixture
def run_codex(harness):
    """Runs `codex exec` with the documented configuration, and asserts that it answers "done"."""
    cli = harness.cli
    cli.environ["PATH"] = f"{SCRIPTS_DIRECTORY}:{cli.environ['PATH']}"
    server_config = find_manual_example("toml", "mcp_servers.ramet")
    assert list(tomllib.loads(server_config)) == ["mcp_servers"]
    # Disable Codex's built-in tools, which have the same names.
    configure_codex(CODEX_PATH, cli, f"{server_config}features.multi_agent = false", multi_agent_version=None)

    async def run_scripts(scripts, *options):
        harness.server.handler = ScriptHandler(scripts)
        options += ("--skip-git-repo-check", "-c", "mcp_servers.ramet.default_tools_approval_mode=approve")
        result = await cli.run("exec", *options, "-", stdin="Go.", command=(CODEX_PATH,))
        if harness.server.failures:
            raise harness.server.failures[0]
        assert (result.exit_code, result.stdout.strip()) == (0, "done"), result.stderr

    return run_scripts


async def test_codex_delegates_and_loses_no_mail_when_its_wait_times_out(harness, run_codex):
    wait_timed_out = asyncio.Event()

    async def root_script(view):
        assert view.request.tools["spawn_agent"]["namespace"] == "mcp__ramet"
        yield spawn_agent("writer", "Write the note.")
        assert '"task_name":"/root/writer"' in view.output
        yield wait_agent()
        assert "timed out awaiting" in view.output
        wait_timed_out.set()
        await harness.wait_for_event(TurnEnded)
        yield wait_agent(until="all")
        assert "\nMessage Type: FINAL_ANSWER\nTask name: /root\nSender: /root/writer\n" in view.output
        assert f"\n{LONG_ANSWER}\n[ramet] /root/writer: 1 tool call; changed note.txt" in view.output
        yield "done"

    async def writer_script(view):
        yield apply_patch("*** Add File: note.txt\n+hello")
        await wait_timed_out.wait()
        yield LONG_ANSWER

    async def reconnected_root_script(view):
        yield call("list_agents")
        assert '"agent_name":"/root/writer"' in view.output
        assert "FINAL_ANSWER" not in view.output
        yield "done"

    await run_codex({"/root": root_script, "/root/writer": writer_script}, "-c", "mcp_servers.ramet.tool_timeout_sec=3")
    assert (harness.workspace / "note.txt").read_text() == "hello\n"
    await run_codex({"/root": reconnected_root_script})
