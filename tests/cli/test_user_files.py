"""Roles, instructions, skills and trust, from the files on disk to the model's requests and permissions."""

import json
from typing import NamedTuple

import pytest

from tests.support.cli_assertions import assert_command_succeeds
from tests.support.files import write_file
from tests.support.script_steps import apply_patch, exec_command, make_delegating_script, spawn_agent, wait_agent


class RoleCase(NamedTuple):
    file_text: str
    expected_tools: set[str]
    """The subset of `OPTIONAL_TOOLS` that the agent has."""
    can_shell_write: bool = False


OPTIONAL_TOOLS = {"exec_command", "apply_patch", "spawn_agent"}
FOLDED_FRONT_MATTER = (
    "\ufeff---\ndescription: >\n  Reads\n  logs.\ntools:\n  - Read\n  - Bash(git log:*, git show:*)\n---\n"
)
DIALOGUE_FRONT_MATTER = (
    '---\ndescription: Edits. Examples:\n\n<example>\nuser: "Shorten"\n</example>\ntools: Read, Edit\n---\n'
)
LEAF_ROLE = (
    'developer_instructions = "Rule 41."\nsandbox_mode = "danger-full-access"\nextra = 1\n[agents]\nenabled = false'
)
ROLE_CASES = {
    "colon.md": RoleCase("---\ndescription: On: a, b\ntools: Read\nmodel: sonnet\n---\nRule 41.", {"exec_command"}),
    "dialogue.md": RoleCase(f"{DIALOGUE_FRONT_MATTER}Rule 41.", {"exec_command", "apply_patch"}),
    "windows.md": RoleCase(f"{FOLDED_FRONT_MATTER}Rule 41.".replace("\n", "\r\n"), {"exec_command"}),
    "empty.md": RoleCase("---\ntools: []\n---\nRule 41.", set()),
    "foreign.md": RoleCase("---\ntools: search, runCommands\nmodel: Claude Sonnet 4.5 (copilot)\n---\nRule 41.", set()),
    "bare.md": RoleCase("# Release writer\n\nRule 41.", OPTIONAL_TOOLS, can_shell_write=True),
    "reader.toml": RoleCase('instructions = "Rule 41."\n[sandbox]\nmode = "read-only"', OPTIONAL_TOOLS),
    "leaf.toml": RoleCase(LEAF_ROLE, {"exec_command", "apply_patch"}, can_shell_write=True),
}


async def test_child_has_instructions_and_restrictions_of_its_role(harness, require_sandbox):
    def make_child_script(name, case):
        async def child_script(view):
            assert "Rule 41." in view.text, name
            assert view.request.body["model"] == "scripted", name
            assert OPTIONAL_TOOLS & set(view.request.tools) == case.expected_tools, name
            yield exec_command(f"touch {name} ../{name}")
            assert (harness.workspace / name).exists() == case.can_shell_write, name
            assert not (harness.workspace.parent / name).exists(), name
            yield apply_patch(f"*** Add File: {name}.txt\n+x")
            assert (harness.workspace / f"{name}.txt").exists() == (case.can_shell_write or name == "dialogue"), name
            yield "ok"

        return child_script

    child_scripts = {}
    spawn_calls = []
    for file_name, case in ROLE_CASES.items():
        name, extension = file_name.split(".")
        config_directory = harness.workspace / (".claude" if extension == "md" else ".codex")
        write_file(config_directory / "agents" / file_name, case.file_text)
        child_scripts[f"/root/{name}"] = make_child_script(name, case)
        spawn_calls.append(spawn_agent(name, agent_type=name))
    await harness.run_and_assert_done({"/root": make_delegating_script(*spawn_calls), **child_scripts})


async def test_spawn_arguments_override_model_of_role(harness):
    async def child_script(view):
        yield f"{view.request.body['model']} {view.request.body['reasoning']['effort']}"

    async def root_script(view):
        yield [
            spawn_agent("a", agent_type="quick"),
            spawn_agent("b", agent_type="quick", model="big", reasoning_effort="high"),
        ]
        yield wait_agent(until="all")
        assert sorted(view.answers) == ["big high", "little low"]
        yield "done"

    write_file(harness.workspace / ".claude/agents/quick.md", "---\nmodel: haiku\neffort: low\n---\nBe quick.")
    harness.cli.settings = '[model_aliases]\nhaiku = "openai:little"'
    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_script, "/root/b": child_script})


@pytest.mark.parametrize("skills_directory", ["home/skills", "workspace/.claude/skills"])
async def test_child_without_history_has_instructions_and_can_read_skill(harness, require_sandbox, skills_directory):
    skill_path = harness.cli.root_directory / skills_directory / "notes/SKILL.md"
    write_file(skill_path, "---\nname: notes\ndescription: Writes release notes.\n---\nStep 73.")
    write_file(harness.cli.home / "AGENTS.md", "User rule.")
    write_file(harness.workspace / "AGENTS.md", "Replaced rule.")
    write_file(harness.workspace / "AGENTS.override.md", "Project rule.")

    async def child_script(view):
        assert view.text.index("User rule.") < view.text.index("Project rule.")
        assert "Replaced rule." not in view.text
        assert "Writes release notes." in view.text
        assert str(skill_path.parents[1]) in view.text
        assert "Step 73." not in view.text
        yield exec_command(f"cat {skill_path}")
        assert "Step 73." in view.output
        yield "ok"

    root_script = make_delegating_script(spawn_agent("a", fork_turns="none"))
    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_script})


async def test_project_settings_and_servers_are_ignored_until_trusted(harness):
    pytest.importorskip("mcp")
    marker_path = harness.workspace / "started"
    write_file(harness.workspace / ".ramet/config.toml", 'model = "openai:project-model"')
    write_file(harness.workspace / ".mcp.json", json.dumps({"probe": {"command": "touch", "args": [str(marker_path)]}}))

    async def run_and_assert_model(expected_model):
        async def root_script(view):
            assert view.request.body["model"] == expected_model
            yield "done"

        return await harness.run_and_assert_done({"/root": root_script})

    assert "ramet trust" in (await run_and_assert_model("scripted")).stderr
    assert "ramet trust" not in (await run_and_assert_model("scripted")).stderr
    assert not marker_path.exists()
    await assert_command_succeeds(harness, "trust")
    await run_and_assert_model("project-model")
    assert marker_path.exists()
