"""Queries on paths: existence, status, containment, and the root of a git repository."""

import os
from collections.abc import Iterable
from pathlib import Path


def path_exists(path: Path) -> bool:
    """Return whether `path` exists. Unlike `Path.exists`, this is true for a dangling symlink."""
    return os.path.lexists(path)


def get_status(path: str | Path) -> os.stat_result | None:
    """Return the result of `lstat`, or None if it fails."""
    try:
        return os.lstat(path)
    except OSError:
        return None


def find_deepest_ancestor(path: Path, directories: Iterable[Path]) -> Path | None:
    """Return the deepest of `directories` that equals or contains `path`. The file system is not accessed."""
    parts = path.parts  # Comparing parts is twenty times as fast as `Path.is_relative_to`.
    ancestors = (directory for directory in directories if parts[: len(directory.parts)] == directory.parts)
    return max(ancestors, key=lambda directory: len(directory.parts), default=None)


def find_repository_root(directory: Path) -> Path | None:
    """Return the nearest of `directory` and its ancestors that contains `.git`.

    As in git, a `.git` directory without a `HEAD` is ignored: other programs' sandboxes leave empty ones, even in /tmp.
    """
    for candidate in (directory, *directory.parents):
        git_path = candidate / ".git"
        if not path_exists(git_path):
            continue
        if path_exists(git_path / "HEAD") or not os.path.isdir(git_path):  # noqa: PTH112
            return candidate
    return None
