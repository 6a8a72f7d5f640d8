"""A web service with one durable team for each support ticket. A refund waits for a person's approval.

python examples/support_service.py shop.db 8080

curl -N -X PUT localhost:8080/tickets/42 -d 'Order 7 arrived broken.'
curl localhost:8080/tickets/42
curl -N -X PUT localhost:8080/tickets/42/approvals/ID -d approve

A PUT streams JSON lines: fragments of the agents' replies, and then the ticket's state. The service can be stopped or
killed at any moment, and continues every open ticket when it starts. It has no authentication, so it listens only on
loopback.
"""

import asyncio
import json
import socket
import sqlite3
import sys
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import closing, suppress
from dataclasses import dataclass

from aiohttp import web

from ramet import RametError, Refused, Role, RunContext, Suspended, Team, tool
from ramet.events.types import Delta

SCHEMA = """
CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, total_cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER PRIMARY KEY, amount_cents INTEGER NOT NULL);
CREATE TABLE IF NOT EXISTS tickets (id TEXT PRIMARY KEY, message TEXT NOT NULL, answer TEXT);
"""
TICKET_ROUTE = "/tickets/{ticket_id:[a-z0-9-]{1,50}}"

LineWriter = Callable[[object], Awaitable[None]]


@dataclass
class Decision:
    approval_id: int
    is_approved: bool


async def get_order_total(context: RunContext[sqlite3.Connection], order_id: int) -> int:
    """Return the total of an order, in cents."""
    row = context.dependencies.execute("SELECT total_cents FROM orders WHERE id = ?", [order_id]).fetchone()
    if row is None:
        raise Refused(f"Order {order_id} does not exist.")
    return int(row[0])


@tool(requires_approval=True, timeout=30)
async def issue_refund(context: RunContext[sqlite3.Connection], order_id: int, amount_cents: int) -> str:
    """Refund all or part of an order. An order is refunded at most once."""
    if not 0 < amount_cents <= await get_order_total(context, order_id):
        raise Refused(f"amount_cents is {amount_cents}, but must be positive and at most the order's total.")
    # If a crash interrupts this call, the model is told that the outcome is unknown, and may call again.
    cursor = context.dependencies.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?)", [order_id, amount_cents])
    return "Refunded." if cursor.rowcount else "This order was already refunded."


BILLING = Role("billing", instructions="Refund an order if the complaint justifies it.", tools=[issue_refund])
TRIAGE = Role(
    "triage",
    instructions="Answer the customer's ticket. Leave any refund to billing, and wait for its answer.",
    tools=[get_order_total],
    children=[BILLING],
)


class SupportService:
    """Opens a ticket's team only while it has work. A team that awaits an approval uses no memory."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        """By ticket id, because a team can be open only once at a time."""

    async def put_ticket(self, request: web.Request) -> web.StreamResponse:
        """Create the ticket, unless it exists, so that a client can safely repeat the request."""
        message = await request.text()
        if not message.strip():
            raise web.HTTPBadRequest(text="The body must be the customer's message.")
        ticket_id = request.match_info["ticket_id"]
        self._database.execute("INSERT OR IGNORE INTO tickets VALUES (?, ?, NULL)", [ticket_id, message])
        return await self._stream_ticket(request)

    async def put_decision(self, request: web.Request) -> web.StreamResponse:
        body = await request.text()
        if body not in ("approve", "deny"):
            raise web.HTTPBadRequest(text="The body must be approve or deny.")
        return await self._stream_ticket(request, Decision(int(request.match_info["approval_id"]), body == "approve"))

    async def get_ticket(self, request: web.Request) -> web.Response:
        """Return the ticket's state, once its team has nothing left to do."""
        return web.json_response(await self._continue_ticket(self._get_ticket_id(request)))

    async def resume_tickets(self, _: web.Application) -> AsyncIterator[None]:
        """Continue the open tickets in the background while the application runs."""
        rows = self._database.execute("SELECT id FROM tickets WHERE answer IS NULL").fetchall()
        tasks = [asyncio.create_task(self._continue_ticket(ticket_id)) for (ticket_id,) in rows]
        yield
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _get_ticket_id(self, request: web.Request) -> str:
        ticket_id = request.match_info["ticket_id"]
        if not self._database.execute("SELECT 1 FROM tickets WHERE id = ?", [ticket_id]).fetchone():
            raise web.HTTPNotFound(text=f"Ticket {ticket_id} does not exist.")
        return ticket_id

    async def _stream_ticket(self, request: web.Request, decision: Decision | None = None) -> web.StreamResponse:
        ticket_id = self._get_ticket_id(request)
        response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
        await response.prepare(request)

        async def write_line(value: object) -> None:
            with suppress(ConnectionError):  # The team continues without its client.
                await response.write(f"{json.dumps(value)}\n".encode())

        await write_line(await self._continue_ticket(ticket_id, decision, write_line))
        return response

    async def _continue_ticket(
        self, ticket_id: str, decision: Decision | None = None, write_line: LineWriter | None = None
    ) -> dict[str, object]:
        """Create or resume the ticket's team, run it until it answers or is suspended, and return its state."""
        team = Team(root=TRIAGE, id=f"ticket-{ticket_id}", dependencies=self._database)
        try:
            async with self._locks[ticket_id], team:
                if decision:
                    await team.resolve_approval(decision.approval_id, approved=decision.is_approved)
                return await self._run_team(team, ticket_id, write_line)
        except RametError as error:
            return {"error": str(error)}

    async def _run_team(self, team: Team, ticket_id: str, write_line: LineWriter | None) -> dict[str, object]:
        (message,) = self._database.execute("SELECT message FROM tickets WHERE id = ?", [ticket_id]).fetchone()
        has_prompt = bool(team.view.title)
        stream = team.stream(None if has_prompt else message)
        try:
            async for item in stream:
                if write_line and isinstance(item, Delta):
                    await write_line({"agent": item.agent, "kind": item.kind, "text": item.text})
        except Suspended:
            if not team.pending_approvals:
                raise
            return {"approvals": [{"id": request.id, "call": request.command} for request in team.pending_approvals]}
        self._database.execute("UPDATE tickets SET answer = ? WHERE id = ?", [stream.output, ticket_id])
        return {"answer": stream.output}


def main(database_path: str, port: str) -> None:
    with closing(sqlite3.connect(database_path, isolation_level=None)) as database:
        database.executescript(SCHEMA)
        service = SupportService(database)
        app = web.Application()
        app.router.add_put(TICKET_ROUTE, service.put_ticket)
        app.router.add_get(TICKET_ROUTE, service.get_ticket)
        app.router.add_put(TICKET_ROUTE + "/approvals/{approval_id:[0-9]{1,18}}", service.put_decision)
        app.cleanup_ctx.append(service.resume_tickets)
        listener = socket.create_server(("127.0.0.1", int(port)))
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        # A shutdown need not wait for the teams: cancelling a handler suspends its team.
        web.run_app(app, sock=listener, shutdown_timeout=0.1, print=None)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
