"""Serializes the transactions that write the same paths, within a team and among the teams in one directory."""

import asyncio
import fcntl
import os
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, suppress
from pathlib import Path

_LOCK_POLL_SECONDS = 0.002
_LOCK_TIMEOUT_SECONDS = 10
"""A team that holds the lock for longer may be stopped, as by Ctrl-Z. Edits still check for concurrent changes."""


class DirectoryLock:
    """Excludes the other teams that lock `lock_path`. The tasks of one team share it, and it is reentrant."""

    def __init__(self, lock_path: Path | None = None) -> None:
        self._lock_path = lock_path
        self._lock_fd: int | None = None
        self._holder_count = 0
        self._holder_tasks: set[object] = set()

    @asynccontextmanager
    async def exclude_other_teams(self) -> AsyncIterator[None]:
        with ExitStack() as exit_stack:
            task = asyncio.current_task()
            if self._lock_path and task not in self._holder_tasks:
                self._holder_tasks.add(task)
                exit_stack.callback(self._holder_tasks.remove, task)
                with suppress(OSError):
                    await self._acquire_lock(self._lock_path, exit_stack)
            yield

    async def _acquire_lock(self, lock_path: Path, exit_stack: ExitStack) -> None:
        """A waiting team holds the lock file's directory as a turnstile, so overlapping holders cannot starve it."""
        deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
        turnstile_fd = os.open(lock_path.parent, os.O_RDONLY)
        try:
            await _lock_descriptor(turnstile_fd, deadline)
            if self._lock_fd is None:
                self._lock_fd = os.open(lock_path, os.O_CREAT | os.O_RDWR, 0o600)
            self._holder_count += 1
            # The release follows the pending commit, so that the next team finds the records of the edits.
            exit_stack.callback(asyncio.get_running_loop().call_soon, self._release_lock)
            await _lock_descriptor(self._lock_fd, deadline)
        finally:
            os.close(turnstile_fd)

    def _release_lock(self) -> None:
        self._holder_count -= 1
        if not self._holder_count and self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None


class _LockRequest:
    """Names are case-folded, because the file system may be case-insensitive."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self.released_event = asyncio.Event()
        self._names = {str(path).casefold() for path in paths}
        self._names_and_ancestors: set[str] = set()
        for name in self._names:
            ancestor = name
            while ancestor not in self._names_and_ancestors:
                self._names_and_ancestors.add(ancestor)
                ancestor = ancestor.rpartition("/")[0] or "/"

    def conflicts_with(self, other: "_LockRequest") -> bool:
        return bool(self._names & other._names_and_ancestors or other._names & self._names_and_ancestors)


class PathWriteLocks:
    """Advisory locks that are granted in request order. A task must not nest them. Releasing does not suspend."""

    def __init__(self) -> None:
        self.directory_lock = DirectoryLock()
        self._requests: list[_LockRequest] = []

    @asynccontextmanager
    async def lock_paths(self, paths: Iterable[Path]) -> AsyncIterator[None]:
        """Wait for every earlier request for any of `paths`, for an ancestor of one, or for a descendant."""
        request = _LockRequest(paths)
        blocking_events = [earlier.released_event for earlier in self._requests if earlier.conflicts_with(request)]
        self._requests.append(request)
        try:
            for event in blocking_events:
                await event.wait()
            async with self.directory_lock.exclude_other_teams():
                yield
        finally:
            request.released_event.set()
            self._requests.remove(request)

    def lock_all_paths(self) -> AbstractAsyncContextManager[None]:
        return self.lock_paths([Path("/")])


async def _lock_descriptor(fd: int, deadline: float) -> None:
    """Return without the lock once `time.monotonic()` reaches `deadline`."""
    while time.monotonic() < deadline:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return
        except BlockingIOError:
            await asyncio.sleep(_LOCK_POLL_SECONDS)
