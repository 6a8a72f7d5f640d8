"""Checks that a stored team is resumed with the roles and tools that its agents were created with."""

from ramet.errors import SettingsError
from ramet.team.runtime import TeamRuntime
from ramet.text.formatting import join_names


def check_definition(runtime: TeamRuntime) -> None:
    """Raise `SettingsError` if the root's role differs, or if an agent has a Python tool that was not passed."""
    problems = _list_role_problems(runtime)
    missing_names = _list_missing_tools(runtime)
    if missing_names:
        problems.append(f"It uses Python tools that are missing: {', '.join(missing_names)}.")
    if problems:
        raise SettingsError(
            f"Team {runtime.team_directory.id} cannot be resumed. {' '.join(problems)} "
            "Resume it from a Python program that passes the same roles and tools."
        )


def report_unavailable_tools(runtime: TeamRuntime) -> None:
    """Add a notice for the external tools that a new team would offer, but this team's stored prefix lacks."""
    root_spec = runtime.agents.root.spec
    root_role = runtime.config.root_role
    if root_role and root_role.grants:
        expected_names = list(root_role.grants.function_names)
    else:
        is_read_only = root_spec.permissions.mode == "read-only"
        tools = runtime.tools.list_root_tools(is_read_only=is_read_only, has_code_mode=False)
        expected_names = [tool.name for tool in tools if tool.capability == "external"]
    offered_names = runtime.prefixes.get_tool_names(root_spec.prompt_prefix_id)
    names = [name for name in expected_names if name not in offered_names]
    if names:
        notice = f"A team keeps the tools that it began with. Start a new one to use {join_names(names, 3)}."
        runtime.config.notices.append(notice)


def _list_role_problems(runtime: TeamRuntime) -> list[str]:
    config = runtime.config
    root_spec = runtime.agents.root.spec
    if not root_spec.has_program_role:
        return ["It is a coding team, which has no root role."] if config.root_role else []
    if config.root_role is None or config.root_role.name != root_spec.role:
        return [f"Its root has the role {root_spec.role}, which was not passed as root."]
    if config.uses_files and not runtime.team_directory.has_project:
        return ["It was created without a directory, which its roles now need."]
    return []


def _list_missing_tools(runtime: TeamRuntime) -> list[str]:
    """An MCP tool does not count: a server that fails to start has its own notice."""
    prefix_ids = {agent.spec.prompt_prefix_id for agent in runtime.agents.by_path.values()}
    names = {name for prefix_id in prefix_ids for name in runtime.prefixes.get_tool_names(prefix_id)}
    return sorted(name for name in names if name not in runtime.tools and not name.startswith("mcp__"))
