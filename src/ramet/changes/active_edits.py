"""The edits that are being written, so that a reader of many files needs no lock to get a consistent state."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ramet.system.files import FileContent, FileEdit

OriginalContents = dict[Path, FileContent | None]


class ActiveEdits:
    def __init__(self) -> None:
        self._old_contents: OriginalContents = {}
        self._collectors: dict[object, OriginalContents] = {}

    @contextmanager
    def register_edits(self, edits: Sequence[FileEdit]) -> Iterator[None]:
        """The block writes `edits`."""
        old_contents = {edit.path: edit.old for edit in edits}
        for collector in self._collectors.values():
            collector.update({path: content for path, content in old_contents.items() if path not in collector})
        self._old_contents.update(old_contents)
        try:
            yield
        finally:
            for path in old_contents:
                del self._old_contents[path]

    def is_being_written(self, path: Path) -> bool:
        return path in self._old_contents

    @contextmanager
    def collect_original_contents(self) -> Iterator[OriginalContents]:
        """Collect, for each file that is written at any time during the block, its content before the first edit."""
        key = object()
        self._collectors[key] = dict(self._old_contents)
        try:
            yield self._collectors[key]
        finally:
            del self._collectors[key]
