"""Validates settings against the schema key by key, so that every error names its source and its key."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Struct

from ramet.errors import SettingsError
from ramet.settings.key_aliases import UNSUPPORTED_CODEX_KEYS, SettingKey, translate_setting
from ramet.settings.schema import AgentSettings, Settings
from ramet.text.encoding import escape_unprintable
from ramet.text.name_matching import find_closest_match, find_normalized_match, normalize_name

COMMAND_LINE = "command line"
"""The default source name of overrides."""
MAX_NESTING_DEPTH = 32

_SANDBOX_KEYS = (
    "sandbox_mode",
    "sandbox_backend",
    "writable_roots",
    "network_access",
    "allowed_domains",
    "approval_policy",
)
_LIMIT_KEYS = tuple(name for name in AgentSettings.__struct_fields__ if name.startswith(("max_", "budget_")))
_SECRECY_KEYS = ("deny_read", "shell_environment_policy", "inherit", "exclude", "include_only", "filters")
_SAFETY_KEYS = (*_SANDBOX_KEYS, *_SECRECY_KEYS, *_LIMIT_KEYS, "enabled", "enabled_tools", "disabled_tools")
"""Ignoring one of these keys could be harmful, so a typo in its name is an error and not a notice."""
_MODIFIER_KEY_TYPES: dict[str, Any] = {"model_provider": str, "add_dirs": tuple[str, ...]}
"""Top-level keys that modify another setting and are not fields of `Settings`."""
_SCALAR_TYPE_NAMES = {bool: "true or false", int: "an integer", float: "a number", str: "a string"}


class SettingsSource:
    """The validated values of one file, or of the overrides, by canonical key."""

    def __init__(self, name: str, add_notice: Callable[[str], None], *, is_override: bool = False) -> None:
        self.name = name
        self.is_override = is_override
        self.values: dict[SettingKey, object] = {}
        self._add_notice = add_notice

    def add_value(self, raw_key: SettingKey, value: object) -> None:
        """Validate and add a value or a table of values. None is ignored. Raises `SettingsError`."""
        if isinstance(value, Struct):
            value = msgspec.to_builtins(value)
        if len(raw_key) > MAX_NESTING_DEPTH:
            raise self._build_error(f"{raw_key[0]} is nested too deeply.")
        if isinstance(value, Mapping):
            if len(raw_key) == 2 and normalize_name(raw_key[0]) == "providers":
                self.values["providers", raw_key[1]] = {}  # An empty table still declares its provider.
            for name, child in value.items():
                self.add_value((*raw_key, str(name)), child)
        elif value is not None:
            try:
                key, value = translate_setting(raw_key, value)
            except (msgspec.ValidationError, UnicodeError) as error:
                message = f"{format_key(raw_key)} cannot be {_format_invalid_value(raw_key, value)}: {error}."
                raise self._build_error(message) from None
            if value is not None:
                self._set_value(raw_key, key, value)

    def _set_value(self, raw_key: SettingKey, key: SettingKey, value: object) -> None:
        resolved = self._resolve_key(raw_key, key)
        if resolved is None:
            return
        key, value_type = resolved
        try:
            value = _convert_value(value, value_type)
        except ValueError:
            actual = _format_invalid_value(raw_key, value)
            raise self._build_error(
                f"{format_key(raw_key)} must be {_format_type(value_type)}, not {actual}."
            ) from None
        if self.values.setdefault(key, value) != value:
            raise self._build_error(f"{format_key(raw_key)} sets {format_key(key)} a second time. Remove one of them.")

    def _resolve_key(self, raw_key: SettingKey, key: SettingKey) -> tuple[SettingKey, Any] | None:
        """Return the canonical spelling of `key` and its type. Report an unknown key and return None."""
        current_type: Any = Settings
        for depth, name in enumerate(key):
            field_types = get_field_types(current_type)
            if depth == 0:
                field_types = field_types | _MODIFIER_KEY_TYPES
            if field_types:
                field_name = name if name in field_types else find_normalized_match(name, field_types)
                if not field_name:
                    self._report_unknown_key(raw_key, key, depth, field_types)
                    return None
                key = (*key[:depth], field_name, *key[depth + 1 :])
                current_type = field_types[field_name]
            elif get_entry_type(current_type) is not None:
                current_type = get_entry_type(current_type)
            else:
                raise self._build_error(f"{format_key(key[:depth])} must be {_format_type(current_type)}, not a table.")
        return key, current_type

    def _report_unknown_key(
        self, raw_key: SettingKey, key: SettingKey, depth: int, sibling_fields: Mapping[str, object]
    ) -> None:
        """Add a notice that `key[depth]` is unknown. Raise if it is an override or resembles a safety setting."""
        dotted_key = format_key(raw_key)
        is_codex_key = any(f"{dotted_key}.".startswith(f"{name}.") for name in UNSUPPORTED_CODEX_KEYS)
        if is_codex_key and not self.is_override:
            self._add_notice(f"{self.name}: {format_key(raw_key[:2])} has no effect in ramet.")
            return
        suggested_key = None if is_codex_key else _suggest_key(key, depth, sibling_fields)
        hint = self._format_hint(key, suggested_key)
        if self.is_override or (suggested_key and suggested_key[-1] in _SAFETY_KEYS):
            raise self._build_error(f"{dotted_key} is not a setting.{hint}")
        if key[:depth] in ((), ("agents",)) and re.match("max|budget|sandbox", normalize_name(key[depth])):
            valid_keys = ", ".join([*_SANDBOX_KEYS, *(f"agents.{name}" for name in _LIMIT_KEYS)])
            raise self._build_error(f"{dotted_key} is not a setting. The sandbox and limit settings are {valid_keys}.")
        # Naming only the unknown prefix gives one notice for a whole unknown table.
        unknown_prefix = raw_key[: max(1, len(raw_key) - len(key) + depth + 1)]
        self._add_notice(f"{self.name}: {format_key(unknown_prefix)} is not a setting, and is ignored.{hint}")

    def _format_hint(self, key: SettingKey, suggested_key: SettingKey | None) -> str:
        if suggested_key == key[-1:] and not self.is_override:
            return f" Move {format_key(suggested_key)} above the first [table]."
        if normalize_name(key[-1]) == "apikey":
            return " Put the key in an environment variable, and its name in the provider's env_key."
        return f" Did you mean {format_key(suggested_key)}?" if suggested_key else ""

    def _build_error(self, message: str) -> SettingsError:
        return SettingsError(escape_unprintable(f"{self.name}: {message}"))


def build_settings(values: Mapping[SettingKey, object], source_names: Mapping[SettingKey, str]) -> Settings:
    """Build `Settings` from validated values. Raises `SettingsError` for a constraint on a whole table."""
    settings: Settings = _build_table(Settings, (), values, source_names)
    return settings


def format_key(key: SettingKey) -> str:
    """Return `key` as a dotted TOML key."""
    return ".".join(part if re.fullmatch(r"[\w-]+", part) else f'"{part}"' for part in key)


def parse_key(text: str) -> SettingKey:
    """Split a dotted key whose parts can be quoted. This is the inverse of `format_key`."""
    matches = re.findall(r""""([^"]*)"|'([^']*)'|([^.\s][^.]*)""", text)
    return tuple("".join(groups) for groups in matches) or (text,)


def iterate_leaves(value: object, key: SettingKey = ()) -> Iterator[tuple[SettingKey, object]]:
    """Yield the key and the value of everything in a document that is not a table."""
    if not isinstance(value, dict) or len(key) > MAX_NESTING_DEPTH:
        yield key, value
        return
    for name, child in value.items():
        yield from iterate_leaves(child, (*key, name))


@cache
def get_field_types(table_type: Any) -> dict[str, Any]:
    """Return the field types of a table with fixed keys, by name. The result is empty for any other type."""
    table_type = _unwrap_optional(table_type)
    is_struct = isinstance(table_type, type) and issubclass(table_type, Struct)
    return table_type.__annotations__ if is_struct else {}


def get_entry_type(table_type: Any) -> Any:
    """Return the value type of a table with user-defined keys, or None for any other type."""
    table_type = _unwrap_optional(table_type)
    if table_type in (Any, object):
        return table_type
    return get_args(table_type)[1] if get_origin(table_type) is dict else None


def _build_table(
    table_type: Any, prefix: SettingKey, values: Mapping[SettingKey, object], source_names: Mapping[SettingKey, str]
) -> Any:
    """Build the table or value at `prefix` from `values`, all of whose keys start with `prefix`."""
    field_types = get_field_types(table_type)
    if prefix in values and not field_types:
        return values[prefix]
    values_by_child: dict[str, dict[SettingKey, object]] = {}
    for key, value in values.items():
        if key != prefix:
            values_by_child.setdefault(key[len(prefix)], {})[key] = value
    table = {}
    for name, child_values in values_by_child.items():
        child_type = field_types.get(name) or get_entry_type(table_type)
        table[name] = _build_table(child_type, (*prefix, name), child_values, source_names)
    if not field_types:
        return table
    try:
        return _unwrap_optional(table_type)(**table)
    except (TypeError, ValueError) as error:
        sources = " and ".join(dict.fromkeys(source_names[key] for key in values))
        reason = re.sub(r"Missing required argument '(.*)'", r"it needs `\1`", str(error)).rstrip(".")
        raise SettingsError(escape_unprintable(f"{sources}: in [{format_key(prefix)}], {reason}.")) from None


def _format_type(value_type: Any) -> str:
    """Describe the values that a type accepts, for an error message."""
    value_type = _unwrap_optional(value_type)
    origin = get_origin(value_type)
    arguments = get_args(value_type)
    if origin is Literal:
        return "one of " + ", ".join(map(str, arguments))
    if origin is Annotated:
        return _format_constrained_type(arguments[0], arguments[1])
    if origin in (Union, UnionType):
        return " or ".join(_format_type(member) for member in arguments if member is not NoneType)
    if origin in (tuple, list):
        return f"a list, each item {_format_type(arguments[0])}"
    return _SCALAR_TYPE_NAMES.get(value_type, "a table")


def _format_constrained_type(base_type: Any, constraints: Meta) -> str:
    if constraints.pattern:
        return constraints.description or f"a name that matches {constraints.pattern}"
    bounds = {"at least": constraints.ge, "above": constraints.gt, "at most": constraints.le}
    bounds_text = " and ".join(f"{relation} {bound:,.0f}" for relation, bound in bounds.items() if bound is not None)
    return f"{_format_type(base_type)} ({bounds_text})" if bounds_text else _format_type(base_type)


def _unwrap_optional(value_type: Any) -> Any:
    """Return `T` for `T | None`, and any other type unchanged."""
    members = [member for member in get_args(value_type) if member is not NoneType]
    return members[0] if get_origin(value_type) in (Union, UnionType) and len(members) == 1 else value_type


def _convert_value(value: object, value_type: Any) -> object:
    """Convert `value` to `value_type` if the conversion is unambiguous. Otherwise raise `ValueError`."""
    value_type = _unwrap_optional(value_type)
    origin = get_origin(value_type)
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    if origin is Literal and isinstance(value, str):
        value = find_normalized_match(value, map(str, get_args(value_type))) or value
    elif origin is tuple and isinstance(value, list | tuple):
        return tuple(_convert_value(item, get_args(value_type)[0]) for item in value)
    elif origin is tuple and isinstance(value, str) and len(value.split()) == 1 and value[0] != "[":
        value = [value]
    elif value_type is str and isinstance(value, int | float):
        value = str(value).lower()  # True becomes "true"
    elif value_type is str and isinstance(value, str) and "\0" in value:
        raise ValueError(value)
    try:
        return msgspec.convert(value, value_type, strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(value) from error


def _format_invalid_value(key: SettingKey, value: object) -> str:
    """Return the repr of `value`, unless it can be a secret, such as an API key in place of a variable name."""
    can_be_secret = isinstance(value, str) and re.search("env|header|args", format_key(key))
    if can_be_secret or isinstance(value, list | tuple):
        return "its current value"
    return f"{value!r:.60}"


def _suggest_key(key: SettingKey, depth: int, sibling_fields: Mapping[str, object]) -> SettingKey | None:
    """Return the most likely intended key, assuming that `key` is misspelled, in the wrong table, or both."""
    keys_by_field_name = {schema_key[-1]: schema_key for schema_key in _iterate_schema_keys()}
    sibling_name = find_closest_match(key[depth], sibling_fields)
    if sibling_name and depth == len(key) - 1:
        return (*key[:depth], sibling_name)
    safety_name = find_closest_match(key[-1], [*_SANDBOX_KEYS, *_LIMIT_KEYS, "deny_read"], 0.85)
    if safety_name:
        return keys_by_field_name[safety_name]
    if len(key) > 1:
        joined_name = find_normalized_match(key[0] + key[1], get_field_types(Settings))  # as in [mcp.servers.NAME]
        if joined_name:
            return (joined_name,)
    if sibling_name:
        return (*key[:depth], sibling_name)
    if len(key) == 1 or key[0] == "agents":
        return keys_by_field_name.get(key[-1])
    return None


def _iterate_schema_keys() -> Iterator[SettingKey]:
    """Yield the fixed keys of the first two levels in reverse order, so that earlier fields win in a dict."""
    for name, field_type in reversed(get_field_types(Settings).items()):
        for child_name in get_field_types(field_type):
            yield (name, child_name)
        yield (name,)
