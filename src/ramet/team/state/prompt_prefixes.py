"""The system prompt and tool list of each agent. Agents with the same prefix share the provider's prompt cache."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import msgspec

from ramet.agent.prompts import render_prompt
from ramet.conversation.history import estimate_prefix_tokens
from ramet.conversation.items import PromptPrefix, ToolSpec
from ramet.settings.config import Config
from ramet.settings.providers import EditTool
from ramet.settings.roles.catalog import Role
from ramet.store.team_store import TeamStore
from ramet.team.state.prompt_profile import PromptProfile
from ramet.tools.definition import ToolDefinition
from ramet.tools.registry import ToolRegistry

_ROOT_PREFIX_ID = 0


class PromptPrefixRegistry:
    """Stores each distinct prefix once, under an integer id. A stored prefix never changes."""

    def __init__(self, store: TeamStore, config: Config, tools: ToolRegistry) -> None:
        self._store = store
        self._config = config
        self._tools = tools
        self._prefixes = store.load_prompt_prefixes()
        self.get_token_count = cache(self._estimate_token_count)
        self.get_tool_names = cache(self._list_tool_names)
        self.get_program_prefix_id = cache(self._register_program_prefix)
        self.get_child_prefix_id = cache(self._register_child_prefix)

    def get_prefix(self, prefix_id: int) -> PromptPrefix:
        return self._prefixes[prefix_id]

    def register_root_prefix(self, profile: PromptProfile, edit_tool: EditTool, *, is_read_only: bool) -> int:
        """Build and store the prefix of a new team's root, and return its id."""
        settings = self._config.settings
        variant = "v1" if settings.agents.tools == "v1" else profile.prompt_variant
        sections = [
            render_prompt(name, settings.prompts, variant, max_concurrent=settings.agents.max_concurrent)
            for name in ("system", "team")
        ]
        has_code_mode = settings.agents.code_mode and profile.has_code_mode
        tools = self._tools.list_root_tools(is_read_only=is_read_only, has_code_mode=has_code_mode)
        build_spec = _build_simplified_spec if profile.has_simplified_tools else self._build_spec_with_roles
        tool_specs = self._replace_edit_tools(map(build_spec, tools), edit_tool)
        return self._register_prefix(PromptPrefix("\n\n".join(filter(None, sections)), tool_specs))

    def list_listed_functions(self, prefix_id: int, role: Role) -> tuple[str, ...]:
        """Return the Python tools of the prefix that `role` lists by name."""
        return tuple(name for name in self.get_tool_names(prefix_id) if self._tools.is_listed_function(name, role))

    def lacks_root_tools(self, prefix_id: int) -> bool:
        return self.has_additional_tools(_ROOT_PREFIX_ID, prefix_id)

    def has_additional_tools(self, prefix_id: int, baseline_id: int) -> bool:
        """Return whether `prefix_id` offers a tool that `baseline_id` lacks, other than a collaboration tool."""
        baseline_names = self.get_tool_names(baseline_id)
        callable_names = {*baseline_names, *self._tools.list_workspace_tool_names(baseline_names)}
        additional_names = set(self.get_tool_names(prefix_id)) - callable_names
        return any(name not in self._tools or not self._tools[name].is_collaboration for name in additional_names)

    def _register_child_prefix(
        self, parent_prefix_id: int, role_name: str, is_read_only: bool, edit_tool: EditTool | None
    ) -> int:
        """Return the id of the prefix of a child in the role `role_name`. Its tools are a subset of its parent's.

        Its edit tools have the format `edit_tool`, or that of its parent if it is None.
        """
        role = self._config.roles.get_role(role_name)
        tool_specs = tuple(
            spec
            for spec in self._prefixes[parent_prefix_id].tools
            if self._tools.is_allowed(spec.name, role, is_read_only=is_read_only)
        )
        if edit_tool:
            tool_specs = self._replace_edit_tools(tool_specs, edit_tool)
        system_prompt = self._prefixes[_ROOT_PREFIX_ID].system
        if role.instructions:
            system_prompt += f"\n\n# Your role: {role.name}\n{role.instructions}"
        return self._register_prefix(PromptPrefix(system_prompt, tool_specs))

    def _register_program_prefix(
        self, role: Role, profile: PromptProfile, edit_tool: EditTool, is_read_only: bool
    ) -> int:
        """Return the id of the prefix of a program's role, which does not depend on the parent."""
        from ramet.team.state.program_prefixes import build_spawn_spec, build_system_prompt

        grants = role.grants
        program_roles = self._config.program_roles
        assert grants and program_roles
        tool_specs = [self._tools[name].spec for name in grants.function_names]
        for tool in self._tools.list_root_tools(is_read_only=is_read_only, has_code_mode=True):
            if not tool.is_python_function and grants.tool_filter.allows_tool(
                tool.full_name or tool.name, tool.capability
            ):
                spec = _build_simplified_spec(tool) if profile.has_simplified_tools else tool.spec
                tool_specs.append(build_spawn_spec(spec, role, grants, program_roles) if tool.spawns_agent else spec)
        system_prompt = build_system_prompt(role, grants, self._config.settings.prompts, profile.prompt_variant)
        return self._register_prefix(PromptPrefix(system_prompt, self._replace_edit_tools(tool_specs, edit_tool)))

    def _replace_edit_tools(self, specs: Iterable[ToolSpec], edit_tool: EditTool) -> tuple[ToolSpec, ...]:
        """Put the tools of the format `edit_tool` at the position of the edit tools in `specs`, if there are any."""
        edit_specs = [tool.spec for tool in self._tools.list_edit_tools(edit_tool)]
        new_specs = []
        for spec in specs:
            if self._tools.is_edit_tool(spec.name):
                new_specs += edit_specs
                edit_specs = []
            else:
                new_specs.append(spec)
        return tuple(new_specs)

    def _build_spec_with_roles(self, tool: ToolDefinition[Any]) -> ToolSpec:
        """Return the spec of `tool`. If it spawns agents, its `agent_type` parameter lists the roles."""
        if not tool.spawns_agent:
            return tool.spec
        parameters: Any = msgspec.to_builtins(tool.spec.parameters)
        parameters["properties"]["agent_type"]["description"] = self._config.roles.format_for_prompt()
        return ToolSpec(tool.name, tool.spec.description, parameters)

    def _register_prefix(self, prefix: PromptPrefix) -> int:
        if prefix not in self._prefixes:
            self._store.add_prompt_prefix(len(self._prefixes), prefix)
            self._prefixes.append(prefix)
        return self._prefixes.index(prefix)

    def _estimate_token_count(self, prefix_id: int) -> int:
        return estimate_prefix_tokens(self._prefixes[prefix_id])

    def _list_tool_names(self, prefix_id: int) -> tuple[str, ...]:
        return tuple(spec.name for spec in self._prefixes[prefix_id].tools)


def _build_simplified_spec(tool: ToolDefinition[Any]) -> ToolSpec:
    """If `tool` has a short description, return a spec with that and only the required parameters and `message`."""
    if tool.short_description is None:
        return tool.spec
    schema: Any = tool.spec.parameters
    retained_names = {*schema["required"], "message"}
    properties = {name: field for name, field in schema["properties"].items() if name in retained_names}
    if "task_name" in properties:
        # With this pattern, a server that uses constrained decoding cannot produce an invalid or unbounded name.
        properties["task_name"] = {"type": "string", "pattern": "^[a-z0-9_]{1,40}$"}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return ToolSpec(tool.name, tool.short_description, dict(parameters))
