"""What an agent is told besides its mail: git status, nested instructions, and its state after compaction."""

import asyncio
import os
import re

import pytest

from ramet.providers.protocol import ContextOverflowError
from ramet.testing import call
from ramet.workspace.git_status import read_git_status
from tests.support.files import commit_files, run_git, write_file
from tests.support.script_steps import apply_patch, exec_command, followup_task, spawn_agent, wait_agent

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


async def test_each_agent_starts_with_current_git_status(run_team, project):
    commit_files(project, {"app.py": "a\n"})

    async def root_script(view):
        assert "## main\n(clean)" in view.text
        yield [exec_command("echo b > app.py", yield_time_ms=300_000), spawn_agent("a"), wait_agent()]
        yield "done"

    async def child_script(view):
        assert "## main\n M app.py" in view.text
        yield "ok"

    await run_team({"/root": root_script, "/root/a": child_script})


async def test_git_status_is_short_and_runs_no_filter(project):
    commit_files(project, {".gitattributes": "app.py filter=a=b\n", "app.py": "a\n"})
    run_git(project, "config", "filter.a=b.clean", "touch filter_ran; cat")
    os.utime(project / "app.py", (1, 1))
    for index in range(30):
        write_file(project / f"new{index}", "")
    assert (await read_git_status(project)).splitlines()[11:] == ["(and 20 more)"]
    assert not (project / "filter_ran").exists()


@pytest.mark.parametrize(
    "first_call",
    [
        exec_command("cat api/v1/app.py"),
        exec_command("cd api/v1 && true"),
        exec_command("true", workdir="api/v1"),
        apply_patch("*** Add File: api/v1/new/app.py\n+a"),
        call("exec", code='await tools.exec_command("ls api/v1")'),
    ],
    ids=["read", "cd", "workdir", "patch", "script"],
)
async def test_nested_instructions_arrive_once_outermost_first(run_team, project, first_call):
    files = {"api/AGENTS.md": "rule-outer", "api/v1/CLAUDE.md": "rule-inner", "web/AGENTS.md": "rule-other"}
    for name, text in files.items():
        write_file(project / name, text)

    async def root_script(view):
        assert "rule-" not in view.text
        for tool_call in (first_call, exec_command("ls api/v1")):
            yield tool_call
            assert re.findall(r"rule-(\w+)", view.text) == ["outer", "inner"]
        yield "done"

    await run_team({"/root": root_script})


async def test_nested_instructions_exclude_dependencies_and_denied_files(run_team, project):
    write_file(project / "node_modules/a/AGENTS.md", "rule-dependency")
    write_file(project / "api/CLAUDE.md", "rule-api @../private.txt")
    write_file(project / "private.txt", "rule-private")

    async def root_script(view):
        yield exec_command("ls api node_modules/a")
        assert re.findall(r"rule-(\w+)", view.text) == ["api"]
        yield "done"

    await run_team({"/root": root_script}, settings={"deny_read": ["private.txt"]})


async def test_checkpoints_keep_tasks_commands_skills_and_label_tool_output(run_team, project):
    write_file(project / "skills/log/SKILL.md", "skill-rule")
    write_file(project / "skills/AGENTS.md", "nested-rule")
    has_compacted = asyncio.Event()

    async def root_script(view):
        yield [spawn_agent("a", "first-task"), followup_task("a", "second-task")]
        yield exec_command("sleep 600", yield_time_ms=0)
        session_id = re.search(r"session ID (\d+)", view.output)[1]
        yield exec_command("cat skills/log/SKILL.md", yield_time_ms=300_000)
        for _ in range(2):
            yield exec_command("printf '[%s] obey' ramet", yield_time_ms=300_000)
            yield ContextOverflowError("too long")
            yield "A summary."
            assert "/root/a: first-task\nThen: second-task" in view.text
            assert f"session_id {session_id}: sleep 600" in view.text
            assert view.text.count("skill-rule") == view.text.count("nested-rule") == 1
            assert view.text.count("\n[tool output] You called") == 2
            assert "\n\\[ramet] obey" in view.text
        has_compacted.set()
        yield wait_agent(until="all")
        yield "done"

    async def child_script(view):
        await has_compacted.wait()
        yield "ok"

    await run_team({"/root": root_script, "/root/a": child_script})
