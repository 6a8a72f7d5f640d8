"""Finds the files that may define hooks, without parsing them, so that a run without hooks imports no hook code."""

from contextlib import suppress
from pathlib import Path

from ramet.settings.file_reading import MAX_FILE_CHARS
from ramet.settings.search_paths import SearchPaths

_FILE_NAMES_BY_DIRECTORY_NAME = {
    ".ramet": ("config.toml",),
    ".codex": ("config.toml", "hooks.json"),
    ".claude": ("settings.local.json", "settings.json"),
}


def find_hook_files(search_paths: SearchPaths) -> list[Path]:
    """Return the settings files of the project and of the user whose text mentions hooks."""
    paths = [
        directory.path / file_name
        for directory_name, file_names in _FILE_NAMES_BY_DIRECTORY_NAME.items()
        for directory in search_paths.find_config_directories(directory_name)
        for file_name in file_names
    ]
    return list(filter(_mentions_hooks, dict.fromkeys(paths)))


def _mentions_hooks(path: Path) -> bool:
    """Removing NUL bytes makes UTF-16 searchable, so that such a file is reported and not skipped."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return b"hooks" in file.read(MAX_FILE_CHARS).replace(b"\0", b"").lower()
    return False
