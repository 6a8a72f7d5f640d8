"""`ramet doctor`: the effective configuration of a directory, and the source of each value."""

import asyncio
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import click
import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ramet.cli import console, exit_codes, options
from ramet.cli.setting_display import format_redacted_value, redact_text
from ramet.errors import RametError
from ramet.providers.live_check import request_tool_call
from ramet.providers.presets import BASE_URL_VARIABLES, LOCAL_PROVIDER, build_profile
from ramet.providers.router import ModelRouter
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.config import Config, load_config
from ramet.settings.mcp_servers import McpServerSettings
from ramet.settings.roles.catalog import BUILT_IN_SOURCE, Role
from ramet.settings.schema import Settings
from ramet.settings.search_paths import SearchPaths
from ramet.settings.validation import format_key, iterate_leaves
from ramet.system.paths import path_exists
from ramet.text.encoding import escape_unprintable
from ramet.text.formatting import join_names

_MAX_LISTED_NAMES = 8


class _Finding(Struct):
    """One line of output. The field names are the keys of the JSON output."""

    topic: str
    value: str
    source: str = ""
    ok: bool = True


@click.command("doctor")
@options.add_settings_options
@options.json_option
@click.option("--live", "is_live", is_flag=True, help="Also send the model one small request for a tool call.")
def run_diagnostics(directory: Path, as_json: bool, is_live: bool, **settings_options: Any) -> int:
    """Show the effective model, sandbox, roles, servers and settings.

    No MCP server is started, and only --live sends a model request. The exit code is 1 if a problem is found.
    """
    findings = [
        replace(finding, value=redact_text(finding.value), source=redact_text(finding.source))
        for finding in _run_checks(directory, options.build_overrides(**settings_options), is_live=is_live)
    ]
    is_ok = all(finding.ok for finding in findings)
    if as_json:
        console.print_json({"ok": is_ok, "findings": findings})
    else:
        console.print_lines(_format_finding(finding) for finding in findings)
    return exit_codes.SUCCESS if is_ok else exit_codes.FAILURE


def _format_finding(finding: _Finding) -> str:
    problem_label = "" if finding.ok else "PROBLEM: "
    source_label = f"  [{finding.source}]" if finding.source else ""
    return f"{finding.topic:<11}{problem_label}{finding.value}{source_label}"


def _run_checks(directory: Path, overrides: Mapping[str, object], *, is_live: bool) -> Iterator[_Finding]:
    """Run every check. An error in one becomes a finding, and does not prevent the others."""
    try:
        config = load_config(directory, overrides)
    except RametError as error:
        yield _Finding("settings", str(error), ok=False)
        yield _Finding("note", "The remaining checks use the default settings.")
        is_live = False  # The default settings can select a provider that the user did not choose.
        config = Config(Settings(), {}, SearchPaths(directory, os.environ))
    checks: dict[str, Callable[[Config], Iterator[_Finding]]] = {
        "home": _check_installation,
        "model": partial(_check_model, is_live=is_live),
        "sandbox": _check_sandbox,
        "role": _check_roles_and_skills,
        "server": _check_mcp_servers,
        "rule": _list_rules,
        "hook": _list_hooks,
        "setting": _list_explicit_settings,
    }
    for topic, run_check in checks.items():
        try:
            yield from run_check(config)
        except (RametError, OSError) as error:
            yield _Finding(topic, str(error), ok=False)
    reported_errors = {result.error_message for result in config.roles.load_results}
    yield from (_Finding("note", notice) for notice in config.notices if notice not in reported_errors)


def _check_installation(config: Config) -> Iterator[_Finding]:
    from importlib.metadata import version  # Slow to import, and `ramet --help` loads this module.

    yield _Finding("ramet", f"{version('ramet')}, on Python {sys.version.split()[0]}")
    existing_ancestor = next(path for path in (config.home, *config.home.parents) if path_exists(path))
    is_writable = existing_ancestor.is_dir() and os.access(existing_ancestor, os.W_OK)
    source = "RAMET_HOME" if config.environ.get("RAMET_HOME") else "default"
    yield _Finding("home", str(config.home) if is_writable else f"{config.home} is not writable", source, is_writable)
    yield _Finding("project", f"{config.project_root}, {'trusted' if config.is_trusted else 'not trusted'}")


def _check_model(config: Config, *, is_live: bool) -> Iterator[_Finding]:
    router = ModelRouter(config.settings, config.home, config.environ)
    model, _ = router.resolve_default_model()
    yield _Finding("model", model, config.sources.get("model", "selected by the available API keys"))
    router.validate_model(model)
    provider = model.partition(":")[0]
    if provider != LOCAL_PROVIDER:
        profile = build_profile(provider, config.settings.providers)
        endpoint = router.get_endpoint(provider)
        endpoint_description = f"{endpoint.url} over the {profile.wire} API"
        yield _Finding("endpoint", endpoint_description, _get_base_url_source(config, provider))
        yield _Finding("key", "set" if endpoint.env_key else "not required", endpoint.env_key)
    if is_live:
        usage = asyncio.run(request_tool_call(router, model, config.settings.reasoning_effort)).usage
        yield _Finding("live", f"the model called a tool, using {usage.total_tokens} tokens")


def _get_base_url_source(config: Config, provider: str) -> str:
    settings_source = config.sources.get(format_key(("providers", provider, "base_url")))
    if settings_source:
        return settings_source
    variable = BASE_URL_VARIABLES.get(provider)
    return variable if variable and config.environ.get(variable, "").strip() else "default"


def _check_sandbox(config: Config) -> Iterator[_Finding]:
    settings = config.settings
    is_confined = settings.sandbox_mode != "danger-full-access"
    network_label = ", no network" if is_confined and not settings.network_access else ""
    if is_confined and settings.allowed_domains:
        network_label = f", network only to {', '.join(settings.allowed_domains)}"
    yield _Finding("sandbox", settings.sandbox_mode + network_label, config.sources.get("sandbox_mode", "default"))
    if is_confined:
        backend_name, limitations = asyncio.run(_probe_sandbox_backend(config))
        yield _Finding("back end", backend_name, config.sources.get("sandbox_backend", "selected automatically"))
        yield from (_Finding("limit", limitation) for limitation in limitations)


async def _probe_sandbox_backend(config: Config) -> tuple[str, list[str]]:
    """Return the name of the backend and its limitations."""
    sandbox = Sandbox(SandboxConfig.from_config(config, config.home / "shared"))
    try:
        policy = sandbox.build_policy(config.directory, config.settings.permissions)
        return await sandbox.get_backend_name(), await sandbox.list_limitations(policy)
    finally:
        await sandbox.close()


def _check_roles_and_skills(config: Config) -> Iterator[_Finding]:
    yield from _group_by_directory("roles", ((_get_role_directory(role), role.name) for role in config.roles))
    for result in config.roles.load_results:
        if result.role is None:
            yield _Finding("role", f"{result.name} is not active: {result.problem}", result.path, result.is_overridden)
    yield from _group_by_directory("skills", ((str(skill.search_directory), skill.name) for skill in config.skills))
    config.load_instructions()  # Adds any warnings to `config.notices`.


def _get_role_directory(role: Role) -> str:
    return role.source if role.source == BUILT_IN_SOURCE else str(Path(role.source).parent)


def _group_by_directory(topic: str, entries: Iterable[tuple[str, str]]) -> Iterator[_Finding]:
    """Yield one finding per directory, from `(directory, name)` pairs."""
    names_by_directory: dict[str, list[str]] = {}
    for directory, name in entries:
        names_by_directory.setdefault(directory, []).append(name)
    for directory, names in names_by_directory.items():
        yield _Finding(topic, join_names(names, _MAX_LISTED_NAMES), directory)


def _check_mcp_servers(config: Config) -> Iterator[_Finding]:
    for name, server in config.settings.mcp_servers.items():
        field_name = "url" if server.url else "command"
        source = config.sources.get(format_key(("mcp_servers", name, field_name)), "")
        if server.enabled:
            location = format_redacted_value((field_name,), server.url or server.command or "")
            problem = _find_server_problem(config, server)
            yield _Finding("server", f"{name}: {location}{problem}", source, ok=not problem)
        else:
            yield _Finding("server", f"{name}: disabled", source)


def _find_server_problem(config: Config, server: McpServerSettings) -> str:
    """Return a clause to append to the server's URL or command, or "" if there is no problem."""
    if server.url:
        is_token_missing = server.bearer_token_env_var and not config.environ.get(server.bearer_token_env_var)
        return "; the variable named by bearer_token_env_var is not set" if is_token_missing else ""
    command = server.command or ""
    program = config.directory / (server.cwd or "") / command if "/" in command else command
    search_path = server.env.get("PATH", config.environ.get("PATH"))
    return "" if shutil.which(program, path=search_path) else ", which was not found"


def _list_rules(config: Config) -> Iterator[_Finding]:
    for rule in config.rules.rules:
        yield _Finding("rule", f"{rule.decision} {rule.text}", rule.source)


def _list_hooks(config: Config) -> Iterator[_Finding]:
    if not config.has_hooks:
        return
    from ramet.hooks.catalog import HookCatalog, format_unused_hook

    catalog = HookCatalog(config)
    for hook in catalog.fingerprints:
        status = " is ignored until you run `ramet trust`." if hook in catalog.untrusted_hooks else ""
        yield _Finding("hook", escape_unprintable(hook.format_definition()) + status, str(hook.source))
    for entry in catalog.unused_hooks:
        yield _Finding("hook", escape_unprintable(format_unused_hook(entry)), str(entry.source), not entry.is_invalid)


def _list_explicit_settings(config: Config) -> Iterator[_Finding]:
    for key, value in iterate_leaves(msgspec.to_builtins(config.settings)):
        source = config.sources.get(format_key(key))
        if source:
            yield _Finding("setting", f"{format_key(key)} = {format_redacted_value(key, value)}", source)
