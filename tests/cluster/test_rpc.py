"""`RpcClient` and `RpcServer` with a message of many chunks, over a fake Temporal client that loses some."""

import asyncio
import os
import threading
import zlib
from collections import Counter
from types import SimpleNamespace

import msgspec
import pytest

pytest.importorskip("temporalio", reason="the cluster extra is not installed")

from temporalio.service import RPCError, RPCStatusCode

from ramet.cluster.messages import MAX_CHUNK_BYTES, MethodCall, RpcRequest
from ramet.cluster.rpc_client import RpcClient
from ramet.cluster.rpc_server import RpcServer

pytestmark = pytest.mark.slow

LARGE_TEXT = os.urandom(4 * MAX_CHUNK_BYTES).hex() * 3


def get_chunk_key(request):
    return ("upload" if request.data else "download", request.chunk_index)


class FakeTemporalClient:
    """Delivers requests to an `RpcServer` that echoes its argument. `is_lost` is called before and after a delivery."""

    def __init__(self, is_lost=lambda request: False):
        self.received_texts = []
        self.send_counts = Counter()
        self.peak_in_flight = 0
        self._in_flight = 0
        self._is_lost = is_lost
        self.restart_server()

    def restart_server(self):
        self._server = RpcServer(self._echo_arguments, asyncio.Future())

    async def execute_activity(self, name, payload, **options):
        request = msgspec.msgpack.decode(payload, type=RpcRequest)
        self.send_counts[get_chunk_key(request)] += 1
        self._in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self._in_flight)
        await asyncio.sleep(0)
        response = None if self._is_lost(request) else await self._server.handle_request(request)
        self._in_flight -= 1
        if response is None or self._is_lost(request):
            raise RPCError("lost", RPCStatusCode.UNAVAILABLE, b"")
        return msgspec.msgpack.encode(response)

    async def _echo_arguments(self, calls, is_retry):
        texts = [msgspec.json.decode(call.arguments[0]) for call in calls]
        self.received_texts += texts
        return texts


async def run_round_trip(temporal_client):
    assignment = SimpleNamespace(spec=SimpleNamespace(path="/root/a"), activity_id="turn", rpc_task_queue="queue")
    call = MethodCall("echo", [msgspec.Raw(msgspec.json.encode(LARGE_TEXT))])
    (result,) = await RpcClient(temporal_client, assignment, attempt=1).send_calls([call])
    return msgspec.json.decode(result)


async def test_concurrent_chunks_are_limited():
    temporal_client = FakeTemporalClient()
    assert await run_round_trip(temporal_client) == LARGE_TEXT
    assert len(temporal_client.send_counts) > 20
    assert temporal_client.peak_in_flight < 5


@pytest.mark.parametrize("lost_transfer", [1, 2], ids=["request", "response"])
async def test_lost_chunk_is_resent_alone_and_rpc_runs_once(lost_transfer):
    transfer_counts = Counter()

    def is_lost(request):
        chunk_key = get_chunk_key(request)
        transfer_counts[chunk_key] += 1
        is_selected = chunk_key in (("upload", 2), ("upload", request.chunk_count - 1), ("download", 2))
        return is_selected and transfer_counts[chunk_key] == lost_transfer

    temporal_client = FakeTemporalClient(is_lost)
    assert await run_round_trip(temporal_client) == LARGE_TEXT
    assert temporal_client.received_texts == [LARGE_TEXT]
    assert sorted(temporal_client.send_counts.values())[-4:] == [1, 2, 2, 2]


async def test_all_chunks_are_resent_when_coordinator_restarts_during_upload():
    def restart_server_at_sixth_chunk(request):
        if get_chunk_key(request) == ("upload", 5) and not request.is_retry:
            temporal_client.restart_server()
        return False

    temporal_client = FakeTemporalClient(restart_server_at_sixth_chunk)
    assert await run_round_trip(temporal_client) == LARGE_TEXT
    assert temporal_client.received_texts == [LARGE_TEXT]
    assert temporal_client.send_counts["upload", 0] == 2


async def test_compression_does_not_block_event_loop(monkeypatch):
    loop = asyncio.get_running_loop()
    original_compress = zlib.compress

    def compress_after_loop_iteration(*arguments):
        loop_has_run = threading.Event()
        loop.call_soon_threadsafe(loop_has_run.set)
        assert loop_has_run.wait(30)
        return original_compress(*arguments)

    monkeypatch.setattr(zlib, "compress", compress_after_loop_iteration)
    assert await run_round_trip(FakeTemporalClient()) == LARGE_TEXT
