"""Stores the files that the monitor removes or overwrites, because the user may have written them."""

import logging
import os
import shutil
import stat
import time
from pathlib import Path

from ramet.errors import Refused
from ramet.sandbox.protected_paths.snapshot import get_inode_id, open_parent_directory, set_directory_mode
from ramet.system.subprocesses import remove_directory

_logger = logging.getLogger(__name__)

RETENTION_DAYS = 30
_SECONDS_PER_DAY = 86_400


class Quarantine:
    """The directory `undone` in ramet's home, with one timestamped subdirectory for each entry."""

    def __init__(self, home: Path) -> None:
        self._directory = home / "undone"

    def move_entry(self, path: Path, relative_name: Path) -> Path | None:
        """Move `path` into the quarantine as `relative_name`. Return its new path, or `None` if no copy was stored.

        Raises `OSError` if `path` still exists afterwards.
        """
        destination = self._directory / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}" / relative_name
        try:
            _move_path(path, destination)
        except OSError:
            if get_inode_id(path):
                raise
        return destination if get_inode_id(destination) else None

    async def remove_expired_entries(self) -> None:
        """Delete the entries that are older than `RETENTION_DAYS`."""
        for entry_directory in self._directory.glob("*-*-*/"):
            try:
                if time.time() - entry_directory.lstat().st_mtime > RETENTION_DAYS * _SECONDS_PER_DAY:
                    await remove_directory(entry_directory)
            except (OSError, Refused) as error:
                _logger.debug("Cannot remove %s: %s", entry_directory, error)


def _move_path(path: Path, destination: Path) -> None:
    """Move a file, directory or symlink. A pipe or a socket has no content, and is deleted."""
    with open_parent_directory(path) as source:
        mode = source.lstat().st_mode
        if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode)):
            source.unlink()
            return
        destination.parent.mkdir(parents=True, exist_ok=True)
        # A copy to another file system can fail, so first rename the entry to a name that git and ramet ignore.
        renamed_source = source.with_name(f"{source.name}.undone-{os.urandom(4).hex()}")
        source.rename(renamed_source)
        if stat.S_ISDIR(mode):
            set_directory_mode(renamed_source, mode | stat.S_IRWXU)
        shutil.move(renamed_source, destination)
