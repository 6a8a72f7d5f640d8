"""The identity on whose behalf an operation runs."""

from typing import Protocol

from ramet.conversation.items import Attachment
from ramet.errors import Suspended
from ramet.store.database import Database
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.scheduling.waits import PendingWait, WaitOutcome
from ramet.team.state.agent import PROGRAM_REQUESTER, Agent


class Caller(Protocol):
    """An agent's model during its turn, or a program that acts as the root."""

    agent: Agent
    requester: str
    """The requester of the tasks that this caller sends."""
    waiter: Agent | None
    """The `PendingWait.waiter` of this caller's waits: None for a program."""
    call_id: str | None
    """The id of the tool call that is being executed, if any."""
    attachments: tuple[Attachment, ...]
    """The images for the mail that this caller sends."""

    def ensure_active(self) -> None:
        """Raise if the caller has been stopped and must not change any state. Call this after every `await`."""

    async def wait_for(
        self, wait: PendingWait, timeout_seconds: float | None = None, renewal_seconds: float = 0
    ) -> WaitOutcome:
        """Call `Scheduler.wait_for` without holding a slot. Raise as `ensure_active` does if the wait is cancelled."""


class ProgramCaller:
    """The `Caller` for a program that acts as the root."""

    def __init__(self, root: Agent, scheduler: Scheduler, runner: TurnRunner, database: Database) -> None:
        self.agent = root
        self.requester = PROGRAM_REQUESTER
        self.waiter: Agent | None = None
        self.call_id: str | None = None
        self.attachments: tuple[Attachment, ...] = ()
        self._scheduler = scheduler
        self._runner = runner
        self._database = database

    def ensure_active(self) -> None:
        if self._database.failure:
            raise self._database.failure
        if self._runner.suspension_reason:
            raise Suspended(self._runner.suspension_reason)

    async def wait_for(
        self, wait: PendingWait, timeout_seconds: float | None = None, renewal_seconds: float = 0
    ) -> WaitOutcome:
        outcome = await self._scheduler.wait_for(wait, timeout_seconds, renewal_seconds)
        if outcome == "cancelled":
            self.ensure_active()
        return outcome
