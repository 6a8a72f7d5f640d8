"""`ramet rewind` on stored and running teams, and what the other commands show afterwards."""

import signal
import sys

import pytest

from ramet import Team
from ramet.control.server import serve
from ramet.testing import ScriptedModel
from tests.support.cli_assertions import (
    assert_command_fails,
    assert_command_succeeds,
    load_agent_statuses,
    run_json_command,
)
from tests.support.project import read_tree
from tests.support.script_steps import apply_patch, spawn_agent, wait_agent

SECOND_CALLS = [apply_patch("*** Delete File: a.txt"), spawn_agent("late"), wait_agent()]
SCRIPTS = {
    "/root": [apply_patch("*** Add File: a.txt\n+a"), "first", SECOND_CALLS, "second"],
    "/root/late": [apply_patch("*** Add File: b.txt\n+b\n*** Add File: c.txt\n+c"), "written"],
}
FIRST_TREE = {"a.txt": b"a\n"}
SECOND_TREE = {"b.txt": b"b\n", "c.txt": b"c\n"}

KILL_SCRIPT = """
import os, signal, sys
from importlib import import_module

module_name, class_name, method_name = sys.argv.pop(1).split(":")
setattr(getattr(import_module(module_name), class_name), method_name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
import_module("ramet.cli").main()
"""


@pytest.fixture
def create_team(harness):
    return lambda: Team(ScriptedModel(SCRIPTS), directory=harness.workspace, environ=harness.cli.environ)


@pytest.fixture
async def stored_team(create_team):
    async with create_team() as team:
        await team.run("Prompt one.")
        await team.run("Prompt two.")


async def test_rewind_of_a_stored_team_is_shown_by_every_command(harness, stored_team):
    usage = (await run_json_command(harness, "tree", "--last"))["usage"]
    assert "Prompt two." in (await assert_command_succeeds(harness, "rewind", "--last", "--list")).splitlines()[2]
    assert "Would remove the agent" in await assert_command_succeeds(harness, "rewind", "--last", "--dry-run")
    assert read_tree(harness.workspace) == SECOND_TREE
    output = await assert_command_succeeds(harness, "rewind", "--last")
    assert output.endswith("Restored c.txt\nRemoved the agent /root/late\nRewound to before prompt 2: Prompt two.\n")
    assert read_tree(harness.workspace) == FIRST_TREE
    tree = await run_json_command(harness, "tree", "--last")
    assert ([agent["detail"] for agent in tree["agents"]], tree["usage"]) == (["first"], usage)
    await assert_command_succeeds(harness, "report", "--last", "-o", "../report.html")
    report = (harness.workspace.parent / "report.html").read_text()
    for text in (report, await assert_command_succeeds(harness, "log", "--last", "--json")):
        assert "Prompt one." in text and "Prompt two." not in text and "/root/late" not in text
    await assert_command_fails(harness, "rewind", "--last", "x", exit_code=2, expected_message="N must be the number")


async def test_rewind_acts_on_a_running_idle_team(harness, create_team):
    async with create_team() as team, serve(team):
        await team.run("Prompt one.")
        await team.run("Prompt two.")
        await assert_command_succeeds(harness, "rewind", "--last", "1")
        assert (list(team.view.agents), read_tree(harness.workspace)) == (["/root"], {})
        await assert_command_succeeds(harness, "rewind", "--last", "--redo")
        assert (list(team.view.agents), read_tree(harness.workspace)) == (["/root", "/root/late"], SECOND_TREE)


@pytest.mark.parametrize(
    ("kill_point", "expected_agents", "expected_tree"),
    [
        ("ramet.store.snapshot_store:SnapshotStore:restore_snapshot", ["/root", "/root/late"], SECOND_TREE),
        ("ramet.team.runtime:TeamRuntime:reload_state", ["/root", "/root/late"], SECOND_TREE),
        ("ramet.workspace.file_rewind:FileRewind:archive_worktrees", ["/root"], FIRST_TREE),
    ],
)
async def test_killed_rewind_changes_everything_or_nothing(
    harness, stored_team, kill_point, expected_agents, expected_tree
):
    result = await harness.cli.run(kill_point, "rewind", "--last", command=[sys.executable, "-c", KILL_SCRIPT])
    assert result.exit_code == -signal.SIGKILL, result.stderr
    await assert_command_succeeds(harness, "rewind", "--last", "--dry-run")  # Opening the team recovers the files.
    assert (list(await load_agent_statuses(harness)), read_tree(harness.workspace)) == (expected_agents, expected_tree)
