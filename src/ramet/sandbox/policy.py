"""The paths that one agent may read and write. Commands and patches are subject to the same policy."""

import os
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ramet.errors import Refused
from ramet.settings.permissions import SandboxMode
from ramet.system.globs import GlobSet, matches_glob
from ramet.system.paths import find_deepest_ancestor

PROTECTED_NAMES = (".git", ".ramet")
"""Directories whose hooks and configuration git and ramet execute outside any sandbox."""


class PathDenial(NamedTuple):
    """Forbids writing the paths that an absolute glob pattern matches and, unless `is_readable`, reading them."""

    pattern: str
    reason: str
    is_readable: bool = False


class DeniedPath(NamedTuple):
    """An existing file or directory that a `PathDenial` matches."""

    path: Path
    is_directory: bool
    is_readable: bool
    inode: int
    """Makes the policy differ after the file has been replaced, which detaches a mount on it."""


class SandboxPolicy(Struct, frozen=True, kw_only=True, cache_hash=True):
    """One agent's access rules.

    All paths are resolved. Everything is readable except `home` and `denials`. If two paths are nested, the rule
    for the inner path takes precedence.
    """

    mode: SandboxMode
    directory: Path
    """The agent's working directory."""
    home: Path
    temporary_directory: Path
    """The agent's `TMPDIR`."""
    writable_roots: tuple[Path, ...] = ()
    """The working directory and the configured directories and devices, unless the agent is read-only."""
    git_directories: tuple[Path, ...] = ()
    """The git directories of the repository that contains `directory`. Commands can write to them, patches cannot."""
    cache_directory: Path | None = None
    """The parent of the package managers' caches."""
    shared_directories: tuple[Path, ...] = ()
    """Writable directories that other programs also use, such as /tmp. Changes in them are not monitored."""
    read_only_paths: tuple[Path, ...] = ()
    """The exceptions in `shared_directories`."""
    readable_paths: tuple[Path, ...] = ()
    """Paths that stay readable even inside a hidden directory."""
    protected_paths: tuple[Path, ...] = ()
    """The targets of each writable root's `.git` and `.ramet`, which can be symlinks or `gitdir:` files."""
    denials: tuple[PathDenial, ...] = ()
    denied_paths: tuple[DeniedPath, ...] = ()
    """What `denials` match when a command starts. The launcher sets it for the backend."""
    allows_network: bool = False
    allowed_domains: tuple[str, ...] = ()
    """The hosts that commands can reach through the proxy. If there are any, `allows_network` is false."""
    uses_separate_supervisor: bool = False
    """True for ramet's own programs. They share no supervisor with commands, which could otherwise open their pipes."""

    @property
    def is_confined(self) -> bool:
        return self.mode != "danger-full-access"

    @property
    def writable_paths(self) -> tuple[Path, ...]:
        cache_directories = (self.cache_directory,) if self.cache_directory else ()
        return (
            *self.writable_roots,
            *self.git_directories,
            *self.shared_directories,
            *cache_directories,
            self.temporary_directory,
        )

    def is_in_writable_path(self, path: Path) -> bool:
        ancestor = find_deepest_ancestor(path, (*self.writable_paths, *self.read_only_paths))
        return ancestor is not None and ancestor not in self.read_only_paths

    @property
    def unreadable_paths(self) -> list[Path]:
        return [denied.path for denied in self.denied_paths if not denied.is_readable]

    def is_in_hidden_home(self, path: Path) -> bool:
        return self._is_hidden(path, (*self.writable_paths, *self.readable_paths))

    def find_denial(self, path: Path, *, is_write: bool) -> PathDenial | None:
        """Return the denial that forbids the access to the absolute `path`. The file system is not accessed."""
        if not _compile_denials(self.denials).matches_path(path):
            return None
        denials = (denial for denial in self.denials if is_write or not denial.is_readable)
        return next((denial for denial in denials if matches_glob(path, denial.pattern)), None)

    def check_read(self, path: Path) -> Path:
        """Return `path` resolved relative to `directory`. Raises `Refused` if the agent may not read it."""
        resolved_path = self._resolve_path(path)
        if self.is_confined and self.is_in_hidden_home(resolved_path):
            raise Refused(f"{path} is inside ramet's home directory, which agents cannot read.")
        self._check_denials(path, resolved_path, is_write=False)
        return resolved_path

    def check_write(self, path: Path) -> Path:
        """Return `path` resolved relative to `directory`. Raises `Refused` if the agent may not write it."""
        resolved_path = self._resolve_path(path)
        self._check_denials(path, resolved_path, is_write=True)
        if not self.is_confined:
            return resolved_path
        if self.mode == "read-only":
            raise Refused(f"Cannot write {path}: this agent is read-only.")
        if self._is_hidden(resolved_path, self.writable_paths):
            raise Refused(f"Cannot write {path}: it is inside ramet's home directory.")
        absolute_path = self.directory / path
        if not self.is_in_writable_path(resolved_path):
            subject = "it" if resolved_path == absolute_path else f"it resolves to {resolved_path}, which"
            writable_list = ", ".join(map(str, (*self.writable_roots, self.temporary_directory)))
            raise Refused(f"Cannot write {path}: {subject} is outside the writable directories ({writable_list}).")
        if self._is_protected(resolved_path) or self._is_protected(Path(os.path.normpath(absolute_path))):
            raise Refused(f"Cannot write {path}: git's and ramet's own files (.git, .ramet) are read-only.")
        return resolved_path

    def check_entry(self, path: Path) -> Path:
        """Like `check_write`, for a write that replaces the first symlink in the absolute `path`."""
        symlink = next((prefix for prefix in (*reversed(path.parents), path) if prefix.is_symlink()), None)
        if symlink is None:
            return self.check_write(path)
        if self.is_confined and symlink.name.lower() in (*PROTECTED_NAMES, "head"):
            raise Refused(f"Cannot write {path}: git's and ramet's own files are read-only.")
        # A sibling that does not exist is subject to the same rules as the symlink, and resolves to itself.
        placeholder_path = symlink.with_name(f"{symlink.name} (a link)") / path.relative_to(symlink)
        if self.check_write(placeholder_path) != placeholder_path:
            raise Refused(f"Cannot write {path}: one of its ancestors is a symlink.")
        return path

    def _check_denials(self, path: Path, resolved_path: Path, *, is_write: bool) -> None:
        for spelling in {resolved_path, Path(os.path.normpath(self.directory / path))}:
            denial = self.find_denial(spelling, is_write=is_write)
            if denial:
                raise Refused(f"Cannot {'write' if is_write else 'read'} {path}: {denial.reason}.")

    def _resolve_path(self, path: Path) -> Path:
        try:
            return Path(os.path.realpath(self.directory / path))
        except ValueError as error:
            raise Refused(f"{str(path)!r} is not a usable path: {error}.") from None

    def _is_hidden(self, path: Path, allowed_directories: Iterable[Path]) -> bool:
        """Return whether `path` is in `home`, and not in one of `allowed_directories` that is inside `home`."""
        # Deny rules are case-insensitive, because many file systems are.
        home_prefix = str(self.home).lower().rstrip("/") + "/"
        if not f"{path}/".lower().startswith(home_prefix):
            return False
        allowed_directory = find_deepest_ancestor(path, allowed_directories)
        return allowed_directory is None or self.home.is_relative_to(allowed_directory)

    def _is_protected(self, path: Path) -> bool:
        root = find_deepest_ancestor(path, self.writable_paths)
        relative_parts = path.parts[len(root.parts) :] if root else ()
        # With a `HEAD` file, git would treat the root itself as a git directory, and load a `config` file from it.
        if relative_parts == ("HEAD",) and root in self.writable_roots:
            return True
        if any(part.lower() in PROTECTED_NAMES for part in relative_parts):
            return True
        return find_deepest_ancestor(path, (*self.protected_paths, *self.git_directories)) is not None


@lru_cache(maxsize=64)
def _compile_denials(denials: tuple[PathDenial, ...]) -> GlobSet:
    return GlobSet(denial.pattern for denial in denials)
