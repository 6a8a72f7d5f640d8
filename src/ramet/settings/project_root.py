"""Determines the project that a directory belongs to."""

from pathlib import Path

from ramet.settings.file_reading import resolve_path
from ramet.system.paths import find_repository_root


def find_project_root(directory: Path) -> Path:
    """Return the root of the enclosing git repository, or `directory` if there is none. Symlinks are resolved."""
    directory = resolve_path(directory)
    return find_repository_root(directory) or directory


def list_project_directories(directory: Path) -> list[Path]:
    """Return the directories whose configuration applies in `directory`, from the project root down to it."""
    directory = resolve_path(directory)
    project_root = find_project_root(directory)
    return [path for path in (*reversed(directory.parents), directory) if path.is_relative_to(project_root)]
