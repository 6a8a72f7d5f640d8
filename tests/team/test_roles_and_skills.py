"""The effect of role files and skill files on running agents."""

import re
from pathlib import Path

import pytest

from tests.support.files import write_file
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.usefixtures("require_sandbox")


async def test_skill_in_ramet_home_is_readable_but_config_is_not(run_team, environ):
    home = Path(environ["RAMET_HOME"])
    write_file(
        home / "skills/release/SKILL.md", "---\nname: release\ndescription: Cut a release.\n---\nTag it first.\n"
    )
    write_file(home / "config.toml", "# private\n")

    async def root_script(view):
        yield exec_command(f"cat {re.search(r'/[^ ]*skills', view.text)[0]}/release/SKILL.md {home}/config.toml")
        assert "Tag it first." in view.output
        assert "private" not in view.output
        yield "done"

    await run_team({"/root": root_script})


async def test_role_sets_prompt_and_model_unless_the_call_overrides_it(open_team, project):
    role_text = 'name = "critic"\ndescription = "Finds faults."\ndeveloper_instructions = "Be harsh."\n'
    write_file(
        project / ".codex/agents/critic.toml", f'{role_text}model = "custom:cheap"\nmodel_reasoning_effort = "low"\n'
    )
    root_steps = [
        [
            spawn_agent("a", agent_type="critic"),
            spawn_agent("b", agent_type="Critic", model="expensive"),
            wait_agent(until="all"),
        ],
        "done",
    ]
    async with open_team({"/root": root_steps, "/root/*": ["ok"]}) as team:
        await team.run("Go.")
    _, root_request, request_a, request_b = sorted(team.model.requests, key=lambda request: request.agent)
    assert "Finds faults." in str(root_request.prompt_prefix.tools)
    assert request_a.prompt_prefix.system.endswith("Be harsh.")
    assert [(request.model, request.effort) for request in (request_a, request_b)] == [
        ("custom:cheap", "low"),
        ("custom:expensive", "low"),
    ]


async def test_edit_only_role_and_its_children_have_a_read_only_shell(run_team, project):
    write_file(
        project / ".claude/agents/editor.md",
        "---\nname: editor\ndescription: Edits.\ntools: Read, Edit, Task\n---\nEdit.\n",
    )

    async def editor_script(view):
        name = view.path.rpartition("/")[2]
        yield [apply_patch(f"*** Add File: {name}.patched\n+x"), exec_command(f"touch {name}.touched")]
        if name == "a":
            yield [spawn_agent("b"), wait_agent()]
        yield "ok"

    await run_team({"/root": [[spawn_agent("a", agent_type="editor"), wait_agent()], "done"], "/root/*": editor_script})
    assert sorted(path.name for path in project.glob("?.*")) == ["a.patched", "b.patched"]
