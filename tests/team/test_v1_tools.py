"""Codex's v1 tools."""

import json
import re

from ramet import StoredTeam
from ramet.events.types import ActivityChanged
from ramet.testing import call
from tests.support.script_steps import block_until_cancelled
from tests.support.waiting import wait_for_event


def parse_notifications(view):
    return [
        json.loads(line)
        for line in re.findall(r"^<subagent_notification>\n(.*)\n</subagent_notification>$", view.text, re.M)
    ]


async def test_v1_tools_address_agents_by_thread_id(open_team, project, environ):
    def load_edges():
        with StoredTeam.find("last", project, environ) as stored:
            return stored.store.database.read("SELECT child_thread_id, status FROM thread_spawn_edges")

    async def root_script(view):
        tool_names = {spec.name for spec in view.request.prompt_prefix.tools}
        assert {"send_input", "close_agent", "resume_agent"} <= tool_names
        assert "followup_task" not in tool_names
        yield call("spawn_agent", items=[{"type": "text", "text": "work"}])
        thread_id = view.json["agent_id"]
        assert view.json["nickname"]
        yield call("wait_agent", targets=[thread_id])
        assert view.json == {"status": {thread_id: {"completed": "one"}}, "timed_out": False}
        assert parse_notifications(view) == [{"agent_path": thread_id, "status": {"completed": "one"}}]
        assert not view.answers
        yield [call("close_agent", target=thread_id), call("send_input", target=thread_id, message="more")]
        assert view.outputs[0] == '{"previous_status":{"completed":"one"}}'
        assert "closed" in view.outputs[1]
        assert load_edges() == [(thread_id, "closed")]
        yield [call("resume_agent", id=thread_id), call("send_input", target=thread_id, message="more")]
        assert load_edges() == [(thread_id, "open")]
        assert view.json["submission_id"]
        yield [call("wait_agent", targets=[thread_id]), call("wait_agent", targets=["nobody"])]
        assert "two" in view.outputs[0]
        assert view.json["status"] == {"nobody": "not_found"}
        yield "done"

    async def child_script(view):
        assert "The prompt." not in view.text
        yield "one"
        yield "two"

    async with open_team({"/root": root_script, "/root/*": child_script}, settings={"agents.tools": "v1"}) as team:
        assert await team.run("The prompt.") == "done"


async def test_notification_does_not_start_a_turn(open_team):
    scripts = {
        "/root": [call("spawn_agent", message="work", fork_context=True), "early"],
        "/root/*": [call("exec"), "ok"],
    }
    async with open_team(scripts, settings={"agents.tools": "v1"}, max_concurrent=1) as team:
        assert await team.run("The prompt.") == "early"
    assert team.model.requests[-1].items[0].text == "The prompt."


async def test_close_agent_interrupts_descendants(open_team):
    async def root_script(view):
        yield call("spawn_agent", message="work")
        thread_id = view.json["agent_id"]
        await wait_for_event(team, ActivityChanged, "/root/agent_1/agent_1", activity="thinking")
        yield call("close_agent", target=thread_id)
        yield "done"

    async def parent_script(view):
        yield call("spawn_agent", message="work")
        yield call("wait_agent", targets=[view.json["agent_id"]])

    scripts = {"/root": root_script, "/root/agent_1": parent_script, "/root/agent_1/agent_1": block_until_cancelled}
    async with open_team(scripts, settings={"agents.tools": "v1"}) as team:
        await team.run("Go.")
        assert [thread_id.status for thread_id in team.view.walk()] == ["completed", "shutdown", "interrupted"]
