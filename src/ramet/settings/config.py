"""Loads and merges all configuration sources for one working directory."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from ramet.errors import SettingsError
from ramet.settings.diagnostics import Diagnostics
from ramet.settings.file_reading import read_toml, resolve_path
from ramet.settings.hook_files import find_hook_files
from ramet.settings.instructions import read_directory_instructions, read_instructions
from ramet.settings.key_aliases import SettingKey, apply_codex_provider_defaults
from ramet.settings.mcp_servers import expand_variables, read_mcp_file
from ramet.settings.model_names import resolve_alias
from ramet.settings.roles.catalog import Role, RoleCatalog, get_declared_roles
from ramet.settings.roles.discovery import discover_roles
from ramet.settings.rules.discovery import build_read_denials, discover_rules
from ramet.settings.rules.rule_set import RuleSet
from ramet.settings.rules.types import Rule
from ramet.settings.schema import Settings
from ramet.settings.search_paths import SearchPaths, get_user_home, resolve_user_path
from ramet.settings.skills import Skill, discover_skills, find_skill_directories_under, format_skills_for_prompt
from ramet.settings.trust import MCP_FILE_NAME, is_file_content_trusted, mark_notice_shown
from ramet.settings.validation import COMMAND_LINE, SettingsSource, build_settings, format_key, parse_key
from ramet.system.paths import path_exists
from ramet.text.encoding import escape_unprintable

if TYPE_CHECKING:
    from ramet.settings.roles.program import ProgramRoles

logger = logging.getLogger(__name__)

_ADD_DIRS_KEY = ("add_dirs",)
_WRITABLE_ROOTS_KEY = ("writable_roots",)
_DENY_READ_KEY = ("deny_read",)
_ALLOW_READ_KEY = ("allow_read",)
_LOG_HTTP_KEY = ("log_http",)
_MODEL_KEY = ("model",)
_MODEL_PROVIDER_KEY = ("model_provider",)
_SUBAGENT_MODEL_KEY = ("agents", "default_subagent_model")


class Config:
    """The effective configuration of one directory. Instructions, skills, roles and rules are loaded on first use."""

    def __init__(
        self,
        settings: Settings,
        sources: dict[str, str],
        search_paths: SearchPaths,
        read_denials: Sequence[Rule] = (),
        override_source: str = COMMAND_LINE,
        program_roles: "ProgramRoles | None" = None,
    ) -> None:
        self.settings = settings
        self.sources = sources
        """Maps each dotted key that was set to the path of the file that set it, or to `override_source`."""
        self.overridden_keys = {key for key, source in sources.items() if source == override_source}
        self.program_roles = program_roles
        self.uses_files = search_paths.uses_files
        """False if the roles of a program need no directory, so that no configuration file was read."""
        self.home = search_paths.home
        self.directory = search_paths.directory
        self.project_root = search_paths.project_root
        """The directory to which trust applies."""
        self.environ = search_paths.environ
        self.notices = search_paths.diagnostics.notices
        """One line for each item that was ignored or truncated. Loading instructions, skills and roles adds more."""
        self.untrusted_items = search_paths.diagnostics.untrusted_items
        """Maps each notice that trusting the project would resolve to a description of the ignored item."""
        self._search_paths = search_paths
        self._read_denials = read_denials
        self.program_rules: Sequence[Rule] = ()
        """The rules that a program's tools declare. Set them before the first use of `rules`."""
        self._taken_notice_count = 0

    @property
    def is_trusted(self) -> bool:
        return self._search_paths.is_trusted

    @property
    def root_role(self) -> Role | None:
        """The role that a program gave to the root, or None for a coding team."""
        return self.program_roles.root if self.program_roles else None

    @property
    def uses_cluster(self) -> bool:
        has_workspace = self.program_roles is None or self.program_roles.has_workspace
        return bool(self.settings.cluster.temporal) and has_workspace

    @cached_property
    def roles(self) -> RoleCatalog:
        """The roles that the agents of a coding team can spawn."""
        if self.root_role:
            return RoleCatalog(())
        catalog = discover_roles(self._search_paths, self.settings)
        if self.program_roles:
            catalog.add_roles(self.program_roles.added_roles)
        return catalog

    @cached_property
    def rules(self) -> RuleSet:
        """The `deny_read` of every source, and the rule files. Raises `SettingsError`."""
        rule_set = RuleSet([*self._read_denials, *self.program_rules, *discover_rules(self._search_paths)])
        if self.settings.sandbox_mode == "danger-full-access":
            for rule, _ in rule_set.file_rules:
                notice = f"{rule.source}: under danger-full-access, rules on files restrict patches, and not commands."
                self._search_paths.diagnostics.add_notice(notice)
        return rule_set

    @cached_property
    def hook_files(self) -> list[Path]:
        return find_hook_files(self._search_paths)

    @property
    def has_hooks(self) -> bool:
        """Whether a settings file or a role may define a hook. `ramet.hooks` loads them."""
        return bool(self.hook_files) or any(role.hook_tables for role in self.roles)

    @cached_property
    def skills(self) -> list[Skill]:
        return discover_skills(self._search_paths)

    @property
    def readable_skill_directories(self) -> tuple[Path, ...]:
        """The skill directories under `home`. A sandbox that hides `home` must let commands read them."""
        return find_skill_directories_under(self.home, self.skills)

    def load_instructions(self) -> str:
        """Return the AGENTS.md texts and the skill list as one note for the model, or "" if there are none."""
        if self.program_roles and not self.program_roles.has_project_instructions:
            return ""
        sections = [read_instructions(self._search_paths, self.settings), format_skills_for_prompt(self.skills)]
        return "\n\n".join(filter(None, sections))

    def load_directory_instructions(self, directory: Path, is_readable: Callable[[Path], bool]) -> str:
        """Return the AGENTS.md text of one directory of the project, from the files that satisfy `is_readable`."""
        return read_directory_instructions(directory, self._search_paths, self.settings, is_readable)

    def take_new_notices(self) -> list[str]:
        """Return the notices added since the last call, except trust notices that an earlier run has shown."""
        new_notices = self.notices[self._taken_notice_count :]
        self._taken_notice_count = len(self.notices)
        return [
            notice
            for notice in new_notices
            if notice not in self.untrusted_items or mark_notice_shown(self.home, self.project_root, notice)
        ]


def load_config(
    directory: Path,
    overrides: Mapping[str, object] = {},
    environ: Mapping[str, str] | None = None,
    override_source: str = COMMAND_LINE,
    program_roles: "ProgramRoles | None" = None,
) -> Config:
    """Load the configuration of `directory`. Raises `SettingsError` for an invalid setting.

    `overrides` contains nested tables or dotted keys, and takes precedence over every file. A value of None is
    ignored. The key `add_dirs` appends to `writable_roots`. `environ` defaults to `os.environ`.
    """
    uses_files = program_roles is None or program_roles.uses_files
    search_paths = SearchPaths(directory, os.environ if environ is None else environ, uses_files=uses_files)
    values: dict[SettingKey, object] = {}
    source_names: dict[SettingKey, str] = {}
    read_denials: list[Rule] = []
    for source, base_directory in _read_sources(search_paths, overrides, override_source):
        patterns = source.values.get(_DENY_READ_KEY, ())
        read_denials += build_read_denials(patterns, source.name, base_directory, get_user_home(search_paths.environ))
        logger.debug("Read %d settings from %s", len(source.values), source.name)
        if not source.is_override:
            values = _remove_redefined_servers(values, source)
        for key, value in source.values.items():
            values[key] = _expand_value(key, value, source.name, base_directory, search_paths)
            source_names[key] = source.name
    _apply_add_dirs(values, source_names)
    _apply_model_aliases(values)
    _apply_model_provider(values, source_names)
    settings = build_settings(values, source_names)
    if program_roles:
        settings = replace(settings, mcp_servers=program_roles.select_mcp_servers(settings.mcp_servers))
    for root in settings.writable_roots:
        if not path_exists(Path(root)):
            source_name = source_names[_WRITABLE_ROOTS_KEY]
            search_paths.diagnostics.add_notice(f"{source_name}: commands cannot write in {root} until you create it.")
    sources = {format_key(key): source_names[key] for key, value in values.items() if value != {}}
    return Config(settings, sources, search_paths, read_denials, override_source, program_roles)


def parse_override(text: str) -> tuple[str, object]:
    """Return the key and the value of a `-c key=value` argument. A value that is not valid TOML is a string."""
    import tomllib

    key, separator, raw_value = (part.strip() for part in text.partition("="))
    if not key or not separator:
        raise SettingsError(escape_unprintable(f"-c takes key=value, such as agents.max_depth=2, not {text!r:.60}."))
    try:
        (value,) = tomllib.loads(f"value = {raw_value}").values()
    except (ValueError, RecursionError):
        return key, raw_value
    is_date_or_time = not isinstance(value, str | int | float | list | dict)
    return key, raw_value if is_date_or_time else value


def _read_sources(
    search_paths: SearchPaths, overrides: Mapping[str, object], override_source: str
) -> Iterator[tuple[SettingsSource, Path]]:
    """Yield each source by ascending precedence, with the base directory of its relative paths."""
    if search_paths.uses_files:
        yield from _read_file_sources(search_paths)
    source = SettingsSource(override_source, search_paths.diagnostics.add_notice, is_override=True)
    for dotted_key, value in overrides.items():
        source.add_value(parse_key(dotted_key), value)
    yield source, search_paths.directory


def _read_file_sources(search_paths: SearchPaths) -> Iterator[tuple[SettingsSource, Path]]:
    diagnostics = search_paths.diagnostics
    user_file = search_paths.home / "config.toml"
    if path_exists(user_file):
        yield _read_toml_source(user_file, diagnostics), search_paths.directory
    for directory in search_paths.project_directories:
        mcp_source = _read_mcp_source(directory / MCP_FILE_NAME, search_paths)
        if mcp_source:
            yield mcp_source, directory
        project_file = directory / ".ramet" / "config.toml"
        if path_exists(project_file) and resolve_path(project_file) != resolve_path(user_file):
            if search_paths.is_trusted:
                yield _read_toml_source(project_file, diagnostics), directory
            else:
                diagnostics.add_untrusted_item(f"the settings in {project_file}")


def _read_toml_source(path: Path, diagnostics: Diagnostics) -> SettingsSource:
    document = read_toml(path)
    for role_name in get_declared_roles(document):
        del document["agents"][role_name]
    document.pop("hooks", None)  # Hooks add up across files, and have their own loader.
    apply_codex_provider_defaults(document)
    source = SettingsSource(str(path), diagnostics.add_notice)
    source.add_value((), document)
    return source


def _read_mcp_source(path: Path, search_paths: SearchPaths) -> SettingsSource | None:
    """Return the servers of a `.mcp.json`, or None if the file is absent or its content is not trusted."""
    diagnostics = search_paths.diagnostics
    if not path_exists(path):
        return None
    if not search_paths.is_trusted:
        diagnostics.add_untrusted_item(f"the MCP servers in {path}")
        return None
    if not is_file_content_trusted(search_paths.home, path, search_paths.project_root):
        diagnostics.add_notice(f"{path} is new or has changed. Its servers are ignored until you run `ramet trust`.")
        return None
    source = SettingsSource(str(path), diagnostics.add_notice)
    source.add_value(("mcp_servers",), read_mcp_file(path, diagnostics.add_notice))
    return source


def _remove_redefined_servers(values: dict[SettingKey, object], source: SettingsSource) -> dict[SettingKey, object]:
    """Drop all earlier keys of each server that `source` redefines, so that a new URL never gets an old token."""
    redefined = {key[:2] for key in source.values if key[0] == "mcp_servers" and key[2] in ("command", "url")}
    return {key: value for key, value in values.items() if key[:2] not in redefined}


def _expand_value(
    key: SettingKey, value: object, source_name: str, base_directory: Path, search_paths: SearchPaths
) -> object:
    """Expand `${NAME}` in the settings of MCP servers, and make path settings absolute."""
    if isinstance(value, tuple):
        return tuple(_expand_value(key, item, source_name, base_directory, search_paths) for item in value)
    if not isinstance(value, str):
        return value

    def report_unset_variable(name: str) -> None:
        notice = f"{source_name}: {format_key(key)} uses a variable that is not set: {name}."
        search_paths.diagnostics.add_notice(notice)

    is_server_setting = key[0] == "mcp_servers"
    if is_server_setting:
        value = expand_variables(value, search_paths.environ, report_unset_variable)
    is_path = key in (_WRITABLE_ROOTS_KEY, _ADD_DIRS_KEY, _ALLOW_READ_KEY) or (key == _LOG_HTTP_KEY and value != "")
    if is_path or (is_server_setting and key[2:] == ("cwd",)):
        return str(resolve_user_path(value, base_directory, search_paths.environ))
    return value


def _apply_add_dirs(values: dict[SettingKey, Any], source_names: dict[SettingKey, str]) -> None:
    added_roots = values.pop(_ADD_DIRS_KEY, None)
    if added_roots:
        values[_WRITABLE_ROOTS_KEY] = tuple(dict.fromkeys([*values.get(_WRITABLE_ROOTS_KEY, ()), *added_roots]))
        source_names[_WRITABLE_ROOTS_KEY] = source_names[_ADD_DIRS_KEY]


def _apply_model_aliases(values: dict[SettingKey, Any]) -> None:
    aliases = {key[1]: value for key, value in values.items() if key[0] == "model_aliases"}
    for key in values.keys() & {_MODEL_KEY, _SUBAGENT_MODEL_KEY}:
        values[key] = resolve_alias(values[key], aliases) or values[key]


def _apply_model_provider(values: dict[SettingKey, Any], source_names: dict[SettingKey, str]) -> None:
    """Prefix `model` with Codex's `model_provider`, unless another source set a model that names its provider."""
    provider = values.pop(_MODEL_PROVIDER_KEY, None)
    if not provider:
        return
    source_name = source_names[_MODEL_PROVIDER_KEY]
    if _MODEL_KEY not in values:
        message = f'{source_name}: model_provider needs a model. Set model = "{provider}:MODEL".'
        raise SettingsError(escape_unprintable(message))
    model = values[_MODEL_KEY]
    is_unqualified = source_names[_MODEL_KEY] == source_name or (":" not in model and model != "local")
    if is_unqualified and not model.startswith(f"{provider}:"):
        values[_MODEL_KEY] = f"{provider}:{model}"
