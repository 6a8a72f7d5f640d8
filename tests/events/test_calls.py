"""How tool calls are displayed."""

import pytest

from ramet import TeamView
from ramet.events import types as events
from ramet.events.calls import describe, summarize_call
from ramet.testing import call
from tests.support.script_steps import apply_patch, exec_command, make_raw_call


@pytest.mark.parametrize(
    ("tool_call", "expected_summary"),
    [
        (call("exec_command", workdir="src", cmd="ls\n  -l"), "ls -l"),
        (apply_patch("*** Update File: a.py\n@@\n+x\n*** Delete File: b.py"), "a.py, b.py"),
        (call("search", limit=3, query="text"), "text"),
        (call("wait_agent", timeout_ms=3), ""),
        (make_raw_call("search", "{"), ""),
    ],
)
def test_summary_is_the_most_informative_argument(tool_call, expected_summary):
    assert summarize_call(tool_call) == expected_summary
    assert describe(tool_call) == f"{tool_call.name} {expected_summary}".strip()


async def test_current_call_survives_an_approval_but_not_a_merge(run_team):
    view = TeamView(await run_team({"/root": ["done"]}))
    command = exec_command("ls")
    for event, expected_call in [
        (events.ToolStarted(call=command), command),
        (events.ActivityChanged(activity="awaiting_approval", detail="ls"), None),
        (events.ActivityChanged(activity="tool", detail=describe(command)), command),
        (events.ActivityChanged(activity="tool", detail="merging"), None),
    ]:
        view.apply_event(event)
        assert view.agents["/root"].current_call == expected_call
