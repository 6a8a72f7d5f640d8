"""The paths whose changes are recorded: the project directories, without dependencies, build output and caches."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ramet.system.files import STAGED_FILE_SUFFIX, read_file

MARKER_NAMES = ("pyvenv.cfg", "CACHEDIR.TAG", "conda-meta")
"""An entry with one of these names marks its directory as an environment or a cache."""

_EXCLUDED_NAMES = frozenset(
    {".git", "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox", ".nox"}
)
_EXCLUDED_IF_IGNORED_NAMES = frozenset(
    {"build", "_build", "dist", "target", "vendor", "venv", ".venv", "Pods", ".build", ".cache", ".gradle", ".next"}
    | {".nuxt", ".turbo", ".svelte-kit", ".parcel-cache", ".hypothesis", ".dart_tool", ".zig-cache", "htmlcov"}
)
"""Some projects keep source files in directories with these names."""
_MAX_IGNORE_FILE_BYTES = 2**20


class RecordingScope:
    """Caches the result for each directory. `hidden_directory` is excluded, except for the `roots` inside it."""

    def __init__(self, roots: Collection[Path], hidden_directory: Path) -> None:
        self.roots = roots
        self._hidden_directory = hidden_directory
        self._is_recorded_by_directory = {"/": False, str(hidden_directory): False}
        self._is_recorded_by_directory |= dict.fromkeys(map(str, roots), True)

    def copy_without_cache(self) -> "RecordingScope":
        return RecordingScope(self.roots, self._hidden_directory)

    def contains_entry(self, path: str, is_directory: bool = False) -> bool:
        """Return whether changes to the real path `path` are recorded."""
        if is_directory:
            return self.contains_directory(path)
        directory, name = os.path.split(path)
        return _is_recorded_file_name(name) and self.contains_directory(directory)

    def contains_directory(self, directory: str) -> bool:
        """Return whether changes to the entries of `directory` are recorded."""
        is_recorded = self._is_recorded_by_directory.get(directory)
        if is_recorded is None:
            parent, name = os.path.split(directory)
            is_recorded = parent != directory and self.contains_directory(parent)
            is_recorded = is_recorded and not self._is_generated(directory, name)
            self._is_recorded_by_directory[directory] = is_recorded
        return is_recorded

    def exclude_directory(self, directory: str) -> None:
        """Exclude a directory that has received one of `MARKER_NAMES` since its result was cached."""
        prefix = f"{directory}/"
        for cached_directory in list(self._is_recorded_by_directory):
            if f"{cached_directory}/".startswith(prefix):
                self._is_recorded_by_directory[cached_directory] = False

    def walk_entries(self, directory: str) -> Iterator[os.DirEntry[str]]:
        """Iterate over the recorded descendants of `directory`, each directory before its entries."""
        pending_directories = [directory]
        while pending_directories:
            with suppress(OSError), os.scandir(pending_directories.pop()) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        if _is_recorded_file_name(entry.name):
                            yield entry
                    elif self.contains_directory(entry.path):
                        pending_directories.append(entry.path)
                        yield entry

    def _is_generated(self, directory: str, name: str) -> bool:
        if name in _EXCLUDED_NAMES or any(os.path.lexists(f"{directory}/{marker}") for marker in MARKER_NAMES):
            return True
        return name in _EXCLUDED_IF_IGNORED_NAMES and self._is_ignored(Path(directory))

    def _is_ignored(self, directory: Path) -> bool:
        """Return whether a `.gitignore` names `directory` literally. Any doubt means that it is recorded."""
        name = directory.name
        for ancestor in directory.parents:
            patterns = _read_ignore_patterns(ancestor)
            if any(pattern.startswith("!") and name in pattern.lstrip("!").split("/") for pattern in patterns):
                return False
            relative_name = str(directory.relative_to(ancestor))
            if not patterns.isdisjoint([name, f"**/{name}", relative_name, f"/{relative_name}"]):
                return True
            if ancestor in self.roots:
                break
        return False


def _is_recorded_file_name(name: str) -> bool:
    """A command can remove the file in which a concurrent patch is staged. That fails the patch, and loses nothing."""
    return name != ".git" and not name.endswith(STAGED_FILE_SUFFIX)


def _read_ignore_patterns(directory: Path) -> set[str]:
    try:
        content = read_file(directory / ".gitignore", _MAX_IGNORE_FILE_BYTES)
    except OSError:
        return set()
    lines = os.fsdecode(content.data).splitlines() if content else []
    return {line.strip().removesuffix("/") for line in lines}
