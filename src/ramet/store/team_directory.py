"""Creates, finds and locks team directories: `$RAMET_HOME/teams/<hash of the project directory>/<team id>/`."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import blake2b
from pathlib import Path

from msgspec import Struct

from ramet.errors import StoreError, TeamLockedError

LAST_TEAM = "last"
"""Accepted instead of a team id: the most recently used team of a project directory."""

_LOCK_ATTEMPT_COUNT = 10
_LOCK_RETRY_SECONDS = 0.01
_PLACEHOLDER_NAME = "no-directory"


class TeamDirectory(Struct, frozen=True):
    """The directory that holds one team's database, lock, shared files and worktrees."""

    path: Path

    @property
    def id(self) -> str:
        return self.path.name

    @property
    def home(self) -> Path:
        return self.path.parents[2]

    @property
    def database_path(self) -> Path:
        return self.path / "team.db"

    @property
    def shared_directory(self) -> Path:
        """The only part of the team directory that sandboxed commands can read."""
        return self.path / "shared"

    @property
    def used_at(self) -> float | None:
        """The time of the last `mark_used`, or None if there was none. Such a team is not listed."""
        try:
            return (self.path / "used").stat().st_mtime
        except OSError:
            return None

    def get_last_activity_time(self) -> float:
        """Return when the team last received work or stored an event, whichever is later."""
        try:
            return max(self.used_at or 0, self.database_path.stat().st_mtime)
        except OSError:
            return self.used_at or 0

    def mark_used(self) -> None:
        """Record that the team has just received work."""
        try:
            (self.path / "used").touch(0o600)
        except OSError as error:
            raise StoreError(f"Cannot write in {self.path}: {error.strerror}.") from error

    @property
    def is_live(self) -> bool:
        """Whether a process holds the exclusive lock."""
        with self._open_lock_file() as lock_fd:
            return not _try_lock(lock_fd, fcntl.LOCK_SH)

    @property
    def has_project(self) -> bool:
        """False if the team works in the placeholder directory."""
        return self.path.parent.name != _PLACEHOLDER_NAME

    @contextmanager
    def hold_exclusive_lock(self) -> Iterator[None]:
        """Make this the only process that runs the team, or raise `TeamLockedError`.

        The kernel releases the lock however the process exits.
        """
        with self._open_lock_file() as lock_fd:
            # Retry, because `is_live` in another process holds a shared lock briefly.
            for _ in range(_LOCK_ATTEMPT_COUNT):
                if _try_lock(lock_fd, fcntl.LOCK_EX):
                    yield
                    return
                time.sleep(_LOCK_RETRY_SECONDS)
        raise TeamLockedError(
            f"Team {self.id} is already running in another process. Connect to it with `ramet attach {self.id}`."
        )

    @contextmanager
    def _open_lock_file(self) -> Iterator[int]:
        try:
            lock_fd = os.open(self.path / "lock", os.O_CREAT | os.O_RDWR, 0o600)
        except OSError as error:
            raise StoreError(f"Cannot lock {self.path}: {error.strerror}.") from error
        try:
            yield lock_fd
        finally:
            os.close(lock_fd)


def locate_team_directory(home: Path, project_directory: Path, team_id: str) -> TeamDirectory:
    """Return the directory of the team, which need not exist."""
    return TeamDirectory(_get_project_teams_directory(home, project_directory) / team_id)


def create_placeholder_directory(home: Path) -> Path:
    """Return the empty working directory of the teams that use no files."""
    _create_private_directories(home, [home / _PLACEHOLDER_NAME])
    return home / _PLACEHOLDER_NAME


def create_team_directory(home: Path, project_directory: Path, team_id: str) -> TeamDirectory:
    """Create the directory and its ancestors under `home`, each accessible only to the current user."""
    path = locate_team_directory(home, project_directory, team_id).path
    _create_private_directories(home, [path.parent.parent, path.parent, path])
    return TeamDirectory(path)


def _create_private_directories(home: Path, directories: list[Path]) -> None:
    try:
        home.mkdir(0o700, parents=True, exist_ok=True)
        for directory in directories:
            directory.mkdir(0o700, exist_ok=True)
    except OSError as error:
        raise StoreError(
            f"Cannot create {error.filename}: {error.strerror}. Set RAMET_HOME to a writable directory."
        ) from error


def list_team_directories(home: Path, project_directory: Path | None = None) -> list[TeamDirectory]:
    """Return the used teams of `project_directory`, or of all projects, most recently used first."""
    if project_directory:
        paths = _get_project_teams_directory(home, project_directory).glob("*")
    else:
        paths = (home / "teams").glob("*/*")
    used_at_by_team = {}
    for team_directory in map(TeamDirectory, paths):
        used_at = team_directory.used_at
        if used_at:
            used_at_by_team[team_directory] = used_at
    return sorted(used_at_by_team, key=used_at_by_team.__getitem__, reverse=True)


def find_team_directory(home: Path, project_directory: Path, name: str) -> TeamDirectory:
    """Return the only team whose id starts with `name`, in any project. `name` may also be `LAST_TEAM`.

    A complete id takes precedence over a longer one, and a team of `project_directory` over others with the same id.
    """
    if name == LAST_TEAM:
        project_teams = list_team_directories(home, project_directory)
        if not project_teams:
            raise StoreError(
                f"No team has run in {project_directory}. `ramet teams --all` lists the teams of other directories."
            )
        return project_teams[0]
    paths = [path for path in (home / "teams").glob("*/*") if name and path.name.startswith(name.lower())]
    exact_paths = [path for path in paths if path.name == name.lower()]
    project_path = _get_project_teams_directory(home, project_directory) / name.lower()
    paths = [project_path] if project_path in exact_paths else exact_paths or paths
    if not paths:
        raise StoreError(f"There is no team with the id {name!r}. `ramet teams --all` lists them.")
    if len(paths) > 1:
        raise StoreError(f"{len(paths)} teams have an id that starts with {name!r}. `ramet teams --all` lists them.")
    return TeamDirectory(paths[0])


def _get_project_teams_directory(home: Path, project_directory: Path) -> Path:
    if project_directory == home / _PLACEHOLDER_NAME:
        return home / "teams" / _PLACEHOLDER_NAME
    return home / "teams" / blake2b(os.fsencode(project_directory), digest_size=4).hexdigest()


def _try_lock(lock_fd: int, operation: int) -> bool:
    try:
        fcntl.flock(lock_fd, operation | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
