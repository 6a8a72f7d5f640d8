"""Enforces what mounts and Landlock cannot express, while a traced command's system call is suspended.

Landlock cannot protect a path inside a writable directory, and no backend stops a write through a hard link, which is
how uv and pnpm install packages from the user's cache. The methods run in the tracer's thread, and take real paths.
"""

import errno
import os
import stat
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path

from ramet.sandbox import guarded_files
from ramet.sandbox.policy import SandboxPolicy
from ramet.system.paths import get_status

_MAX_SEARCHED_ENTRIES = 200_000

_copy_lock = threading.Lock()
"""Without it, a second copy could replace the file that another command has just opened."""


class WriteRefusedError(OSError):
    """The system call must fail with `errno`."""


class WriteGuard:
    """Checks the calls of one confined command. Each method can raise `WriteRefusedError`."""

    def __init__(self, policy: SandboxPolicy) -> None:
        self._roots = [str(root) for root in (*policy.writable_roots, *policy.git_directories)]
        self._root_prefixes = tuple(f"{root.rstrip('/')}/" for root in self._roots)
        self._denied_prefixes = tuple(f"{denied.path}/" for denied in policy.denied_paths)
        self._policy = policy
        self._created_links: defaultdict[int, set[str]] = defaultdict(set)
        """The hard links that the command has created in the roots, by inode."""

    def check_change(self, path: str) -> None:
        """Refuse any change at or below a denied path."""
        if f"{path}/".startswith(self._denied_prefixes):
            raise WriteRefusedError(errno.EACCES, "A rule denies the path", path)

    def check_move(self, source: str, destination: str) -> None:
        """Also refuse to move an ancestor of a denied path, whose rule would no longer match."""
        for path in (source, destination):
            self.check_change(path)
            if any(prefix.startswith(f"{path}/") for prefix in self._denied_prefixes):
                raise WriteRefusedError(errno.EACCES, "The directory contains a denied path", path)

    def check_link(self, source: str, destination: str) -> None:
        self.check_change(os.path.realpath(source))
        self.check_change(destination)
        with suppress(OSError):
            inode = os.lstat(source).st_ino
            self._created_links[inode].update(filter(self._is_in_roots, (source, destination)))

    def prepare_write(self, path: str) -> None:
        """If the file `path` has a hard link outside the writable roots, replace it with a copy."""
        self.check_change(path)
        if not self._is_in_roots(path) or not self._has_outside_link(path):
            return
        file_path = Path(path)
        try:
            with _copy_lock:
                if self._has_outside_link(path) and not self._policy.is_in_hidden_home(file_path):
                    guarded_files.copy_file(file_path, file_path)
        except OSError as error:
            raise WriteRefusedError(error.errno, "The hard-linked file cannot be copied", path) from error

    def _is_in_roots(self, path: str) -> bool:
        return path.startswith(self._root_prefixes)

    def _has_outside_link(self, path: str) -> bool:
        status = get_status(path)
        if status is None or status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
            return False
        candidates = {path, *self._existing_paths.get(status.st_ino, ()), *self._created_links[status.st_ino]}
        statuses = filter(None, map(get_status, candidates))
        return sum(os.path.samestat(status, other) for other in statuses) < status.st_nlink

    @cached_property
    def _existing_paths(self) -> dict[int, list[str]]:
        """The files in the roots, by inode. A link that is missing here counts as an outside one."""
        paths_by_inode = defaultdict(list)
        for entry in islice(_walk_entries(self._roots), _MAX_SEARCHED_ENTRIES):
            paths_by_inode[entry.inode()].append(entry.path)
        return paths_by_inode


def _walk_entries(roots: Iterable[str]) -> Iterator[os.DirEntry[str]]:
    """Yield the descendants of `roots`, breadth first."""
    directories = deque(roots)
    while directories:
        with suppress(OSError), os.scandir(directories.popleft()) as entries:
            for entry in entries:
                if entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
                yield entry
