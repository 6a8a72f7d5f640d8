"""Maps the settings keys of Codex and Claude Code to ramet's keys."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from ramet.settings.permissions import MODES_BY_PROFILE
from ramet.text.name_matching import normalize_name

SettingKey = tuple[str, ...]
"""The path of a setting through nested tables, such as `("agents", "max_depth")`."""

UNSUPPORTED_CODEX_KEYS = (
    "profiles",
    "projects",
    "features",
    "sandbox_workspace_write.exclude_slash_tmp",
    "sandbox_workspace_write.exclude_tmpdir_env_var",
    "approvals_reviewer",
    "agents.job_max_runtime_seconds",
)
"""Valid Codex keys that resemble or contain a limit or a sandbox setting, and must not be reported as typos."""


class _KeyAlias(NamedTuple):
    """In both patterns, `*` stands for a table name that the user chooses."""

    pattern: list[str]
    replacement: list[str]
    convert_value: Callable[[object], object] | None

    def is_prefix_of(self, normalized_key: list[str]) -> bool:
        if len(self.pattern) > len(normalized_key):
            return False
        return all(expected in ("*", part) for expected, part in zip(self.pattern, normalized_key, strict=False))


def _define_alias(alias: str, key: str, convert_value: Callable[[object], object] | None = None) -> _KeyAlias:
    return _KeyAlias(normalize_name(alias).split("."), key.split("."), convert_value)


def _add_root_to_count(child_count: object) -> int:
    return msgspec.convert(child_count, int, strict=False) + 1


def _convert_milliseconds(milliseconds: object) -> float:
    return msgspec.convert(milliseconds, float, strict=False) / 1000


def _convert_timeout(timeout: object) -> float:
    """Return seconds. Claude Code uses milliseconds and other hosts use seconds; a value below 1000 means seconds."""
    seconds = _convert_milliseconds(timeout)
    return seconds if seconds >= 1 else round(seconds * 1000, 3)


def _negate_flag(flag: object) -> bool:
    return not msgspec.convert(flag, bool, strict=False)


def _convert_enabled_to_max_depth(is_enabled: object) -> int | None:
    return 0 if _negate_flag(is_enabled) else None


def _convert_permission_profile(name: object) -> str:
    """A custom profile can have restrictions that ramet cannot express, so it is an error."""
    if str(name) not in MODES_BY_PROFILE:
        names = ", ".join(MODES_BY_PROFILE)
        raise msgspec.ValidationError(f"ramet enforces only {names}. Use sandbox_mode, writable_roots and deny_read")
    return MODES_BY_PROFILE[str(name)]


_V2_TABLE = "features.multi_agent_v2"
_ALIASES = (
    _define_alias("agents.max_threads", "agents.max_concurrent", _add_root_to_count),
    _define_alias("agents.max_concurrent_threads_per_session", "agents.max_concurrent", _add_root_to_count),
    _define_alias("agents.enabled", "agents.max_depth", _convert_enabled_to_max_depth),
    _define_alias("features.multi_agent", "agents.max_depth", _convert_enabled_to_max_depth),
    _define_alias("mcp_servers.*.timeout", "mcp_servers.*.tool_timeout_sec", _convert_timeout),
    _define_alias("mcp_servers.*.startup_timeout_ms", "mcp_servers.*.startup_timeout_sec", _convert_milliseconds),
    _define_alias("mcp_servers.*.disabled", "mcp_servers.*.enabled", _negate_flag),
    _define_alias("mcp_servers.*.headers", "mcp_servers.*.http_headers"),
    _define_alias("model_reasoning_effort", "reasoning_effort"),
    _define_alias("model_context_window", "context_window"),
    _define_alias("compact_prompt", "prompts.compact"),
    _define_alias("sandbox_workspace_write.writable_roots", "writable_roots"),
    _define_alias("sandbox_workspace_write.network_access", "network_access"),
    _define_alias("sandbox.mode", "sandbox_mode"),
    _define_alias("default_permissions", "sandbox_mode", _convert_permission_profile),
    _define_alias("model_providers.*.wire_api", "providers.*.wire"),
    _define_alias("model_providers.*.http_headers", "providers.*.headers"),
    _define_alias("model_providers.*.env_http_headers", "providers.*.env_headers"),
    _define_alias("model_providers.*.request_max_retries", "providers.*.max_retries"),
    _define_alias("model_providers.*.stream_idle_timeout_ms", "providers.*.idle_timeout_ms"),
    _define_alias("model_providers.*", "providers.*"),
    _define_alias("providers.*.wire_api", "providers.*.wire"),
    _define_alias(f"{_V2_TABLE}.max_concurrent_threads_per_session", "agents.max_concurrent"),
    _define_alias(f"{_V2_TABLE}.min_wait_timeout_ms", "agents.min_wait_timeout_ms"),
    _define_alias(f"{_V2_TABLE}.default_wait_timeout_ms", "agents.default_wait_timeout_ms"),
    _define_alias(f"{_V2_TABLE}.max_wait_timeout_ms", "agents.max_wait_timeout_ms"),
    _define_alias(f"{_V2_TABLE}.root_agent_usage_hint_text", "prompts.root"),
    _define_alias(f"{_V2_TABLE}.subagent_usage_hint_text", "prompts.subagent"),
)
"""The first alias that matches applies."""


def apply_codex_provider_defaults(document: dict[str, Any]) -> None:
    """Give each `[model_providers.NAME]` table Codex's default wire format, and remove its display name."""
    providers = document.get("model_providers")
    if not isinstance(providers, dict):
        return
    for table in providers.values():
        if isinstance(table, dict):
            table.setdefault("wire_api", table.pop("wire", "responses"))
            table.pop("name", None)


def translate_setting(key: SettingKey, value: object) -> tuple[SettingKey, object]:
    """Return ramet's key and value for a setting. The value is None if the setting has no effect.

    Raises `msgspec.ValidationError` if the value cannot be converted.
    """
    normalized_key = [normalize_name(part) for part in key]
    if normalized_key == ["sandbox"]:
        return ("sandbox_mode",), value
    if normalized_key == ["approvalpolicy"] and value == "on-failure":
        return key, "on-request"
    for alias in _ALIASES:
        if alias.is_prefix_of(normalized_key):
            prefix = [key[1] if part == "*" else part for part in alias.replacement]
            if alias.convert_value:
                value = alias.convert_value(value)
            return (*prefix, *key[len(alias.pattern) :]), value
    return key, value
