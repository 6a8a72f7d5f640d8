"""A project directory with a real workspace, store and sandbox, for tests of edits, changes and worktrees."""

import os
import sqlite3

import pytest

from ramet.errors import Refused
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.database import Database
from ramet.store.schema import create_database
from ramet.workspace.workspace import Workspace
from ramet.worktrees.user_merge import UserMergeClient
from tests.support.files import run_git

WORKSPACE_WRITE = Permissions()


def wrap_patch(body):
    return f"*** Begin Patch\n{body}\n*** End Patch"


def format_update(name, old_line, new_line):
    return f"*** Update File: {name}\n@@\n-{old_line}\n+{new_line}"


def read_tree(directory):
    """Return the bytes of each file and the target of each symbolic link by relative name, excluding `.git`."""
    return {
        str(path.relative_to(directory)): str(path.readlink()) if path.is_symlink() else path.read_bytes()
        for path in directory.rglob("*")
        if ".git" not in path.relative_to(directory).parts and (path.is_symlink() or path.is_file())
    }


class ProjectFixture:
    """A parameter `agent` is a name below the root: "a" is the agent `/root/a`."""

    def __init__(self, base_directory, team_id="one"):
        self.path = base_directory / "project"
        self.home = base_directory / "home"
        self.team_directory = self.home / "teams" / team_id
        self.database_path = self.team_directory / "team.db"
        self.agent_directories = {}
        self._sandbox_options = {}
        self.path.mkdir(parents=True, exist_ok=True)
        (self.team_directory / "shared").mkdir(parents=True, exist_ok=True)
        if not self.database_path.exists():
            create_database(self.database_path).close()
        self.open_workspace()

    def open_workspace(self):
        # `open_database` rejects a store without a root agent, so the fixture connects directly.
        connection = sqlite3.connect(self.database_path, isolation_level=None)
        connection.execute("PRAGMA synchronous = OFF")
        self.database = Database(connection, "the store")
        config = SandboxConfig(
            home=self.home,
            shared_directory=self.team_directory / "shared",
            environ=dict(os.environ),
            **self._sandbox_options,
        )
        self.sandbox = Sandbox(config)
        self.workspace = Workspace(self.sandbox, self.database, self.team_directory)

    async def close(self):
        await self.workspace.close()
        await self.sandbox.close()
        self.database.close()

    async def reopen_workspace(self):
        await self.close()
        self.open_workspace()

    async def configure_sandbox(self, **options):
        """Reopen the workspace with further fields of `SandboxConfig`."""
        self._sandbox_options = options
        await self.reopen_workspace()

    def write_files(self, files, directory=None):
        for name, data in files.items():
            path = (directory or self.path) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data.encode() if isinstance(data, str) else data)

    def read_text(self, name):
        return (self.path / name).read_text()

    def run_git(self, *arguments, cwd=None, stdin=None):
        return run_git(cwd or self.path, *arguments, stdin=stdin).strip()

    def commit_files(self, files):
        self.write_files(files)
        self.run_git("init", "-q", "-b", "main")
        self.run_git("add", "-A")
        self.run_git("commit", "-q", "-m", "Files")

    def get_agent_workspace(self, agent, permissions=WORKSPACE_WRITE):
        directory = self.agent_directories.get(agent, self.path)
        return self.workspace.get_agent_workspace(f"/root/{agent}", directory, permissions)

    async def apply_patch(self, agent, body):
        return await self.get_agent_workspace(agent).apply_patch(wrap_patch(body))

    async def run_command(self, agent, command, yield_seconds=None, **options):
        """Skip the test if this machine has no working sandbox backend."""
        shell = self.get_agent_workspace(agent).shell
        try:
            result = await shell.run_command(command, yield_seconds=yield_seconds, **options)
        except Refused as error:
            if "sandbox" in str(error):
                pytest.skip(str(error))
            raise
        await self.workspace.prepare_change_notification(f"/root/{agent}")
        return result

    def take_notification(self, agent):
        return self.workspace.take_change_notification(f"/root/{agent}")

    async def create_worktree(self, agent, parent_directory=None):
        directory = await self.workspace.worktrees.create_worktree(f"/root/{agent}", parent_directory or self.path)
        await self.workspace.worktrees.prepare_worktree(f"/root/{agent}", WORKSPACE_WRITE)
        self.agent_directories[agent] = directory
        return directory

    async def merge_worktree(self, agent, permissions=WORKSPACE_WRITE):
        return await self.workspace.worktrees.submit_for_user(UserMergeClient(f"/root/{agent}", permissions))


@pytest.fixture
async def project(tmp_path):
    project = ProjectFixture(tmp_path.resolve())
    yield project
    await project.close()
