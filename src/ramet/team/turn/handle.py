"""The validity and the concurrency slot of one run of a turn."""

import asyncio
from collections.abc import Callable
from typing import NoReturn

from ramet.agent.turn_service import TurnCancelledError
from ramet.events.agent_spec import Activity
from ramet.team.scheduling.slots import SlotPool, SlotRequest
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.workspace.working_directory import WorkingDirectoryMonitor


class TurnHandle:
    """Checks that a turn is still active, and acquires and releases its slot. Create it in the turn's task."""

    def __init__(
        self,
        agent: Agent,
        agents: AgentRegistry,
        runner: TurnRunner,
        slots: SlotPool,
        directory_monitor: WorkingDirectoryMonitor,
    ) -> None:
        self.agent = agent
        self.nested_call_ids: set[str] = set()
        """The nested calls that are using the slot."""
        self._agents = agents
        self._runner = runner
        self._slots = slots
        self._directory_monitor = directory_monitor
        self._task = runner.get_task(agent)
        self._slot_request: SlotRequest | None = None

    @property
    def is_active(self) -> bool:
        """False once the turn has ended or been suspended, even if the agent has since started another."""
        return self._runner.get_task(self.agent) is self._task

    def ensure_turn_active(self) -> None:
        """Raise `TurnCancelledError` unless `is_active`. Call this after an `await` and before changing state."""
        if not self.is_active:
            raise TurnCancelledError

    def add_stop_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the task of this run has finished."""
        assert self._task
        self._task.add_done_callback(lambda _: callback())

    def update_activity(self, activity: Activity, detail: str = "") -> None:
        self._agents.update_activity(self.agent, activity, detail)

    def mark_blocked(self, activity: Activity, detail: str = "") -> None:
        """Set the activity of a turn that is about to block. If the team is suspended, suspend the turn instead."""
        self.ensure_turn_active()
        self.stop_if_suspended()
        self.update_activity(activity, detail)

    def stop_if_suspended(self) -> None:
        """If the team is suspended, suspend this turn and raise `TurnCancelledError`."""
        if self._runner.suspension_reason:
            self.suspend_team(self._runner.suspension_reason)

    def stop_if_directory_moved(self) -> None:
        """If the team's directory is no longer at its path, suspend the team and raise `TurnCancelledError`."""
        reason = self._directory_monitor.detect_move()
        if reason:
            self.suspend_team(reason)

    def suspend_team(self, reason: str) -> NoReturn:
        """Suspend the team and this turn, and raise `TurnCancelledError`."""
        self._runner.suspend_team(reason)
        self._runner.suspend_turn(self.agent)
        raise TurnCancelledError

    def request_slot(self) -> SlotRequest:
        """Return the turn's slot request, and create one if there is none.

        The root, and turns that have already had a slot, take priority over turns that have not started.
        """
        if self._slot_request is None:
            has_priority = self.agent.turn.has_started or self.agent.is_root
            self._slot_request = self._slots.request_slot(has_priority=has_priority)
        return self._slot_request

    async def acquire_slot(self) -> None:
        """Return once the turn holds a slot, which is immediately if it already does."""
        self.ensure_turn_active()
        # A concurrent nested call can release the slot before this task resumes, so check again after each wait.
        while not self.request_slot().done():
            self.mark_blocked("queued")
            await asyncio.wait([self.request_slot()])
            self.ensure_turn_active()

    def release_slot(self) -> None:
        """Release the slot, or cancel the pending request. Do nothing if there is neither."""
        request = self._slot_request
        if request is not None:
            self._slot_request = None
            self._slots.release_slot(request)

    def release_slot_while_waiting(self) -> None:
        """Set the activity "waiting" and release the slot, unless a nested call is using it."""
        if not self.nested_call_ids:
            self.mark_blocked("waiting")
            self.release_slot()
