"""Opens a new or stored team, and closes it in a resumable state."""

import logging
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from ramet.api.stored_team import require_working_directory
from ramet.api.team_lookup import find_team
from ramet.api.turn_router import TurnRouter
from ramet.errors import SettingsError, StoreError
from ramet.events.types import TeamOpened
from ramet.providers.protocol import Provider
from ramet.providers.router import ModelRouter
from ramet.settings.config import Config, load_config
from ramet.settings.search_paths import get_ramet_home
from ramet.store.records import TeamState
from ramet.store.schema import create_database, open_database
from ramet.store.team_directory import (
    TeamDirectory,
    create_placeholder_directory,
    create_team_directory,
    locate_team_directory,
)
from ramet.store.team_store import TeamStore
from ramet.store.writer_registry import WriterRegistry
from ramet.team.runtime import TeamRuntime
from ramet.team.state.naming import generate_id
from ramet.team.turn.approvals import Approver
from ramet.tools.definition import Tool
from ramet.tracing.setup import is_tracing_enabled, trace_events
from ramet.workspace.crashed_teams import repair_crashed_teams

if TYPE_CHECKING:
    from ramet.hooks.declarations import Hook
    from ramet.hooks.runner import HookRunner
    from ramet.providers.shared_limits import SharedLimits
    from ramet.settings.roles.program import ProgramRoles

logger = logging.getLogger(__name__)

_PERSISTENT_LIMITS = ("budget_tokens", "budget_usd", "max_requests", "max_total", "max_depth")
_PERMISSION_FIELDS_BY_SETTING = {
    "sandbox_mode": "mode",
    "writable_roots": "writable_roots",
    "network_access": "network",
}


class OpenOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The normalized arguments of `Team`."""

    directory: Path
    overrides: dict[str, object]
    override_source: str
    resume: str | None
    team_id: str | None
    functions: Sequence[Callable[..., Any]]
    dependencies: object
    providers: Mapping[str, Provider]
    approver: Approver | None
    environ: Mapping[str, str]
    is_paused: bool
    program_roles: "ProgramRoles | None" = None
    role_functions: Sequence[Callable[..., Any]] = ()
    """The functions that roles list, other than `functions`."""
    shared_limits: "SharedLimits | None"
    hooks: Sequence["Hook"]

    def __repr__(self) -> str:
        """Omit `environ` and `overrides`, which can hold secrets."""
        return f"<{type(self).__name__} directory={self.directory} resume={self.resume!r}>"


@asynccontextmanager
async def open_team(options: OpenOptions) -> AsyncIterator[TeamRuntime]:
    """Hold the team's lock and yield its runtime. No turn is started. On exit, unfinished turns are suspended."""
    options = replace(options, directory=_select_directory(options))
    async with AsyncExitStack() as stack:
        if options.team_id is not None:
            runtime = await _open_named_team(options, options.team_id, stack)
        elif options.resume is None:
            runtime = await _create_team(options, stack)
        else:
            team_directory = find_team(options.resume, options.directory, options.environ)
            stack.enter_context(team_directory.hold_exclusive_lock())
            runtime = await _reopen_team(options, team_directory, stack)
        logger.debug("Opened team %s in %s", runtime.state.id, runtime.team_directory.path)
        settings = runtime.config.settings.agents
        event = TeamOpened(
            team_id=runtime.team_directory.id,
            directory=runtime.state.directory,
            proactive=runtime.state.proactive,
            budget_tokens=settings.budget_tokens,
            budget_usd=settings.budget_usd,
        )
        runtime.event_log.emit_event(event)
        runtime.config.notices += repair_crashed_teams(WriterRegistry(runtime.config.home, runtime.team_directory.path))
        await runtime.event_log.wait_for_commit()
        if options.team_id is not None and runtime.team_directory.used_at is None:
            runtime.team_directory.mark_used()
        yield runtime


def _select_directory(options: OpenOptions) -> Path:
    """By default, a team whose roles use no files gets the placeholder directory, so that it resumes from anywhere."""
    roles = options.program_roles
    if not roles or not roles.root or options.directory != Path():
        return options.directory
    home = get_ramet_home(options.environ)
    directories = [create_placeholder_directory(home), options.directory]
    if roles.uses_files:
        directories.reverse()
    if options.team_id:  # A change of the roles must not hide the stored team.
        for directory in directories:
            if locate_team_directory(home, directory.resolve(), options.team_id).used_at:
                return directory
    return directories[0]


async def _open_named_team(options: OpenOptions, team_id: str, stack: AsyncExitStack) -> TeamRuntime:
    """The lock is taken first, so that two processes cannot both create the team."""
    _check_directory(options.directory)
    team_directory = create_team_directory(get_ramet_home(options.environ), options.directory.resolve(), team_id)
    stack.enter_context(team_directory.hold_exclusive_lock())
    if (team_directory.path / "used").exists():
        return await _reopen_team(options, team_directory, stack)
    for path in team_directory.path.glob(f"{team_directory.database_path.name}*"):
        path.unlink()  # An earlier attempt failed before the team was open, so it holds no work.
    return await _create_team(options, stack, team_directory)


def _check_directory(directory: Path) -> None:
    if not directory.is_dir():
        raise SettingsError(f"{directory} is not a directory.")


async def _create_team(
    options: OpenOptions, stack: AsyncExitStack, team_directory: TeamDirectory | None = None
) -> TeamRuntime:
    """`team_directory`, if given, is already locked."""
    _check_directory(options.directory)
    config = _load_storable_config(options, options.directory)
    models = ModelRouter(config.settings, config.home, config.environ, options.providers, options.shared_limits)
    model = _select_root_model(config, models)
    state = TeamState(
        id=generate_id(),
        directory=str(config.directory),
        tool_set=config.settings.agents.tools,
        proactive=_is_proactive(config),
    )
    if team_directory is None:
        team_directory = create_team_directory(config.home, config.directory, state.id)
        stack.callback(_remove_if_unused, team_directory)
        stack.enter_context(team_directory.hold_exclusive_lock())
    store = TeamStore(create_database(team_directory.database_path))
    stack.callback(store.database.close)
    runtime = await _start_runtime(options, stack, config, team_directory, store, state, models)
    runtime.limits.check_price(model)
    _validate_role_models(runtime, model)
    runtime.spawner.create_root_agent(model)
    return runtime


async def _reopen_team(options: OpenOptions, team_directory: TeamDirectory, stack: AsyncExitStack) -> TeamRuntime:
    store = TeamStore(open_database(team_directory.database_path, write=True))
    stack.callback(store.database.close)
    state = store.load_team_state()
    if not team_directory.has_project:  # RAMET_HOME may have moved.
        state.directory = str(create_placeholder_directory(get_ramet_home(options.environ)))
    working_directory = Path(state.directory) if options.is_paused else require_working_directory(state)
    config = _load_storable_config(options, working_directory)
    if team_directory.has_project and options.directory.resolve() != config.directory:
        config.notices.append(f"This team works in {config.directory}.")
    models = ModelRouter(config.settings, config.home, config.environ, options.providers, options.shared_limits)
    runtime = await _start_runtime(options, stack, config, team_directory, store, state, models)
    if not options.is_paused:
        from ramet.api.resumption import check_definition, report_unavailable_tools

        check_definition(runtime)
    _apply_overrides(runtime)
    if not options.is_paused:
        report_unavailable_tools(runtime)
        _validate_role_models(runtime, runtime.agents.root.spec.model)
        _validate_active_models(runtime)
    return runtime


async def _start_runtime(
    options: OpenOptions,
    stack: AsyncExitStack,
    config: Config,
    team_directory: TeamDirectory,
    store: TeamStore,
    state: TeamState,
    models: ModelRouter,
) -> TeamRuntime:
    """Construct the runtime, start its MCP servers, tracing and coordinator, and push their clean-up on `stack`."""
    stack.push_async_callback(models.close)
    _apply_persistent_limits(config, state)
    store.save_team_state(state)
    external_tools = await _load_external_tools(options, config, stack)
    hook_runner = _create_hook_runner(options, config, team_directory, models)
    router = TurnRouter(is_paused=options.is_paused)
    uses_cluster = config.uses_cluster and not options.is_paused
    try:
        runtime = TeamRuntime(
            config=config,
            team_directory=team_directory,
            store=store,
            state=state,
            models=models,
            external_tools=external_tools,
            hook_runner=hook_runner,
            approver=options.approver,
            run_turn=router.run_turn,
            uses_cluster=uses_cluster,
        )
    except (LookupError, TypeError, ValueError) as error:  # The constructor's only fallible input is the store.
        raise StoreError(
            f"{team_directory.database_path} is damaged: inconsistent records ({error!r:.200})."
        ) from error
    if is_tracing_enabled(config):
        await stack.enter_async_context(trace_events(config, store, runtime.event_log.subscribe))
    if uses_cluster:
        from ramet.cluster.coordinator import open_coordinator

        coordinator = await stack.enter_async_context(open_coordinator(runtime))
        router.run_remote_turn = coordinator.run_turn
    stack.push_async_callback(runtime.sandbox.close)
    if hook_runner:
        stack.push_async_callback(hook_runner.close)
    stack.push_async_callback(_stop_runtime, runtime)
    return runtime


async def _load_external_tools(options: OpenOptions, config: Config, stack: AsyncExitStack) -> list[Tool[Any]]:
    tools: list[Tool[Any]] = []
    if options.functions or options.role_functions:
        from ramet.tools.python.function_tool import build_approval_rules, build_function_tool

        tools += [build_function_tool(function, options.dependencies) for function in options.functions]
        role_tools = (build_function_tool(function, options.dependencies) for function in options.role_functions)
        tools += [replace(tool, is_role_only=True) for tool in role_tools]
        config.program_rules = build_approval_rules([*options.functions, *options.role_functions])
    if config.settings.mcp_servers and not options.is_paused:
        from ramet.tools.mcp.startup import start_mcp_servers

        tools += await stack.enter_async_context(start_mcp_servers(config))
    return tools


def _create_hook_runner(
    options: OpenOptions, config: Config, team_directory: TeamDirectory, models: ModelRouter
) -> "HookRunner | None":
    if not (options.hooks or config.has_hooks):
        return None
    from ramet.hooks.runner import create_hook_runner

    return create_hook_runner(config, options.hooks, team_directory.shared_directory, models.secret_variables)


def _load_storable_config(options: OpenOptions, directory: Path) -> Config:
    config = load_config(directory, options.overrides, options.environ, options.override_source, options.program_roles)
    try:
        msgspec.json.encode([str(config.directory), str(config.home), config.settings])
    except UnicodeEncodeError as error:
        raise SettingsError(f"{error.object!a} is not valid UTF-8, so a team cannot store it.") from None
    return config


def _apply_persistent_limits(config: Config, state: TeamState) -> None:
    """Store the limits set by overrides, and apply all stored ones, so that they survive a crash."""
    agent_settings = config.settings.agents
    for name in _PERSISTENT_LIMITS:
        if f"agents.{name}" in config.overridden_keys:
            state.limits[name] = getattr(agent_settings, name)
    config.settings = replace(config.settings, agents=replace(agent_settings, **state.limits))


def _select_root_model(config: Config, models: ModelRouter) -> str:
    model, notice = models.resolve_default_model()
    models.validate_model(model)
    if notice:
        config.notices.append(notice)
    return model


def _is_proactive(config: Config) -> bool:
    return config.settings.agents.proactive or config.settings.reasoning_effort == "ultra"


def _apply_overrides(runtime: TeamRuntime) -> None:
    """Apply this run's overrides to the root. Changes to settings files do not affect stored agents."""
    config = runtime.config
    settings = config.settings
    spec = runtime.agents.root.spec
    overridden_keys = config.overridden_keys
    if "model" in overridden_keys:
        spec = replace(spec, model=_select_root_model(config, runtime.models))
    overrides_mode = "agents.proactive" in overridden_keys
    if "reasoning_effort" in overridden_keys:
        overrides_mode |= spec.effort == "ultra" or _is_proactive(config)
        spec = replace(spec, effort=settings.reasoning_effort)
    if overrides_mode:
        runtime.user_actions.set_proactive(_is_proactive(config))
    permission_changes = {
        field: getattr(settings, key) for key, field in _PERMISSION_FIELDS_BY_SETTING.items() if key in overridden_keys
    }
    permissions = replace(spec.permissions, **permission_changes)
    if config.root_role:
        permissions = config.root_role.restrict_permissions(permissions)
    runtime.user_actions.update_root_spec(replace(spec, permissions=permissions))


def _validate_role_models(runtime: TeamRuntime, root_model: str) -> None:
    """Raise now, and not at a spawn, if the model of a program's role has no API key. Workers have their own keys."""
    roles = runtime.config.program_roles
    if roles and not runtime.config.uses_cluster:
        for role in roles.by_name.values():
            if role.model:
                runtime.models.validate_model(runtime.models.qualify_model_name(role.model, root_model))


def _validate_active_models(runtime: TeamRuntime) -> None:
    """Raise now, before any turn resumes, if the model of the root or of an active agent has no API key or price."""
    agents = [runtime.agents.root, *runtime.agents.active_agents]
    for model, is_remote in {(agent.spec.model, runtime.is_remote(agent)) for agent in agents}:
        runtime.limits.check_price(model)
        if not is_remote:
            runtime.models.validate_model(model)


async def _stop_runtime(runtime: TeamRuntime) -> None:
    runtime.runner.stop_team("The team was closed with work unfinished.")
    await runtime.runner.wait_until_idle()
    if runtime.hooks:
        await runtime.hooks.end_session(runtime.agents.root)
    await runtime.workspace.close(should_remove_worktrees=not runtime.agents.active_agents)
    runtime.store.database.commit_writes()  # Publishes the last events before tracing unsubscribes.


def _remove_if_unused(team_directory: TeamDirectory) -> None:
    if team_directory.used_at is None:
        shutil.rmtree(team_directory.path, ignore_errors=True)
