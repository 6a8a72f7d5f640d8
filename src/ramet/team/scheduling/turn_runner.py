"""Owns the asyncio task of each running turn, and suspends and resumes turns."""

import asyncio
import logging
from collections.abc import Callable, Coroutine

from ramet.events.types import RunEnded
from ramet.team.scheduling.cache_warmup import CacheWarmup
from ramet.team.scheduling.waits import WaitRegistry
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.state.limits import LimitEnforcer
from ramet.text.formatting import join_names
from ramet.workspace.workspace import Workspace

logger = logging.getLogger(__name__)

TurnFunction = Callable[[Agent], Coroutine[None, None, None]]
"""Runs the current turn of an agent until the turn ends or is suspended."""


class TurnRunner:
    """Runs each turn in a task. A suspended turn has no task, but stays active in the store."""

    def __init__(
        self,
        run_turn: TurnFunction,
        agents: AgentRegistry,
        waits: WaitRegistry,
        warmup: CacheWarmup,
        event_log: EventLog,
        workspace: Workspace,
        limits: LimitEnforcer,
    ) -> None:
        self.suspension_reason: str | None = None
        """Why no turn is started, or None if the team is not suspended."""
        self.is_awaiting_user = False
        """Whether the team is suspended only because its agents await the user's answers."""
        self._run_turn = run_turn
        self._agents = agents
        self._waits = waits
        self._warmup = warmup
        self._event_log = event_log
        self._workspace = workspace
        self._limits = limits
        self._current_tasks: dict[Agent, asyncio.Task[None]] = {}
        self._unfinished_tasks: set[asyncio.Task[None]] = set()
        """The current tasks, and the cancelled ones that are still cleaning up."""
        self._idle_event = asyncio.Event()
        self._idle_event.set()

    @property
    def is_idle(self) -> bool:
        """Whether every task has finished. Suspended turns may remain."""
        return self._idle_event.is_set()

    async def wait_until_idle(self) -> None:
        await self._idle_event.wait()

    def get_task(self, agent: Agent) -> asyncio.Task[None] | None:
        """Return the task that runs the agent's turn. An earlier task of the agent must not change any state."""
        return self._current_tasks.get(agent)

    def launch_turn(self, agent: Agent) -> None:
        """Start a task for the agent's turn, unless the team is suspended."""
        if self.suspension_reason:
            self._agents.update_activity(agent, "suspended")
            return
        task = asyncio.create_task(self._run_turn(agent), name=agent.path)
        task.add_done_callback(self._handle_task_done)
        self._current_tasks[agent] = task
        self._unfinished_tasks.add(task)
        self._idle_event.clear()

    def cancel_turn(self, agent: Agent) -> None:
        """Cancel the agent's waits and its task. If that task is the caller, it only stops being current."""
        task = self._current_tasks.pop(agent, None)
        self._warmup.release_followers(agent)
        if task and task is not asyncio.current_task():
            task.cancel()
        self._waits.cancel_waits(agent)

    def suspend_turn(self, agent: Agent) -> None:
        """Stop running the agent's turn, so that `resume_turns` can continue it."""
        self.cancel_turn(agent)
        self._agents.update_activity(agent, "suspended")

    def suspend_team(self, reason: str) -> None:
        """Suspend every turn, but let model requests and tool calls in progress finish: their cost is incurred."""
        if self.suspension_reason:
            return
        self._set_suspended(reason)
        for agent in self._agents.by_path.values():
            if agent in self._current_tasks and agent.activity not in ("thinking", "tool", "merging"):
                self.suspend_turn(agent)

    def suspend_for_user(self, requests: list[str]) -> None:
        """Suspend a team that cannot continue until the user answers one of the described `requests`."""
        if not self.suspension_reason:
            self.suspend_team(
                f"The team awaits your answer to {join_names(requests, 3)}. "
                "Use `ramet approve`, `ramet deny` or Team.resolve_approval."
            )
            self.is_awaiting_user = True

    def stop_team(self, reason: str, *, should_replace_reason: bool = False) -> None:
        """Suspend every turn immediately, and kill every command. By default, an earlier reason is retained."""
        if self.suspension_reason and not should_replace_reason:
            reason = self.suspension_reason
        self._set_suspended(reason)
        for agent in self._agents.by_path.values():
            if agent in self._current_tasks:
                self.suspend_turn(agent)
            self._workspace.kill_commands(agent.path)
        for task in self._unfinished_tasks:
            if not task.cancelling() and task is not asyncio.current_task():
                task.cancel()

    def resume_turns(self) -> None:
        """End the suspension, and start a task for every active turn that has none."""
        self.suspension_reason = None
        self.is_awaiting_user = False
        for agent in self._agents.by_path.values():
            if agent.is_active and agent not in self._current_tasks:
                logger.debug("Resuming the turn of %s", agent.path)
                self._agents.update_activity(agent, "queued")
                self.launch_turn(agent)

    def _set_suspended(self, reason: str) -> None:
        logger.debug("Suspending the team: %s", reason)
        self.suspension_reason = reason
        self.is_awaiting_user = False
        self._waits.cancel_waits(None)

    def _handle_task_done(self, task: asyncio.Task[None]) -> None:
        self._unfinished_tasks.discard(task)
        if not self._unfinished_tasks:
            reason = self.suspension_reason if self._agents.active_agents else None
            self._event_log.emit_event(RunEnded(suspended=reason, cost_usd=self._limits.cost_usd))
            self._idle_event.set()
