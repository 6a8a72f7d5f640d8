"""`host.json`, the file in a team's directory that binds the team to an MCP host. Other teams are never reopened."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Struct

from ramet.api.team_lookup import TeamDirectory, list_teams
from ramet.errors import StoreError

_FILE_NAME = "host.json"
_PADDING = b" " * 64
"""Overwrites the end of the previous content if the new numbers have fewer digits."""


class HostBinding(Struct, frozen=True):
    name: str
    """`host:` and the client name that the host reports, or `team:` and the value of `--team`."""
    host_pid: int = msgspec.field(name="pid")
    """The server's parent process. It distinguishes two windows of the same host."""
    delivered_seq: int = msgspec.field(default=0, name="delivered")
    """All mail that was queued up to this event has been delivered to the host."""


class BoundTeam(NamedTuple):
    team_directory: TeamDirectory
    binding: HostBinding


def save_binding(team_directory: TeamDirectory, binding: HostBinding) -> None:
    """Overwrite the file with one short write, which a crash cannot split. An atomic rename would wait for the disk."""
    try:
        file_fd = os.open(team_directory.path / _FILE_NAME, os.O_WRONLY | os.O_CREAT, 0o600)
        with os.fdopen(file_fd, "wb") as file:
            file.write(msgspec.json.encode(binding) + _PADDING)
    except OSError as error:
        raise StoreError(f"Cannot write {_FILE_NAME} in {team_directory.path}: {error.strerror}.") from error


def delete_binding(team_directory: TeamDirectory) -> None:
    """Prevent any host from reopening the team. The team itself stays stored."""
    (team_directory.path / _FILE_NAME).unlink(missing_ok=True)


def find_bound_teams(directory: Path, binding_name: str) -> list[BoundTeam]:
    """Return the teams of `directory` bound to `binding_name`: this host process's first, then by most recent use."""
    bound_teams = []
    for team_directory in list_teams(directory):
        with suppress(OSError, msgspec.DecodeError):
            binding = msgspec.json.decode((team_directory.path / _FILE_NAME).read_bytes(), type=HostBinding)
            if binding.name == binding_name:
                bound_teams.append(BoundTeam(team_directory, binding))
    return sorted(bound_teams, key=lambda team: team.binding.host_pid != os.getppid())
