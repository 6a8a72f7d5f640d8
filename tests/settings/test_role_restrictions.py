"""The enforcement of a role's restrictions in a running team."""

import pytest

from tests.support.files import write_file
from tests.support.script_steps import exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.usefixtures("require_sandbox")


@pytest.mark.parametrize(
    ("header", "can_edit"),
    [("tools: Read, mcp__notes", False), ("disallowedTools: Bash, Edit, Write", False), ("tools: Read, Edit", True)],
)
async def test_heredoc_patch_requires_edit_tool(run_team, project, header, can_edit):
    write_file(project / ".claude/agents/restricted.md", f"---\ndescription: Reads.\n{header}\n---\nRead.\n")
    command = "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: new.txt\n+x\n*** End Patch\nEOF"
    await run_team(
        {
            "/root": [[spawn_agent("child", agent_type="restricted"), wait_agent()], "done"],
            "/root/child": [exec_command(command), "ok"],
        }
    )
    assert (project / "new.txt").exists() == can_edit
