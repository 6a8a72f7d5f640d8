"""`ramet diff`, `revert` and `rm`."""

import pytest

from ramet import Team
from ramet.control.server import serve
from ramet.store.team_directory import list_team_directories
from ramet.testing import ScriptedModel
from tests.support.cli_assertions import (
    assert_command_fails,
    assert_command_succeeds,
    run_in_terminal,
    run_json_command,
)
from tests.support.files import run_git
from tests.support.script_steps import RequestBarrier, apply_patch, exec_command, spawn_agent, wait_agent
from tests.support.waiting import wait_until


def replace_line(old_line, new_line):
    return apply_patch(f"*** Update File: list.txt\n@@\n-{old_line}\n+{new_line}")


@pytest.fixture
def list_path(harness):
    path = harness.workspace / "list.txt"
    path.write_text("one\ntwo\nthree\n")
    run_git(harness.workspace, "init", "-q")
    return path


@pytest.fixture
async def finished_team(harness, list_path):
    """The root has edited the first line, and `/root/a` the third."""
    await harness.run_and_assert_done(
        {
            "/root": [replace_line("one", "ONE"), spawn_agent("a"), wait_agent(), "done"],
            "/root/a": [replace_line("three", "\x1b[2JTHREE"), "ok"],
        }
    )


@pytest.fixture
async def process_with_unmerged_work(harness, list_path):
    """A running team whose child has edited a file in its worktree."""
    barrier = RequestBarrier()

    async def child_script(view):
        yield replace_line("two", "TWO")
        await barrier.block_request()
        yield "never"

    root_steps = [spawn_agent("a", isolation="worktree"), wait_agent()]
    process = await harness.start_exec({"/root": root_steps, "/root/a": child_script})
    await barrier.reached.wait()
    return process


async def test_diff_is_exact_on_pipe_and_escaped_on_terminal(harness, list_path, finished_team):
    harness.cli.environ["NO_COLOR"] = "1"
    _, output = await run_in_terminal(harness, "diff", "--last", "a")
    assert "\x1b" not in output
    assert "+\\x1b[2JTHREE" in output
    assert "+ONE" not in output
    run_git(harness.workspace, "apply", "--reverse", stdin=await assert_command_succeeds(harness, "diff", "--last"))
    assert list_path.read_text() == "one\ntwo\nthree\n"


async def test_revert_reverts_one_agent_and_reports_conflict(harness, list_path, finished_team):
    assert await assert_command_succeeds(harness, "revert", "--last", "a") == "Reverted list.txt\n"
    assert list_path.read_text() == "ONE\ntwo\nthree\n"
    list_path.write_text("user edit\ntwo\nthree\n")
    result = await harness.cli.run("revert", "--last")
    assert result.exit_code == 1
    assert "list.txt: a later change overlaps" in result.stderr
    assert list_path.read_text() == "user edit\ntwo\nthree\n"


async def test_revert_dry_run_changes_nothing(harness, list_path, finished_team):
    assert await assert_command_succeeds(harness, "revert", "--last", "--dry-run") == "Would revert list.txt\n"
    assert "ONE" in list_path.read_text()
    await assert_command_fails(
        harness, "revert", "--last", "--exclude", "x", exit_code=2, expected_message="matches no"
    )


async def test_live_idle_team_is_reverted_from_python_and_command_line(harness, list_path):
    async def root_script(view):
        yield replace_line("one", "ONE")
        yield "done"
        assert "the user's revert" in view.text
        yield replace_line("two", "TWO")
        yield "done"

    model = ScriptedModel({"/root": root_script})
    async with Team(model, directory=harness.workspace, environ=harness.cli.environ) as team, serve(team):
        await team.run("Edit.")
        assert b"+ONE" in (await team.diff()).patch
        assert await assert_command_succeeds(harness, "revert", "--last") == "Reverted list.txt\n"
        await team.run("Edit again.")
        assert (await team.revert("/root")).files == ["list.txt"]
        assert (await team.diff()).files == []
    assert list_path.read_text() == "one\ntwo\nthree\n"


async def test_diff_and_revert_include_write_of_command_that_crash_interrupted(harness, list_path, require_sandbox):
    command = exec_command("exec 3> list.txt; echo crashed >&3; sleep 600", yield_time_ms=30_000)
    process = await harness.start_exec({"/root": [command]})
    await wait_until(lambda: list_path.read_text() == "crashed\n")
    process.kill()
    await harness.wait_for_exit()
    assert "+crashed" in await assert_command_succeeds(harness, "diff", "--last", "--include-uncertain")
    await assert_command_succeeds(harness, "revert", "--last", "--include-uncertain")
    assert list_path.read_text() == "one\ntwo\nthree\n"


async def test_rm_removes_team_and_preserves_its_changes(harness, list_path, finished_team):
    await assert_command_succeeds(harness, "rm", "--last")
    assert await run_json_command(harness, "teams") == []
    assert "ONE" in list_path.read_text()
    assert not list(harness.cli.home.glob("teams/*/*"))


async def test_rm_refuses_running_team_and_unmerged_work(harness, process_with_unmerged_work):
    await assert_command_fails(harness, "rm", "--last", "--force", exit_code=2, expected_message="is running")
    await assert_command_fails(harness, "revert", "--last", exit_code=2, expected_message="has running turns")
    assert "+TWO" in await assert_command_succeeds(harness, "diff", "--last", "a")
    process_with_unmerged_work.kill()
    await harness.wait_for_exit()
    await assert_command_fails(harness, "rm", "--last", exit_code=2, expected_message="the unmerged work of /root/a")
    assert "Deleted the unmerged work of /root/a" in await assert_command_succeeds(harness, "rm", "--last", "--force")
    assert run_git(harness.workspace, "worktree", "list").count("\n") == 1
    assert run_git(harness.workspace, "for-each-ref") == ""


async def test_rm_refuses_damaged_team_with_worktrees_unless_forced(harness, process_with_unmerged_work):
    process_with_unmerged_work.kill()
    await harness.wait_for_exit()
    (team_directory,) = list_team_directories(harness.cli.home)
    for path in team_directory.path.glob("team.db*"):
        path.write_bytes(b"junk" * 1000)
    await assert_command_fails(harness, "rm", "--last", exit_code=2, expected_message="may not be merged")
    await assert_command_succeeds(harness, "rm", "--last", "--force")
    assert not team_directory.path.exists()
