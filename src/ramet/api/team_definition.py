"""Converts a program's `Role` objects to the forms that the runtime uses."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from ramet.api.lifecycle import OpenOptions
from ramet.api.methods.base import check_argument
from ramet.api.role import Role
from ramet.errors import SettingsError
from ramet.settings.front_matter import get_first_line
from ramet.settings.roles import catalog
from ramet.settings.roles.program import ProgramRoles
from ramet.settings.roles.program_tools import parse_tool_names
from ramet.text.encoding import replace_lone_surrogates
from ramet.text.name_matching import normalize_name
from ramet.tools.python.function_tool import get_tool_name


def apply_roles(options: OpenOptions, root: Role | None, added_roles: Sequence[Role]) -> OpenOptions:
    """Return `options` with the roles, their functions, and the model of `root`. Raises `SettingsError`."""
    check_argument(isinstance(root, Role | None), "root", "a Role")
    is_role_list = isinstance(added_roles, list | tuple) and all(isinstance(role, Role) for role in added_roles)
    check_argument(is_role_list, "roles", "a list of Role objects")
    check_argument(not (root and added_roles), "roles", "empty if root is given: list them as children of a role")
    check_argument(not (root and options.functions), "tools", "empty if root is given: list them in a role")
    roles: dict[str, Role] = {}
    _collect_roles([root] if root else added_roles, roles)
    # A `Provider` object serves the models of all roles, so that a scripted model can test any team.
    model_prefix = "".join(f"{name}:" for name in options.providers)
    by_name = {key: _convert_role(role, model_prefix) for key, role in roles.items()}
    program_roles = ProgramRoles(
        by_name=by_name,
        root=by_name[normalize_name(root.name)] if root else None,
        added_roles=tuple(by_name[normalize_name(role.name)] for role in added_roles),
    )
    overrides = dict(options.overrides)
    if root and root.model:
        overrides["model"] = model_prefix + root.model
    if root and root.reasoning_effort:
        overrides["reasoning_effort"] = root.reasoning_effort
    role_functions = _list_additional_functions(roles.values(), options.functions)
    return replace(options, program_roles=program_roles, role_functions=role_functions, overrides=overrides)


def _collect_roles(roles: Iterable[Role], roles_by_name: dict[str, Role]) -> None:
    """Add `roles` and their descendants. A role may have several parents, or be its own descendant."""
    for role in roles:
        key = normalize_name(role.name)
        if key not in roles_by_name:
            roles_by_name[key] = role
            _collect_roles(role.children, roles_by_name)
        elif roles_by_name[key] != role:
            raise SettingsError(f"Two different roles are named {role.name}.")


def _convert_role(role: Role, model_prefix: str) -> catalog.Role:
    try:
        access = parse_tool_names([name for name in role.tools if isinstance(name, str)], bool(role.children))
    except ValueError as error:
        raise SettingsError(f"Role {role.name!r}: {error}") from None
    grants = catalog.RoleGrants(
        tool_filter=access.tool_filter,
        function_names=tuple(dict.fromkeys(map(get_tool_name, _list_functions(role)))),
        child_names=tuple(dict.fromkeys(child.name for child in role.children)),
        has_workspace=access.has_workspace,
        has_coding_prompt=role.coding_prompt,
        has_project_instructions=role.project_instructions,
    )
    return catalog.Role(
        name=role.name,
        description=replace_lone_surrogates(role.description or get_first_line(role.instructions) or role.name),
        instructions=replace_lone_surrogates(role.instructions.strip()),
        model=role.model and model_prefix + role.model,
        is_model_trusted=True,
        effort=role.reasoning_effort,
        sandbox_mode=role.sandbox_mode,
        read_only_shell=access.read_only_shell,
        source="Python",
        grants=grants,
    )


def _list_functions(role: Role) -> list[Callable[..., Any]]:
    return [function for function in role.tools if not isinstance(function, str)]


def _list_additional_functions(
    roles: Iterable[Role], team_functions: Sequence[Callable[..., Any]]
) -> list[Callable[..., Any]]:
    """Return each function of `roles` once, except those in `team_functions`."""
    functions_by_name = {get_tool_name(function): function for function in team_functions}
    for role in roles:
        for function in _list_functions(role):
            name = get_tool_name(function)
            if functions_by_name.setdefault(name, function) != function:
                raise SettingsError(f"Two tools are named {name}. Rename one with tool(function, name=...).")
    return [function for function in functions_by_name.values() if function not in team_functions]
