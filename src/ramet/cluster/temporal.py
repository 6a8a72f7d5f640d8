"""Connects to Temporal, and serves one type of activity with heartbeats."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from temporalio import activity
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

from ramet.cluster.messages import HEARTBEAT_INTERVAL_SECONDS
from ramet.errors import RametError, SettingsError
from ramet.settings.schema import ClusterSettings
from ramet.text.truncation import truncate_to_line

logger = logging.getLogger(__name__)

MAX_ACTIVITY_DURATION = timedelta(days=30)
"""Temporal requires a start-to-close timeout. Failures are detected by heartbeats instead."""

_CONNECT_TIMEOUT_SECONDS = 10
_SHUTDOWN_TIMEOUT_SECONDS = 1
_CANCEL_TIMEOUT_SECONDS = 0.1


async def connect_to_temporal(settings: ClusterSettings, environ: Mapping[str, str]) -> Client:
    """Return a client, after verifying that the server responds and has `settings.namespace`."""
    assert settings.temporal
    api_key = environ.get(settings.api_key_env, "").strip() if settings.api_key_env else None
    if api_key == "":
        raise SettingsError(f"cluster.api_key_env names {settings.api_key_env}, which is not set.")
    # Cancelled turns are routine, and the SDK would log each one with a traceback.
    logging.getLogger("temporalio").setLevel(logging.CRITICAL)
    runtime = Runtime(telemetry=TelemetryConfig(logging=None))
    uses_tls = settings.tls or bool(api_key)  # An API key is never sent unencrypted.
    try:
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            client = await Client.connect(
                settings.temporal, namespace=settings.namespace, api_key=api_key, tls=uses_tls, runtime=runtime
            )
            await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=settings.namespace))
    except (RuntimeError, RPCError, TimeoutError, ValueError) as error:
        reason = truncate_to_line(str(error), 200) or f"no response within {_CONNECT_TIMEOUT_SECONDS} s"
        raise RametError(f"Cannot use Temporal at {settings.temporal}: {reason}") from error
    logger.debug("Connected to Temporal at %s, namespace %s", settings.temporal, settings.namespace)
    return client


@asynccontextmanager
async def serve_activity(
    client: Client,
    task_queue: str,
    activity_name: str,
    handler: Callable[[bytes], Awaitable[bytes]],
    *,
    max_concurrency: int,
    poller_count: int,
) -> AsyncIterator[asyncio.Task[None]]:
    """Run `handler` for each activity on `task_queue`. Yields a task that finishes only if the SDK's worker fails."""

    @activity.defn(name=activity_name)
    async def run_activity(payload: bytes) -> bytes:
        heartbeat_task = asyncio.create_task(_send_heartbeats())
        try:
            return await handler(payload)
        finally:
            heartbeat_task.cancel()

    worker = Worker(
        client,
        task_queue=task_queue,
        activities=[run_activity],
        max_concurrent_activities=max_concurrency,
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(poller_count),
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT_INTERVAL_SECONDS),
    )
    worker_task = asyncio.create_task(worker.run())
    try:
        yield worker_task
    finally:
        # If the server is unreachable, the SDK waits for it indefinitely.
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHUTDOWN_TIMEOUT_SECONDS):
                await worker.shutdown()
        worker_task.cancel()
        await asyncio.wait([worker_task], timeout=_CANCEL_TIMEOUT_SECONDS)


async def _send_heartbeats() -> None:
    """The response to a heartbeat also delivers a cancellation to the activity."""
    while True:
        await asyncio.sleep(HEARTBEAT_INTERVAL_SECONDS)
        activity.heartbeat()
