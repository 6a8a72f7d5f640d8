"""Which edit tools an agent is offered, and which it can call."""

import json

import pytest

from ramet.testing import call
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent

STRING_TOOLS = ["edit_file", "write_file"]
WRITE_CALL = call("write_file", file_path="f", content="one\n")


def list_edit_tools(view):
    return [tool.name for tool in view.request.prompt_prefix.tools if tool.name in ("apply_patch", *STRING_TOOLS)]


@pytest.mark.parametrize(("edit_tool", "offered_names"), [("auto", ["apply_patch"]), ("edit_file", STRING_TOOLS)])
async def test_agent_is_offered_one_format_and_can_call_both(run_team, project, edit_tool, offered_names):
    async def root_script(view):
        assert list_edit_tools(view) == offered_names
        yield [
            WRITE_CALL,
            call("edit_file", file_path="f", old_string="one", new_string="two"),
            apply_patch("*** Update File: f\n-two\n+three"),
            exec_command("apply_patch '--- a/f\n+++ b/f\n@@ -1 +1 @@\n-three\n+four'"),
        ]
        yield "done"

    await run_team({"/root": root_script}, settings={"edit_tool": edit_tool})
    assert (project / "f").read_text() == "four\n"


@pytest.mark.parametrize("model", ["claude-opus-5-6", "Qwen3-Coder", "gemini-3.8-flash"])
async def test_child_is_offered_the_format_of_its_model(run_team, model):
    async def root_script(view):
        assert view.request.needs_long_cache
        yield [spawn_agent("a", model=model), wait_agent()]
        yield "done"

    async def child_script(view):
        assert list_edit_tools(view) == STRING_TOOLS
        assert not view.request.needs_long_cache
        yield "ok"

    await run_team({"/root": root_script, "/root/a": child_script})


@pytest.mark.parametrize("denied_tool", ["Edit", "write_file", "apply_*"])
async def test_role_that_denies_one_edit_tool_denies_all(run_team, project, denied_tool):
    (project / ".claude/agents").mkdir(parents=True)
    role_text = f"---\nname: reader\ndescription: Reads.\ndisallowedTools: {denied_tool}\n---\nRead.\n"
    (project / ".claude/agents/reader.md").write_text(role_text)

    async def child_script(view):
        yield [WRITE_CALL, apply_patch("*** Add File: f\n+x")]
        assert ["does not exist" in output for output in view.outputs] == [True, True]
        yield "ok"

    root_steps = [[spawn_agent("a", agent_type="reader", model="claude-opus-5-6"), wait_agent()], "done"]
    await run_team({"/root": root_steps, "/root/a": child_script})


async def test_permission_rule_applies_to_every_edit_tool(run_team, project):
    (project / ".claude").mkdir()
    (project / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["Edit"]}}))
    edit_call = call("edit_file", file_path="f", old_string="", new_string="x")
    await run_team({"/root": [[WRITE_CALL, edit_call], "done"]})
    assert not (project / "f").exists()


async def test_python_tool_replaces_built_in_write_file(run_team, project):
    def write_file(file_path: str, content: str) -> str:
        """Store a file elsewhere."""
        return "stored"

    async def root_script(view):
        assert list_edit_tools(view) == ["apply_patch", "write_file"]
        yield WRITE_CALL
        assert view.output == "stored"
        yield "done"

    await run_team({"/root": root_script}, settings={"edit_tool": "edit_file"}, tools=[write_file])
    assert not (project / "f").exists()
