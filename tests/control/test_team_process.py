"""A team in a child process."""

import asyncio
import os
from contextlib import asynccontextmanager
from pathlib import Path

import psutil
import pytest

from ramet import SettingsError
from ramet.control.client import TeamNotRunningError
from ramet.control.team_process import ChildOutputCallbacks, TeamLauncher
from ramet.events.types import RunEnded
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import exec_command

pytestmark = pytest.mark.slow


class ExitOnUnpickle:
    def __reduce__(self):
        return os._exit, (1,)


class ChildOutput:
    def __init__(self):
        self.notices = []
        self.stderr_chunks = []
        self.callbacks = ChildOutputCallbacks(self.notices.append, self.stderr_chunks.append)


@pytest.fixture
def output():
    return ChildOutput()


@pytest.fixture
def launcher(harness):
    harness.cli.write_config()
    return TeamLauncher(harness.workspace, {}, harness.cli.environ)


@asynccontextmanager
async def open_team_with_process(launcher, output):
    """Yield a new team and its `psutil.Process`."""
    existing_children = set(psutil.Process().children())
    async with launcher.open_team(None, output.callbacks) as team:
        (child_process,) = set(psutil.Process().children()) - existing_children
        yield team, child_process


async def test_error_on_open_is_raised_in_parent(project, environ, output):
    launcher = TeamLauncher(project, {"agents.max_depth": "deep"}, environ)
    with pytest.raises(SettingsError, match="max_depth"):
        await launcher.open_team(None, output.callbacks).__aenter__()


async def test_exit_during_start_up_raises_not_running_error(project, environ, output):
    launcher = TeamLauncher(project, {}, environ, {"model": ExitOnUnpickle()})
    with pytest.raises(TeamNotRunningError, match="exited during start-up"):
        await launcher.open_team(None, output.callbacks).__aenter__()


async def test_child_imports_nothing_from_project_and_removes_unused_team(launcher, output, monkeypatch):
    (launcher.directory / "pickle.py").write_text("raise SystemExit")
    monkeypatch.chdir(launcher.directory)
    async with launcher.open_team(None, output.callbacks) as team:
        assert team.team_directory.is_live
    assert not team.team_directory.path.exists()
    assert not output.stderr_chunks


@pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="/proc does not exist")
async def test_command_inherits_no_socket(harness, launcher, output, require_sandbox):
    async def root_script(view):
        yield exec_command("ls -l /proc/$$/fd/")
        assert "/dev/null" in view.output
        assert "socket:" not in view.output
        yield "done"

    harness.server.handler = ScriptHandler({"/root": root_script})
    run_ended = asyncio.Event()
    async with launcher.open_team(None, output.callbacks) as team:
        team.subscribe(lambda event: isinstance(event, RunEnded) and run_ended.set())
        await team.tell("/root", "Go.", wake=True)
        await run_ended.wait()
    assert not harness.server.failures
    await harness.server.handler.assert_finished()


async def test_sigterm_closes_team_cleanly(launcher, output):
    async with open_team_with_process(launcher, output) as (team, child_process):
        child_process.terminate()
        await team.wait_until_closed()
    assert not team.team_directory.path.exists()
    assert not output.stderr_chunks


async def test_killed_child_is_reported(launcher, output):
    async with open_team_with_process(launcher, output) as (team, child_process):
        child_process.kill()
        await team.wait_until_closed()
    assert output.notices[-1] == "The team's process was killed by signal 9."


async def test_child_logs_to_file_instead_of_stderr(harness, launcher, output):
    harness.cli.environ["RAMET_LOG"] = "debug"
    async with open_team_with_process(launcher, output) as (team, child_process):
        await team.set_proactive(True)
    assert f"DEBUG [{child_process.pid}] ramet.control.server: " in (harness.cli.home / "ramet.log").read_text()
    assert not output.stderr_chunks
