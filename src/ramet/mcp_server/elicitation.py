"""Asks the host's user about approval requests, through MCP elicitation."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext

from ramet.errors import Refused
from ramet.events.approvals import ApprovalAnswer
from ramet.events.types import ApprovalRequested
from ramet.tools.collaboration import WaitResult

if TYPE_CHECKING:
    from ramet.api.team import Team

logger = logging.getLogger(__name__)

_ONE_TIME_ANSWERS: dict[str, ApprovalAnswer] = {"Deny": False, "Allow once": True}
_ALL_ANSWERS: dict[str, ApprovalAnswer] = {**_ONE_TIME_ANSWERS, "Allow for this team": "team", "Allow always": "always"}
_ANSWERED_RESULT = WaitResult("The user was asked for an approval. Call wait_agent again.", timed_out=True)


def supports_elicitation(context: ServerRequestContext[Any]) -> bool:
    form_capability = types.ElicitationCapability(form=types.FormElicitationCapability())
    return context.session.check_client_capability(types.ClientCapabilities(elicitation=form_capability))


class HostApprover:
    """Shows the pending requests during `wait_agent`, because a server may ask only while it handles a call."""

    def __init__(self) -> None:
        self._has_request = asyncio.Event()

    async def await_answer(self, _: ApprovalRequested) -> ApprovalAnswer:
        """The team's `approve` callback. It never returns: `Team.resolve_approval` cancels it."""
        self._has_request.set()
        try:
            return await asyncio.Future[ApprovalAnswer]()
        finally:
            self._has_request.clear()

    async def run_wait(
        self,
        context: ServerRequestContext[Any],
        call: types.CallToolRequestParams,
        team: "Team",
        wait: Callable[[], Awaitable[object]],
    ) -> object:
        """Return the result of `wait`, unless a request needs an answer first.

        In the latest protocol version a server sends no requests. This then returns an `InputRequiredResult`, and the
        host repeats `call` with the answers.
        """
        if call.input_responses:
            for request in team.pending_approvals:
                response = call.input_responses.get(_get_form_key(team, request))
                if isinstance(response, types.ElicitResult):
                    await _apply_response(team, request, response)
            return _ANSWERED_RESULT
        result = await self._wait_unless_requested(wait)
        if result is not None:
            return result
        forms = {_get_form_key(team, request): _build_form(request) for request in team.pending_approvals}
        if forms and not context.session.can_send_request:
            return types.InputRequiredResult(
                input_requests={key: types.ElicitRequest(params=form) for key, form in forms.items()}
            )
        while team.pending_approvals:
            request = team.pending_approvals[0]
            await _apply_response(team, request, await _send_form(context, _build_form(request)))
        return _ANSWERED_RESULT

    async def _wait_unless_requested(self, wait: Callable[[], Awaitable[object]]) -> object | None:
        wait_task = asyncio.ensure_future(wait())
        request_task = asyncio.create_task(self._has_request.wait())
        tasks: list[asyncio.Future[Any]] = [wait_task, request_task]
        try:
            await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            return wait_task.result() if wait_task.done() else None
        finally:
            for task in tasks:
                task.cancel()


def _get_form_key(team: "Team", request: ApprovalRequested) -> str:
    """Include the team's id, because the server may have restarted with another team before the answer arrives."""
    return f"{team.id}-{request.id}"


def _build_form(request: ApprovalRequested) -> types.ElicitRequestFormParams:
    """The field is required and has no default, so a host that accepts forms automatically approves nothing."""
    choices = list(_ALL_ANSWERS if request.offered_rules else _ONE_TIME_ANSWERS)
    decision_schema = {"type": "string", "title": "Decision", "enum": choices}
    return types.ElicitRequestFormParams(
        message="\n".join(request.format_lines()),
        requested_schema={"type": "object", "properties": {"decision": decision_schema}, "required": ["decision"]},
    )


async def _send_form(context: ServerRequestContext[Any], form: types.ElicitRequestFormParams) -> types.ElicitResult:
    try:
        return await context.session.elicit_form(form.message, form.requested_schema, context.request_id)
    except (MCPError, ValueError) as error:
        if isinstance(error, MCPError) and error.code == types.CONNECTION_CLOSED:
            raise Refused("The host has disconnected, so the request stays pending.") from error
        logger.debug("The host could not show a form: %s", error)
        return types.ElicitResult(action="cancel")


async def _apply_response(team: "Team", request: ApprovalRequested, response: types.ElicitResult) -> None:
    decision = (response.content or {}).get("decision") if response.action == "accept" else None
    with suppress(Refused):  # The request was answered elsewhere, or withdrawn.
        await team.resolve_approval(request.id, approved=_ALL_ANSWERS.get(str(decision), False))
