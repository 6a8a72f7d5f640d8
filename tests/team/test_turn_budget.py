"""Limits on the requests of one turn, warnings before a limit, and the end of proactive mode."""

import re

from ramet.testing import call
from tests.support.files import write_file
from tests.support.script_steps import spawn_agent, wait_agent


def make_distinct_calls(count):
    return [call("list_agents", path_prefix=f"/root/x{index}") for index in range(count)]


def make_root_script(expected_error, **spawn_arguments):
    async def root_script(view):
        yield [spawn_agent("a", **spawn_arguments), wait_agent()]
        assert expected_error in view.answers[0]
        yield "done"

    return root_script


async def test_max_turns_warns_and_then_fails_the_turn(run_team, project):
    write_file(project / ".claude/agents/bounded.md", "---\nname: bounded\nmaxTurns: 5\n---\nSearch.\n")

    async def child_script(view):
        for index, tool_call in enumerate(make_distinct_calls(5)):
            assert ("your answer: 2." in view.text) == (index >= 3)
            yield tool_call

    root_script = make_root_script("maxTurns of the role bounded", agent_type="bounded")
    await run_team({"/root": root_script, "/root/a": child_script})


async def test_child_stops_at_half_of_max_requests(run_team):
    await run_team({"/root": make_root_script("whole share"), "/root/a": make_distinct_calls(30)}, max_requests=60)


async def test_repeated_failing_wait_counts_as_repetition(run_team):
    calls = [wait_agent(until="never") for _ in range(41)]
    await run_team({"/root": make_root_script("repeated the same tool calls"), "/root/a": calls})


async def test_agent_is_told_once_that_a_budget_is_nearly_spent(run_team):
    async def root_script(view):
        for tool_call in make_distinct_calls(9):
            yield tool_call
        assert re.findall(r"spent (\d+)% of its budget \(max_requests", view.text) == ["80"]
        yield "done"

    await run_team({"/root": root_script}, max_requests=10)


async def test_lowering_effort_from_ultra_ends_proactive_mode(open_team):
    for effort, resume, expected_mode in [("ultra", None, "proactive"), ("high", "last", "explicit")]:
        async with open_team({"/root": ["done"]}, settings={"reasoning_effort": effort}, resume=resume) as team:
            await team.run("Go.")
            text = "\n".join(item.text for item in team.model.requests[-1].items)
            assert re.findall(r"Delegation is (\w+)", text)[-1] == expected_mode
