"""A workspace, a ramet home and a sandbox, for tests that run commands."""

import asyncio
import os
import shlex
import sys
import tempfile
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import psutil
import pytest

from ramet.errors import Refused
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.schema import create_memory_database
from ramet.workspace.workspace import Workspace
from tests.support.files import commit_files

BACKENDS = ["seatbelt"] if sys.platform == "darwin" else ["bubblewrap", "landlock"]
FAKE_API_KEY = "sk-not-a-real-key-0123456789"


class SandboxFixture:
    """Creates `workspace`, `home` and `outside` in `root_directory`, and owns the sandboxes that use them."""

    def __init__(self, root_directory, backend):
        self.root_directory = root_directory
        self.backend = backend
        self.workspace = root_directory / "workspace"
        self.home = root_directory / "home"
        self.outside = root_directory / "outside"
        for directory in (self.workspace, self.home, self.outside):
            directory.mkdir()
        self.environ = {
            "PATH": os.environ["PATH"],
            "LANG": "C.UTF-8",
            "HOME": str(self.outside),
            "LLM_AUTH": FAKE_API_KEY,
        }
        self._sandboxes = []
        self._databases = []
        self.sandbox = self.create_sandbox()

    def create_sandbox(self, home=None, backend=None, allowed_domains=(), **variables):
        home = home or self.home
        config = SandboxConfig(
            home=home,
            shared_directory=home / "team" / "shared",
            environ=self.environ | variables,
            secret_variables=["LLM_AUTH"],
            backend=backend or self.backend,
            allowed_domains=tuple(allowed_domains),
        )
        sandbox = Sandbox(config)
        self._sandboxes.append(sandbox)
        return sandbox

    def create_shell(self, directory=None, sandbox=None, **permissions):
        database = create_memory_database()
        self._databases.append(database)
        workspace = Workspace(sandbox or self.sandbox, database, self.root_directory / "team")
        return workspace.get_agent_workspace("/root", directory or self.workspace, Permissions(**permissions)).shell

    async def run_command(self, command, directory=None, sandbox=None, **permissions):
        """Run `command` to completion in a new shell."""
        return await self.create_shell(directory, sandbox, **permissions).run_command(command, yield_seconds=None)

    def create_repository(self, directory=None):
        directory = directory or self.workspace
        commit_files(directory, {"a.txt": "one\n"})
        (directory / ".git" / "hooks").mkdir(exist_ok=True)
        return directory

    def list_workspace_processes(self):
        """Return the processes whose working directory is `workspace`."""
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd() == str(self.workspace):
                    processes.append(process)
        return processes

    async def close(self):
        await asyncio.gather(*(sandbox.close() for sandbox in self._sandboxes))
        await asyncio.sleep(0)  # The shells' end-of-job callbacks still use the databases.
        for database in self._databases:
            database.close()


@asynccontextmanager
async def open_sandbox_fixture(backend, parent_directory="/var/tmp"):
    """Skip the test if `backend` is unavailable."""
    with tempfile.TemporaryDirectory(dir=parent_directory) as root_directory:
        fixture = SandboxFixture(Path(root_directory).resolve(), backend)
        try:
            try:
                await fixture.sandbox.get_backend_name()
            except Refused as error:
                pytest.skip(str(error))
            yield fixture
        finally:
            await fixture.close()


def define_sandbox_fixture(backends=BACKENDS):
    """Return a pytest fixture that provides a `SandboxFixture` for each of `backends`. Assign it to a global name."""

    @pytest.fixture(params=backends)
    async def sandbox_fixture(request):
        async with open_sandbox_fixture(request.param) as fixture:
            yield fixture

    return sandbox_fixture


def build_python_command(code):
    return shlex.join([sys.executable, "-I", "-S", "-c", code])


async def read_until(shell, result, expected_text):
    """Read from the session of `result` until its output contains `expected_text`, and return that output."""
    text = result.text
    async with asyncio.timeout(20):
        while expected_text not in text:
            text += (await shell.write_stdin(result.session_id, "", yield_seconds=0.02)).text
    return text
