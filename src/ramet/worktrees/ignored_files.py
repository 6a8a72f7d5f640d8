"""Preserves the files of a worktree that git ignores, which a merge does not copy."""

import asyncio
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from ramet.store.worktree_store import WorktreeRecord
from ramet.system.files import link_or_move_file
from ramet.text.formatting import format_relative_path, join_with_conjunction
from ramet.worktrees.dependencies import is_dependency_directory, list_installed_names, load_unchanged_entries
from ramet.worktrees.git_worktree import get_child_checkout

_SKIPPED_NAMES = frozenset([".git", ".DS_Store", "__pycache__"])
_CACHE_MARKER_NAME = "CACHEDIR.TAG"
"""A directory that contains this file can be regenerated, and is skipped."""
_DEPENDENCY_FILE_PATTERN = re.compile(
    r"package(-lock)?\.json|pnpm-lock\.yaml|(yarn|bun|uv|poetry|pdm|Pipfile|Gemfile|composer)\.lock|requirements.*\.txt"
    r"|pyproject\.toml"
)


async def list_own_ignored_files(worktree: WorktreeRecord) -> dict[str, list[Path]]:
    """Return the files that the last snapshot omits, except caches, dependencies and what ramet has provided.

    The keys are the relative names of the ignored files and directories.
    """
    root = worktree.root_directory
    checkout = get_child_checkout(worktree)
    names = await checkout.list_omitted_names()
    provided_entries = await load_unchanged_entries(checkout, lambda name: not is_dependency_directory(root / name))
    provided_paths = {root / name for name in provided_entries}
    return await asyncio.to_thread(lambda: {name: list(_iter_files(root / name, provided_paths)) for name in names})


async def preserve_ignored_files(worktree: WorktreeRecord) -> tuple[Path, ...]:
    """Hard-link the result of `list_own_ignored_files` into the team's shared directory.

    Returns the relative paths of the files and directories from which anything was preserved.
    """
    paths_by_name = await list_own_ignored_files(worktree)

    def link_all_names() -> tuple[Path, ...]:
        return tuple(Path(name) for name, paths in paths_by_name.items() if _link_files(worktree, paths))

    return await asyncio.to_thread(link_all_names)


async def list_installed_paths(worktree: WorktreeRecord) -> tuple[Path, ...]:
    """Return the relative paths of the dependency directories that the child has created or changed."""
    return tuple(map(Path, await list_installed_names(get_child_checkout(worktree))))


def format_ignored_files(worktree: WorktreeRecord) -> str:
    """Return clauses on the ignored files that a merge has skipped, and on the install that it needs, or ""."""
    clauses = []
    if worktree.ignored_paths:
        destination = format_relative_path(_get_destination(worktree), Path())
        clauses.append(f"git ignores {_join_paths(worktree.ignored_paths)}: not merged, but kept in {destination}")
    dependency_files = [path for path in worktree.merged_paths if _DEPENDENCY_FILE_PATTERN.fullmatch(path.name)]
    if worktree.installed_paths:
        names = _join_paths(worktree.installed_paths)
        clauses.append(f"it changed its own copy of {names}, which is not merged: run the project's install")
    elif dependency_files:
        clauses.append(f"run the project's install if the dependencies in {_join_paths(dependency_files)} changed")
    return "; ".join(clauses)


def _join_paths(paths: Sequence[Path]) -> str:
    return join_with_conjunction([format_relative_path(path, Path()) for path in paths], "and")


def _get_destination(worktree: WorktreeRecord) -> Path:
    return worktree.root_directory.parent.with_name("shared") / "ignored" / worktree.root_directory.name


def _link_files(worktree: WorktreeRecord, paths: Sequence[Path]) -> bool:
    """Return True if any file was linked."""
    destination = _get_destination(worktree)
    has_linked_file = False
    for path in paths:
        with suppress(OSError):
            link_or_move_file(path, destination / path.relative_to(worktree.root_directory))
            has_linked_file = True
    return has_linked_file


def _iter_files(top_path: Path, skipped_paths: set[Path]) -> Iterator[Path]:
    """Unreadable directories are skipped."""
    pending_paths = [top_path]
    while pending_paths:
        path = pending_paths.pop()
        if path.name in _SKIPPED_NAMES or path in skipped_paths or is_dependency_directory(path):
            continue
        with suppress(OSError):
            if path.is_symlink() or not path.is_dir():
                yield path
                continue
            entry_names = set(os.listdir(path))  # noqa: PTH208
            if _CACHE_MARKER_NAME not in entry_names:
                pending_paths += [path / entry_name for entry_name in entry_names]
