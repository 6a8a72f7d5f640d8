"""The files that agents may not read, and whose content ramet must therefore not copy without need."""

from collections.abc import Iterable
from pathlib import Path

from ramet.store.content_store import ContentStore
from ramet.system.globs import GlobSet, may_match_descendant


class DeniedFiles:
    """The patterns are stored, because the process that recovers a crashed team does not have its settings."""

    def __init__(self, contents: ContentStore) -> None:
        self._contents = contents
        self._patterns = contents.load_denied_patterns()
        self._globs = GlobSet(self._patterns)

    def add_patterns(self, patterns: Iterable[str], root: Path) -> None:
        """Add those of the glob `patterns` that concern files under `root`. Raises `StoreError`."""
        new_patterns = {pattern for pattern in patterns if may_match_descendant(root, pattern)} - self._patterns
        if new_patterns:
            self._contents.add_denied_patterns(new_patterns)
            self._patterns |= new_patterns
            self._globs = GlobSet(self._patterns)

    def contains_path(self, path: Path) -> bool:
        return self._globs.matches_path(path)
