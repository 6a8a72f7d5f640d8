"""`Role`, the built-in roles, and the catalog in which `agent_type` is looked up."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ramet.errors import Refused
from ramet.settings.model_names import resolve_on_parent_provider
from ramet.settings.permissions import Permissions, SandboxMode
from ramet.settings.roles.restrictions import EDIT_TOOLS, Capability, RoleRestrictions, ToolFilter
from ramet.settings.schema import Effort
from ramet.text.name_matching import normalize_name
from ramet.text.truncation import format_entries_within_limit, take_labels_within_limit, truncate_to_line

MAX_LIST_BYTES = 5600
"""Keeps the list in a prompt under 2,000 tokens, at the three bytes a token that is typical of names."""
BUILT_IN_SOURCE = "built in"

_LIST_OVERHEAD_BYTES = 400
_MAX_QUERY_CHARS = 200
_STEM_CHARS = 6
_SEARCH_HINT = "To search them, give a few keywords as agent_type: nothing is spawned, and you get the best matches."
_ROLE_DECLARATION_KEYS = {"description", "config_file", "nickname_candidates"}


class RoleGrants(Struct, frozen=True, kw_only=True):
    """All that the agents of a program's role have. They inherit no tool or instruction from their parent."""

    tool_filter: ToolFilter
    """Selects among the built-in and MCP tools."""
    function_names: tuple[str, ...]
    child_names: tuple[str, ...]
    has_workspace: bool
    """Whether it has a tool that runs commands, or reads or edits files."""
    has_coding_prompt: bool
    has_project_instructions: bool


class Role(Struct, frozen=True):
    """A kind of agent: its instructions, its model, and its restrictions relative to its parent."""

    name: str
    description: str
    instructions: str = ""
    model: str | None = None
    """As written in the role file, after aliases. `resolve_model` returns the model that a child gets."""
    effort: Effort | None = None
    sandbox_mode: SandboxMode | None = None
    """An upper bound. It never widens the parent's mode."""
    nicknames: tuple[str, ...] = ()
    source: str = BUILT_IN_SOURCE
    tool_filters: tuple[ToolFilter, ...] = ()
    read_only_shell: bool = False
    """True if commands run read-only even where `apply_patch` can write, as for a role with only Read and Edit."""
    is_model_trusted: bool = False
    """True if `model` comes from the user or from a trusted project, and applies on any parent's provider."""
    max_turns: int | None = None
    """The most model requests in one turn of the agent. The name is Claude Code's."""
    hook_tables: tuple[object, ...] = ()
    """The unparsed values of the role's `hooks` key."""
    grants: RoleGrants | None = None
    """Set only for a role that a program defines."""

    @property
    def restrictions(self) -> RoleRestrictions:
        return RoleRestrictions(self.tool_filters, self.sandbox_mode, self.read_only_shell)

    def replace_restrictions(self, restrictions: RoleRestrictions) -> "Role":
        return replace(
            self,
            tool_filters=restrictions.tool_filters,
            sandbox_mode=restrictions.sandbox_mode,
            read_only_shell=restrictions.read_only_shell,
        )

    def allows_tool(self, name: str, capability: Capability) -> bool:
        return all(tool_filter.allows_tool(name, capability) for tool_filter in self.tool_filters)

    def lists_tool(self, name: str) -> bool:
        """Return whether the role names the tool itself, and not by a pattern."""
        if self.grants:
            return name in self.grants.function_names
        return any(name in tool_filter.only for tool_filter in self.tool_filters)

    def expand_tool_filters(self) -> tuple[ToolFilter, ...]:
        """Return `tool_filters` for display, with the names of the built-in tools in place of capabilities."""
        expanded_filters = (item for tool_filter in self.tool_filters for item in tool_filter.expand_capabilities())
        return tuple(dict.fromkeys(expanded_filters))

    def resolve_model(self, parent_model: str) -> str | None:
        """Return the model for a child of an agent on `parent_model` (`PROVIDER:MODEL`), or None to inherit it."""
        if self.model is None or self.is_model_trusted:
            return self.model
        return resolve_on_parent_provider(self.model, parent_model)

    def restrict_permissions(self, parent: Permissions) -> Permissions:
        """Return the permissions of a child. A read-only role also loses the right to request escalation."""
        if self.sandbox_mode in (None, "danger-full-access"):
            return parent
        if self.sandbox_mode == "read-only":
            return parent.intersect(Permissions("read-only", (), parent.network, may_escalate=False))
        return parent.intersect(replace(parent, mode="workspace-write"))


BUILT_IN_ROLES = (
    Role("default", "like you"),
    Role(
        "explorer",
        "read-only, answers questions about the code",
        "You can read but not change anything. Answer the question that you were given, and no more. Search before "
        "you read, and back each claim with a path and a line. Say what you did not check.",
        sandbox_mode="read-only",
        tool_filters=(ToolFilter(EDIT_TOOLS),),
    ),
    Role(
        "worker",
        "makes and tests a change in the files you assign",
        "Make the change that you were given, in the files that you were given, and test it. Others are editing the "
        "same directory, so keep their changes. Report the files that you changed, what you ran and what is left.",
    ),
)


class RoleLoadResult(Struct, frozen=True):
    """The outcome of loading one role file."""

    path: str
    name: str
    role: Role | None
    """None if the file is not in effect, in which case `problem` gives the reason."""
    problem: str | None = None
    warnings: tuple[str, ...] = ()
    is_overridden: bool = False
    """True if the file is valid, but a file with higher precedence has the same role name."""

    @property
    def error_message(self) -> str:
        """The notice for an invalid file that blocks its role name."""
        return f"The role in {self.path} cannot be used: {self.problem}"


class RoleCatalog:
    """The effective roles. `invalid_roles` maps each normalized name that an invalid file blocks to that file."""

    def __init__(
        self,
        roles: Sequence[Role] = BUILT_IN_ROLES,
        load_results: Sequence[RoleLoadResult] = (),
        invalid_roles: Mapping[str, RoleLoadResult] = {},
    ) -> None:
        self.load_results = list(load_results)
        """One result for each role file, by descending precedence."""
        self._roles = {normalize_name(role.name): role for role in roles}
        self._invalid_roles = invalid_roles

    def __iter__(self) -> Iterator[Role]:
        return iter(self._roles.values())

    def __len__(self) -> int:
        return len(self._roles)

    def add_roles(self, roles: Sequence[Role]) -> None:
        """Add `roles`, each of which replaces any role of the same name."""
        self._roles.update((normalize_name(role.name), role) for role in roles)

    def get_role(self, name: str) -> Role:
        """Look up a role, ignoring case and separators. Raises `Refused` with the closest matches if there is none."""
        key = normalize_name(name)
        if key in self._roles:
            return self._roles[key]
        if key in self._invalid_roles:
            result = self._invalid_roles[key]
            raise Refused(f"The role {result.name} cannot be used until {result.path} is fixed: {result.problem}")
        matches = [f"{role.name} ({truncate_to_line(role.description, 80)})" for role in self.search_roles(name)]
        raise Refused(f"There is no role {truncate_to_line(name, 80)!r}. The closest are: {'; '.join(matches)}.")

    def search_roles(self, query: str, max_count: int = 8) -> list[Role]:
        """Return the best matches for `query`, or the first roles if nothing matches.

        A match in the name scores higher than one in the description, and a rare word higher than a common one.
        """
        from difflib import get_close_matches

        query = query[:_MAX_QUERY_CHARS]
        scores = dict.fromkeys(self._roles, 0.0)
        for rank, key in enumerate(get_close_matches(normalize_name(query), scores, max_count, 0.75), start=1):
            scores[key] += 2 / rank
        descriptions = {key: role.description.casefold() for key, role in self._roles.items()}
        for stem in {word[:_STEM_CHARS] for word in re.findall(r"[^\W_]{2,}", query.casefold())}:
            matching_keys = [key for key, description in descriptions.items() if stem in key or stem in description]
            for key in matching_keys:
                weight = 3 if stem in key else 1
                scores[key] += weight / len(matching_keys) ** 0.5
        ranked_keys = sorted((key for key in scores if scores[key]), key=scores.__getitem__, reverse=True)
        return [self._roles[key] for key in (ranked_keys or list(scores))[:max_count]]

    def format_for_prompt(self) -> str:
        """List the roles within `MAX_LIST_BYTES`. With many roles, descriptions are truncated and then omitted."""
        lines = format_entries_within_limit([(role.name, role.description) for role in self], MAX_LIST_BYTES)
        if lines:
            return "\n".join(lines)
        built_in_lines = [f"- {role.name}: {role.description}" for role in self if role.source == BUILT_IN_SOURCE]
        custom_names = [role.name for role in self if role.source != BUILT_IN_SOURCE]
        labels = take_labels_within_limit(custom_names, MAX_LIST_BYTES - _LIST_OVERHEAD_BYTES)
        omitted_count = len(custom_names) - len(labels)
        if omitted_count:
            labels.append(f"and {omitted_count:,} more")
        return "\n".join([*built_in_lines, f"Also: {', '.join(labels)}.", _SEARCH_HINT])


def get_declared_roles(document: Mapping[str, Any]) -> dict[str, dict[str, object]]:
    """Return the `[agents.NAME]` tables of a config.toml, which are Codex's older way to declare roles."""
    agents = document.get("agents")
    if not isinstance(agents, dict):
        return {}
    return {
        name: table
        for name, table in agents.items()
        if isinstance(table, dict) and table.keys() & _ROLE_DECLARATION_KEYS
    }
