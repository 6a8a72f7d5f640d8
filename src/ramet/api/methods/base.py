"""The state that all methods of `Team` share, and their access to its runtime."""

import asyncio

from ramet.api.lifecycle import OpenOptions
from ramet.errors import RametError, Refused, SettingsError
from ramet.events.agent_spec import ROOT, is_in_subtree
from ramet.events.types import Event
from ramet.store.team_directory import TeamDirectory
from ramet.team.runtime import TeamRuntime
from ramet.team.state.agent import Agent


class TeamBase:
    """Holds the runtime while the team is open."""

    def __init__(self, options: OpenOptions) -> None:
        self._options = options
        self._opened_runtime: TeamRuntime | None = None
        self._has_started_work = False
        self._is_closed = False
        self._is_rewinding = False
        self._active_merge_count = 0
        self._event_queues: set[asyncio.Queue[Event | None]] = set()
        """One for each running `events` iterator. None ends the iterator."""

    @property
    def id(self) -> str:
        """The id to pass as `resume`. It remains readable after the team is closed."""
        return self.team_directory.id

    @property
    def team_directory(self) -> TeamDirectory:
        """Where the team is stored. It remains readable after the team is closed."""
        return (self._opened_runtime or self._runtime).team_directory

    @property
    def _runtime(self) -> TeamRuntime:
        """For methods that act on the team. Those that only observe it use `_observed_runtime`."""
        if self._is_rewinding:
            raise Refused("The team is being rewound. Try again when that has finished.")
        return self._observed_runtime

    @property
    def _observed_runtime(self) -> TeamRuntime:
        if not self._opened_runtime or self._is_closed:
            raise RametError("The team is not open. Use it inside `async with Team(...) as team`.")
        return self._opened_runtime

    def _find_agent(self, name: str) -> Agent:
        """Also accept a path without its leading slash. That is unambiguous, because no child can be named "root"."""
        agents = self._runtime.agents
        return agents.find_agent(agents.root, f"/{name}" if is_in_subtree(f"/{name}", ROOT) else name)


def check_argument(is_valid: bool, name: str, expected: str) -> None:
    """Reject an argument of the wrong type, which would otherwise cause an obscure error later."""
    if not is_valid:
        raise SettingsError(f"{name} must be {expected}.")
