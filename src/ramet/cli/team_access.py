"""Runs an operation on a team: through the control socket if it is running, or else by opening it."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import TYPE_CHECKING, TypeVar

import uvloop

from ramet.api.team_lookup import TeamDirectory
from ramet.control.client import RemoteTeam, TeamNotRunningError
from ramet.errors import TeamLockedError

if TYPE_CHECKING:
    # Imported on use: that is slow, and unnecessary for a running team.
    from ramet.api.team import Team

_Result = TypeVar("_Result")


def run_without_turns(
    team_directory: TeamDirectory, operation: Callable[["Team | RemoteTeam"], Coroutine[None, None, _Result]]
) -> _Result:
    """Run `operation` on the running team, or on the stored team opened with `paused=True`."""

    async def run_on_paused_team() -> _Result:
        from ramet.api.team import Team

        async with Team(resume=team_directory.id, paused=True) as team:
            return await operation(team)

    return run_on_team(team_directory, operation, run_on_paused_team)


def run_on_team(
    team_directory: TeamDirectory,
    if_running: Callable[[RemoteTeam], Coroutine[None, None, _Result]],
    if_stored: Callable[[], Coroutine[None, None, _Result]],
) -> _Result:
    """Complete exactly one of the two operations, although another process may lock or release the team at any time."""

    async def run_remotely() -> _Result:
        async with RemoteTeam(team_directory) as team:
            return await if_running(team)

    while True:
        with suppress(TeamNotRunningError):
            return uvloop.run(run_remotely())
        with suppress(TeamLockedError):
            return uvloop.run(if_stored())
