"""The composition root of a running team. Only `ramet.api` and `ramet.cluster` import it."""

from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ramet.errors import StoreError
from ramet.providers.router import ModelRouter
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.config import Config
from ramet.store.records import TeamState
from ramet.store.team_directory import TeamDirectory
from ramet.store.team_store import TeamStore
from ramet.team.operations.caller import Caller, ProgramCaller
from ramet.team.operations.collaboration import CollaborationOperations, bind_collaboration_tools
from ramet.team.operations.message_images import MessageImages
from ramet.team.operations.script_tools import ScriptTools
from ramet.team.operations.spawn import AgentSpawner
from ramet.team.operations.spec_builder import AgentSpecBuilder
from ramet.team.operations.user_actions import UserActions
from ramet.team.operations.waiting import WaitOperations
from ramet.team.scheduling.cache_warmup import CacheWarmup
from ramet.team.scheduling.command_waits import CommandWaits
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.slots import SlotPool
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.scheduling.waits import WaitRegistry
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.state.goal import RootGoal
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.limits import LimitEnforcer
from ramet.team.state.prompt_prefixes import PromptPrefixRegistry
from ramet.team.state.prompt_profile import get_prompt_profile
from ramet.team.turn.agent_prompts import AgentPrompts
from ramet.team.turn.approval_rules import ApprovalRules
from ramet.team.turn.approvals import ApprovalQueue, Approver
from ramet.team.turn.call_recorder import TurnCallRecorder
from ramet.team.turn.compactor import HistoryCompactor
from ramet.team.turn.completion import TurnCompleter
from ramet.team.turn.context_window import ContextWindow, write_overflow_file
from ramet.team.turn.dependency_gate import DependencyGate
from ramet.team.turn.handle import TurnHandle
from ramet.team.turn.local_service import LocalTurnService
from ramet.team.turn.mail_reader import MailReader
from ramet.team.turn.model_caller import ModelCaller
from ramet.team.turn.nested_instructions import NestedInstructions
from ramet.team.turn.read_ahead import ReadAhead
from ramet.team.turn.repetition import RepetitionDetector
from ramet.team.turn.request_builder import RequestBuilder
from ramet.team.turn.request_tracker import RequestTracker
from ramet.team.turn.tool_executor import ToolExecutor
from ramet.team.turn.turn_budget import TurnBudget
from ramet.tools.definition import Tool
from ramet.tools.registry import WORKSPACE_TOOLS, ToolRegistry
from ramet.workspace.git_status import GitStatusCache
from ramet.workspace.working_directory import WorkingDirectoryMonitor
from ramet.workspace.workspace import Workspace

if TYPE_CHECKING:
    from ramet.hooks.runner import HookRunner
    from ramet.team.turn.team_hooks import TeamHooks
    from ramet.team.turn.turn_hooks import TurnHooks


class TeamRuntime:
    """Constructs the parts of a team from its store, and the per-turn objects. No part holds a reference to it."""

    def __init__(
        self,
        *,
        config: Config,
        team_directory: TeamDirectory,
        store: TeamStore,
        state: TeamState,
        models: ModelRouter,
        external_tools: Sequence[Tool[Any]],
        hook_runner: "HookRunner | None",
        approver: Approver | None,
        run_turn: Callable[["TeamRuntime", Agent], Coroutine[None, None, None]],
        uses_cluster: bool,
    ) -> None:
        """`run_turn` is the body of each turn's task. If `uses_cluster`, every new child runs on a worker."""
        self.config = config
        self.team_directory = team_directory
        self.store = store
        self.state = state
        self.models = models
        self._hook_runner = hook_runner
        self._uses_cluster = uses_cluster
        self._reported_context_windows: dict[str, int] = {}
        self._external_tools = external_tools
        self._approver = approver
        self._run_turn = run_turn
        self._directory_monitor = WorkingDirectoryMonitor(config.directory)
        sandbox_config = SandboxConfig.from_config(config, team_directory.shared_directory, models.secret_variables)
        self.sandbox = Sandbox(replace(sandbox_config, notify_user=self._notify_user))
        self.event_log = EventLog(store)
        self._create_parts()
        store.database.after_commit = self._handle_commit

    def reload_state(self) -> None:
        """Construct the parts again from the store. No turn may be running, and `workspace` must be closed."""
        if self._hook_runner:
            self._hook_runner.cancel_background_tasks()  # They would send their output to the replaced agents.
        self.state = self.store.load_team_state()
        self._create_parts()

    def _notify_user(self, text: str) -> None:
        with suppress(StoreError):  # The store reports its own failure.
            self.event_log.emit_notice(self.agents.root.spec.path, text)

    def is_remote(self, agent: Agent) -> bool:
        """Return whether the agent's turns run on cluster workers."""
        return self._uses_cluster and agent.spec.worktree

    def create_program_caller(self) -> ProgramCaller:
        return ProgramCaller(self.agents.root, self.scheduler, self.runner, self.store.database)

    def create_mail_reader(self, agent: Agent) -> MailReader:
        """Return a reader for use outside a turn."""
        window = self._create_context_window(agent)
        return MailReader(agent, self.store, self.event_log, self.histories, window, self._create_prompts(agent))

    def create_turn_service(self, agent: Agent) -> LocalTurnService:
        """Return the service for the agent's current turn. Call this in the task that runs the turn."""
        handle = TurnHandle(agent, self.agents, self.runner, self._slots, self._directory_monitor)
        prompts = self._create_prompts(agent)
        window = self._create_context_window(agent)
        recorder = TurnCallRecorder(
            handle,
            store=self.store,
            event_log=self.event_log,
            histories=self.histories,
            waits=self._waits,
            scheduler=self.scheduler,
            workspace=self.workspace,
            window=window,
            prompts=prompts,
            approvals=self.approvals,
        )
        create_caller = partial(ModelCaller, handle, self.scheduler, self._completer)
        hooks = self._create_turn_hooks(handle)
        executor = ToolExecutor(
            handle,
            recorder=recorder,
            read_ahead=ReadAhead(handle, self.histories),
            tools=self.tools,
            tool_names=self.prefixes.get_tool_names(agent.spec.prompt_prefix_id),
            hooks=hooks,
            approvals=self.approvals,
            secrets=self.sandbox.secrets,
            create_caller=create_caller,
        )
        budget = TurnBudget(agent, self.limits)
        nested_instructions = NestedInstructions(agent.spec, self.config, self.sandbox)
        return LocalTurnService(
            handle,
            caller=create_caller(),
            requests=self._create_request_tracker(handle, prompts, window, budget, nested_instructions),
            recorder=recorder,
            executor=executor,
            completer=self._completer,
            dependency_gate=DependencyGate(self.agents, self.scheduler),
            goal=self.goal,
            store=self.store,
            event_log=self.event_log,
            histories=self.histories,
            runner=self.runner,
            warmup=self._warmup,
            workspace=self.workspace,
            command_waits=self._command_waits,
            repetition_detector=RepetitionDetector(self.tools),
            budget=budget,
            git_status=self._git_status,
            nested_instructions=nested_instructions,
            hooks=hooks,
        )

    def _create_parts(self) -> None:
        self.tools = ToolRegistry(WORKSPACE_TOOLS.values())
        self.workspace = Workspace(self.sandbox, self.store.database, self.team_directory.path)
        self.workspace.notify_user = self.event_log.emit_notice
        self.workspace.is_agent_active = self._is_agent_active
        self._git_status = GitStatusCache(self.config.directory)
        self._create_state_layer()
        self._create_scheduling_layer(self._run_turn)
        self._create_operations_layer()
        self._create_turn_layer(self._approver)
        self.hooks = self._create_team_hooks()
        self.tools.register_tools([*self._bind_team_tools(), *self._external_tools])

    def _create_state_layer(self) -> None:
        settings = self.config.settings.agents
        self.agents = AgentRegistry(self.store, self.event_log)
        self.goal = RootGoal(self.agents, self.event_log)
        self.histories = HistoryCache(self.store, self.event_log, settings.max_loaded)
        self.prefixes = PromptPrefixRegistry(self.store, self.config, self.tools)
        self.limits = LimitEnforcer(settings, self.state, self.store, self.models)

    def _create_scheduling_layer(self, run_turn: Callable[["TeamRuntime", Agent], Coroutine[None, None, None]]) -> None:
        settings = self.config.settings.agents
        self._slots = SlotPool(settings.max_concurrent)
        self._waits = WaitRegistry()
        self._warmup = CacheWarmup(self.histories, self.prefixes)
        self.runner = TurnRunner(
            partial(run_turn, self), self.agents, self._waits, self._warmup, self.event_log, self.workspace, self.limits
        )
        self.scheduler = Scheduler(
            self.store,
            self.event_log,
            self.agents,
            self.histories,
            self._waits,
            self.runner,
            should_wake_parents=settings.wake_parents,
            tool_set=self.state.tool_set,
        )
        self._command_waits = CommandWaits(
            self.agents, self.scheduler, self.runner, settings.max_wait_timeout_ms / 1000
        )
        self.workspace.report_exit = self._command_waits.report_exit

    def _create_operations_layer(self) -> None:
        spec_builder = AgentSpecBuilder(
            self.config, self.models, self.prefixes, self.histories, self.limits, uses_cluster=self._uses_cluster
        )
        self.spawner = AgentSpawner(
            team_state=self.state,
            spec_builder=spec_builder,
            agents=self.agents,
            histories=self.histories,
            limits=self.limits,
            event_log=self.event_log,
            scheduler=self.scheduler,
            warmup=self._warmup,
            workspace=self.workspace,
        )
        self.operations = CollaborationOperations(
            agents=self.agents,
            histories=self.histories,
            prefixes=self.prefixes,
            event_log=self.event_log,
            scheduler=self.scheduler,
            runner=self.runner,
            spawner=self.spawner,
            workspace=self.workspace,
        )
        self.waiting = WaitOperations(self.config.settings.agents, self.models, self.event_log, self.workspace)
        self.message_images = MessageImages(
            self.store, self.event_log, self.agents, self.workspace, self.models, spec_builder
        )
        self.user_actions = UserActions(
            config=self.config,
            team_directory=self.team_directory,
            team_state=self.state,
            store=self.store,
            event_log=self.event_log,
            agents=self.agents,
            limits=self.limits,
            goal=self.goal,
            scheduler=self.scheduler,
            runner=self.runner,
        )

    def _create_turn_layer(self, approver: Approver | None) -> None:
        settings = self.config.settings
        rules = ApprovalRules(self.config, self.team_directory.path)
        self.approvals = ApprovalQueue(
            store=self.store,
            event_log=self.event_log,
            agents=self.agents,
            waits=self._waits,
            scheduler=self.scheduler,
            policy=settings.approval_policy,
            approver=approver,
            rules=rules,
        )
        self._completer = TurnCompleter(
            agents=self.agents,
            histories=self.histories,
            event_log=self.event_log,
            scheduler=self.scheduler,
            workspace=self.workspace,
            max_fix_attempts=settings.agents.max_fix_attempts,
        )

    def _create_team_hooks(self) -> "TeamHooks | None":
        if self._hook_runner is None:
            return None
        from ramet.team.turn.team_hooks import TeamHooks

        return TeamHooks(
            self._hook_runner,
            team_directory=self.team_directory,
            event_log=self.event_log,
            histories=self.histories,
            scheduler=self.scheduler,
            workspace=self.workspace,
        )

    def _create_turn_hooks(self, handle: TurnHandle) -> "TurnHooks | None":
        if self.hooks is None:
            return None
        from ramet.team.turn.turn_hooks import TurnHooks

        return TurnHooks(handle, self.hooks, self.histories)

    def _bind_team_tools(self) -> list[Tool[Caller]]:
        script_tools = ScriptTools(
            store=self.store,
            agents=self.agents,
            scheduler=self.scheduler,
            spawner=self.spawner,
            operations=self.operations,
        )
        if self.state.tool_set != "v1":
            return script_tools.bind_tools() + bind_collaboration_tools(self.operations, self.waiting)
        from ramet.team.operations.v1_tools import V1Tools  # Deferred, because importing it builds five schemas.

        v1_tools = V1Tools(
            agents=self.agents,
            event_log=self.event_log,
            scheduler=self.scheduler,
            spawner=self.spawner,
            operations=self.operations,
            waiting=self.waiting,
        )
        return script_tools.bind_tools() + v1_tools.bind_tools()

    def _create_prompts(self, agent: Agent) -> AgentPrompts:
        profile = get_prompt_profile(self.models, agent.spec.model)
        remote_source_directory = self.state.directory if self.is_remote(agent) else None
        return AgentPrompts(
            agent, profile, self.config.settings, remote_source_directory, self.approvals.can_approve_escalation
        )

    def _create_context_window(self, agent: Agent) -> ContextWindow:
        write_overflow = partial(
            write_overflow_file, self.workspace.overflow_files, self.store.database, is_remote=self.is_remote(agent)
        )
        return ContextWindow(
            agent, self.histories, self.prefixes, self.models, self._reported_context_windows, write_overflow
        )

    def _create_request_tracker(
        self,
        handle: TurnHandle,
        prompts: AgentPrompts,
        window: ContextWindow,
        budget: TurnBudget,
        nested_instructions: NestedInstructions,
    ) -> RequestTracker:
        agent = handle.agent
        prompts.invalidate_outdated_identity(self.histories.get_history(agent).items)
        compactor = HistoryCompactor(agent, self.histories, window, prompts, self.workspace)
        builder = RequestBuilder(
            agent,
            team_state=self.state,
            store=self.store,
            histories=self.histories,
            prefixes=self.prefixes,
            workspace=self.workspace,
            prompts=prompts,
            window=window,
            mail_reader=MailReader(agent, self.store, self.event_log, self.histories, window, prompts),
            compactor=compactor,
            git_status=self._git_status,
            nested_instructions=nested_instructions,
            budget=budget,
        )
        return RequestTracker(
            handle,
            event_log=self.event_log,
            histories=self.histories,
            limits=self.limits,
            warmup=self._warmup,
            window=window,
            builder=builder,
            compactor=compactor,
        )

    def _is_agent_active(self, path: str) -> bool:
        agent = self.agents.by_path.get(path)
        return agent is not None and agent.is_active

    def _handle_commit(self) -> None:
        """Publish the committed events. If the commit failed, memory is ahead of the store, so stop the team."""
        failure = self.store.database.failure
        if not failure:
            self.event_log.publish_committed_events()
        elif self.runner.suspension_reason != str(failure):
            self.runner.stop_team(str(failure), should_replace_reason=True)
