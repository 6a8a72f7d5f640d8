"""Forwards a team's approval requests to the clients of its control socket."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ramet.errors import Refused
from ramet.events.approvals import ApprovalAnswer
from ramet.events.types import ApprovalRequested

PendingApprovalCallback = Callable[[int | None], None]
"""Receives the `seq` of the pending request, or None when no request is pending."""


class Switchboard:
    """Broadcasts each approval request to all clients; the first answer decides. Pass `approve` to the team.

    Unless `waits_for_client` is true, a request is denied when no client is registered or the last one disconnects.
    """

    def __init__(self, *, waits_for_client: bool = False) -> None:
        self.waits_for_client = waits_for_client
        self._callbacks: list[PendingApprovalCallback] = []
        self._pending_seq: int | None = None
        self._decision: asyncio.Future[ApprovalAnswer] | None = None

    async def approve(self, request: ApprovalRequested) -> ApprovalAnswer:
        if not self._can_receive_answer():
            return False
        self._decision = asyncio.get_running_loop().create_future()
        self._publish_pending_request(request.seq)
        try:
            return await self._decision
        finally:
            self._publish_pending_request(None)

    def answer_request(self, request_seq: int, approved: ApprovalAnswer) -> None:
        """Decide the pending request. A `seq` is never reused, so a late answer cannot apply to another request."""
        if request_seq != self._pending_seq or not self._set_decision(approved):
            raise Refused(f"Approval request {request_seq} was already answered or withdrawn.")

    @contextmanager
    def register_client(self, callback: PendingApprovalCallback) -> Iterator[None]:
        """Call `callback` with the pending request, and again after each change until the block ends."""
        self._callbacks.append(callback)
        try:
            callback(self._pending_seq)
            yield
        finally:
            self._callbacks.remove(callback)
            if not self._can_receive_answer():
                self._set_decision(False)

    def _can_receive_answer(self) -> bool:
        return bool(self._callbacks) or self.waits_for_client

    def _set_decision(self, approved: ApprovalAnswer) -> bool:
        """Return False if no request is undecided."""
        if self._decision is None or self._decision.done():
            return False
        self._decision.set_result(approved)
        return True

    def _publish_pending_request(self, request_seq: int | None) -> None:
        self._pending_seq = request_seq
        for callback in self._callbacks:
            callback(request_seq)
