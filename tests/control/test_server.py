"""The control server's socket, and its handling of invalid and slow clients."""

import asyncio
import os
import socket
import stat
import tracemalloc
from contextlib import AsyncExitStack, asynccontextmanager

import pytest

from ramet import RametError, Team, Usage
from ramet.control import messages
from ramet.control.client import RemoteTeam
from ramet.control.messages import encode_frame, get_socket_path, read_frame, use_socket_address
from ramet.control.server import MAX_CLIENTS, serve
from ramet.conversation.items import Reply
from ramet.events.types import Delta
from ramet.providers.protocol import Completion
from tests.support.script_steps import RequestBarrier, make_reply_script


class ManualStreamProvider:
    """A provider whose only request blocks at `barrier`, while the test streams deltas through `report_progress`."""

    def __init__(self):
        self.barrier = RequestBarrier()

    async def stream(self, request, listener):
        self.report_progress = listener
        await self.barrier.block_request()
        return Completion(Reply("done"), Usage())


@asynccontextmanager
async def connect_raw_client(team):
    with use_socket_address(team.team_directory) as address:
        reader, writer = await asyncio.open_unix_connection(address)
    try:
        yield reader, writer
    finally:
        writer.transport.abort()


async def test_failed_command_reports_error_class(open_team):
    async with open_team({}) as team, serve(team), connect_raw_client(team) as (reader, writer):
        writer.write(encode_frame(messages.Interrupt("/root/nobody", False)))
        await read_frame(reader, messages.Hello)
        assert (await read_frame(reader, messages.ServerMessage)).error_class == "Refused"


async def test_socket_is_owner_only_and_removed_on_close(open_team):
    original_umask = os.umask(0)
    try:
        async with open_team({}) as team:
            socket_path = get_socket_path(team.team_directory)
            async with serve(team):
                assert stat.S_IMODE(socket_path.stat().st_mode) == 0o600
                assert stat.S_IMODE(socket_path.parent.stat().st_mode) == 0o700
            assert not socket_path.exists()
    finally:
        os.umask(original_umask)


async def test_server_listens_despite_long_path_and_stale_socket(open_team, environ):
    environ["RAMET_HOME"] += f"/{'é' * 60}/{'x' * 150}"
    async with open_team({"/root": ["done"]}) as team:
        with socket.socket(socket.AF_UNIX) as stale_socket, use_socket_address(team.team_directory) as address:
            stale_socket.bind(address)
        async with serve(team) as server, RemoteTeam(team.team_directory, environ) as remote_team:
            await remote_team.tell("/root", "Go.", wake=True)
            assert server.listen_error is None
            assert await team.join() == "done"


async def test_team_runs_when_socket_cannot_be_created(open_team, environ):
    async with open_team({"/root": ["done"]}) as team:
        get_socket_path(team.team_directory).mkdir()
        async with serve(team) as server:
            assert "cannot reach this team" in server.listen_error
            assert await team.run("Go.") == "done"
            with pytest.raises(RametError, match="did not respond"):
                await RemoteTeam(team.team_directory, environ, connect_timeout_seconds=0.05).__aenter__()


@pytest.mark.parametrize(
    "invalid_frame",
    [
        pytest.param(b"GET / HTTP/1.1\r\n\r\n", id="text"),
        pytest.param(b"\0\0\0\3abc", id="not-a-message"),
        pytest.param(b"\0\0\0\0", id="empty"),
        pytest.param(encode_frame(messages.CommandSucceeded()), id="not-a-command"),
        pytest.param(b"\0\1\0\3\x81\xa1x" + b"\x91" * 65536, id="deeply-nested"),
    ],
)
async def test_invalid_frame_closes_only_its_connection(open_team, environ, invalid_frame, caplog):
    root_released = asyncio.Event()
    async with open_team({"/root": make_reply_script("done", after=root_released.wait)}) as team, serve(team):
        await team.start("Go.")
        async with connect_raw_client(team) as (reader, writer):
            await read_frame(reader, messages.Hello)
            writer.write(invalid_frame)
            await reader.read()
        async with RemoteTeam(team.team_directory, environ) as remote_team:
            await remote_team.set_proactive(True)
        root_released.set()
        assert await team.join() == "done"
    assert not caplog.records


async def test_server_rejects_clients_beyond_limit(open_team):
    async with open_team({}) as team, serve(team), AsyncExitStack() as stack:
        for _ in range(MAX_CLIENTS):
            reader, _writer = await stack.enter_async_context(connect_raw_client(team))
            await read_frame(reader, messages.Hello)
        async with connect_raw_client(team) as (reader, _writer):
            assert await reader.read() == b""


@pytest.mark.slow
async def test_blocked_client_uses_bounded_memory_and_catches_up(project, environ):
    provider = ManualStreamProvider()
    async with (
        Team(provider, directory=project, environ=environ) as team,
        serve(team),
        connect_raw_client(team) as (reader, _writer),
    ):
        await read_frame(reader, messages.Hello)
        await team.start("Go.")
        await provider.barrier.reached.wait()
        tracemalloc.start()
        try:
            for _ in range(3000):
                provider.report_progress("text", "x" * 10_000)
                await asyncio.sleep(0)
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert peak_bytes < 4_000_000

        while await read_frame(reader, messages.ServerMessage) != messages.DeltaStreamed(Delta("/root", "reset", "")):
            provider.report_progress("text", "y")
        provider.barrier.released.set()
        assert await team.join() == "done"
        while await read_frame(reader, messages.ServerMessage) != messages.EventsCommitted(team.view.last_seq):
            pass
