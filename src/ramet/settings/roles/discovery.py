"""Finds role files and applies the precedence rules between files with the same role name."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from ramet.settings.diagnostics import Diagnostics
from ramet.settings.file_reading import InvalidFileError, read_toml, resolve_path
from ramet.settings.roles.catalog import (
    BUILT_IN_ROLES,
    BUILT_IN_SOURCE,
    RoleCatalog,
    RoleLoadResult,
    get_declared_roles,
)
from ramet.settings.roles.restrictions import UNRESTRICTED
from ramet.settings.schema import Settings
from ramet.settings.search_paths import SearchDirectory, SearchPaths, resolve_user_path
from ramet.system.paths import path_exists
from ramet.text.name_matching import normalize_name

_RoleSource = tuple[Path, dict[str, object]]
"""A role file, and the role's `[agents.NAME]` table in config.toml, which is empty if there is none."""


class _Candidate(Struct, frozen=True):
    result: RoleLoadResult
    is_trusted: bool
    """True for a built-in role, a user-level file, or a file in a trusted project."""

    @property
    def claimed_keys(self) -> list[str]:
        """The normalized role names that it claims. An invalid file claims both its `name` and its file name."""
        names = [self.result.name] if self.result.role else [self.result.name, Path(self.result.path).stem]
        return list(dict.fromkeys(map(normalize_name, names)))


def discover_roles(search_paths: SearchPaths, settings: Settings) -> RoleCatalog:
    """Load every role file. The file with the highest precedence gets its role name, even if the file is invalid."""
    file_candidates = list(_load_candidates(search_paths, settings))
    built_in_candidates = [
        _Candidate(RoleLoadResult(BUILT_IN_SOURCE, role.name, role), True) for role in BUILT_IN_ROLES
    ]
    candidates_by_key: dict[str, list[_Candidate]] = {}
    for candidate in (*file_candidates, *built_in_candidates):
        for key in candidate.claimed_keys:
            candidates_by_key.setdefault(key, []).append(candidate)
    diagnostics = search_paths.diagnostics
    selected = {key: _select_role_file(candidates, diagnostics) for key, candidates in candidates_by_key.items()}

    load_results = []
    for candidate in file_candidates:
        result = candidate.result
        key = normalize_name(result.name)
        if candidates_by_key[key][0] is candidate:
            load_results.append(selected[key])
        elif result.problem:
            load_results.append(result)
        else:
            problem = f"{selected[key].path} has the same name."
            load_results.append(replace(result, role=None, problem=problem, is_overridden=True))

    invalid_roles = {key: result for key, result in selected.items() if not result.role}
    for result in invalid_roles.values():
        diagnostics.add_notice(result.error_message)
    return RoleCatalog([result.role for result in selected.values() if result.role], load_results, invalid_roles)


def _select_role_file(candidates: list[_Candidate], diagnostics: Diagnostics) -> RoleLoadResult:
    """Return the first candidate's result. If untrusted, it inherits the next trusted candidate's restrictions."""
    winner, *overridden = candidates
    result = winner.result
    role = result.role
    if not role or not overridden:
        return result
    warnings = [f"It replaces {_format_source(candidate.result)}." for candidate in overridden]
    base = next((candidate.result for candidate in overridden if candidate.is_trusted), None)
    # A trusted file that only changes the description of `explorer` must not make that role writable either.
    if base and (not winner.is_trusted or (base.path == BUILT_IN_SOURCE and role.restrictions == UNRESTRICTED)):
        if not base.role:
            return replace(result, role=None, problem=f"it replaces {base.path}, whose limits cannot be read.")
        restrictions = role.restrictions & base.role.restrictions
        if restrictions != role.restrictions:
            role = role.replace_restrictions(restrictions)
            warnings.append(f"It keeps the limits of {_format_source(base)}.")
            if not winner.is_trusted and base.path != BUILT_IN_SOURCE:
                diagnostics.add_untrusted_item(f"whatever {result.path} allows beyond {base.path}")
    return replace(result, role=role, warnings=(*result.warnings, *warnings))


def _format_source(result: RoleLoadResult) -> str:
    return "the built-in role" if result.path == BUILT_IN_SOURCE else result.path


def _load_candidates(search_paths: SearchPaths, settings: Settings) -> Iterator[_Candidate]:
    """Yield a candidate for each role file, by descending precedence."""
    for directory in search_paths.find_config_directories(".ramet", ".codex", ".claude"):
        for path, declaration in _find_role_files(search_paths, directory):
            from ramet.settings.roles.loader import load_role_file  # Deferred until a role file exists.

            is_trusted = directory.is_user_level or search_paths.is_trusted
            yield _Candidate(load_role_file(path, declaration, is_trusted, search_paths, settings), is_trusted)


def _find_role_files(search_paths: SearchPaths, directory: SearchDirectory) -> Iterator[_RoleSource]:
    """Yield the roles that the directory's config.toml declares, then the other files under `agents/`."""
    declared_sources = list(_find_declared_roles(search_paths, directory))
    yield from declared_sources
    declared_paths = {resolve_path(path) for path, _ in declared_sources}
    for path in search_paths.walk_files(directory.get_subdirectory("agents")):
        is_role_file = path.suffix.lower() in (".md", ".toml") and path.stem.lower() != "readme"
        if is_role_file and not (declared_paths and resolve_path(path) in declared_paths):
            yield path, {}


def _find_declared_roles(search_paths: SearchPaths, directory: SearchDirectory) -> Iterator[_RoleSource]:
    config_path = directory.path / "config.toml"
    if not path_exists(config_path) or not search_paths.check_readable(config_path, directory.is_user_level):
        return
    # An untrusted project's `.ramet/config.toml` is ignored completely.
    if not directory.is_user_level and directory.path.name == ".ramet" and not search_paths.is_trusted:
        return
    try:
        for name, table in get_declared_roles(read_toml(config_path)).items():
            config_file = str(table.get("config_file", ""))
            path = resolve_user_path(config_file, directory.path, search_paths.environ) if config_file else config_path
            if search_paths.check_readable(path, directory.is_user_level):
                yield path, {"name": name, **table}
    except InvalidFileError as error:
        search_paths.diagnostics.add_notice(f"No roles were read from {error}")
