"""The files that ramet itself is replacing. It records their changes itself, so detection must skip them."""

import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path


class TransactionPaths:
    """The event loop adds paths. Any thread may test for one, or wait for it."""

    def __init__(self) -> None:
        self._paths: set[Path] = set()
        self._condition = threading.Condition()

    def __contains__(self, path: Path) -> bool:
        return path in self._paths

    @contextmanager
    def include_paths(self, paths: Collection[Path]) -> Iterator[None]:
        self._paths.update(paths)
        try:
            yield
        finally:
            with self._condition:
                self._paths.difference_update(paths)
                self._condition.notify_all()

    def list_paths(self) -> list[Path]:
        return list(self._paths)

    def wait_for_release(self, path: Path) -> None:
        with self._condition:
            self._condition.wait_for(lambda: path not in self._paths)
