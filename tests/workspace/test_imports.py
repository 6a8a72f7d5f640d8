import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

CONVERSATION_SCRIPT = """
import asyncio, sys
from pathlib import Path
import ramet.tools.registry
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store import schema
from ramet.workspace.workspace import Workspace

async def main(home):
    sandbox = Sandbox(SandboxConfig(home=home, shared_directory=home / "shared", environ={}))
    workspace = Workspace(sandbox, schema.create_memory_database(), home)
    workspace.get_agent_workspace("/root", home, Permissions())
    assert workspace.take_change_notification("/root") is None
    assert workspace.list_changed_files("/root") == workspace.list_running_commands("/root") == []
    await workspace.close()
    await sandbox.close()

asyncio.run(main(Path(sys.argv[1])))
print(*sys.modules)
"""


def test_workspace_defers_imports_until_first_command_or_edit(tmp_path):
    module_names = subprocess.check_output([sys.executable, "-c", CONVERSATION_SCRIPT, tmp_path], text=True).split()
    packages = ("ramet.changes.", "ramet.diff.", "ramet.editing.", "ramet.workspace.", "ramet.worktrees.")
    assert {name for name in module_names if name.startswith(packages)} == {
        "ramet.editing.patch",
        "ramet.editing.patch.shell_command",
        "ramet.workspace.agent_workspace",
        "ramet.workspace.command_result",
        "ramet.workspace.overflow_files",
        "ramet.workspace.workspace",
    }
    assert "ramet.sandbox.launcher" not in module_names
