"""The messages between a coordinator and a worker, and their division into chunks."""

import asyncio
import zlib
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Raw, Struct

from ramet.agent.turn_service import PreparedRequest
from ramet.events.agent_spec import AgentSpec

VERSION = 4
"""Raise it when a message, or the name or signature of a remote method, changes."""

TURN_ACTIVITY = "ramet.turn"
RPC_ACTIVITY = "ramet.call"

HEARTBEAT_INTERVAL_SECONDS = 0.3
HEARTBEAT_TIMEOUT_SECONDS = 3
"""After this long without a heartbeat, Temporal fails the attempt, and retries a turn on another worker."""
MAX_CHUNK_BYTES = 400_000
"""Temporal warns of payloads over 512 kB and rejects those over 2 MB, so longer messages are sent in chunks."""

_Message = TypeVar("_Message")


class TurnAssignment(Struct, frozen=True):
    """The input of a turn activity, which any worker can run."""

    version: int
    activity_id: str
    """A turn gets a new id each time that it is scheduled as a new activity."""
    rpc_task_queue: str
    spec: AgentSpec
    remote_url: str
    """The git remote from which the worker fetches the project."""
    base_commits: list[str]
    """Commits that the remote had when the coordinator's repository last fetched it."""
    worktree_setup: str | None = None
    """The team's setup command, which runs in the worker's checkout."""


class MethodCall(Struct, frozen=True):
    """A call of a remote method of `RpcServer`, with JSON-encoded arguments."""

    method: str
    arguments: list[Raw]


class RpcRequest(Struct, frozen=True):
    """One chunk of a list of `MethodCall`; or, if `data` is empty, a request for one chunk of the results."""

    agent_path: str
    activity_id: str
    attempt: int
    """Temporal's attempt number for the activity. After a later attempt's first request, earlier ones are rejected."""
    rpc_id: int
    min_pending_id: int
    """The worker has received the results of all RPCs with a lower id."""
    is_retry: bool
    chunk_index: int
    chunk_count: int
    data: bytes


class RpcResponse(Struct, frozen=True):
    """The response to one `RpcRequest`, with one chunk of the results once all request chunks have arrived."""

    status: Literal["ok", "resend", "cancelled"]
    """`resend`: the coordinator has restarted and needs all chunks again. `cancelled`: this attempt must stop."""
    chunk_count: int = 0
    data: bytes = b""


class RequestDelta(Struct, frozen=True):
    """A model request without the leading items that the worker has from the previous request."""

    prepared_request: PreparedRequest
    """It includes the prompt prefix only if `reused_item_count` is 0."""
    reused_item_count: int
    overflow_files: dict[str, str]
    """The contents of the overflow files that the new items refer to, by file name."""


class SnapshotPack(Struct, frozen=True):
    """A snapshot of an agent's files: a commit, and a git pack of the objects that the receiver lacks."""

    commit: str
    base_commit: str
    """To a worker, the base of the agent's worktree. From a worker, the snapshot that it has modified."""
    pack_data: bytes


async def encode_chunks(message: Any) -> list[bytes]:
    """Compression runs in a thread, because a large pack would block the loop for longer than the heartbeat timeout."""
    data = await asyncio.to_thread(zlib.compress, msgspec.json.encode(message), 1)
    return [data[offset : offset + MAX_CHUNK_BYTES] for offset in range(0, len(data), MAX_CHUNK_BYTES)]


async def decode_chunks(chunks: list[bytes], message_type: type[_Message]) -> _Message:
    return msgspec.json.decode(await asyncio.to_thread(zlib.decompress, b"".join(chunks)), type=message_type)
