"""Finds the directories of stored teams. It imports little, so that commands and shell completion start quickly."""

import os
from collections.abc import Mapping
from pathlib import Path

from ramet.settings.search_paths import get_ramet_home
from ramet.store.team_directory import LAST_TEAM, TeamDirectory, find_team_directory, list_team_directories

__all__ = ["LAST_TEAM", "TeamDirectory", "find_team", "list_teams"]


def find_team(
    name: str, directory: str | os.PathLike[str] = ".", environ: Mapping[str, str] | None = None
) -> TeamDirectory:
    """Return the team whose id starts with `name`, or for `LAST_TEAM` the team last used in `directory`.

    Raise `StoreError` unless exactly one team matches.
    """
    return find_team_directory(get_ramet_home(environ), Path(directory).resolve(), name)


def list_teams(
    directory: str | os.PathLike[str] | None, environ: Mapping[str, str] | None = None
) -> list[TeamDirectory]:
    """Return the teams that work in `directory`, or all teams if it is None, most recently used first."""
    return list_team_directories(get_ramet_home(environ), None if directory is None else Path(directory).resolve())
