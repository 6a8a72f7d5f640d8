"""Reassembles the chunked requests of one attempt of a remote turn, and executes each RPC once."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from ramet.agent.turn_service import TurnCancelledError
from ramet.cluster.messages import MethodCall, RpcRequest, RpcResponse, decode_chunks, encode_chunks

logger = logging.getLogger(__name__)

CallExecutor = Callable[[list[MethodCall], bool], Awaitable[list[object]]]
"""Executes the calls of one RPC and returns their results. The second argument is `RpcRequest.is_retry`."""


class RpcServer:
    """Temporal delivers a request at least once, so each RPC runs in a task that a repeated request also awaits.

    The first unexpected exception of `execute_calls` becomes the result of `failure`.
    """

    def __init__(self, execute_calls: CallExecutor, failure: asyncio.Future[Exception]) -> None:
        self._execute_calls = execute_calls
        self._failure = failure
        self._received_chunks: dict[int, dict[int, bytes]] = {}
        """The chunks of incomplete RPCs, by RPC id and chunk index."""
        self._rpc_tasks: dict[int, asyncio.Task[list[bytes] | None]] = {}
        self._min_pending_id = 0

    async def handle_request(self, request: RpcRequest) -> RpcResponse:
        self._min_pending_id = max(self._min_pending_id, request.min_pending_id)
        if request.rpc_id < self._min_pending_id:  # A delayed duplicate of an RPC that the worker has completed.
            return RpcResponse("cancelled")
        if request.rpc_id not in self._rpc_tasks:
            early_response = self._receive_chunk(request)
            if early_response:
                return early_response
        task = self._rpc_tasks[request.rpc_id]
        await asyncio.wait([task])
        result_chunks = None if task.cancelled() else task.result()
        if result_chunks is None:
            return RpcResponse("cancelled")
        return RpcResponse("ok", len(result_chunks), result_chunks[0 if request.data else request.chunk_index])

    async def close(self) -> None:
        """Cancel the running RPCs. After this returns, none of them has any further effect."""
        cancelled_tasks = [task for task in self._rpc_tasks.values() if task.cancel()]
        if cancelled_tasks:
            await asyncio.wait(cancelled_tasks)

    def _receive_chunk(self, request: RpcRequest) -> RpcResponse | None:
        """Store the chunk. If it completes its RPC, start the RPC's task and return None."""
        if not request.data:  # A request for the results of an RPC that a previous coordinator process executed.
            return RpcResponse("resend")
        chunks = self._received_chunks.setdefault(request.rpc_id, {})
        chunks[request.chunk_index] = request.data
        if request.chunk_index < request.chunk_count - 1:
            return RpcResponse("ok")
        del self._received_chunks[request.rpc_id]
        if len(chunks) < request.chunk_count:
            return RpcResponse("resend")
        for rpc_id, task in list(self._rpc_tasks.items()):
            if task.done() and rpc_id < request.min_pending_id:
                del self._rpc_tasks[rpc_id]
        ordered_chunks = [chunks[index] for index in range(request.chunk_count)]
        self._rpc_tasks[request.rpc_id] = asyncio.create_task(self._execute_rpc(ordered_chunks, request.is_retry))
        return None

    async def _execute_rpc(self, chunks: list[bytes], is_retry: bool) -> list[bytes] | None:
        """Return the encoded results, or None if the attempt must stop."""
        try:
            results = await self._execute_calls(await decode_chunks(chunks, list[MethodCall]), is_retry)
        except TurnCancelledError:
            return None
        except Exception as error:
            logger.debug("A remote method failed", exc_info=True)
            if not self._failure.done():
                self._failure.set_result(error)
            return None
        return await encode_chunks(results)
