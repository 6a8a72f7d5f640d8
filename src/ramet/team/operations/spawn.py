"""Creates agents."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from ramet.conversation.items import Mail
from ramet.errors import Refused
from ramet.events.agent_spec import AgentSpec
from ramet.events.types import SubAgentActivity
from ramet.store.records import AgentState, TeamState
from ramet.team.operations.caller import Caller
from ramet.team.operations.spec_builder import AgentSpecBuilder
from ramet.team.scheduling.cache_warmup import CacheWarmup
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.state.agent import RETURN_VALUE_REQUESTER, Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.dependencies import resolve_dependencies
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.limits import LimitEnforcer
from ramet.team.state.naming import build_child_path, choose_nickname, resolve_agent_path
from ramet.team.state.output_schema import compile_schema
from ramet.text.encoding import MAX_MESSAGE_CHARS, validate_text
from ramet.tools.collaboration import SpawnAgentArguments
from ramet.workspace.workspace import Workspace


class AgentSpawner:
    """Adds agents to the tree, each with its history and, if requested, its worktree."""

    def __init__(
        self,
        *,
        team_state: TeamState,
        spec_builder: AgentSpecBuilder,
        agents: AgentRegistry,
        histories: HistoryCache,
        limits: LimitEnforcer,
        event_log: EventLog,
        scheduler: Scheduler,
        warmup: CacheWarmup,
        workspace: Workspace,
    ) -> None:
        self._team_state = team_state
        self._spec_builder = spec_builder
        self._agents = agents
        self._histories = histories
        self._limits = limits
        self._event_log = event_log
        self._scheduler = scheduler
        self._warmup = warmup
        self._workspace = workspace
        self._reserved_paths: dict[str, asyncio.Event] = {}
        """The paths of the spawns in progress. Each event is set when its spawn ends."""

    def create_root_agent(self, model: str) -> None:
        root = self._agents.add_agent(self._spec_builder.build_root_spec(self._team_state, model), AgentState())
        self._histories.create_history(root)

    async def spawn_child(self, caller: Caller, arguments: SpawnAgentArguments, requester: str) -> Agent:
        """Create a child of the caller, and send it its task.

        No state changes before the last `await`, so a failure or a cancellation leaves no partial agent.
        """
        parent = caller.agent
        path = build_child_path(parent.path, arguments.task_name)
        if self._is_path_used(path):
            raise Refused(f"{path} already exists. Choose a new task_name, or give it more work with followup_task.")
        text = validate_text(arguments.message, "message", MAX_MESSAGE_CHARS)
        task = Mail("NEW_TASK", parent.path, path, text, caller.attachments)
        self._limits.check_spawn(parent.depth + 1, len(self._reserved_paths))
        if arguments.output_schema is not None:
            compile_schema(arguments.output_schema)
        is_model_call = caller.waiter is not None
        if is_model_call and parent.spec.has_program_role and (arguments.model or arguments.reasoning_effort):
            raise Refused("Omit model and reasoning_effort: the role of the sub-agent sets them.")
        spec, role = self._spec_builder.build_child_spec(parent, path, arguments)
        with self._reserve_path(path):
            spec = replace(spec, after=await self._find_dependencies(caller, path, arguments.after or ()))
            if spec.worktree:
                spec = replace(spec, directory=str(await self._create_worktree(caller, spec)))

        nickname = choose_nickname(len(self._agents.by_path), role.nicknames, self._agents.nicknames)
        inherited_instructions_seq = parent.state.instructions_seq if spec.fork else None
        state = AgentState(
            output_schema=arguments.output_schema,
            instructions_seq=inherited_instructions_seq,
            pending_dependencies=spec.after,
        )
        child = self._add_child(replace(spec, nickname=nickname), state)
        task_seq = self._scheduler.send_item(child, task, "task", requester, caller.call_id)
        if requester == RETURN_VALUE_REQUESTER:
            child.set_collected_task(task_seq)
        return child

    def generate_task_name(self, parent: Agent) -> str:
        """Return a name of the form `agent_N` that no child of `parent` has."""
        number = len(parent.children) + 1
        while self._is_path_used(f"{parent.path}/agent_{number}"):
            number += 1
        return f"agent_{number}"

    def _is_path_used(self, path: str) -> bool:
        return path in self._agents.by_path or path in self._reserved_paths

    def _add_child(self, spec: AgentSpec, state: AgentState) -> Agent:
        child = self._agents.add_agent(spec, state)
        self._limits.count_spawn()
        history = self._histories.create_history(child)
        self._histories.append_instructions(child, self._team_state.instructions_seq)
        history.shared_prefix_length = len(history.items)
        if not spec.after:  # Other agents must not wait for its first request.
            self._warmup.register_agent(child, history.items)
        self._event_log.emit_event(SubAgentActivity(agent=spec.path, kind="started", thread_id=spec.thread_id))
        return child

    @contextmanager
    def _reserve_path(self, path: str) -> Iterator[None]:
        self._reserved_paths[path] = asyncio.Event()
        try:
            yield
        finally:
            self._reserved_paths.pop(path).set()

    async def _find_dependencies(self, caller: Caller, path: str, names: Sequence[str]) -> tuple[str, ...]:
        """Resolve `after`. A script or a program can name an agent whose earlier spawn is still in progress."""
        names = [name for name in names if name.strip()]
        paths = [resolve_agent_path(caller.agent.path, name) for name in names]
        if path in paths:
            raise Refused(f"after would create a cycle: it names the new agent, {path}.")
        for reservation in list(filter(None, map(self._reserved_paths.get, paths))):
            await reservation.wait()
            caller.ensure_active()
        return resolve_dependencies(caller.agent, names, self._agents)

    async def _create_worktree(self, caller: Caller, spec: AgentSpec) -> Path:
        """Return the child's working directory. The worktree is discarded if the spawn becomes invalid meanwhile."""
        worktrees = self._workspace.worktrees
        directory = await worktrees.create_worktree(spec.path, Path(caller.agent.spec.directory))
        try:
            caller.ensure_active()
            resolve_dependencies(caller.agent, spec.after, self._agents)  # A concurrent spawn can close a cycle.
        except Exception:
            await worktrees.discard_worktree(spec.path)
            raise
        return directory
