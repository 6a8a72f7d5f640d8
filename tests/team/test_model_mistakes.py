"""Tool calls written as text, and agents that repeat themselves."""

from itertools import cycle

import pytest

from ramet.conversation.text_calls import is_text_tool_call
from ramet.team.turn.repetition import REPETITION_WARNING
from ramet.testing import call
from tests.support.script_steps import followup_task, spawn_agent, wait_agent

TEXT_CALL = '<tool_call>\n{"name": "list_agents", "arguments": {}}\n</tool_call>'


@pytest.mark.parametrize(
    ("text", "is_call"),
    [
        (TEXT_CALL, True),
        ("Listing.\n<function=exec_command>\n<parameter=cmd>ls</parameter>\n</function>\n", True),
        ('[TOOL_CALLS]exec_command[ARGS]{"cmd": "ls"}', True),
        (f"Qwen writes:\n```\n{TEXT_CALL}\n```", False),
        (f"{TEXT_CALL}\nThat is the format.", False),
        ('{"format": "<tool_call>"}', False),
    ],
)
def test_text_tool_call_is_distinguished_from_example(text, is_call):
    assert is_text_tool_call(text) is is_call


async def test_text_tool_call_is_returned_to_model(run_team):
    async def root_script(view):
        yield TEXT_CALL
        assert "written as text" in view.text
        yield "done"

    await run_team({"/root": root_script})


@pytest.mark.parametrize("cycle_length", [1, 3])
async def test_repeating_child_is_warned_and_then_fails_alone(open_team, cycle_length):
    async def root_script(view):
        yield [spawn_agent("looping"), wait_agent()]
        assert view.answers[0].startswith("Agent errored: It repeated the same tool calls")
        yield "done"

    async def child_script(view):
        for _, index in zip(range(40 + cycle_length), cycle(range(cycle_length))):
            yield call(f"missing_tool_{index}")
        assert REPETITION_WARNING in view.text

    async with open_team({"/root": root_script, "/root/looping": child_script}) as team:
        assert await team.run("Go.") == "done"


async def test_identical_steps_with_new_mail_are_not_repetition(run_team):
    followups = [[followup_task("echo", "ping"), wait_agent()] for _ in range(50)]
    await run_team({"/root": [[spawn_agent("echo"), wait_agent()], *followups, "done"], "/root/echo": ["pong"] * 51})
