"""Sends a worker's method calls to the coordinator, in chunks and with retries."""

import asyncio
import logging
from datetime import timedelta
from itertools import count

import msgspec
from msgspec import Raw
from msgspec.structs import replace
from temporalio import exceptions
from temporalio.client import ActivityFailureError, Client
from temporalio.common import ActivityIDConflictPolicy, RetryPolicy
from temporalio.service import RPCError

from ramet.agent.turn_service import TurnCancelledError
from ramet.cluster import messages
from ramet.cluster.messages import MethodCall, RpcRequest, RpcResponse, TurnAssignment, decode_chunks, encode_chunks
from ramet.cluster.temporal import MAX_ACTIVITY_DURATION

logger = logging.getLogger(__name__)

_COORDINATOR_TIMEOUT = timedelta(minutes=10)
"""How long a turn waits for an unavailable coordinator. A coordinator that restarts later schedules a new activity."""
_RETRY_DELAY_SECONDS = 0.3
_MAX_CONCURRENT_CHUNKS = 3
"""More would delay the heartbeats, which use the same connection."""


class _ResendRequiredError(Exception):
    """The coordinator has restarted, and needs all chunks again."""


class RpcClient:
    """The client of one attempt of one turn."""

    def __init__(self, temporal_client: Client, assignment: TurnAssignment, attempt: int) -> None:
        self._temporal_client = temporal_client
        self._assignment = assignment
        self._attempt = attempt
        self._rpc_ids = count()
        self._activity_numbers = count()
        self._pending_ids: set[int] = set()

    async def send_calls(self, calls: list[MethodCall]) -> list[Raw]:
        """Execute `calls` on the coordinator in order, and return their results. Retries until there is a response.

        Raises `TurnCancelledError` if this attempt must stop.
        """
        rpc_id = next(self._rpc_ids)
        self._pending_ids.add(rpc_id)
        try:
            chunks = await encode_chunks(calls)
            is_retry = False
            while True:
                try:
                    return await self._exchange_chunks(rpc_id, chunks, is_retry)
                except _ResendRequiredError:
                    logger.debug("Resending RPC %d of %s", rpc_id, self._assignment.spec.path)
                is_retry = True
                await asyncio.sleep(_RETRY_DELAY_SECONDS)
        finally:
            self._pending_ids.remove(rpc_id)

    async def _exchange_chunks(self, rpc_id: int, chunks: list[bytes], is_retry: bool) -> list[Raw]:
        empty_request = RpcRequest(
            agent_path=self._assignment.spec.path,
            activity_id=self._assignment.activity_id,
            attempt=self._attempt,
            rpc_id=rpc_id,
            min_pending_id=min(self._pending_ids),
            is_retry=is_retry,
            chunk_index=0,
            chunk_count=len(chunks),
            data=b"",
        )
        uploads = [replace(empty_request, chunk_index=index, data=chunk) for index, chunk in enumerate(chunks)]
        await self._send_requests(uploads[:-1])
        # The last chunk triggers the execution, and its response contains the first chunk of the results.
        responses = await self._send_requests(uploads[-1:])
        downloads = [replace(empty_request, chunk_index=index) for index in range(1, responses[0].chunk_count)]
        responses += await self._send_requests(downloads)
        return await decode_chunks([response.data for response in responses], list[Raw])

    async def _send_requests(self, requests: list[RpcRequest]) -> list[RpcResponse]:
        responses: list[RpcResponse] = []
        for offset in range(0, len(requests), _MAX_CONCURRENT_CHUNKS):
            batch = requests[offset : offset + _MAX_CONCURRENT_CHUNKS]
            batch_responses = await asyncio.gather(*(self._send_with_retries(request) for request in batch))
            if any(response.status == "cancelled" for response in batch_responses):
                raise TurnCancelledError
            if any(response.status == "resend" for response in batch_responses):
                raise _ResendRequiredError
            responses += batch_responses
        return responses

    async def _send_with_retries(self, request: RpcRequest) -> RpcResponse:
        """Retry each chunk separately: otherwise a long message would never complete on a lossy connection."""
        while True:
            try:
                return msgspec.msgpack.decode(await self._execute_activity(request), type=RpcResponse)
            except (ActivityFailureError, RPCError) as error:
                if _is_coordinator_timeout(error):
                    return RpcResponse("cancelled")
                logger.debug("Retrying chunk %d of RPC %d: %r", request.chunk_index, request.rpc_id, error)
            request = replace(request, is_retry=True)
            await asyncio.sleep(_RETRY_DELAY_SECONDS)

    async def _execute_activity(self, request: RpcRequest) -> bytes:
        response: bytes = await self._temporal_client.execute_activity(
            messages.RPC_ACTIVITY,
            msgspec.msgpack.encode(request),
            id=f"{request.activity_id}/{request.attempt}/{next(self._activity_numbers)}",
            task_queue=self._assignment.rpc_task_queue,
            result_type=bytes,
            schedule_to_start_timeout=_COORDINATOR_TIMEOUT,
            start_to_close_timeout=MAX_ACTIVITY_DURATION,
            heartbeat_timeout=timedelta(seconds=messages.HEARTBEAT_TIMEOUT_SECONDS),
            retry_policy=RetryPolicy(maximum_attempts=1),  # This client retries, so that it can set `is_retry`.
            id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
        )
        return response


def _is_coordinator_timeout(error: ActivityFailureError | RPCError) -> bool:
    cause = error.cause if isinstance(error, ActivityFailureError) else None
    return isinstance(cause, exceptions.TimeoutError) and cause.type == exceptions.TimeoutType.SCHEDULE_TO_START
