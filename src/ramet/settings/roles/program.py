"""The roles of one Python program."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

from msgspec import Struct

from ramet.errors import Refused, SettingsError
from ramet.settings.roles.catalog import Role, RoleGrants
from ramet.settings.roles.restrictions import ToolFilter, format_mcp_tool_name
from ramet.text.name_matching import normalize_name

_ServerT = TypeVar("_ServerT")


class ProgramRoles(Struct, frozen=True, kw_only=True):
    """Every role has `grants`. A team has either `root` or `added_roles`."""

    by_name: Mapping[str, Role]
    """Every role at any depth, by normalized name."""
    root: Role | None
    added_roles: tuple[Role, ...]
    """The roles that the agents of a coding team can spawn."""

    @property
    def has_workspace(self) -> bool:
        """Whether any agent of the team can run commands, or read or edit files."""
        return self.root is None or any(grants.has_workspace for grants in self._iterate_grants())

    @property
    def has_project_instructions(self) -> bool:
        return self.root is None or any(grants.has_project_instructions for grants in self._iterate_grants())

    @property
    def uses_files(self) -> bool:
        """Whether the team needs a directory, and reads the configuration files of the project and the user."""
        return self.has_workspace or self.has_project_instructions

    def get_child_role(self, parent_name: str, name: str | None) -> Role:
        """Return the child `name` of a role, or for None its only child. Raise `Refused` if there is no such child."""
        parent = self.by_name.get(normalize_name(parent_name))
        child_names = parent.grants.child_names if parent and parent.grants else ()
        if not child_names:
            raise Refused(f"The role {parent_name} has no children to spawn.")
        if name is None and len(child_names) == 1:
            name = child_names[0]
        if name is None or normalize_name(name) not in map(normalize_name, child_names):
            raise Refused(f"agent_type must be a child of the role {parent_name}: {', '.join(child_names)}.")
        return self.by_name[normalize_name(name)]

    def select_mcp_servers(self, servers: dict[str, _ServerT]) -> dict[str, _ServerT]:
        """Return the servers that some agent can use. Raise `SettingsError` if a role names an unknown server."""
        used_names: set[str] = set()
        for grants in self._iterate_grants():
            for pattern in grants.tool_filter.only:
                if pattern.startswith("mcp__"):
                    used_names.update(_match_server_names(pattern, servers))
        return {name: server for name, server in servers.items() if self.root is None or name in used_names}

    def _iterate_grants(self) -> Iterator[RoleGrants]:
        return (role.grants for role in self.by_name.values() if role.grants)


def _match_server_names(tool_pattern: str, server_names: Iterable[str]) -> list[str]:
    server_pattern = tool_pattern.split("__")[1]
    server_filter = ToolFilter("*", (format_mcp_tool_name(server_pattern),))
    names = [name for name in server_names if server_filter.allows_tool(format_mcp_tool_name(name), "external")]
    if not names:
        raise SettingsError(f"A role lists {tool_pattern}, but the setting mcp_servers has no server {server_pattern}.")
    return names
