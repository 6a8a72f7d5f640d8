"""Decides which paths of a working tree go into a snapshot."""

import os
import re
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

from ramet.errors import Refused
from ramet.system.files import STAGED_FILE_SUFFIX

_INSTALLER_MARKER_PATTERN = re.compile(
    r"(.+/)pyvenv\.cfg|((?:.+/)?node_modules/)\.(?:package-lock\.json|modules\.yaml|yarn-integrity|yarn-state\.yml)"
)


def omit_installed_files(untracked_names: list[str]) -> list[str]:
    """Omit what an installer has created, even if git does not ignore it: its absolute paths must not be merged."""
    matches = filter(None, map(_INSTALLER_MARKER_PATTERN.fullmatch, untracked_names))
    prefixes = tuple(match[1] or match[2] for match in matches)
    return [name for name in untracked_names if not name.startswith(prefixes)]


def classify_paths(
    root_directory: Path, names: set[str], max_bytes: int, should_skip_large_files: bool
) -> tuple[set[str], set[str]]:
    """Return the `names` that are files or symbolic links, and those that are nested repositories."""
    real_root = root_directory.resolve()

    @cache
    def has_no_symlink(directory_name: str) -> bool:
        return os.path.realpath(real_root / directory_name) == str(real_root / directory_name)

    file_names = set()
    repository_names = set()
    for name in (name.removesuffix("/") for name in names):
        path = f"{root_directory}/{name}"
        with suppress(OSError):
            if name.endswith(STAGED_FILE_SUFFIX) or not has_no_symlink(name.rpartition("/")[0]):
                continue
            status = os.lstat(path)
            is_too_large = status.st_size > max_bytes
            if stat.S_ISDIR(status.st_mode) and os.path.lexists(f"{path}/.git"):
                repository_names.add(name)
            elif is_too_large and not should_skip_large_files:
                raise Refused(f"{path} is over the limit of {max_bytes // 2**20} MiB. Have git ignore it.")
            elif stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and not is_too_large):
                file_names.add(name)
    return file_names, repository_names
