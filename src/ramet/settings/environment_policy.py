"""The `[shell_environment_policy]` table, whose keys are Codex's."""

from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

_CORE_VARIABLES = ("HOME", "LOGNAME", "PATH", "SHELL", "USER", "LANG", "LC_*", "TMPDIR", "TEMP", "TMP")


class EnvironmentPolicy(Struct, frozen=True, kw_only=True):
    """Selects the variables of commands. Patterns can contain `*` and `?`, and ignore case."""

    inherit: Literal["all", "core", "none"] = "all"
    ignore_default_excludes: bool = False
    """Whether to pass the variables whose names imply a secret. Provider keys are never passed."""
    exclude: tuple[str, ...] = ()
    set: dict[str, str] = {}
    include_only: tuple[str, ...] = ()
    filters: dict[str, Literal["include", "exclude"]] = {}
    """Adds each pattern to `include_only` or to `exclude`."""

    def select_variables(self, environ: dict[str, str]) -> dict[str, str]:
        """Apply `inherit`, `exclude`, `set` and `include_only` to `environ`, in that order."""
        inherited_patterns = {"all": ("*",), "core": _CORE_VARIABLES, "none": ()}[self.inherit]
        excluded_patterns = (*self.exclude, *self._list_filters("exclude"))
        included_patterns = (*self.include_only, *self._list_filters("include")) or ("*",)
        variables = {
            name: value
            for name, value in environ.items()
            if _matches_any(name, inherited_patterns) and not _matches_any(name, excluded_patterns)
        }
        return {name: value for name, value in (variables | self.set).items() if _matches_any(name, included_patterns)}

    def _list_filters(self, action: str) -> list[str]:
        return [pattern for pattern, pattern_action in self.filters.items() if pattern_action == action]


def _matches_any(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name.upper(), pattern.upper()) for pattern in patterns)
