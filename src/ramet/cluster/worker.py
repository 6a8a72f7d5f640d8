"""The worker process, which runs turns for any team with its own API keys and its own limit on sandbox permissions."""

import asyncio
import fcntl
import hashlib
import logging
import socket
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from ramet.agent.loop import run_turn
from ramet.agent.turn_service import TurnCancelledError
from ramet.cluster import messages
from ramet.cluster.git_packs import fetch_remote, filter_existing_commits, list_remote_tips
from ramet.cluster.messages import TurnAssignment
from ramet.cluster.remote_service import RemoteTurnService
from ramet.cluster.rpc_client import RpcClient
from ramet.cluster.temporal import connect_to_temporal, serve_activity
from ramet.cluster.worktree_replica import WorktreeReplica
from ramet.errors import RametError, Refused
from ramet.providers.router import ModelRouter
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.config import Config
from ramet.store.schema import create_memory_database
from ramet.system.subprocesses import remove_directory
from ramet.team.state.naming import generate_id
from ramet.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

_MAX_FETCH_ATTEMPTS = 3


async def serve_turns(config: Config, max_turns: int, print_status: Callable[[str], None]) -> None:
    """Run turns until cancelled. Temporal then retries the unfinished ones on other workers."""
    settings = config.settings.cluster
    client = await connect_to_temporal(settings, config.environ)
    async with AsyncExitStack() as stack:
        worker_directory = await stack.enter_async_context(_create_worker_directory(config.home / "workers"))
        worker = TurnWorker(config, client, worker_directory, print_status)
        stack.push_async_callback(worker.close)
        # Temporal may assign a turn to each open poll of a frozen worker, which costs one heartbeat timeout each.
        polling_task = await stack.enter_async_context(
            serve_activity(
                client,
                settings.task_queue,
                messages.TURN_ACTIVITY,
                worker.handle_turn_activity,
                max_concurrency=max_turns,
                poller_count=1,
            )
        )
        print_status(
            f"Serving the queue {settings.task_queue} at {settings.temporal}; sandbox {config.settings.sandbox_mode}."
        )
        await asyncio.wait([polling_task])
        raise RametError(f"Temporal stopped this worker: {polling_task.exception()}")


class TurnWorker:
    """Runs each attempt of a turn in a new worktree of a bare clone, both under `worker_directory`."""

    def __init__(
        self, config: Config, client: Client, worker_directory: Path, print_status: Callable[[str], None]
    ) -> None:
        self._config = config
        self._client = client
        self._worker_directory = worker_directory
        self._print_status = print_status
        self._models = ModelRouter(config.settings, config.home, config.environ)
        self._fetch_locks = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self._fetched_commits: dict[tuple[str, str], list[str]] = {}
        """By the team's RPC task queue and the remote's URL."""

    async def handle_turn_activity(self, payload: bytes) -> bytes:
        hostname = socket.gethostname()
        team_version = msgspec.json.decode(payload).get("version")
        if team_version != messages.VERSION:
            raise ApplicationError(
                f"The worker on {hostname} runs another release of ramet than the team "
                f"(cluster protocol {messages.VERSION}, not {team_version})."
            )
        assignment = msgspec.json.decode(payload, type=TurnAssignment)
        attempt = activity.info().attempt
        self._print_status(f"Running {assignment.spec.path}, attempt {attempt}")
        try:
            known_commits = await self._fetch_project(assignment)
        except Refused as error:  # Another worker may be able to fetch it.
            raise ApplicationError(
                f"The worker on {hostname} cannot fetch the project's git remote, {assignment.remote_url}: {error}",
                non_retryable=attempt >= _MAX_FETCH_ATTEMPTS,
            ) from error
        with suppress(TurnCancelledError):
            await self._run_attempt(assignment, RpcClient(self._client, assignment, attempt), known_commits)
        return b""

    async def close(self) -> None:
        await self._models.close()

    async def _run_attempt(self, assignment: TurnAssignment, rpc_client: RpcClient, known_commits: list[str]) -> None:
        spec = assignment.spec
        attempt_directory = self._worker_directory / generate_id()
        attempt_directory.mkdir()
        limit = self._config.settings.permissions
        # The team's writable roots are paths on another machine, so the worker's replace them.
        permissions = replace(spec.permissions, writable_roots=limit.writable_roots).intersect(limit)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(remove_directory, attempt_directory)
            sandbox, workspace = await stack.enter_async_context(self._open_workspace(assignment, attempt_directory))
            replica = WorktreeReplica(
                root_directory=attempt_directory / "worktrees" / attempt_directory.name,
                subdirectory=Path(spec.directory),
                repository=self._get_clone_path(assignment.remote_url),
                known_commits=known_commits,
                sandbox=sandbox,
                permissions=permissions,
            )
            service = RemoteTurnService(spec.path, rpc_client, replica, workspace)
            stack.push_async_callback(service.close)
            workspace.report_exit = service.report_exit
            agent_workspace = workspace.get_agent_workspace(
                spec.path, replica.working_directory, permissions, spec.read_only_shell
            )
            agent_workspace.can_leave_sandbox = limit.mode == "danger-full-access"
            try:
                await run_turn(service, self._models, agent_workspace)
            except TurnCancelledError:
                raise
            except Exception as error:
                if not isinstance(error, RametError):
                    logger.exception("An unexpected exception ended the turn of %s", spec.path)
                await service.fail_turn(str(error) or repr(error), should_suspend_team=False)

    @asynccontextmanager
    async def _open_workspace(
        self, assignment: TurnAssignment, attempt_directory: Path
    ) -> AsyncIterator[tuple[Sandbox, Workspace]]:
        """The coordinator stores all durable state, so the worker tracks changes in an in-memory database."""
        shared_directory = attempt_directory / "shared"
        with closing(create_memory_database()) as database:
            sandbox_config = SandboxConfig.from_config(self._config, shared_directory, self._models.secret_variables)
            sandbox = Sandbox(replace(sandbox_config, worktree_setup=assignment.worktree_setup))
            try:
                yield sandbox, Workspace(sandbox, database, attempt_directory)
            finally:
                await sandbox.close()

    async def _fetch_project(self, assignment: TurnAssignment) -> list[str]:
        """Fetch the remote once per team, and return commits that the coordinator need not send."""
        cache_key = (assignment.rpc_task_queue, assignment.remote_url)
        clone_path = self._get_clone_path(assignment.remote_url)
        async with self._fetch_locks[assignment.remote_url]:
            if cache_key not in self._fetched_commits:
                logger.debug("Fetching the project into %s", clone_path)
                await fetch_remote(clone_path, assignment.remote_url, assignment.base_commits, self._config.environ)
                base_commits = await filter_existing_commits(clone_path, assignment.base_commits)
                self._fetched_commits[cache_key] = base_commits + await list_remote_tips(clone_path)
        return self._fetched_commits[cache_key]

    def _get_clone_path(self, remote_url: str) -> Path:
        return self._worker_directory / f"{hashlib.sha256(remote_url.encode()).hexdigest()[:16]}.git"


@asynccontextmanager
async def _create_worker_directory(parent_directory: Path) -> AsyncIterator[Path]:
    """Yield a new directory, which is locked during the block and removed after it."""
    await _remove_stale_directories(parent_directory)
    worker_directory = parent_directory / generate_id()
    temporary_lock_path = worker_directory / "lock.new"
    try:
        for directory in (parent_directory.parent, parent_directory, worker_directory):
            directory.mkdir(0o700, parents=True, exist_ok=True)
        lock_file = temporary_lock_path.open("wb")
    except OSError as error:
        raise RametError(
            f"Cannot create {error.filename}: {error.strerror}. Set RAMET_HOME to a writable directory."
        ) from error
    with lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        temporary_lock_path.rename(worker_directory / "lock")  # After locking, so no other worker finds it unlocked.
        try:
            yield worker_directory
        finally:
            await remove_directory(worker_directory)


async def _remove_stale_directories(parent_directory: Path) -> None:
    """Remove the directories of workers that were killed: their lock files are unlocked."""
    for lock_path in parent_directory.glob("*/lock"):
        with suppress(OSError, Refused), lock_path.open("r+b") as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            logger.debug("Removing the stale worker directory %s", lock_path.parent)
            await remove_directory(lock_path.parent)
