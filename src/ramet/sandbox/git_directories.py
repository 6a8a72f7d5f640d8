"""Locates git directories by reading their files. Running git would execute the programs that they configure."""

import os
import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ramet.sandbox.policy import PROTECTED_NAMES
from ramet.system.paths import find_repository_root

EXECUTABLE_ENTRY_NAMES = ("config", "config.worktree", "commondir", "hooks")
"""The entries of a git directory that name programs, contain programs, or redirect git to entries that do."""

_MAX_SEARCHED_ENTRIES = 2000
_MAX_NESTED_PATHS = 100
_MAX_GIT_DIRECTORIES = 1000
_MAX_READ_BYTES = 100_000
_GITDIR_PREFIX = "gitdir: "
_SUBMODULE_PATH_PATTERN = r'(?m)^[ \t]*path[ \t]*=[ \t]*"?([^"\r\n\0]+)'


def list_required_paths(directory: Path, home: Path) -> list[Path]:
    """Return the paths that git reads when run in `directory`: the checkout root and its git directories."""
    checkout_root = find_repository_root(directory)
    if checkout_root is None:
        return []
    paths = [checkout_root]
    main_git_directory = find_main_git_directory(checkout_root)
    if main_git_directory:
        paths.append(main_git_directory)
        if main_git_directory.name == ".git" and not main_git_directory.is_relative_to(home):
            # Under /tmp, the main checkout would otherwise be writable.
            paths.append(main_git_directory.parent)
    git_directory = resolve_target(checkout_root / ".git")
    if not git_directory.is_relative_to(home):
        paths.append(git_directory)
    return paths


def list_writable_directories(directory: Path, user_home: Path) -> tuple[Path, ...]:
    """Return the git directory that `git commit` writes to when run in `directory`, if there is one.

    A `.git` file or symlink can name any repository, so it counts only for a verified worktree or a submodule. A
    repository of dotfiles in `user_home` does not belong to every directory below it.
    """
    checkout_root = find_repository_root(directory)
    if checkout_root is None or checkout_root == user_home != directory:
        return ()
    git_directory = resolve_target(checkout_root / ".git")
    is_submodule = any(git_directory.is_relative_to(parent / ".git/modules") for parent in checkout_root.parents)
    if git_directory.is_dir() and (git_directory == checkout_root / ".git" or is_submodule):
        return (git_directory,)
    main_git_directory = find_main_git_directory(checkout_root)
    return (main_git_directory,) if main_git_directory else ()


def resolve_target(path: Path) -> Path:
    """Resolve a `.git` or `.ramet` path, following symlinks and a `gitdir:` file."""
    text = _read_text_prefix(path)
    if text.startswith(_GITDIR_PREFIX) and "\0" not in text:
        path = path.parent / text.removeprefix(_GITDIR_PREFIX).strip()
    return Path(os.path.realpath(path))


def find_main_git_directory(checkout_root: Path) -> Path | None:
    """Return the main repository's git directory if `checkout_root` is a linked worktree.

    A command can forge a `.git` file, so the directory that it names must refer back to `checkout_root`.
    """
    git_directory = resolve_target(checkout_root / ".git")
    back_reference = _read_text_prefix(git_directory / "gitdir").strip()
    if git_directory.parent.name != "worktrees" or git_directory.is_relative_to(checkout_root):
        return None
    if "\0" in back_reference or os.path.realpath(git_directory / back_reference) != str(checkout_root / ".git"):
        return None
    return git_directory.parent.parent


def walk_git_directories(git_directory: Path) -> Iterator[tuple[Path, bool]]:
    """Yield `(path, is_git_directory)` for `git_directory`, its worktrees and submodules, and their parents."""
    queue = deque([(git_directory, True)])
    for _ in range(_MAX_GIT_DIRECTORIES):
        if not queue:
            return
        path, is_git_directory = queue.popleft()
        is_directory = os.path.isdir(path) and not path.is_symlink()  # noqa: PTH112
        yield path, is_git_directory and is_directory
        if is_directory and is_git_directory:
            queue += [(path / "worktrees", False), (path / "modules", False)]
        elif is_directory:
            # A submodule's name can contain slashes, so its git directory can be at any depth in `modules`.
            for entry in _list_entries(path, _MAX_GIT_DIRECTORIES):
                child = Path(entry.path)
                queue.append((child, path.name == "worktrees" or os.path.lexists(child / "HEAD")))


def find_nested_protected_paths(root: Path, skipped_directory: Path) -> list[Path]:
    """Return the `.git` of each submodule of `root`, and each `.git` and `.ramet` that a bounded search finds."""
    submodule_paths = islice(_walk_submodule_git_paths(root), _MAX_NESTED_PATHS)
    unique_paths = dict.fromkeys([*submodule_paths, *_search_protected_names(root, skipped_directory)])
    return list(islice(unique_paths, _MAX_NESTED_PATHS))


def _walk_submodule_git_paths(checkout_root: Path) -> Iterator[Path]:
    for relative_path in re.findall(_SUBMODULE_PATH_PATTERN, _read_text_prefix(checkout_root / ".gitmodules")):
        submodule_root = Path(os.path.realpath(checkout_root / relative_path.strip()))
        if checkout_root in submodule_root.parents:
            yield submodule_root / ".git"
            yield from _walk_submodule_git_paths(submodule_root)


def _search_protected_names(root: Path, skipped_directory: Path) -> Iterator[Path]:
    """Search breadth-first, and stop after `_MAX_SEARCHED_ENTRIES` entries."""
    queue = deque([str(root)])
    remaining_entry_count = _MAX_SEARCHED_ENTRIES
    while queue and remaining_entry_count > 0:
        entries = _list_entries(queue.popleft(), remaining_entry_count)
        remaining_entry_count -= len(entries) + 1
        for entry in entries:
            if entry.path == str(skipped_directory):
                continue
            if entry.name in PROTECTED_NAMES:
                yield Path(entry.path)
            elif entry.is_dir(follow_symlinks=False):
                queue.append(entry.path)


def _list_entries(directory: Path | str, max_count: int) -> list[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(directory) as entries:
        return list(islice(entries, max_count))
    return []


def _read_text_prefix(path: Path) -> str:
    """Return the first `_MAX_READ_BYTES` of a file without blocking. A directory or a missing file gives ""."""
    with suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
        try:
            return os.fsdecode(os.read(fd, _MAX_READ_BYTES))
        finally:
            os.close(fd)
    return ""
