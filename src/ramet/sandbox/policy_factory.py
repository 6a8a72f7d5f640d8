"""Builds an agent's `SandboxPolicy` from its working directory and its permissions."""

import os
import sys
from collections.abc import Collection, Sequence
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

from ramet.sandbox import git_directories
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.denied_paths import DeniedPathFinder
from ramet.sandbox.policy import PROTECTED_NAMES, SandboxPolicy
from ramet.sandbox.temporary_directories import SYSTEM_TEMPORARY_DIRECTORY, list_enclosing_entries
from ramet.settings.permissions import Permissions

_PACKAGE_DIRECTORY = Path(__file__).parents[1]


class PolicyFactory:
    """Builds the policies of one team. The paths in `config` must be resolved."""

    def __init__(self, config: SandboxConfig) -> None:
        self.readable_paths_by_root: dict[Path, Sequence[Path]] = {}
        """Additional readable paths for the agents that work in a directory or below it."""
        self.denied_path_finder = DeniedPathFinder(config)
        self._config = config
        self._team_directory = config.shared_directory.parent
        self._resolved_roots: dict[Path, Path] = {}

    @property
    def resolved_roots(self) -> Collection[Path]:
        """A live view of every working directory and writable root that has been assigned to an agent."""
        return self._resolved_roots.values()

    def resolve_root(self, root: Path) -> Path:
        """Resolve `root` once and cache the result, because a command could later replace `root` with a symlink."""
        if root not in self._resolved_roots:
            self._resolved_roots[root] = Path(os.path.realpath(root))
        return self._resolved_roots[root]

    def build_policy(self, directory: Path, permissions: Permissions) -> SandboxPolicy:
        directory = self.resolve_root(directory)
        writable_roots = self._list_writable_roots(directory, permissions)
        is_read_only = permissions.mode == "read-only"
        readable_paths = self._list_readable_paths(directory)
        # Read-only agents have separate directories, so that they cannot modify the files that other agents use.
        temporary_directory = self._team_directory / ("scratch" if is_read_only else "tmp")
        user_home = Path(os.path.realpath(self._config.environ.get("HOME", "/")))
        project_paths = [self._config.home, user_home, self._config.project_root or directory, *readable_paths]
        shares_tmp = not is_read_only and not SYSTEM_TEMPORARY_DIRECTORY.is_relative_to(self._config.home)
        return SandboxPolicy(
            mode=permissions.mode,
            directory=directory,
            home=self._config.home,
            temporary_directory=temporary_directory,
            writable_roots=() if is_read_only else writable_roots,
            git_directories=() if is_read_only else git_directories.list_writable_directories(directory, user_home),
            cache_directory=self._get_cache_directory(is_read_only),
            shared_directories=(SYSTEM_TEMPORARY_DIRECTORY,) if shares_tmp else (),
            read_only_paths=list_enclosing_entries(project_paths, writable_roots) if shares_tmp else (),
            readable_paths=readable_paths,
            protected_paths=_list_protected_paths(writable_roots),
            denials=self.denied_path_finder.list_denials(
                directory, is_confined=permissions.mode != "danger-full-access"
            ),
            allows_network=permissions.network and not self._config.allowed_domains,
            allowed_domains=self._config.allowed_domains,
        )

    def _get_cache_directory(self, is_read_only: bool) -> Path:
        name = "read-only" if is_read_only else "writable"
        if self._config.project_root is None:
            return self._team_directory / "caches" / name
        project_hash = blake2b(bytes(self._config.project_root), digest_size=8).hexdigest()
        return self._config.home / "caches" / project_hash / name

    def _list_writable_roots(self, directory: Path, permissions: Permissions) -> tuple[Path, ...]:
        home = self._config.home
        roots = [] if directory == home else [directory]
        for configured_root in permissions.writable_roots:
            root = self.resolve_root(directory / os.path.expanduser(configured_root))  # noqa: PTH111
            if not root.is_relative_to(home):
                roots.append(root)
        return tuple(dict.fromkeys(roots))

    def _list_readable_paths(self, directory: Path) -> tuple[Path, ...]:
        home = self._config.home
        paths = [
            self._config.shared_directory,
            self._team_directory / "tmp",
            directory,
            *git_directories.list_required_paths(directory, home),
            *self._common_readable_paths,
        ]
        for root in (directory, *directory.parents):
            paths += self.readable_paths_by_root.get(root, ())
        return tuple(dict.fromkeys(path for path in paths if path != home))

    @cached_property
    def _common_readable_paths(self) -> list[Path]:
        """Python and ramet, which also run inside the sandbox, and the configured readable paths."""
        runtime_paths = [Path(path).resolve() for path in (sys.base_prefix, sys.prefix, _PACKAGE_DIRECTORY)]
        return [*runtime_paths, *self._config.get_readable_paths()]


def _list_protected_paths(writable_roots: Sequence[Path]) -> tuple[Path, ...]:
    """Return the targets of each root's `.git` and `.ramet`, except targets that contain a root."""
    targets = {git_directories.resolve_target(root / name) for root in writable_roots for name in PROTECTED_NAMES}
    return tuple(sorted(path for path in targets if not any(root.is_relative_to(path) for root in writable_roots)))
