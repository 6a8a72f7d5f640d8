"""The user-level and project-level directories that are searched for configuration, and which files may be read."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from ramet.settings.diagnostics import Diagnostics
from ramet.settings.file_reading import resolve_path
from ramet.settings.project_root import list_project_directories
from ramet.settings.trust import is_trusted
from ramet.system.paths import path_exists

MAX_SEARCH_DEPTH = 6
MAX_SEARCHED_DIRECTORIES = 20_000


def get_user_home(environ: Mapping[str, str]) -> Path:
    return Path(environ.get("HOME") or os.path.expanduser("~"))  # noqa: PTH111 - Path.home() can raise


def resolve_user_path(path: str, base_directory: Path, environ: Mapping[str, str]) -> Path:
    """Return the absolute form of a path that starts with `~` or is relative to `base_directory`."""
    if path == "~" or path.startswith("~/"):
        return resolve_path(get_user_home(environ) / path[2:])
    return resolve_path(base_directory / path)


def get_ramet_home(environ: Mapping[str, str] | None = None) -> Path:
    """Return `$RAMET_HOME`, or `~/.ramet`. `environ` defaults to `os.environ`."""
    if environ is None:
        environ = os.environ
    return resolve_user_path(environ.get("RAMET_HOME") or "~/.ramet", Path(), environ)


class SearchDirectory(Struct, frozen=True):
    path: Path
    is_user_level: bool
    """False if the directory belongs to the project, so that its content is subject to trust."""

    def get_subdirectory(self, name: str) -> "SearchDirectory":
        return SearchDirectory(self.path / name, self.is_user_level)


class SearchPaths:
    """Locates the configuration files that apply in one working directory."""

    def __init__(self, directory: Path, environ: Mapping[str, str], *, uses_files: bool = True) -> None:
        """If `uses_files` is False, no configuration file applies."""
        self.environ = environ
        self.uses_files = uses_files
        self.home = get_ramet_home(environ)
        self.directory = resolve_path(directory)
        self.project_directories = list_project_directories(directory) if uses_files else [self.directory]
        """From the project root down to `directory`."""
        self.project_root = self.project_directories[0]
        self.diagnostics = Diagnostics()

    @cached_property
    def is_trusted(self) -> bool:
        return is_trusted(self.home, self.project_root)

    @cached_property
    def user_directories(self) -> dict[str, Path]:
        """Maps the name of each project-level configuration directory to its user-level counterpart."""
        paths = {
            ".agents": "~/.agents",
            ".codex": self.environ.get("CODEX_HOME") or "~/.codex",
            ".claude": self.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude",
        }
        resolved_paths = {name: resolve_user_path(path, Path(), self.environ) for name, path in paths.items()}
        return {".ramet": self.home} | resolved_paths

    def find_config_directories(self, *names: str) -> list[SearchDirectory]:
        """Return the existing directories with these names by descending precedence: nearest first, user-level last."""
        if not self.uses_files:
            return []
        user_paths = dict.fromkeys(self.user_directories[name] for name in names)
        project_paths = [directory / name for directory in reversed(self.project_directories) for name in names]
        directories = [
            SearchDirectory(path, is_user_level=False)
            for path in project_paths
            if path_exists(path) and resolve_path(path) not in user_paths
        ]
        directories += [SearchDirectory(path, is_user_level=True) for path in user_paths if path_exists(path)]
        return directories

    def check_readable(self, path: Path, is_user_level: bool) -> bool:
        """Return whether the content at `path` may be sent to a model, and add a notice if it may not.

        In an untrusted project, `path` must resolve to a file of the project, outside `.git` and ramet's home.
        """
        if is_user_level:
            return True
        target = resolve_path(path)
        root = self.project_root
        is_private = target.is_relative_to(self.home) and not root.is_relative_to(self.home)
        is_in_project = target.is_relative_to(root) and ".git" not in target.relative_to(root).parts
        if (is_in_project and not is_private) or self.is_trusted:
            return True
        self.diagnostics.add_untrusted_item(f"{path}, which resolves to a path outside the project's files")
        return False

    def walk_files(
        self, root: SearchDirectory, is_leaf: Callable[[Sequence[str]], bool] = lambda file_names: False
    ) -> Iterator[Path]:
        """Yield every entry under `root` that is neither hidden nor a directory, breadth-first and sorted by name.

        Symlinks to directories are followed, and each directory is visited once. The subdirectories of a directory
        whose file names satisfy `is_leaf` are skipped.
        """
        if not path_exists(root.path) or not self.check_readable(root.path, root.is_user_level):
            return
        queue = deque([(root.path, 0)])
        visited_inodes: set[tuple[int, int]] = set()
        while queue and len(visited_inodes) < MAX_SEARCHED_DIRECTORIES:
            directory, depth = queue.popleft()
            file_names, subdirectory_names = self._scan_directory(directory, root.is_user_level, visited_inodes)
            yield from (directory / name for name in file_names)
            if depth < MAX_SEARCH_DEPTH and not is_leaf(file_names):
                queue.extend((directory / name, depth + 1) for name in subdirectory_names)
        if queue:
            limit = MAX_SEARCHED_DIRECTORIES
            self.diagnostics.add_notice(f"{root.path}: only the first {limit:,} directories were searched.")

    def _scan_directory(
        self, directory: Path, is_user_level: bool, visited_inodes: set[tuple[int, int]]
    ) -> tuple[list[str], list[str]]:
        """Return the sorted file names and subdirectory names. Both are empty if the directory was already visited."""
        file_names: list[str] = []
        subdirectory_names: list[str] = []
        try:
            status = directory.stat()
            inode = (status.st_dev, status.st_ino)
            if inode in visited_inodes:
                return [], []
            visited_inodes.add(inode)
            with os.scandir(directory) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        continue
                    if not entry.is_symlink():
                        is_directory = entry.is_dir()
                    elif self.check_readable(directory / entry.name, is_user_level):
                        # `entry.is_dir` raises for a symlink loop, whereas this returns False.
                        is_directory = os.path.isdir(entry)  # noqa: PTH112
                    else:
                        continue
                    names = subdirectory_names if is_directory else file_names
                    names.append(entry.name)
        except OSError as error:
            self.diagnostics.add_notice(f"{directory}: it cannot be searched ({error.strerror}).")
        return sorted(file_names), sorted(subdirectory_names)
