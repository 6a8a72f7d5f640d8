"""Builds a `Role` from one file, before precedence between files is applied."""

import re
from pathlib import Path

from ramet.settings.file_reading import InvalidFileError
from ramet.settings.front_matter import get_first_line
from ramet.settings.model_names import (
    CLAUDE_ALIASES,
    get_provider_prefix,
    is_provider_configured,
    resolve_alias,
    resolve_on_parent_provider,
)
from ramet.settings.roles.catalog import Role, RoleLoadResult
from ramet.settings.roles.parser import ParsedRole, guess_role_name, read_role_fields
from ramet.settings.schema import Settings
from ramet.settings.search_paths import SearchPaths
from ramet.text.encoding import escape_unprintable
from ramet.text.name_matching import normalize_name
from ramet.text.truncation import truncate_to_line

_MAX_NAME_CHARS = 80
_CONTROL_CHARACTER = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"
_MODEL_ID = r"[\w.:/@~+-]{1,200}"
_INHERITED_MODEL_VALUES = ("", "inherit", "default", "null", "~")
_ALIAS_HINT = "Define it under [model_aliases]."


def load_role_file(
    path: Path, declaration: dict[str, object], is_trusted: bool, search_paths: SearchPaths, settings: Settings
) -> RoleLoadResult:
    """Load one role. An invalid file gives a result without a role.

    `declaration` is the role's `[agents.NAME]` table, or empty. A declaration without `config_file` is the complete
    role, and `path` is then not read.
    """
    source = escape_unprintable(str(path))
    fields = [(key, value) for key, value in declaration.items() if key != "config_file"]
    warnings: list[str] = []
    try:
        if not declaration or declaration.get("config_file"):
            fields += read_role_fields(path, warnings)
        parsed_role = ParsedRole(fields, warnings)
        description = parsed_role.description or get_first_line(parsed_role.instructions)
        if not description:
            raise InvalidFileError(path, "it has neither a description nor instructions.")
    except InvalidFileError as error:
        name = str(declaration.get("name") or guess_role_name(path) or path.stem)
        return RoleLoadResult(source, _sanitize_role_name(name), role=None, problem=error.reason)
    model, is_model_trusted = _resolve_model(parsed_role, source, is_trusted, search_paths, settings)
    role = Role(
        name=_sanitize_role_name(parsed_role.name or path.stem),
        description=re.sub(_CONTROL_CHARACTER, " ", description),
        instructions=parsed_role.instructions,
        model=model,
        effort=parsed_role.effort,
        nicknames=parsed_role.nicknames,
        max_turns=parsed_role.max_turns,
        hook_tables=parsed_role.hook_tables,
        source=source,
        is_model_trusted=is_model_trusted,
    ).replace_restrictions(parsed_role.restrictions)
    return RoleLoadResult(source, role.name, role, warnings=tuple(dict.fromkeys(map(escape_unprintable, warnings))))


def _resolve_model(
    parsed_role: ParsedRole, source: str, is_trusted: bool, search_paths: SearchPaths, settings: Settings
) -> tuple[str | None, bool]:
    """Return the values of `Role.model` and `Role.is_model_trusted`."""
    model = parsed_role.model
    if normalize_name(model) in _INHERITED_MODEL_VALUES:
        return None, False
    aliased_model = resolve_alias(model, settings.model_aliases)
    if aliased_model == "inherit":
        return None, False
    if aliased_model:
        return aliased_model, True
    if not re.fullmatch(_MODEL_ID, model):
        parsed_role.add_warning(
            f"{truncate_to_line(model, 80)} is not a model id, so the parent's model applies. {_ALIAS_HINT}"
        )
        return None, False
    if model.lower() in CLAUDE_ALIASES:
        model = model.lower()
    provider = get_provider_prefix(model)
    is_provider_usable = provider is not None and is_provider_configured(provider, settings, search_paths.environ)
    if is_provider_usable and is_trusted:
        return model, True
    if settings.model and resolve_on_parent_provider(model, settings.model):
        return model, False
    if is_provider_usable:
        search_paths.diagnostics.add_untrusted_item(f"the switch to the provider {provider} that {source} requests")
    parsed_role.add_warning(
        f"{model} applies only if the parent's provider serves it; otherwise the parent's model applies. {_ALIAS_HINT}"
    )
    return model, False


def _sanitize_role_name(name: str) -> str:
    return escape_unprintable(truncate_to_line(name, _MAX_NAME_CHARS))
