"""Check commands and worktree merges, which run between a child's final reply and the delivery of its result."""

import asyncio
import re
from pathlib import Path

import pytest

from ramet.events.types import ActivityChanged, TurnEnded
from tests.support.files import commit_files, run_git
from tests.support.script_steps import apply_patch, exec_command, followup_task, spawn_agent, wait_agent
from tests.support.waiting import filter_events, wait_for_event

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


@pytest.fixture
def repository(project):
    commit_files(project, {"app.py": "value = 1\n"})
    return project


def patch_value(old_value, new_value):
    return apply_patch(f"*** Update File: app.py\n@@\n-value = {old_value}\n+value = {new_value}")


async def test_failed_check_is_returned_to_the_child(run_team):
    async def root_script(view):
        yield [spawn_agent("a", check="cat proof"), wait_agent()]
        assert view.answers == ["really done"]
        assert "done, I think" in view.get_mail("MESSAGE")[0].text
        assert "its check passed" in view.text
        yield "done"

    async def child_script(view):
        yield "done, I think"
        assert "No such file" in view.request.items[-1].text
        yield exec_command("touch proof")
        yield "really done"

    await run_team({"/root": root_script, "/root/a": child_script})


async def test_repeatedly_failing_check_is_reported_and_nothing_is_merged(run_team, repository):
    async def root_script(view):
        yield [spawn_agent("a", isolation="worktree", check="echo 3 tests failed; false"), wait_agent()]
        assert view.answers[0].startswith("Agent errored")
        assert "3 tests failed" in view.answers[0]
        work_locations.append(re.search(r"git (--git-dir=\S+) show (\S*\w)", view.text).groups())
        yield "done"

    work_locations = []
    await run_team({"/root": root_script, "/root/a": [patch_value(1, 2), "ok", "ok"]}, max_fix_attempts=1)
    assert (repository / "app.py").read_text() == "value = 1\n"
    git_directory_option, branch = work_locations[0]
    assert run_git(repository, git_directory_option, "show", f"{branch}:app.py") == "value = 2\n"


async def test_worktree_is_merged_when_subtree_is_idle_and_reused_for_follow_up(open_team, repository):
    async def root_script(view):
        yield [spawn_agent("a", isolation="worktree", check="test -e from_b"), wait_agent()]
        assert view.answers == ["all in"]
        assert (repository / "from_b").exists()
        yield [patch_value(1, 2), followup_task("a", "more"), wait_agent()]
        yield "done"

    async def grandchild_script(view):
        await wait_for_event(team, ActivityChanged, "/root/a", activity="waiting")
        yield exec_command("touch from_b")
        assert not (repository / "from_b").exists()
        yield "ok"

    child_steps = [spawn_agent("b", isolation="worktree"), "They are on it.", "all in", patch_value(2, 3), "ok"]
    async with open_team({"/root": root_script, "/root/a": child_steps, "/root/a/b": grandchild_script}) as team:
        await team.run("Go.")
    assert (repository / "app.py").read_text() == "value = 3\n"
    assert run_git(repository, "status", "--porcelain") == " M app.py\n?? from_b\n"


async def test_follow_up_inside_idle_parents_worktree_is_merged(run_team, repository):
    root_steps = [
        [spawn_agent("a", isolation="worktree"), wait_agent()],
        [followup_task("a/b", "more"), wait_agent(until="all")],
        "done",
    ]
    await run_team(
        {
            "/root": root_steps,
            "/root/a": [[spawn_agent("b"), wait_agent()], "ok", "ok"],
            "/root/a/b": ["ok", patch_value(1, 2), "ok"],
        }
    )
    assert (repository / "app.py").read_text() == "value = 2\n"


@pytest.mark.parametrize("is_resolved", [True, False])
async def test_merge_conflict_is_returned_to_the_child(run_team, repository, is_resolved):
    parent_edited = asyncio.Event()

    async def root_script(view):
        yield [spawn_agent("a", isolation="worktree"), patch_value(1, 2)]
        parent_edited.set()
        yield wait_agent()
        if is_resolved:
            assert view.answers == ["second"]
        else:
            assert "conflict in app.py" in view.answers[0]
        yield "done"

    async def child_script(view):
        await parent_edited.wait()
        yield patch_value(1, 3)
        yield "first"
        assert "app.py" in view.request.items[-1].text
        assert (repository / "app.py").read_text() == "value = 2\n"
        yield exec_command("echo value = 5 > app.py" if is_resolved else "true")
        yield "second"

    events = await run_team({"/root": root_script, "/root/a": child_script}, max_fix_attempts=0)
    assert (repository / "app.py").read_text() == ("value = 5\n" if is_resolved else "value = 2\n")
    assert [event.status for event in filter_events(events, TurnEnded, "/root/a")] == [
        "completed" if is_resolved else "errored"
    ]


async def test_parent_is_notified_of_preserved_ignored_files(run_team, repository):
    async def root_script(view):
        yield [spawn_agent("a", isolation="worktree"), wait_agent()]
        preserved_directories.append(re.search(r"git ignores out.log: not merged, but kept in (\S*\w)", view.text)[1])
        yield "done"

    preserved_directories = []
    (repository / ".gitignore").write_text("*.log\n")
    await run_team({"/root": root_script, "/root/a": [exec_command("echo 1 > out.log"), "ok"]})
    assert Path(preserved_directories[0], "out.log").read_text() == "1\n"
