"""The teams that have recently changed files in one directory: `$RAMET_HOME/writers/<hash of the directory>/<id>`.

Each team's file is also its inbox, to which other teams append lines.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path

from ramet.store.team_directory import TeamDirectory

logger = logging.getLogger(__name__)

_LOCK_FILE_NAME = ".lock"


class WriterRegistry:
    """The registry as the team in `team_directory` uses it. If it is inaccessible, there are no other teams."""

    def __init__(self, home: Path, team_directory: Path) -> None:
        self._team_directory = team_directory
        self._directory = home / "writers" / team_directory.parent.name
        self._inbox_offset = 0
        self.lock_path = self._directory / _LOCK_FILE_NAME

    def register_team(self) -> None:
        try:
            self._directory.parent.mkdir(0o700, exist_ok=True)
            self._directory.mkdir(0o700, exist_ok=True)
            (self._directory / self._team_directory.name).write_bytes(b"")
        except OSError as error:
            logger.debug("Cannot register in %s: %s", self._directory, error)

    def remove_team(self, team_id: str) -> None:
        with suppress(OSError):
            (self._directory / team_id).unlink()

    def list_other_teams(self) -> list[TeamDirectory]:
        try:
            team_ids = set(os.listdir(self._directory)) - {_LOCK_FILE_NAME, self._team_directory.name}  # noqa: PTH208
        except OSError:
            return []
        return [TeamDirectory(self._team_directory.with_name(team_id)) for team_id in sorted(team_ids)]

    def send_line(self, team_id: str, line: bytes) -> None:
        with suppress(OSError), (self._directory / team_id).open("ab", buffering=0) as inbox:
            inbox.write(line + b"\n")

    def take_lines(self) -> list[bytes]:
        """Return the complete lines that this team has received since the last call."""
        try:
            with (self._directory / self._team_directory.name).open("rb") as inbox:
                inbox.seek(self._inbox_offset)
                data = inbox.read()
        except OSError:
            return []
        self._inbox_offset += data.rfind(b"\n") + 1
        return data.split(b"\n")[:-1]
