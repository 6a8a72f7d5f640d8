"""The directories for temporary files: the system's /tmp, and each team's `TMPDIR`."""

import os
import zlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

SYSTEM_TEMPORARY_DIRECTORY = Path("/tmp").resolve()

_MAX_TMPDIR_BYTES = 70
"""A Unix socket's path is limited to about 104 bytes, and `multiprocessing` appends 32 to `TMPDIR`."""


def list_enclosing_entries(paths: Iterable[Path], writable_roots: Collection[Path]) -> tuple[Path, ...]:
    """Return the entries of /tmp that contain one of `paths`, except those in `writable_roots`.

    They stay read-only, so that a project or a home directory in /tmp is as protected as one elsewhere.
    """
    depth = len(SYSTEM_TEMPORARY_DIRECTORY.parts) + 1
    entries = {Path(*path.parts[:depth]) for path in paths if SYSTEM_TEMPORARY_DIRECTORY in path.parents}
    return tuple(sorted(entry for entry in entries if not any(map(entry.is_relative_to, writable_roots))))


class ShortAliases:
    """Symlinks in /tmp to the temporary directories whose paths are too long to contain Unix sockets."""

    def __init__(self) -> None:
        self._aliases: dict[Path, Path] = {}

    def get_short_path(self, directory: Path) -> Path:
        """Return `directory`, or a symlink to it whose name is the same after the team is resumed."""
        if len(bytes(directory)) <= _MAX_TMPDIR_BYTES:
            return directory
        alias = SYSTEM_TEMPORARY_DIRECTORY / f"ramet-{zlib.crc32(bytes(directory)):08x}"
        with suppress(OSError):
            alias.symlink_to(directory)
        if not _is_symlink_to(alias, directory):
            return directory
        self._aliases[directory] = alias
        return alias

    def remove_all(self) -> None:
        for directory, alias in self._aliases.items():
            if _is_symlink_to(alias, directory):
                alias.unlink(missing_ok=True)


def _is_symlink_to(path: Path, target: Path) -> bool:
    with suppress(OSError):
        return path.lstat().st_uid == os.getuid() and path.readlink() == target
    return False
