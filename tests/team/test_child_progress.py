"""What the collaboration tools report about a child."""

import re

import pytest

from ramet.conversation.items import Reply
from ramet.team.turn.repetition import REPETITION_WARNING
from ramet.testing import call
from tests.support.script_steps import apply_patch, exec_command, send_message, spawn_agent
from tests.support.waiting import wait_until


@pytest.mark.slow
async def test_list_and_interrupt_report_partial_work(open_team, project, require_sandbox):
    async def root_script(view):
        yield spawn_agent("a")
        await wait_until(lambda: (project / "started").exists())
        yield call("list_agents", path_prefix="a")
        assert re.fullmatch(
            r"tool exec_command touch started; sleep 600, \d+ s in, after 1 tool call",
            view.json["agents"][0]["progress"],
        )
        yield call("interrupt_agent", target="a")
        assert view.json["last_text"] == "Half done."
        assert "new.txt" in view.json["changed_files"]
        yield "done"

    child_script = [
        Reply(text="Half done.", calls=(apply_patch("*** Add File: new.txt\n+x"),)),
        exec_command("touch started; sleep 600"),
    ]
    async with open_team({"/root": root_script, "/root/a": child_script}) as team:
        await team.run("Go.")


async def test_list_agents_loop_counts_as_repetition(open_team):
    async def root_script(view):
        for _ in range(11):
            yield call("list_agents")
        assert REPETITION_WARNING in view.text
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await team.run("Go.")


async def test_spawn_names_role_and_misspelled_target_gets_suggestion(open_team):
    async def root_script(view):
        yield spawn_agent("indexer", agent_type="explorer")
        assert view.json["agent_type"] == "explorer"
        yield send_message("indxer", "hello")
        assert "Did you mean /root/indexer?" in view.output
        yield call("wait_agent")
        yield "done"

    async with open_team({"/root": root_script, "/root/indexer": ["ok"]}) as team:
        await team.run("Go.")
