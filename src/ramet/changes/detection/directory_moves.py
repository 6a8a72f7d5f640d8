"""Keeps other system calls out of a directory from the time that its entries are listed until it has been renamed."""

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ramet.changes.detection.suspended_call import SuspendedCall
from ramet.system.paths import find_deepest_ancestor

_MAX_WAIT_SECONDS = 10
_RETRY_SECONDS = 0.001


class _Move(NamedTuple):
    call: SuspendedCall
    directories: tuple[Path, Path]

    def overlaps_path(self, path: Path) -> bool:
        is_inside = find_deepest_ancestor(path, self.directories)
        return bool(is_inside) or any(directory.is_relative_to(path) for directory in self.directories)


class DirectoryMoves:
    """Thread-safe."""

    def __init__(self) -> None:
        self.generation = 0
        """Changes when a move completes. A path that was resolved before that may be outdated."""
        self._moves: list[_Move] = []
        self._lock = threading.Lock()

    def begin_move(self, call: SuspendedCall, source: Path, destination: Path) -> None:
        """The move lasts until `call` has completed."""
        with self.exclude_moves(call, source, destination):
            self._moves.append(_Move(call, (source, destination)))

    @contextmanager
    def exclude_moves(self, call: SuspendedCall, *paths: Path) -> Iterator[None]:
        """Wait for the moves of other calls that affect `paths`. No move begins until the block exits."""
        deadline = time.monotonic() + _MAX_WAIT_SECONDS
        while True:
            with self._lock:
                self._remove_completed_moves()
                is_blocked = any(move.call is not call and any(map(move.overlaps_path, paths)) for move in self._moves)
                if not is_blocked or time.monotonic() > deadline:
                    yield
                    return
            time.sleep(_RETRY_SECONDS)

    def affects_paths(self, paths: Collection[Path]) -> bool:
        """Return whether a move that has not completed affects any of `paths`."""
        moves = [move for move in self._moves if not move.call.has_completed()]
        return any(move.overlaps_path(path) for move in moves for path in paths)

    def _remove_completed_moves(self) -> None:
        active_moves = [move for move in self._moves if not move.call.has_completed()]
        self.generation += len(self._moves) - len(active_moves)
        self._moves = active_moves
