"""The note that tells a child which ignored files its worktree has and lacks."""

from collections.abc import Sequence
from pathlib import Path

from ramet.store.worktree_store import WorktreeRecord
from ramet.text.formatting import format_relative_path, join_names
from ramet.worktrees.dependencies import CACHE_NAMES, is_workspace_build

_UNIMPORTANT_NAMES = CACHE_NAMES | {".git", ".DS_Store", ".pytest_cache", ".mypy_cache", ".ruff_cache"}


def format_checkout_note(worktree: WorktreeRecord, provided_names: Sequence[str], omitted_names: Sequence[str]) -> str:
    """Return "" if the parent has no ignored files. The names are relative to the repository root."""

    def join_paths(names: Sequence[str]) -> str:
        return join_names([format_relative_path(worktree.root_directory / name, worktree.directory) for name in names])

    lacking_names = [name for name in omitted_names if Path(name).name not in _UNIMPORTANT_NAMES]
    sentences = []
    if provided_names:
        sentences.append(f"Your worktree has its own copy of {join_paths(provided_names)}. That copy is never merged.")
    build_names = [name for name in provided_names if is_workspace_build(worktree.root_directory, name)]
    if build_names:
        sentences.append(f"Rebuild after you edit their sources, or tests use the old code: {join_paths(build_names)}.")
    if lacking_names:
        sentences.append(f"Your worktree lacks what else git ignores: {join_paths(lacking_names)}.")
    return " ".join(sentences)
