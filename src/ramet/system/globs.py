"""Matches and expands absolute glob patterns, in which `**` stands for any number of directories."""

import asyncio
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from glob import has_magic
from itertools import takewhile
from pathlib import Path

DEPENDENCY_DIRECTORY_NAMES = frozenset({".git", "node_modules", "site-packages", "__pycache__"})
"""`**` does not descend into these, which are large and hold none of the user's own files."""
_CACHE_LIFETIME_FACTOR = 20
"""A slow expansion is reused for this multiple of its duration, which bounds the share of time that searches take."""
_MAX_UNCACHED_SECONDS = 0.005


def matches_glob(path: Path, pattern: str) -> bool:
    """Return whether `path` or one of its ancestors matches `pattern`. Case is ignored, as on many file systems."""
    name = str(path).lower()
    pattern = pattern.lower().rstrip("/")
    if not has_magic(pattern):
        return f"{name}/".startswith(f"{pattern}/")
    return _matches_parts(name.split("/"), pattern.split("/"))


def _matches_parts(names: Sequence[str], pattern_parts: Sequence[str]) -> bool:
    if not pattern_parts:
        return True
    if pattern_parts[0] == "**":
        return any(_matches_parts(names[index:], pattern_parts[1:]) for index in range(len(names) + 1))
    return bool(names) and fnmatchcase(names[0], pattern_parts[0]) and _matches_parts(names[1:], pattern_parts[1:])


def may_match_descendant(directory: Path, pattern: str) -> bool:
    """Return False if `matches_glob` is false for every path under `directory`."""
    directory_parts = str(directory).lower().rstrip("/").split("/")
    pattern_parts = takewhile(lambda part: part != "**", pattern.lower().rstrip("/").split("/"))
    return all(map(fnmatchcase, directory_parts, pattern_parts))


class GlobSet:
    """Applies `matches_glob` for many patterns. Those without a wildcard are compared in one step."""

    def __init__(self, patterns: Iterable[str]) -> None:
        unique_patterns = set(patterns)
        self._wildcard_patterns = set(filter(has_magic, unique_patterns))
        literal_patterns = unique_patterns - self._wildcard_patterns
        self._prefixes = tuple(f"{pattern.lower().rstrip('/')}/" for pattern in literal_patterns)

    def matches_path(self, path: Path) -> bool:
        has_prefix = f"{path}/".lower().startswith(self._prefixes)
        return has_prefix or any(matches_glob(path, pattern) for pattern in self._wildcard_patterns)


class GlobCache:
    """Expands patterns without blocking the event loop. A `**` searches the nearest `max_directories` directories."""

    def __init__(self, max_directories: int) -> None:
        self._max_directories = max_directories
        self._results: dict[tuple[str, ...], tuple[float, list[str]]] = {}
        """The expiry time and the paths of each slow expansion."""
        self._lock = asyncio.Lock()

    async def expand_patterns(self, patterns: tuple[str, ...]) -> list[str]:
        """Return the paths that match any of `patterns`. A path can be missing, if its pattern ends in a plain name."""
        if not any(map(has_magic, patterns)):
            return list(patterns)
        async with self._lock:
            expiry_time, paths = self._results.get(patterns, (0, []))
            start_time = time.monotonic()
            if start_time >= expiry_time:
                paths, cpu_seconds = await asyncio.to_thread(_run_search, patterns, self._max_directories)
                if cpu_seconds > _MAX_UNCACHED_SECONDS:
                    self._results[patterns] = (time.monotonic() + cpu_seconds * _CACHE_LIFETIME_FACTOR, paths)
        return paths


def _run_search(patterns: Sequence[str], max_directories: int) -> tuple[list[str], float]:
    """Return the matching paths, and the CPU time of the search in seconds."""
    start_time = time.thread_time()
    search = _GlobSearch(max_directories)
    paths = [path for pattern in patterns for path in search.expand_parts("", pattern.strip("/").split("/"))]
    return paths, time.thread_time() - start_time


class _GlobSearch:
    """Lists each directory at most once. Paths are strings, which are several times as fast as `Path` objects."""

    def __init__(self, max_directories: int) -> None:
        self._max_directories = max_directories
        self._entries: dict[str, list[os.DirEntry[str]]] = {}

    def expand_parts(self, directory: str, pattern_parts: Sequence[str]) -> Iterator[str]:
        if not pattern_parts or list(pattern_parts) == ["**"]:
            yield directory or "/"
            return
        part = pattern_parts[0]
        if part == "**":
            paths = list(self._walk_directories(directory))
        elif has_magic(part) or directory in self._entries:
            paths = [entry.path for entry in self._list_entries(directory) if fnmatchcase(entry.name, part)]
        else:
            paths = [f"{directory}/{part}"]
        for path in paths:
            yield from self.expand_parts(path, pattern_parts[1:])

    def _walk_directories(self, root: str) -> Iterator[str]:
        queue = deque([root])
        for _ in range(self._max_directories):
            if not queue:
                return
            directory = queue.popleft()
            for entry in self._list_entries(directory):
                if entry.is_dir(follow_symlinks=False) and entry.name not in DEPENDENCY_DIRECTORY_NAMES:
                    queue.append(entry.path)
            yield directory

    def _list_entries(self, directory: str) -> list[os.DirEntry[str]]:
        if directory not in self._entries:
            try:
                self._entries[directory] = list(os.scandir(directory or "/"))
            except OSError:
                self._entries[directory] = []
        return self._entries[directory]
