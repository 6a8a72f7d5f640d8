"""The `Caller` for operations that an agent invokes during its turn."""

from hashlib import blake2b

from ramet.agent.turn_service import TurnCancelledError
from ramet.conversation.items import Attachment
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.waits import PendingWait, WaitOutcome
from ramet.team.state.agent import Agent
from ramet.team.turn.completion import TurnCompleter
from ramet.team.turn.handle import TurnHandle

_MAX_DEADLOCKED_WAITS = 3


class ModelCaller:
    """Releases the turn's slot during waits, and fails the turn after repeated deadlocks."""

    def __init__(
        self, handle: TurnHandle, scheduler: Scheduler, completer: TurnCompleter, call_id: str | None = None
    ) -> None:
        self.agent = handle.agent
        self.requester = handle.agent.path
        self.waiter: Agent | None = handle.agent
        self.call_id = call_id
        self.attachments: tuple[Attachment, ...] = ()
        self._handle = handle
        self._scheduler = scheduler
        self._completer = completer

    @property
    def agent_path(self) -> str:
        return self.agent.path

    @property
    def unique_call_id(self) -> str:
        """Derived from stored state, so it survives a restart. Some providers repeat ids such as `call_0`."""
        turn = self.agent.turn
        # A read-only call can start before earlier calls are counted. Each script numbers its nested calls anew.
        script_index = turn.call_count if self.call_id in self._handle.nested_call_ids else None
        identity = f"{self.agent.spec.thread_id} {turn.queued_at} {turn.request_count} {script_index} {self.call_id}"
        return blake2b(identity.encode(), digest_size=16).hexdigest()

    def ensure_active(self) -> None:
        self._handle.ensure_turn_active()

    async def wait_for(
        self, wait: PendingWait, timeout_seconds: float | None = None, renewal_seconds: float = 0
    ) -> WaitOutcome:
        if wait.is_satisfied():
            return "satisfied"
        self._handle.release_slot_while_waiting()
        # Request the slot synchronously with the wake-up, or the slot that a child frees would go to another turn.
        wait.on_wakeup = self._handle.request_slot
        outcome = await self._scheduler.wait_for(wait, timeout_seconds, renewal_seconds)
        self.ensure_active()
        if outcome != "deadlock":
            self.agent.reset_deadlocked_waits()
            return outcome
        self.agent.count_deadlocked_wait()
        if self.agent.turn.deadlocked_wait_count >= _MAX_DEADLOCKED_WAITS:
            self._completer.end_with_error(self.agent, "It kept waiting for mail that no agent could send.")
            raise TurnCancelledError
        return outcome
