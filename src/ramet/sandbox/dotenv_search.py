"""Finds the `.env` files of a project before and after every command, at a cost that is independent of its size."""

import asyncio
import glob
import os
import threading
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ramet.system.globs import DEPENDENCY_DIRECTORY_NAMES, GlobCache
from ramet.system.tree_watcher import TreeWatcher
from ramet.text.dotenv import is_dotenv_name

_MAX_INITIAL_DIRECTORIES = 100_000
_MAX_SEARCHED_DIRECTORIES = 2000
"""Searches after the first cover only the directories nearest to the root, because each one needs a watch."""


class DotenvFinder:
    """Searches the checkouts of one team. The first search is the deepest, and its result is kept."""

    def __init__(self) -> None:
        self._initial_paths: list[str] | None = None
        self._initial_search_lock = asyncio.Lock()
        self._searches_by_root: dict[Path, _WatchedSearch] = {}
        self._glob_cache = GlobCache(_MAX_SEARCHED_DIRECTORIES)

    async def find_paths(self, root: Path) -> set[str]:
        """The result can include files that have been removed, and files with similar names."""
        patterns = (f"{glob.escape(str(root))}/**/*.env*",)
        async with self._initial_search_lock:
            if self._initial_paths is None:
                self._initial_paths = await GlobCache(_MAX_INITIAL_DIRECTORIES).expand_patterns(patterns)
        search = self._get_or_create_search(root)
        if search.watcher.has_failed:
            paths = await self._glob_cache.expand_patterns(patterns)
        else:
            paths = await asyncio.to_thread(search.update_paths)
        return {*self._initial_paths, *paths}

    def _get_or_create_search(self, root: Path) -> "_WatchedSearch":
        if root not in self._searches_by_root:
            for old_root in list(self._searches_by_root):
                if not _is_real_directory(str(old_root)):  # This releases the watcher of a removed worktree.
                    del self._searches_by_root[old_root]
            self._searches_by_root[root] = _WatchedSearch(str(root))
        return self._searches_by_root[root]


class _WatchedSearch:
    """Thread-safe. In a large tree, it examines only the entries that have changed since the previous search."""

    def __init__(self, root: str) -> None:
        self.watcher = TreeWatcher(root)
        self._root = root
        self._paths: set[str] = set()
        self._searched_directories: set[str] = set()
        self._is_truncated = False
        self._lock = threading.Lock()

    def update_paths(self) -> list[str]:
        with self._lock:
            changed_paths = self.watcher.take_changed_paths()
            if changed_paths is None or not self._search_changed_paths(changed_paths):
                self._search_root()
            return list(self._paths)

    def _search_changed_paths(self, changed_paths: set[str]) -> bool:
        """Return False if the result may lack a file in the nearest `_MAX_SEARCHED_DIRECTORIES` directories."""
        if self._is_truncated and not all(map(_is_real_directory, changed_paths & self._searched_directories)):
            return False  # A removal has made room for directories that were beyond the limit.
        self._paths.update(path for path in changed_paths if is_dotenv_name(path.rpartition("/")[2]))
        return self._search_directories(filter(_is_searchable_directory, changed_paths))

    def _search_root(self) -> None:
        self._paths.clear()
        self._searched_directories.clear()
        self._is_truncated = not self._search_directories([self._root])

    def _search_directories(self, directories: Iterable[str]) -> bool:
        """Search breadth-first. Return False if the search stopped at `_MAX_SEARCHED_DIRECTORIES`."""
        queue = deque(directories)
        entry_count = 0
        for _ in range(_MAX_SEARCHED_DIRECTORIES):
            if not queue:
                break
            for entry in self._watch_and_list_entries(queue.popleft()):
                entry_count += 1
                if not entry.is_dir(follow_symlinks=False):
                    if ".env" in entry.name:
                        self._paths.add(entry.path)
                elif entry.name not in DEPENDENCY_DIRECTORY_NAMES:
                    queue.append(entry.path)
        self.watcher.start_if_large(entry_count)
        return not queue

    def _watch_and_list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        self._searched_directories.add(directory)
        self.watcher.watch_directory(directory)
        with suppress(OSError):
            return list(os.scandir(directory))
        return []


def _is_searchable_directory(path: str) -> bool:
    return path.rpartition("/")[2] not in DEPENDENCY_DIRECTORY_NAMES and _is_real_directory(path)


def _is_real_directory(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH112, PTH114 (`Path` raises for EACCES.)
