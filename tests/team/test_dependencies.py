"""The `after` argument of `spawn_agent`."""

import asyncio

import pytest

from ramet.errors import AgentFailed, Refused
from ramet.events.types import ActivityChanged, TurnStarted
from ramet.testing import call
from tests.support.files import commit_files
from tests.support.script_steps import (
    apply_patch,
    exec_command,
    followup_task,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import filter_events


def make_dependent_script(expected_answers):
    async def run_script(view):
        assert view.answers == expected_answers
        yield "built"

    return run_script


async def test_dependent_holds_no_slot_and_receives_answers(run_team):
    async def root_script(view):
        yield [spawn_agent("a"), spawn_agent("b"), spawn_agent("c", after=["a", "/root/b"]), wait_agent(until="all")]
        assert view.answers[-1] == "built"
        yield "done"

    scripts = {
        "/root": root_script,
        "/root/a": [[spawn_agent("x"), wait_agent()], "schema"],
        "/root/a/x": ["table"],
        "/root/b": ["client"],
        "/root/c": make_dependent_script(["schema", "client"]),
    }
    events = await run_team(scripts, max_concurrent=1)
    assert [event.agent for event in filter_events(events, TurnStarted)][-1] == "/root/c"
    details = [event.detail for event in filter_events(events, ActivityChanged) if event.agent == "/root/c"]
    assert "for /root/a" in details


async def test_dependent_waits_for_the_final_answer_of_a_subtree(open_team):
    scripts = {
        "/root/a": [spawn_agent("x"), "interim", "final"],
        "/root/a/x": [spawn_agent("y"), wait_agent(), "table"],
        "/root/a/x/y": ["column"],
        "/root/b": make_dependent_script(["final"]),
    }
    async with open_team(scripts) as team:
        await team.spawn_agent("a", "work")
        assert await team.ask("work", task_name="b", after=["a"]) == "built"


async def test_failed_dependency_fails_the_chain_until_it_is_restarted(run_team):
    async def root_script(view):
        yield [spawn_agent("a"), spawn_agent("b", after=["a"]), spawn_agent("c", after=["b"]), wait_agent(until="all")]
        assert "Not started, because /root/a failed" in view.answers[1]
        assert "Not started, because /root/b failed" in view.answers[2]
        yield [followup_task("a", "retry"), followup_task("b", "retry"), wait_agent(until="all")]
        assert view.answers[-2:] == ["schema", "built"]
        yield "done"

    await run_team({"/root": root_script, "/root/a": ["", "schema"], "/root/b": make_dependent_script(["schema"])})


async def test_interrupted_dependency_fails_the_dependent_immediately(open_team):
    async with open_team({}, max_concurrent=1) as team:
        await asyncio.gather(team.spawn_agent("a", "work"), team.interrupt_agent("a"))
        with pytest.raises(AgentFailed, match="Not started, because /root/a was stopped"):
            await team.ask("work", after=["a"])


@pytest.mark.parametrize(("name", "message"), [("/root", "cycle"), ("a", "cycle"), ("missing", "There is no agent")])
async def test_invalid_dependency_is_refused(open_team, name, message):
    async with open_team({}) as team:
        with pytest.raises(Refused, match=message):
            await team.spawn_agent("a", "work", after=[name])
        assert list(team.view.agents) == ["/root"]


async def test_cycle_through_a_child_is_refused(run_team):
    async def dependency_script(view):
        yield spawn_agent("x", after=["/root/b"])
        assert "cycle: /root/b cannot finish" in view.outputs[0]
        yield "schema"

    root_script = [[spawn_agent("a"), spawn_agent("b", after=["a"]), wait_agent(until="all")], "done"]
    await run_team({"/root": root_script, "/root/a": dependency_script, "/root/b": ["built"]})


@pytest.mark.slow
@pytest.mark.usefixtures("require_sandbox")
async def test_script_chain_starts_from_merged_work(run_team, project):
    commit_files(project, {"app.py": ""})
    code = """text(await Promise.all([
      agent("work", {task_name: "a", isolation: "worktree"}),
      agent("work", {task_name: "b", isolation: "worktree", after: ["a"]}),
      agent("work", {task_name: "c", isolation: "worktree", after: ["b"]}),
    ]))"""
    scripts = {
        "/root": [call("exec", code=code), "done"],
        "/root/a": [apply_patch("*** Add File: a.txt\n+schema"), "written"],
        "/root/b": [exec_command("cp a.txt b.txt"), "copied"],
        "/root/c": [exec_command("cp b.txt c.txt"), "copied"],
    }
    await run_team(scripts)
    assert (project / "c.txt").read_text() == "schema\n"
