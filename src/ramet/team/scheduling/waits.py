"""The pending waits of agents and programs."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Literal

from msgspec import Struct, field

from ramet.team.state.agent import Agent

WaitOutcome = Literal["satisfied", "timeout", "deadlock", "cancelled"]


def _create_outcome_future() -> asyncio.Future[WaitOutcome]:
    return asyncio.get_running_loop().create_future()


class PendingWait(Struct, eq=False):
    """A condition that an agent or a program waits for."""

    waiter: Agent | None
    """None for a program that acts as the root."""
    watched_agents: Sequence[Agent]
    """The agents whose mail or status can change the result of `is_satisfied`."""
    is_satisfied: Callable[[], bool]
    ends_on_deadlock: bool
    """Whether the scheduler may end this wait to resolve a deadlock."""
    on_wakeup: Callable[[], object] | None = None
    """Called when this wait ends, if it was the waiter's last one and was not cancelled."""
    has_pending_exit: Callable[[], bool] = lambda: False
    """Whether the exit of a running command will satisfy this wait."""
    user_request: str = ""
    """If only the user can end this wait, describes the request that they must answer."""
    outcome: asyncio.Future[WaitOutcome] = field(default_factory=_create_outcome_future)


class WaitRegistry:
    """Indexes pending waits. A wait is removed synchronously with its cause, so the counts are never stale."""

    def __init__(self) -> None:
        self._by_waiter: dict[Agent | None, dict[PendingWait, None]] = {}
        self._by_watched_agent: dict[Agent, dict[PendingWait, None]] = {}
        self._busy_call_ids: dict[Agent, set[str]] = {}
        """A script can wait and run other calls concurrently. An agent with such a call is not blocked."""

    @property
    def blocked_agent_count(self) -> int:
        """The number of agents that have a pending wait and no busy call."""
        waiting_count = len(self._by_waiter) - (None in self._by_waiter)
        return waiting_count - sum(agent in self._by_waiter for agent in self._busy_call_ids)

    def is_waiting(self, agent: Agent) -> bool:
        return agent in self._by_waiter

    def list_program_waits(self) -> list[PendingWait]:
        return list(self._by_waiter.get(None, ()))

    def list_agent_waits(self) -> list[tuple[Agent, PendingWait]]:
        """Return each wait of an agent, with that agent."""
        return [(waiter, wait) for waiter, waits in self._by_waiter.items() if waiter for wait in waits]

    def list_command_waiters(self) -> list[Agent]:
        """Return the agents that the exit of a running command will wake."""
        return [waiter for waiter, wait in self.list_agent_waits() if wait.has_pending_exit()]

    def list_user_waits(self) -> list[tuple[Agent, PendingWait]]:
        """Return each wait that only the user can end, with its agent."""
        return [(waiter, wait) for waiter, wait in self.list_agent_waits() if wait.user_request]

    def add_wait(self, wait: PendingWait) -> None:
        self._by_waiter.setdefault(wait.waiter, {})[wait] = None
        for agent in wait.watched_agents:
            self._by_watched_agent.setdefault(agent, {})[wait] = None

    def end_wait(self, wait: PendingWait, outcome: WaitOutcome) -> None:
        """Complete and remove `wait`, unless it has already ended."""
        if wait.outcome.done():
            return
        wait.outcome.set_result(outcome)
        del self._by_waiter[wait.waiter][wait]
        if not self._by_waiter[wait.waiter]:
            del self._by_waiter[wait.waiter]
            if wait.on_wakeup and outcome != "cancelled":
                wait.on_wakeup()
        for agent in wait.watched_agents:
            self._by_watched_agent[agent].pop(wait, None)

    def complete_satisfied_waits(self, changed_agent: Agent) -> None:
        """End each wait that watches `changed_agent` and whose condition holds."""
        for wait in list(self._by_watched_agent.get(changed_agent, ())):
            if wait.is_satisfied():
                self.end_wait(wait, "satisfied")

    def cancel_waits(self, waiter: Agent | None) -> None:
        """Cancel the waits of `waiter`, or those of programs if it is None, and discard its busy calls."""
        if waiter:
            self._busy_call_ids.pop(waiter, None)
        for wait in list(self._by_waiter.get(waiter, ())):
            self.end_wait(wait, "cancelled")

    def add_busy_call(self, agent: Agent, call_id: str) -> None:
        self._busy_call_ids.setdefault(agent, set()).add(call_id)

    def remove_busy_call(self, agent: Agent, call_id: str) -> bool:
        """Remove `call_id`, and return True if it was the agent's last busy call."""
        call_ids = self._busy_call_ids.get(agent)
        if not call_ids or call_id not in call_ids:
            return False
        call_ids.remove(call_id)
        if call_ids:
            return False
        del self._busy_call_ids[agent]
        return True
