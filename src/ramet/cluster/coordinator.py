"""Schedules a team's remote turns as Temporal activities, and routes the workers' requests to those turns."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import timedelta
from typing import Any

import msgspec
from msgspec.structs import replace
from temporalio.client import ActivityFailureError, ActivityHandle, Client, PendingActivityState
from temporalio.common import ActivityIDConflictPolicy, ActivityIDReusePolicy, RetryPolicy
from temporalio.exceptions import ActivityAlreadyStartedError, TerminatedError
from temporalio.service import RPCError, RPCStatusCode

from ramet.cluster import messages
from ramet.cluster.git_packs import find_remote
from ramet.cluster.messages import RpcRequest, RpcResponse, TurnAssignment
from ramet.cluster.remote_methods import RemoteMethods
from ramet.cluster.rpc_server import RpcServer
from ramet.cluster.temporal import MAX_ACTIVITY_DURATION, connect_to_temporal, serve_activity
from ramet.errors import RametError
from ramet.team.runtime import TeamRuntime
from ramet.team.state.agent import Agent
from ramet.team.state.naming import generate_id
from ramet.team.turn.local_service import LocalTurnService
from ramet.text.truncation import truncate_to_line

logger = logging.getLogger(__name__)

_MAX_ACTIVITIES_PER_TURN = 5
_RETRY_POLICY = RetryPolicy(timedelta(seconds=0.1), backoff_coefficient=1, maximum_attempts=20)
_POLL_INTERVAL_SECONDS = 3
_NO_WORKER_THRESHOLD_SECONDS = 2
_REQUEST_TIMEOUT_SECONDS = 1
_MAX_ERROR_CHARS = 300
_TRANSIENT_STATUSES = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.RESOURCE_EXHAUSTED,
    RPCStatusCode.CANCELLED,
)


@asynccontextmanager
async def open_coordinator(runtime: TeamRuntime) -> AsyncIterator["Coordinator"]:
    """Connect to Temporal, and serve the workers' requests until the block ends."""
    config = runtime.config
    remote_url, base_commits = await find_remote(config.directory, config.settings.cluster.remote)
    client = await connect_to_temporal(config.settings.cluster, config.environ)
    coordinator = Coordinator(runtime, client, remote_url, base_commits)
    async with serve_activity(
        client,
        coordinator.rpc_task_queue,
        messages.RPC_ACTIVITY,
        coordinator.handle_rpc_activity,
        max_concurrency=100_000,
        poller_count=8,
    ):
        yield coordinator


class _RemoteTurn:
    """A turn that is running on a worker, and the `RpcServer` of its current attempt."""

    def __init__(self, runtime: TeamRuntime, service: LocalTurnService) -> None:
        self.service = service
        self.failure: asyncio.Future[Exception] = asyncio.get_running_loop().create_future()
        """The first exception that a remote method raised."""
        self.attempt_lock = asyncio.Lock()
        self._runtime = runtime
        self.rpc_server = self._create_rpc_server()

    async def replace_rpc_server(self) -> None:
        """Stop all calls of the current attempt before the next attempt can make any."""
        await self.rpc_server.close()
        self.rpc_server = self._create_rpc_server()

    def _create_rpc_server(self) -> RpcServer:
        return RpcServer(RemoteMethods(self._runtime, self.service).execute_calls, self.failure)


class Coordinator:
    """Runs turns on workers. The stored activity id and attempt number ensure that only one worker can write."""

    def __init__(self, runtime: TeamRuntime, client: Client, remote_url: str, base_commits: list[str]) -> None:
        self.rpc_task_queue = f"ramet-team-{runtime.state.id}"
        self._runtime = runtime
        self._settings = runtime.config.settings.cluster
        self._client = client
        self._remote_url = remote_url
        self._base_commits = base_commits
        self._remote_turns: dict[Agent, _RemoteTurn] = {}
        self._has_reported_no_worker = False

    async def run_turn(self, service: LocalTurnService) -> None:
        """Run the turn on a worker. This never returns: the team cancels it when a remote call ends the turn."""
        agent = service.agent
        remote_turn = _RemoteTurn(self._runtime, service)
        self._remote_turns[agent] = remote_turn
        try:
            for _ in range(_MAX_ACTIVITIES_PER_TURN):
                activity_id = agent.turn.activity_id  # After a restart, the stored activity may still be running.
                if activity_id is None:
                    activity_id = f"{agent.spec.thread_id}/{generate_id()}"
                    agent.set_activity_id(activity_id)
                    await self._runtime.event_log.wait_for_commit()
                await self._supervise_activity(remote_turn, activity_id)
                service.handle.ensure_turn_active()
                logger.debug("Activity %s closed before the turn of %s ended", activity_id, agent.path)
                agent.set_activity_id(None)
                await remote_turn.replace_rpc_server()
            raise RametError(
                f"The turn of {agent.path} did not finish after {_MAX_ACTIVITIES_PER_TURN} Temporal activities "
                f"on task queue {self._settings.task_queue!r}."
            )
        finally:
            if self._remote_turns.get(agent) is remote_turn:
                del self._remote_turns[agent]
            await remote_turn.rpc_server.close()

    async def handle_rpc_activity(self, payload: bytes) -> bytes:
        try:
            request = msgspec.msgpack.decode(payload, type=RpcRequest)
        except (
            msgspec.ValidationError
        ) as error:  # A worker with another protocol version would retry a failure forever.
            logger.debug("Rejected an invalid request: %s", error)
            return msgspec.msgpack.encode(RpcResponse("cancelled"))
        return msgspec.msgpack.encode(await self._route_request(request))

    async def _route_request(self, request: RpcRequest) -> RpcResponse:
        agent = self._runtime.agents.by_path.get(request.agent_path)
        if agent is None or not _is_current_activity(agent, request):
            return RpcResponse("cancelled")
        remote_turn = self._remote_turns.get(agent)
        if remote_turn is None:  # The team has restarted, and this turn is still waiting for a slot.
            return RpcResponse("resend")
        async with remote_turn.attempt_lock:
            if _is_current_activity(agent, request) and request.attempt > agent.turn.attempt:
                logger.debug("Attempt %d of activity %s has started", request.attempt, request.activity_id)
                agent.set_attempt(request.attempt)
                await remote_turn.replace_rpc_server()
                self._has_reported_no_worker = False
        is_current_attempt = _is_current_activity(agent, request) and request.attempt == agent.turn.attempt
        if not is_current_attempt or self._remote_turns.get(agent) is not remote_turn:
            return RpcResponse("cancelled")
        return await remote_turn.rpc_server.handle_request(request)

    async def _supervise_activity(self, remote_turn: _RemoteTurn, activity_id: str) -> None:
        """Run the activity until it closes. If this is cancelled or a remote method fails, terminate the activity."""
        service = remote_turn.service
        activity_handle = self._client.get_activity_handle(activity_id)
        activity_task = asyncio.create_task(self._run_activity(service.agent, activity_id))
        outcomes: list[asyncio.Future[Any]] = [activity_task, remote_turn.failure]
        try:
            while not activity_task.done():
                await asyncio.wait(outcomes, timeout=_POLL_INTERVAL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                if remote_turn.failure.done():
                    raise remote_turn.failure.result()
                if not activity_task.done() and await _is_waiting_for_worker(activity_handle):
                    self._report_no_worker(service)
            activity_task.result()
        finally:
            if activity_task.cancel():
                service.handle.release_slot()
                with suppress(RPCError, TimeoutError):
                    async with asyncio.timeout(_REQUEST_TIMEOUT_SECONDS):
                        await activity_handle.terminate()

    async def _run_activity(self, agent: Agent, activity_id: str) -> None:
        """Start the activity, or attach to it if it is running, and return when it has closed."""
        worktree = self._runtime.workspace.worktrees.get_worktree(agent.path)
        assert worktree
        assignment = TurnAssignment(
            version=messages.VERSION,
            activity_id=activity_id,
            rpc_task_queue=self.rpc_task_queue,
            spec=replace(agent.spec, directory=str(worktree.subdirectory)),
            remote_url=self._remote_url,
            base_commits=self._base_commits,
            worktree_setup=self._runtime.sandbox.config.worktree_setup,
        )
        while True:
            try:
                activity_handle = await self._start_activity(assignment)
                await activity_handle.result()
                return
            except ActivityAlreadyStartedError:  # The activity exists, and has already closed.
                return
            except ActivityFailureError as error:
                if isinstance(error.cause, TerminatedError):
                    return
                reason = truncate_to_line(str(error.cause), _MAX_ERROR_CHARS)
                raise RametError(f"No worker could run this turn: {reason}") from error
            except RPCError as error:
                if error.status not in _TRANSIENT_STATUSES:
                    reason = truncate_to_line(error.message, _MAX_ERROR_CHARS)
                    raise RametError(f"Temporal rejected this turn: {reason}") from error
            self._runtime.event_log.emit_notice(agent.path, "Temporal is not responding. Retrying.")
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    async def _start_activity(self, assignment: TurnAssignment) -> ActivityHandle[bytes]:
        logger.debug("Starting activity %s for %s", assignment.activity_id, assignment.spec.path)
        return await self._client.start_activity(
            messages.TURN_ACTIVITY,
            msgspec.json.encode(assignment),
            id=assignment.activity_id,
            task_queue=self._settings.task_queue,
            start_to_close_timeout=MAX_ACTIVITY_DURATION,
            heartbeat_timeout=timedelta(seconds=messages.HEARTBEAT_TIMEOUT_SECONDS),
            retry_policy=_RETRY_POLICY,
            id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
            id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
            summary=assignment.spec.path,
        )

    def _report_no_worker(self, service: LocalTurnService) -> None:
        service.handle.mark_blocked("queued", "no worker")
        if not self._has_reported_no_worker:
            self._has_reported_no_worker = True
            self._runtime.event_log.emit_notice(
                service.agent.path,
                f"No worker is available on the task queue {self._settings.task_queue}. "
                f"Start one with `ramet worker --temporal {self._settings.temporal}`; the team waits.",
            )


def _is_current_activity(agent: Agent, request: RpcRequest) -> bool:
    return agent.is_active and agent.turn.activity_id == request.activity_id


async def _is_waiting_for_worker(activity_handle: ActivityHandle[bytes]) -> bool:
    """Whether the activity has been in the task queue for longer than `_NO_WORKER_THRESHOLD_SECONDS`."""
    try:
        description = await activity_handle.describe(rpc_timeout=timedelta(seconds=_REQUEST_TIMEOUT_SECONDS))
    except RPCError:
        return False
    queued_at = description.last_attempt_complete_time or description.schedule_time
    if description.run_state != PendingActivityState.SCHEDULED or queued_at is None:
        return False
    return time.time() - queued_at.timestamp() > _NO_WORKER_THRESHOLD_SECONDS
