"""Finds the entries of a directory tree that a scan must compare with its snapshot."""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ramet.changes.detection.scope import MARKER_NAMES, RecordingScope
from ramet.system.paths import get_status
from ramet.system.tree_watcher import TreeWatcher

_SCOPE_FILE_NAMES = (".gitignore", *MARKER_NAMES)


class WalkResult(NamedTuple):
    subtree_roots: set[str] | None
    """The paths that were examined, each with its descendants. None means the whole tree."""
    statuses: dict[str, os.stat_result]
    """The recorded entries among them that exist."""


class TreeWalker:
    """Walks only the changed parts of a tree that can be watched. One walk may run at a time."""

    def __init__(self, root: Path) -> None:
        self._root = str(root)
        self._watcher = TreeWatcher(self._root)
        self._linked_paths: set[str] = set()
        """The files with several hard links. A write through another link causes no event for them."""

    def walk_changed_entries(self, scope: RecordingScope, extra_paths: set[str]) -> WalkResult:
        """Examine `extra_paths`, and every entry that may have changed since the previous walk."""
        changed_paths = self._watcher.take_changed_paths()
        if changed_paths is not None and not any(Path(path).name in _SCOPE_FILE_NAMES for path in changed_paths):
            subtree_roots = changed_paths | extra_paths | self._linked_paths
            statuses = dict(self._walk_subtrees(scope, subtree_roots))
            if _find_linked_paths(statuses) <= self._linked_paths:  # Otherwise, the other links are unknown.
                return WalkResult(subtree_roots, statuses)
        statuses = dict(self._walk_descendants(scope, self._root))
        self._linked_paths = _find_linked_paths(statuses)
        self._watcher.start_if_large(len(statuses))
        return WalkResult(None, statuses)

    def _walk_subtrees(self, scope: RecordingScope, paths: set[str]) -> Iterator[tuple[str, os.stat_result]]:
        for path in paths:
            status = get_status(path)
            if not status:
                continue
            is_directory = stat.S_ISDIR(status.st_mode)
            if scope.contains_entry(path, is_directory) and not has_symlink_ancestor(path):
                yield path, status
                if is_directory:
                    self._watcher.watch_directory(path)
                    yield from self._walk_descendants(scope, path)

    def _walk_descendants(self, scope: RecordingScope, directory: str) -> Iterator[tuple[str, os.stat_result]]:
        for entry in scope.walk_entries(directory):
            if entry.is_dir(follow_symlinks=False):
                self._watcher.watch_directory(entry.path)
            with suppress(OSError):
                yield entry.path, entry.stat(follow_symlinks=False)


def has_symlink_ancestor(path: str) -> bool:
    parent = Path(path).parent
    return os.path.realpath(parent) != str(parent)


def _find_linked_paths(statuses: dict[str, os.stat_result]) -> set[str]:
    return {path for path, status in statuses.items() if status.st_nlink > 1 and stat.S_ISREG(status.st_mode)}
