"""A user's program, which the type checkers read. Strict mode also reports a `type: ignore` that is not needed."""

from dataclasses import dataclass
from functools import partial
from typing import assert_type

from pydantic import BaseModel, Field

from ramet import Delta, Role, RunContext, Team, read_only, tool
from ramet.events.types import ApprovalRequested


class Refund(BaseModel):
    amount: int = Field(le=100)


@dataclass
class Resolution:
    summary: str


@dataclass
class Dependencies:
    refunds: dict[str, Refund]


@tool(requires_approval=True, timeout=30)
async def issue_refund(context: RunContext[Dependencies], refund: Refund) -> Refund:
    return context.dependencies.refunds.setdefault(context.call_id, refund)


@read_only
def get_order(order_id: int, tenant: str) -> str:
    return f"{tenant} {order_id}"


def approve_request(request: ApprovalRequested) -> bool:
    return request.agent == "/root/billing"


billing = Role("billing", instructions="Refund.", model="openai:large", tools=[issue_refund, "Read"])
triage = Role("triage", tools=[tool(partial(get_order, tenant="acme"), name="find_order")], children=[billing])


async def resolve_ticket(text: str) -> None:
    async with Team(root=triage, id="ticket-42", dependencies=Dependencies({}), approve=approve_request) as team:
        for approval in team.pending_approvals:
            await team.resolve_approval(approval.id, approved=True)
        assert_type(await team.run(text), str)
        assert_type(await team.run(text, output_type=Resolution), Resolution)
        assert_type(await team.ask(text, agent_type="billing", output_type=list[Refund]), list[Refund])
        assert_type(await team.map(str, [1, 2], output_type=Resolution), list[Resolution])
        stream = team.stream(text, output_type=Resolution)
        async for item in stream:
            if isinstance(item, Delta):
                assert_type(item.text, str)
        assert_type(stream.output, Resolution)
        assert_type(await team.run(text, output_type=Resolution | Refund), Resolution | Refund)
        assert_type(await team.ask(text, output_type=Resolution | Refund), Resolution | Refund)
        assert_type(await team.map(str, [1, 2], output_type=Resolution | Refund), list[Resolution | Refund])
        assert_type(team.stream(text, output_type=Resolution | Refund).output, Resolution | Refund)


async def call_tools(context: RunContext[Dependencies]) -> None:
    assert_type(await issue_refund(context, Refund(amount=1)), Refund)
    assert_type(get_order(1, "acme"), str)
    get_order("1", "acme")  # type: ignore[arg-type]
    Role("clerk", children=["billing"])  # type: ignore[list-item]


def run_synchronously() -> None:
    assert_type(Team(roles=[billing]).run_sync("Go.", output_type=Resolution), Resolution)
    assert_type(Team(roles=[billing]).run_sync("Go.", output_type=Resolution | Refund), Resolution | Refund)
