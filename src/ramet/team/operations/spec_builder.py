"""Computes the `AgentSpec` of a new agent from its parent, its role, the settings and the spawn arguments."""

from msgspec.structs import replace

from ramet.conversation.forks import Fork, ForkScope, parse_fork_scope
from ramet.errors import RametError, Refused
from ramet.events.agent_spec import MAX_CHECK_COMMAND_CHARS, ROOT, AgentSpec
from ramet.providers.router import ModelRouter
from ramet.settings.config import Config
from ramet.settings.roles.catalog import Role
from ramet.settings.schema import Effort
from ramet.store.records import TeamState
from ramet.team.state.agent import Agent
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.limits import LimitEnforcer
from ramet.team.state.naming import generate_id
from ramet.team.state.prompt_prefixes import PromptPrefixRegistry
from ramet.team.state.prompt_profile import get_prompt_profile
from ramet.text.encoding import validate_text
from ramet.tools.collaboration import SpawnAgentArguments


class AgentSpecBuilder:
    """A child never gets a permission that its parent lacks, nor a tool unless a program defines its role."""

    def __init__(
        self,
        config: Config,
        models: ModelRouter,
        prefixes: PromptPrefixRegistry,
        histories: HistoryCache,
        limits: LimitEnforcer,
        *,
        uses_cluster: bool,
    ) -> None:
        self._config = config
        self._models = models
        self._prefixes = prefixes
        self._histories = histories
        self._limits = limits
        self._uses_cluster = uses_cluster

    def build_root_spec(self, team_state: TeamState, model: str) -> AgentSpec:
        settings = self._config.settings
        role = self._config.root_role
        permissions = role.restrict_permissions(settings.permissions) if role else settings.permissions
        is_read_only = permissions.mode == "read-only"
        profile = get_prompt_profile(self._models, model)
        edit_tool = self._models.get_model_info(model).edit_tool
        if role:
            prefix_id = self._prefixes.get_program_prefix_id(role, profile, edit_tool, is_read_only)
        else:
            prefix_id = self._prefixes.register_root_prefix(profile, edit_tool, is_read_only=is_read_only)
        spec = AgentSpec(
            path=ROOT,
            thread_id=team_state.id,
            nickname="Root",
            role="default",
            model=model,
            effort=settings.reasoning_effort,
            directory=team_state.directory,
            permissions=permissions,
            prompt_prefix_id=prefix_id,
        )
        return self._apply_role(spec, role) if role else spec

    def build_child_spec(self, parent: Agent, path: str, arguments: SpawnAgentArguments) -> tuple[AgentSpec, Role]:
        """Return the child's spec, with no nickname and its parent's directory, and its role. May raise `Refused`."""
        parent_spec = parent.spec
        fork_turns = _blank_to_none(arguments.fork_turns)
        is_full_fork = fork_turns is not None and parse_fork_scope(fork_turns) == "full"
        role = self.select_role(parent_spec, _blank_to_none(arguments.agent_type), is_full_fork=is_full_fork)
        fork_scope = self._select_fork_scope(parent_spec, role, fork_turns)
        permissions = role.restrict_permissions(parent_spec.permissions)
        # An agent without a workspace needs no worktree or worker, unless its parent's files are on a worker.
        has_workspace = not role.grants or role.grants.has_workspace
        is_remote = self._uses_cluster and (has_workspace or parent_spec.worktree)
        model, effort = self._select_model(parent_spec, role, arguments, is_full_fork=is_full_fork)
        if not is_remote:  # Workers have their own API keys.
            self._validate_model(model)
        prefix_id = self._get_child_prefix_id(parent_spec, role, model, permissions.mode == "read-only")
        if is_full_fork and (model != parent_spec.model or prefix_id != parent_spec.prompt_prefix_id):
            raise Refused('fork_turns "full" needs your own model and agent_type. Omit those, or use "all".')
        spec = AgentSpec(
            path=path,
            thread_id=generate_id(),
            nickname="",
            role=role.name,
            model=model,
            effort=effort,
            directory=parent_spec.directory,
            permissions=permissions,
            read_only_shell=parent_spec.read_only_shell,
            prompt_prefix_id=prefix_id,
            fork=self._build_fork(parent, fork_scope),
            worktree=is_remote or (has_workspace and arguments.isolation == "worktree"),
            check=self._validate_check_command(parent_spec, arguments.check),
            max_turn_requests=role.max_turns,
        )
        return self._apply_role(spec, role), role

    def select_role(self, parent: AgentSpec, name: str | None, *, is_full_fork: bool) -> Role:
        config = self._config
        if parent.has_program_role:
            if config.program_roles is None:
                raise Refused(f"The role {parent.role} is no longer defined, so it has no children to spawn.")
            role = config.program_roles.get_child_role(parent.role, name)
        else:
            role = config.roles.get_role(name or (parent.role if is_full_fork else "default"))
            if role.grants and self._prefixes.lacks_root_tools(parent.prompt_prefix_id):
                raise Refused(f"You may not spawn an agent with the role {role.name}: your tools are restricted.")
        rule = config.rules.find_role_rule(role.name)
        if rule:
            raise Refused(f"You may not spawn an agent with the role {role.name}: {rule.format_origin()} forbids it.")
        return role

    def _select_fork_scope(self, parent: AgentSpec, role: Role, fork_turns: str | None) -> ForkScope | None:
        if not role.grants:
            return parse_fork_scope(fork_turns or get_prompt_profile(self._models, parent.model).default_fork_turns)
        fork_scope = parse_fork_scope(fork_turns or "none")
        if fork_scope is not None and parent.has_project_instructions and not role.grants.has_project_instructions:
            raise Refused(f'fork_turns must be "none", because the role {role.name} does not get your instructions.')
        return fork_scope

    def _get_child_prefix_id(self, parent: AgentSpec, role: Role, model: str, is_read_only: bool) -> int:
        edit_tool = self._models.get_model_info(model).edit_tool
        if role.grants:
            profile = get_prompt_profile(self._models, model)
            return self._prefixes.get_program_prefix_id(role, profile, edit_tool, is_read_only)
        # On the parent's model, the child keeps the parent's tools, so that they share a prompt cache.
        new_edit_tool = None if model == parent.model else edit_tool
        return self._prefixes.get_child_prefix_id(parent.prompt_prefix_id, role.name, is_read_only, new_edit_tool)

    def _apply_role(self, spec: AgentSpec, role: Role) -> AgentSpec:
        grants = role.grants
        return replace(
            spec,
            role=role.name,
            read_only_shell=spec.read_only_shell or role.read_only_shell,
            has_program_role=grants is not None,
            has_workspace=grants is None or grants.has_workspace,
            has_project_instructions=grants is None or grants.has_project_instructions,
            listed_functions=self._prefixes.list_listed_functions(spec.prompt_prefix_id, role),
        )

    def _validate_model(self, model: str) -> None:
        try:
            self._models.validate_model(model)
        except RametError as error:
            raise Refused(str(error)) from error

    def _select_model(
        self, parent: AgentSpec, role: Role, arguments: SpawnAgentArguments, *, is_full_fork: bool
    ) -> tuple[str, Effort | None]:
        """Return `(model, effort)`.

        Precedence: `arguments`, `role`, the `agents.default_subagent_*` settings, `parent`. A full fork ignores the
        role and the settings, and the parent's effort applies only to the parent's model.
        """
        settings = self._config.settings.agents
        configured_model = None
        effort = arguments.reasoning_effort
        if not is_full_fork:
            configured_model = role.resolve_model(parent.model) or settings.default_subagent_model
            effort = effort or role.effort or settings.default_subagent_reasoning_effort
        try:
            model = self._resolve_model(parent.model, _blank_to_none(arguments.model), configured_model)
        except RametError as error:
            raise Refused(str(error)) from error
        if not effort and model == parent.model:
            effort = parent.effort
        return model, effort

    def _resolve_model(self, parent_model: str, requested_model: str | None, configured_model: str | None) -> str:
        if requested_model:
            model = self._models.resolve_child_model(requested_model, parent_model)
        elif configured_model:
            model = self._models.qualify_model_name(configured_model, parent_model)
        else:
            model = parent_model
        self._limits.check_price(model)
        return model

    def _build_fork(self, parent: Agent, fork_scope: ForkScope | None) -> Fork | None:
        if fork_scope is None:
            return None
        history = self._histories.get_history(parent)
        return Fork(fork_scope, history.entry_count - history.incomplete_item_count)

    def _validate_check_command(self, parent: AgentSpec, raw_command: str | None) -> str | None:
        command = _blank_to_none(raw_command)
        if command is None:
            return None
        if "exec_command" not in self._prefixes.get_tool_names(parent.prompt_prefix_id):
            raise Refused("You may not run commands, so you may not set a check.")
        return validate_text(command, "check", MAX_CHECK_COMMAND_CHARS)


def _blank_to_none(text: str | None) -> str | None:
    """Return `text` stripped, or None if it is blank: models send "" for an omitted argument."""
    return (text or "").strip() or None
