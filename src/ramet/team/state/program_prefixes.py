"""Builds the system prompt and the spawn tool of a role that a program defines."""

from typing import Any

from ramet.agent.prompts import render_prompt
from ramet.conversation.items import ToolSpec
from ramet.settings.roles.catalog import Role, RoleGrants
from ramet.settings.roles.program import ProgramRoles
from ramet.settings.schema import PromptSettings

_SPAWN_PARAMETERS = ("task_name", "message", "items", "after", "output_schema")


def build_system_prompt(role: Role, grants: RoleGrants, settings: PromptSettings, variant: str | None) -> str:
    sections = [
        render_prompt("system", settings, variant) if grants.has_coding_prompt else "",
        role.instructions,
        render_prompt("team", settings, "program") if grants.child_names else "",
    ]
    return "\n\n".join(filter(None, sections)) or f"You are {role.name}."


def build_spawn_spec(spec: ToolSpec, role: Role, grants: RoleGrants, roles: ProgramRoles) -> ToolSpec:
    """Offer only the children of `role`, and only the parameters that apply to them."""
    children = [roles.get_child_role(role.name, name) for name in grants.child_names]
    offered_names = set(_SPAWN_PARAMETERS)
    if any(child.grants and child.grants.has_workspace for child in children):
        offered_names.add("isolation")
    if grants.tool_filter.allows_tool("exec_command", "shell"):
        offered_names.add("check")
    schema: Any = spec.parameters
    properties = {name: field for name, field in schema["properties"].items() if name in offered_names}
    properties["agent_type"] = {
        "type": "string",
        "enum": list(grants.child_names),
        "description": "\n".join(f"- {child.name}: {child.description}" for child in children),
    }
    required_names = [*schema["required"], "agent_type"]
    return ToolSpec(spec.name, spec.description, schema | {"properties": properties, "required": required_names})
