"""`ramet roles`: lists each role file, with the role that it defines or the reason why it is inactive."""

from collections.abc import Iterator
from pathlib import Path

import click

from ramet.cli import console, options
from ramet.settings.config import load_config
from ramet.settings.roles.catalog import BUILT_IN_SOURCE, Role, RoleLoadResult
from ramet.text.truncation import truncate_to_line

_MAX_DESCRIPTION_CHARS = 110


@click.command("roles")
@options.directory_option
@options.json_option
def show_roles(directory: Path, as_json: bool) -> None:
    """List all roles, and the role files that were not loaded."""
    config = load_config(directory)
    results = list(config.roles.load_results)
    for role in config.roles:
        if role.source == BUILT_IN_SOURCE:
            results.append(RoleLoadResult(BUILT_IN_SOURCE, role.name, role))
    if as_json:
        console.print_json([_build_role_record(result) for result in results])
    else:
        console.print_lines(line for result in results for line in _format_load_result(result))
    reported_errors = {result.error_message for result in results}
    for notice in config.notices:
        if notice not in reported_errors:
            console.print_warning(notice)


def _build_role_record(result: RoleLoadResult) -> dict[str, object]:
    record: dict[str, object] = {
        "name": result.name,
        "source": result.path,
        "problem": result.problem,
        "warnings": result.warnings,
    }
    role = result.role
    if role:
        record |= {
            "description": role.description,
            "model": role.model,
            "effort": role.effort,
            "max_turns": role.max_turns,
            "sandbox_mode": role.sandbox_mode,
            "read_only_shell": role.read_only_shell,
            "rules": role.expand_tool_filters(),
            "nicknames": role.nicknames,
        }
    record["in_force"] = role is not None
    return record


def _format_load_result(result: RoleLoadResult) -> Iterator[str]:
    yield f"{result.name}  ({result.path})"
    if result.role:
        yield f"    {truncate_to_line(result.role.description, _MAX_DESCRIPTION_CHARS)}"
        yield from (f"    {line}" for line in _format_restrictions(result.role))
    else:
        yield f"    not active: {result.problem}"
    yield from (f"    note: {warning}" for warning in result.warnings)


def _format_restrictions(role: Role) -> Iterator[str]:
    settings = {"model": role.model, "effort": role.effort, "sandbox": role.sandbox_mode, "maxTurns": role.max_turns}
    yield from (f"{name}: {value}" for name, value in settings.items() if value)
    if role.read_only_shell and role.sandbox_mode != "read-only":
        yield "commands: read-only"
    tool_filters = role.expand_tool_filters()
    denied_patterns = [tool_filter.among for tool_filter in tool_filters if not tool_filter.only]
    if denied_patterns:
        yield f"without: {', '.join(denied_patterns)}"
    for tool_filter in tool_filters:
        if tool_filter.only:
            label = "tools" if tool_filter.among == "*" else tool_filter.among
            yield f"{label}: only {', '.join(tool_filter.only)}"
