"""`ramet merge`, and the reports of unmerged work that lead to it."""

import asyncio

import pytest

from ramet import Team
from ramet.control.server import serve
from tests.support.cli_assertions import assert_command_fails, assert_command_succeeds
from tests.support.files import commit_files, run_git
from tests.support.script_steps import apply_patch, exec_command, interrupt_agent, spawn_agent, wait_agent

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


@pytest.fixture
async def interrupted_run(harness):
    """The root has interrupted a child that had edited `f` in its worktree."""
    commit_files(harness.workspace, {"f": "base\n"})
    has_edited = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a", isolation="worktree")
        await has_edited.wait()
        yield interrupt_agent("a")
        assert "/root/a: Nothing was merged" in view.text
        yield "done"

    async def child_script(view):
        yield apply_patch("*** Update File: f\n@@\n-base\n+child")
        has_edited.set()
        yield exec_command("sleep 100", yield_time_ms=100_000)

    return await harness.run_and_assert_done({"/root": root_script, "/root/a": child_script})


async def test_merge_lands_listed_work_on_current_branch(harness, interrupted_run):
    assert "The work of /root/a is not merged" in interrupted_run.stderr and "ramet merge" in interrupted_run.stderr
    run_git(harness.workspace, "switch", "-qc", "other")
    assert "/root/a: Merged f." in await assert_command_succeeds(harness, "merge", "--last", "a")
    assert (harness.workspace / "f").read_text() == "child\n"
    await assert_command_fails(harness, "merge", "--last", "a", exit_code=1, expected_message="no unmerged work")
    await assert_command_fails(harness, "merge", "--last", "/root", exit_code=1, expected_message="has no worktree")


async def test_merge_conflict_can_be_resolved_in_worktree(harness, interrupted_run):
    (harness.workspace / "f").write_text("user\n")
    await assert_command_fails(harness, "merge", "--last", "a", exit_code=1, expected_message="conflicts in f")
    assert (harness.workspace / "f").read_text() == "user\n"
    (marked_path,) = harness.cli.home.glob("teams/*/*/worktrees/*/f")
    assert "<<<<<<<" in marked_path.read_text()
    marked_path.write_text("both\n")
    await assert_command_succeeds(harness, "merge", "--last", "a")
    assert (harness.workspace / "f").read_text() == "both\n"


async def test_merge_reaches_running_team(harness, interrupted_run):
    team = Team(directory=harness.workspace, environ=harness.cli.environ, resume="last", paused=True)
    async with team, serve(team):
        assert list(await team.list_unmerged_work()) == ["/root/a"]
        assert "/root/a: Merged f." in await assert_command_succeeds(harness, "merge", "--last", "a")
    assert (harness.workspace / "f").read_text() == "child\n" and await team.list_unmerged_work() == {}


@pytest.mark.parametrize("force", [False, True])
async def test_merge_runs_check_on_merged_tree_unless_forced(harness, force):
    commit_files(harness.workspace, {"f": "base\n"})
    harness.cli.settings = "agents.max_fix_attempts = 0"
    root_script = [[spawn_agent("a", isolation="worktree", check="cat proof"), wait_agent()], "done"]
    await harness.run_and_assert_done({"/root": root_script, "/root/a": [exec_command("echo child > f"), "ok"]})
    result = await harness.cli.run("merge", "--last", "a")
    assert result.exit_code == 1 and "cat: proof:" in result.stderr and "--force" in result.stderr
    assert (harness.workspace / "f").read_text() == "base\n"
    if force:
        assert "its check was not run" in await assert_command_succeeds(harness, "merge", "--last", "a", "--force")
    else:
        (harness.workspace / "proof").touch()
        assert "its check passed" in await assert_command_succeeds(harness, "merge", "--last", "a")
    assert (harness.workspace / "f").read_text() == "child\n"
