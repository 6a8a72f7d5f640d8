"""The methods of `Team` that list and answer approval requests."""

from typing import get_args

from ramet.api.methods.base import TeamBase, check_argument
from ramet.events.approvals import ApprovalAnswer, ApprovalScope
from ramet.events.types import ApprovalRequested
from ramet.text.encoding import MAX_PROMPT_CHARS, validate_text


class ApprovalMethods(TeamBase):
    """Approvals that outlive the process."""

    @property
    def pending_approvals(self) -> list[ApprovalRequested]:
        """The requests that await an answer, oldest first. It includes those that an earlier process made."""
        return self._runtime.approvals.list_pending_requests()

    async def resolve_approval(self, approval_id: int, *, approved: ApprovalAnswer, reason: str = "") -> None:
        """Store the answer to a pending request. A running team continues at once, and a suspended one at `run`.

        Args:
            approval_id: The `id` of one of `pending_approvals`.
            approved: True, False, or "team" or "always" to also allow the request's `offered_rules` from now on.
            reason: Why the request is denied. The model reads it.

        Raises:
            Refused: The request does not exist, or was already answered or withdrawn.
        """
        check_argument(type(approval_id) is int, "approval_id", "the integer id of one of pending_approvals")
        is_answer = isinstance(approved, bool) or approved in get_args(ApprovalScope)
        check_argument(is_answer, "approved", 'True, False, "once", "team" or "always"')
        check_argument(not (approved and reason), "reason", "empty unless approved is False")
        runtime = self._runtime
        valid_reason = validate_text(reason, "reason", MAX_PROMPT_CHARS) if reason else ""
        runtime.approvals.resolve_request(approval_id, approved, valid_reason)
        await runtime.event_log.wait_for_sync()
