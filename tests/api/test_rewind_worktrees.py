"""`Team.rewind` and the worktrees of isolated sub-agents."""

import asyncio

import pytest

from tests.support.files import commit_files, run_git
from tests.support.project import read_tree
from tests.support.script_steps import apply_patch, followup_task, interrupt_agent, spawn_agent, wait_agent

pytestmark = pytest.mark.slow

BASE_TREE = {"base.txt": b"base\n"}


@pytest.fixture(autouse=True)
def repository(project):
    run_git(project, "init", "-q")
    commit_files(project, {"base.txt": "base\n"})


def add_file(name):
    return apply_patch(f"*** Add File: {name}\n+text")


def list_worktree_files(team):
    return sorted(path.name for path in team.team_directory.path.glob("worktrees/*/*.txt"))


def make_interrupted_scripts():
    """In the first prompt, `/root/child` writes draft.txt in its worktree and is interrupted."""
    has_written = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("child", isolation="worktree")
        await has_written.wait()
        yield interrupt_agent("child")
        yield "done"

    async def child_script(view):
        yield add_file("draft.txt")
        has_written.set()
        await asyncio.Event().wait()

    return {"/root": root_script, "/root/child": child_script}


async def test_merged_work_of_a_later_agent_is_reverted_and_its_name_is_free(open_team, project):
    root_steps = [[spawn_agent("child", isolation="worktree"), wait_agent()], "done"]
    scripts = {"/root": root_steps * 2, "/root/child": [add_file("a.txt"), "ok", add_file("b.txt"), "ok"]}
    async with open_team(scripts) as team:
        await team.run("One.")
        assert (await team.rewind()).files == ["a.txt"]
        assert (read_tree(project), list_worktree_files(team), (await team.diff()).patch) == (BASE_TREE, [], b"")
        await team.run("Two.")
        assert sorted(read_tree(project)) == ["b.txt", "base.txt"]


async def test_redo_returns_the_unmerged_work_of_a_later_agent(open_team, project):
    async with open_team(make_interrupted_scripts()) as team:
        await team.run("One.")
        await team.rewind()
        assert list_worktree_files(team) == []
    async with open_team({}, resume="last") as team:
        await team.rewind(redo=True)
        assert list_worktree_files(team) == ["base.txt", "draft.txt"]
        assert [file.name for file in (await team.diff("child")).files] == ["draft.txt"]


async def test_earlier_agent_regains_the_unmerged_work_that_it_had(open_team, project):
    async with open_team(make_interrupted_scripts()) as team:
        await team.run("One.")
    root_steps = [[followup_task("child", "Finish."), wait_agent()], "done"]
    async with open_team({"/root": root_steps, "/root/child": [add_file("late.txt"), "ok"]}, resume="last") as team:
        await team.run("Two.")
    assert sorted(read_tree(project)) == ["base.txt", "draft.txt", "late.txt"]
    async with open_team({"/root": root_steps, "/root/child": ["ok"]}, resume="last") as team:
        await team.rewind()
        assert read_tree(project) == BASE_TREE
        await team.run("Three.")
    assert sorted(read_tree(project)) == ["base.txt", "draft.txt"]
