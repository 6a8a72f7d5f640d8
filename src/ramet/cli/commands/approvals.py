"""`ramet approve` and `ramet deny`. They use the control socket of a running team, or open a stored team."""

from typing import get_args

import click

from ramet.api.stored_team import StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.cli import console, options
from ramet.cli.team_access import run_without_turns
from ramet.cli.team_arguments import add_team_argument
from ramet.errors import Refused
from ramet.events.approvals import ApprovalAnswer, ApprovalScope
from ramet.events.types import ApprovalRequested


@click.command("approve")
@add_team_argument("[REQUEST]")
@options.directory_option
@click.option(
    "--scope",
    type=click.Choice(get_args(ApprovalScope)),
    default="once",
    help="Also allow what the request offers to remember, for this team or always.",
)
def approve_request(team_directory: TeamDirectory, request_id: str | None, scope: ApprovalScope) -> None:
    """Approve a pending request, or list the requests.

    REQUEST is a number from the list. The call runs once: at once in a running team, or else when it is resumed.
    """
    _answer_request(team_directory, request_id, scope)


@click.command("deny")
@add_team_argument("[REQUEST]")
@options.directory_option
@click.option("--reason", default="", metavar="TEXT", help="Tell the agent why.")
def deny_request(team_directory: TeamDirectory, request_id: str | None, reason: str) -> None:
    """Deny a pending request, or list the requests.

    REQUEST is a number from the list. The call does not run, and the agent is told so.
    """
    _answer_request(team_directory, request_id, False, reason)


def _answer_request(
    team_directory: TeamDirectory, request_id: str | None, answer: ApprovalAnswer, reason: str = ""
) -> None:
    with StoredTeam(team_directory) as stored_team:
        requests = {str(request.id): request for request in stored_team.pending_approvals}
    if request_id is None:
        _print_requests(list(requests.values()))
        return
    if request_id not in requests:
        pending_ids = ", ".join(requests) or "none"
        raise Refused(f"Team {team_directory.id} has no pending request {request_id!r}. Pending: {pending_ids}.")
    request = requests[request_id]
    run_without_turns(team_directory, lambda team: team.resolve_approval(request.id, approved=answer, reason=reason))
    lines = [f"{'Approved' if answer else 'Denied'} request {request.id} of {request.agent}."]
    if answer in ("team", "always") and not request.offered_rules:
        lines.append("The request has nothing to remember, so the approval holds once.")
    if not team_directory.is_live:
        lines.append(f"Resume the team from its program, or with `ramet exec resume {team_directory.id}`.")
    console.print_lines(lines)


def _print_requests(requests: list[ApprovalRequested]) -> None:
    if not requests:
        console.print_lines(["No request is pending."])
    for request in requests:
        heading, *details = request.format_lines()
        console.print_lines([f"{request.id}  {heading}", *(f"    {line}" for line in details)])
