"""Parses role files in the formats of Codex (TOML) and Claude Code (Markdown).

Real files often deviate from both formats. A restriction that is misspelled, misplaced or unknown is applied in its
most restrictive plausible reading, with a warning.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache, reduce
from pathlib import Path
from typing import cast, get_args

from ramet.settings.file_reading import InvalidFileError, read_text, read_text_prefix, read_toml
from ramet.settings.front_matter import MAX_HEADER_CHARS, Fields, parse_front_matter, parse_lenient_fields, remove_code
from ramet.settings.permissions import MODES_BY_PROFILE, SANDBOX_MODES, SandboxMode
from ramet.settings.roles.restrictions import (
    DELEGATE_TOOLS,
    READ_ONLY,
    SHELL_TOOLS,
    UNRESTRICTED,
    RoleRestrictions,
    ToolFilter,
    deny_tools,
    format_mcp_tool_name,
    parse_allow_list,
    parse_deny_list,
    split_tool_list,
)
from ramet.settings.schema import Effort
from ramet.text.encoding import escape_unprintable, replace_lone_surrogates
from ramet.text.name_matching import find_closest_match, find_normalized_match, normalize_name

_ALIASES_BY_KEY = {
    "name": (),
    "description": (),
    "instructions": ("developer_instructions", "system_prompt", "prompt"),
    "model": (),
    "effort": ("model_reasoning_effort", "reasoning_effort"),
    "nicknames": ("nickname_candidates",),
    "max_turns": ("max_steps",),
    "tools": ("allowed_tools",),
    "disallowed_tools": ("denied_tools", "disabled_tools"),
    "sandbox_mode": ("sandbox", "default_permissions"),
    "permission_mode": (),
    "permission": ("permissions",),
    "read_only": (),
    "mcp_servers": (),
    "agents": ("features",),
    "hooks": (),
    # Keys that are ignored with a warning, and keys that are ignored silently.
    "unsupported": ("skills", "memory", "isolation", "model_provider", "approval_policy"),
    "cosmetic": ("color", "background", "initial_prompt", "version", "author", "category", "tags", "mode"),
}
_KEYS_BY_NORMALIZED_NAME = {
    normalize_name(name): key for key, aliases in _ALIASES_BY_KEY.items() for name in (key, *aliases)
}
_RESTRICTION_KEYS = (
    "tools",
    "disallowed_tools",
    "sandbox_mode",
    "permission_mode",
    "read_only",
    "mcp_servers",
    "agents",
)
_UNRESTRICTED_PERMISSION_MODES = ("default", "manual", "acceptEdits", "auto", "dontAsk", "bypassPermissions")
_PATTERNS_BY_FEATURE = {"enabled": DELEGATE_TOOLS, "multi_agent": DELEGATE_TOOLS, "shell_tool": SHELL_TOOLS}
_RESTRICTION_IN_BODY = r"\n((?:tools|disallowedTools|permissionMode|sandbox_mode) *:.*(?:\n *- .*)*)"
_NAME_LINE = r"""(?mi)^ *name *[:=] *["']?([\w. -]+)"""
_MAX_WARNING_CHARS = 500
_MAX_TEXT_PARTS = 100
_MAX_TABLE_DEPTH = 4


class ParsedRole:
    """The values of one role file, before trust and precedence are applied. Warnings are appended to `warnings`."""

    def __init__(self, fields: Fields, warnings: list[str]) -> None:
        self._warnings = warnings
        self._values_by_key: dict[str, list[object]] = {}
        for raw_key, value in fields:
            self._add_field(raw_key, value)
        self.name = self._get_text("name")
        self.description = self._get_text("description")
        self.instructions = "\n\n".join(filter(None, map(_convert_to_text, self._get_values("instructions"))))
        self.model = self._get_text("model")
        self.effort = self._parse_effort()
        self.nicknames = self._parse_nicknames()
        self.max_turns = self._parse_max_turns()
        self.hook_tables = tuple(filter(None, self._get_values("hooks")))
        self.restrictions = reduce(RoleRestrictions.__and__, self._iterate_restrictions(), UNRESTRICTED)

    def add_warning(self, warning: str) -> None:
        self._warnings.append(escape_unprintable(warning[:_MAX_WARNING_CHARS]))

    def _add_field(self, raw_key: str, value: object) -> None:
        key = _resolve_key(raw_key)
        if key is None:
            self.add_warning(f"{raw_key} is not a role key, and is ignored.")
            return
        if key == "unsupported":
            self.add_warning(f"{raw_key} has no effect in ramet.")
        elif normalize_name(raw_key) not in _KEYS_BY_NORMALIZED_NAME:
            self.add_warning(f"{raw_key} is interpreted as {key}.")
        self._values_by_key.setdefault(key, []).append(value)

    def _get_values(self, key: str) -> list[object]:
        return self._values_by_key.get(key, [])

    def _get_text(self, key: str) -> str:
        """Return the first non-empty value of `key` as text, or ""."""
        return next(filter(None, map(_convert_to_text, self._get_values(key))), "")

    def _parse_effort(self) -> Effort | None:
        raw_effort = self._get_text("effort")
        if raw_effort in ("", "inherit"):
            return None
        effort = find_normalized_match(raw_effort, get_args(Effort))
        if not effort:
            choices = ", ".join(get_args(Effort))
            self.add_warning(f"The effort {raw_effort} is not one of {choices}, so the parent's applies.")
        return cast("Effort | None", effort)

    def _parse_max_turns(self) -> int | None:
        raw_count = self._get_text("max_turns")
        if re.fullmatch(r"[1-9][0-9]{0,8}", raw_count):
            return int(raw_count)
        if raw_count:
            self.add_warning(f"maxTurns is {raw_count}, which is not a positive integer, so it is ignored.")
        return None

    def _parse_nicknames(self) -> tuple[str, ...]:
        names = (name.strip() for value in self._get_values("nicknames") for name in _split_names(value))
        return tuple(dict.fromkeys(name for name in names if re.fullmatch(r"[\w -]{1,40}", name)))

    def _iterate_restrictions(self) -> Iterator[RoleRestrictions]:
        yield from map(self._parse_sandbox_mode, self._get_values("sandbox_mode"))
        yield from map(self._parse_tools, self._get_values("tools"))
        for value in self._get_values("disallowed_tools"):
            yield parse_deny_list(_split_entries(value), self.add_warning)
        yield from map(self._parse_permission, self._get_values("permission"))
        yield from map(self._parse_permission_mode, self._get_values("permission_mode"))
        if not all(map(_is_false, self._get_values("read_only"))):
            yield READ_ONLY
        for value in self._get_values("agents"):
            yield from _parse_feature_table(value)
        for value in self._get_values("mcp_servers"):
            yield from self._parse_mcp_servers(value)

    def _fall_back_to_read_only(self, unknown_setting: str) -> RoleRestrictions:
        self.add_warning(f"ramet does not recognize {unknown_setting}, so the role is read-only.")
        return READ_ONLY

    def _parse_sandbox_mode(self, value: object) -> RoleRestrictions:
        if isinstance(value, dict):
            value = _normalize_keys(value).get("mode")
        raw_mode = _convert_to_text(value)
        mode = MODES_BY_PROFILE.get(raw_mode) or find_normalized_match(raw_mode, SANDBOX_MODES)
        if not mode:
            return self._fall_back_to_read_only(f"the sandbox {raw_mode!r}")
        if mode == "danger-full-access":
            self.add_warning("A role cannot widen the sandbox, so it gets its parent's.")
        return RoleRestrictions(sandbox_mode=cast(SandboxMode, mode))

    def _parse_tools(self, value: object) -> RoleRestrictions:
        """Parse `tools`, which is an allow list or a table of flags."""
        denied = UNRESTRICTED
        if isinstance(value, dict) and value:
            # In Codex's own [tools] table, a true flag does not deny the other tools.
            flags = {
                name: flag
                for name, flag in value.items()
                if normalize_name(name) != "websearch" and not (normalize_name(name) == "viewimage" and _is_true(flag))
            }
            denied = parse_deny_list([name for name, flag in flags.items() if not _is_true(flag)], self.add_warning)
            value = [name for name, flag in flags.items() if _is_true(flag)]
            if not value:
                return denied
        entries = _split_entries(value)
        # A server under `mcp_servers` is allowed completely, unless the list names some of its tools.
        servers = [f"mcp__{name}" for item in self._get_values("mcp_servers") for name in _list_server_names(item)]
        unlisted_servers = [server for server in servers if not any(server in entry for entry in entries)]
        has_sandbox_mode = bool(self._get_values("sandbox_mode"))
        return denied & parse_allow_list([*unlisted_servers, *entries], self.add_warning, has_sandbox_mode)

    def _parse_permission(self, value: object) -> RoleRestrictions:
        """Parse `permission`, which has `allow` and `deny` lists or a decision for each tool."""
        if value == "allow":
            return UNRESTRICTED
        if not isinstance(value, dict):
            return self._fall_back_to_read_only(f"permission {_convert_to_text(value)}")
        denied_entries = _split_entries(value.get("deny", []))
        denied_entries += [tool for tool, decision in value.items() if decision != "allow"]
        restrictions = parse_deny_list(denied_entries, self.add_warning)
        if "allow" in value:
            restrictions &= parse_allow_list(_split_entries(value["allow"]), self.add_warning)
        return restrictions

    def _parse_permission_mode(self, value: object) -> RoleRestrictions:
        mode = _convert_to_text(value)
        if find_normalized_match(mode, _UNRESTRICTED_PERMISSION_MODES):
            return UNRESTRICTED
        if normalize_name(mode) == "plan":
            return READ_ONLY
        return self._fall_back_to_read_only(f"permissionMode {mode}")

    def _parse_mcp_servers(self, value: object) -> Iterator[RoleRestrictions]:
        """A list names the only servers that are allowed. A table, as in Codex, adjusts the servers that it names."""
        if not isinstance(value, dict) or not value:
            allowed_patterns = tuple(map(format_mcp_tool_name, _list_server_names(value)))
            yield RoleRestrictions((ToolFilter("mcp__*", allowed_patterns),))
        for table in _wrap_in_list(value):
            if isinstance(table, dict):
                for server_name, server in table.items():
                    yield from self._parse_mcp_server(server_name, server)

    def _parse_mcp_server(self, server_name: str, server: object) -> Iterator[RoleRestrictions]:
        settings = _normalize_keys(server) if isinstance(server, dict) else {"enabled": server}
        if settings.keys() & {"command", "url"}:
            self.add_warning(f"A role starts no server. It has {server_name} only if your settings define that.")
        if not _is_true(settings.get("enabled", True)) or not _is_false(settings.get("disabled", False)):
            yield deny_tools(format_mcp_tool_name(server_name))
        for key, value in settings.items():
            patterns = tuple(format_mcp_tool_name(server_name, tool) for tool in _split_entries(value))
            match find_closest_match(key, ("enabled_tools", "disabled_tools"), 0.85):
                case "enabled_tools":
                    yield RoleRestrictions((ToolFilter(format_mcp_tool_name(server_name), patterns),))
                case "disabled_tools":
                    yield deny_tools(*patterns)


def read_role_fields(path: Path, warnings: list[str]) -> Fields:
    """Return the fields of a TOML or Markdown role file. The body of a Markdown file is its `instructions`."""
    if path.suffix.lower() == ".toml":
        document = read_toml(path)
        return [*document.items(), *_find_restrictions_in_tables(document, warnings)]
    try:
        fields, body = parse_front_matter(read_text(path), lambda raw_key: _resolve_key(raw_key) is not None)
    except ValueError as error:
        raise InvalidFileError(path, str(error)) from None
    return [*fields, *_find_restrictions_in_body(body, fields, warnings), ("instructions", body)]


def guess_role_name(path: Path) -> str | None:
    """Return the `name` in a file that cannot be parsed, if a line has the form of that field."""
    try:
        match = re.search(_NAME_LINE, read_text_prefix(path, MAX_HEADER_CHARS))
    except InvalidFileError:
        return None
    return match[1].strip() if match else None


@lru_cache(1024)
def _resolve_key(raw_key: str) -> str | None:
    """Return the canonical key, or None if `raw_key` is unknown. Restriction keys are also matched approximately."""
    exact_key = _KEYS_BY_NORMALIZED_NAME.get(normalize_name(raw_key))
    if exact_key:
        return exact_key
    restriction_names = [name for name, key in _KEYS_BY_NORMALIZED_NAME.items() if key in _RESTRICTION_KEYS]
    closest_name = find_closest_match(raw_key, restriction_names, 0.8)
    return _KEYS_BY_NORMALIZED_NAME[closest_name] if closest_name else None


def _find_restrictions_in_body(body: str, header_fields: Fields, warnings: list[str]) -> Iterator[tuple[str, object]]:
    """Yield the restrictions that an extra or missing `---` line has left outside the front matter."""
    text = f"\n{body}"
    if not re.search(_RESTRICTION_IN_BODY, text):  # Most bodies have no match, and need no `remove_code`.
        return
    header_keys = {_resolve_key(raw_key) for raw_key, _ in header_fields}
    for field_text in re.findall(_RESTRICTION_IN_BODY, remove_code(text)):
        raw_key = field_text.partition(":")[0]
        if _resolve_key(raw_key) not in header_keys:
            warnings.append(f"{raw_key} is outside the front matter, but is still applied.")
            yield from parse_lenient_fields(field_text, raw_key.strip().__eq__)


def _find_restrictions_in_tables(
    table: Mapping[str, object], warnings: list[str], depth: int = 0
) -> Iterator[tuple[str, object]]:
    """Yield the restrictions that were appended to a TOML file, and so became part of its last table."""
    for raw_key, value in table.items():
        is_restriction = normalize_name(raw_key) in ("sandboxmode", "disallowedtools", "tools")
        if depth and is_restriction and not isinstance(value, dict):
            warnings.append(f"{escape_unprintable(raw_key)} belongs above the first table, but is still applied.")
            yield raw_key, value
        for child in _wrap_in_list(value):
            if isinstance(child, dict) and depth < _MAX_TABLE_DEPTH:
                yield from _find_restrictions_in_tables(child, warnings, depth + 1)


def _parse_feature_table(value: object) -> Iterator[RoleRestrictions]:
    """Yield the restrictions in Codex's `[agents]` or `[features]` table."""
    table = _normalize_keys(value) if isinstance(value, dict) else {"enabled": value}
    for name, flag in table.items():
        if isinstance(flag, dict) or _is_true(flag):
            continue
        feature = find_closest_match(name, _PATTERNS_BY_FEATURE, 0.92)
        if feature:
            yield deny_tools(_PATTERNS_BY_FEATURE[feature])
    if _is_false(table.get("maxdepth")):
        yield deny_tools(DELEGATE_TOOLS)


def _normalize_keys(table: dict[str, object]) -> dict[str, object]:
    return {normalize_name(key): value for key, value in table.items()}


def _wrap_in_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _convert_to_text(value: object) -> str:
    """Return a scalar as text, or the strings in a list or a table as lines."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        value = "\n".join(part for part in value[:_MAX_TEXT_PARTS] if isinstance(part, str))
    return "" if value is None else replace_lone_surrogates(str(value)).strip()


def _split_names(value: object) -> list[str]:
    if isinstance(value, list):
        return [item for item in value if isinstance(item, str)]
    return value.split(",") if isinstance(value, str) else []


def _split_entries(value: object) -> list[str]:
    """Return the tool list entries in a string, in the items of a list, or in the keys of a table."""
    items = value if isinstance(value, list | dict) else [value]
    texts = []
    for item in items:
        if isinstance(item, str):
            texts.append(item)
        elif isinstance(item, dict):  # YAML parses the list item `Bash(git log: *)` as a mapping.
            texts.append(" ".join(item))
    return split_tool_list("\n".join(dict.fromkeys(texts)))


def _list_server_names(value: object) -> list[str]:
    """Return the names in an `mcp_servers` list, whose items are names or inline definitions."""
    return [] if isinstance(value, dict) else _split_entries(value)


def _is_true(value: object) -> bool:
    return normalize_name(_convert_to_text(value)) in ("true", "yes", "on", "1")


def _is_false(value: object) -> bool:
    return normalize_name(_convert_to_text(value)) in ("false", "no", "off", "0")
