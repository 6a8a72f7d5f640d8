"""The `harness` fixture: the real `ramet` command, connected to a scripted model server."""

import tempfile
from contextlib import AsyncExitStack, closing
from pathlib import Path

import pytest

from ramet import StoredTeam
from tests.support.cli_runner import CliRunner
from tests.support.model_server import ModelServer, ScriptHandler
from tests.support.process_probe import ProcessLivenessProbe
from tests.support.waiting import filter_events, wait_until

parametrize_wire_formats = pytest.mark.parametrize("wire", ["responses", "chat", "messages"])


class EndToEndHarness:
    """One home, one workspace and one model server, for any number of runs."""

    def __init__(self, cli, server):
        self.cli = cli
        self.server = server
        self.workspace = cli.workspace

    async def start_exec(self, scripts, prompt="Use sub-agents.", *flags, resume=False):
        """Start `ramet exec`. `scripts` is a dict of scripts by agent path, or any `ResponseHandler`."""
        self.server.handler = ScriptHandler(scripts) if isinstance(scripts, dict) else scripts
        arguments = ["resume", "--last", *flags] if resume else [*flags]
        if prompt:
            arguments.append("-")
        self.process = await self.cli.start("exec", *arguments, stdin=prompt or "")
        return self.process

    async def wait_for_exit(self, timeout=60):
        """Return the result of the last run that was started, or raise the first exception of a script."""
        result = await self.process.wait_for_exit(timeout)
        if self.server.failures:
            raise self.server.failures[0]
        return result

    async def run_exec(self, scripts, prompt="Use sub-agents.", *flags, resume=False, timeout=60):
        await self.start_exec(scripts, prompt, *flags, resume=resume)
        return await self.wait_for_exit(timeout)

    async def run_and_assert_done(self, scripts, prompt="Use sub-agents.", *flags, resume=False, timeout=60):
        """Run `ramet exec`, and assert that every script ran to its end and that the root answered "done"."""
        result = await self.run_exec(scripts, prompt, *flags, resume=resume, timeout=timeout)
        assert (result.exit_code, result.stdout.strip()) == (0, "done"), result.stderr[-2000:]
        if isinstance(self.server.handler, ScriptHandler):
            await self.server.handler.assert_finished()
        return result

    def open_stored_team(self):
        return StoredTeam.find("last", self.workspace, self.cli.environ)

    def load_events(self, event_type=object, agent=None, **fields):
        """Return the matching events that the last team has committed."""
        with self.open_stored_team() as stored_team:
            return filter_events(stored_team.events(agent=agent), event_type, **fields)

    async def wait_for_event(self, event_type, agent=None, **fields):
        """Return the first matching event. The team must exist, so call this only after a script has started."""
        events = await wait_until(lambda: self.load_events(event_type, agent, **fields))
        return events[0]


@pytest.fixture
def wire():
    """Override or parametrize this fixture to use another model API."""
    return "responses"


@pytest.fixture
async def harness(wire):
    async with AsyncExitStack() as stack:
        # Sandboxes replace /tmp, so the directory must be elsewhere.
        root_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/var/tmp"))).resolve()
        server = await stack.enter_async_context(ModelServer(ScriptHandler({})))
        cli = CliRunner(root_directory, server.url, wire)
        stack.push_async_callback(cli.close)
        yield EndToEndHarness(cli, server)


@pytest.fixture
def process_probe(harness, require_sandbox):
    with closing(ProcessLivenessProbe(harness.workspace)) as probe:
        yield probe
