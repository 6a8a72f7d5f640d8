"""examples/support_service.py: 50 concurrent tickets, across a SIGKILL and a SIGTERM."""

import asyncio
import json
import re
import signal
import sqlite3
import sys
from collections import Counter
from contextlib import asynccontextmanager, closing, suppress

import aiohttp
import pytest

from ramet.testing import call
from tests.docs.test_examples import EXAMPLES
from tests.support.script_steps import spawn_agent, wait_agent
from tests.support.waiting import wait_until

TICKET_IDS = range(50)


class SupportModel:
    """Plays both roles. It never answers a request whose step and ticket are in `blocked_requests`."""

    def __init__(self):
        self.request_counts = Counter()
        self.blocked_requests = set()

    async def __call__(self, request):
        ticket_id = int(re.search(r"Order (\d+) is broken", request.text)[1])
        assert "outcome unknown" not in request.text and "exec_command" not in request.tools
        if request.agent == "/root" and request.results:
            step, reply = "answer", f"Ticket {ticket_id}: {request.mail[-1].text}"
        elif request.agent == "/root":
            spawn_call = spawn_agent("a", f"Order {ticket_id} is broken.", agent_type="billing")
            step, reply = "triage", [spawn_call, wait_agent(3_600_000)]
        elif request.results:
            step, reply = "report", "Refunded." if "Refunded." in request.results.values() else "Not refunded."
        else:
            step, reply = "refund", call("issue_refund", order_id=ticket_id, amount_cents=100)
        self.request_counts[step, ticket_id] += 1
        if (step, ticket_id) in self.blocked_requests:
            await asyncio.Event().wait()
        return reply

    async def wait_until_blocked(self):
        await wait_until(lambda: all(self.request_counts[key] for key in self.blocked_requests), timeout=None)


@asynccontextmanager
async def run_service(cli):
    """Yield the service's process and a client session."""
    command = (sys.executable, str(EXAMPLES / "support_service.py"), "shop.db", "0")
    environ = {name: value for name, value in cli.environ.items() if name != "ANTHROPIC_API_KEY"}
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cli.workspace, env=environ, stdout=asyncio.subprocess.PIPE
    )
    try:
        url = (await process.stdout.readline()).decode().strip()
        async with aiohttp.ClientSession(url) as client:
            yield process, client
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.communicate()


async def send_request(client, method, path, body=None):
    """Return the JSON lines of the response."""
    async with client.request(method, f"/tickets/{path}", data=body, raise_for_status=True) as response:
        return [json.loads(line) async for line in response.content]


async def get_states(client):
    responses = await asyncio.gather(*(send_request(client, "GET", ticket_id) for ticket_id in TICKET_IDS))
    return [state for (state,) in responses]


def send_decision(client, ticket_id, state, body):
    (approval,) = state["approvals"]
    return asyncio.create_task(send_request(client, "PUT", f"{ticket_id}/approvals/{approval['id']}", body))


@pytest.mark.timeout(400)
async def test_service_loses_and_repeats_nothing_across_restarts(harness):
    with closing(sqlite3.connect(harness.workspace / "shop.db")) as database, database:
        database.execute("CREATE TABLE orders (id INTEGER PRIMARY KEY, total_cents)")
        database.executemany("INSERT INTO orders VALUES (?, 100)", zip(TICKET_IDS))
    model = harness.server.handler = SupportModel()

    # At the SIGKILL, the even tickets await an approval, and the odd ones have a model request in flight.
    killed_requests = model.blocked_requests = {("refund", ticket_id) for ticket_id in TICKET_IDS[1::2]}
    async with run_service(harness.cli) as (process, client):
        requests = [
            asyncio.create_task(send_request(client, "PUT", ticket_id, f"Order {ticket_id} is broken."))
            for ticket_id in TICKET_IDS
        ]
        states_before_kill = [lines[-1] for lines in await asyncio.gather(*requests[::2])]
        await model.wait_until_blocked()
        process.kill()
        await asyncio.gather(*requests, return_exceptions=True)

    # At the SIGTERM, tickets 0 and 1 still await an approval, and the others have a model request in flight.
    terminated_requests = model.blocked_requests = {("report", ticket_id) for ticket_id in TICKET_IDS[2:]}
    async with run_service(harness.cli) as (process, client):
        states = await get_states(client)
        assert states[::2] == states_before_kill
        requests = [send_decision(client, ticket_id, states[ticket_id], "approve") for ticket_id in TICKET_IDS[2:]]
        await model.wait_until_blocked()
        process.send_signal(signal.SIGTERM)
        assert await process.wait() == 0
        await asyncio.gather(*requests, return_exceptions=True)

    model.blocked_requests = set()
    async with run_service(harness.cli) as (_, client):
        *deltas, state = await send_decision(client, 0, states[0], "approve")
        assert "".join(delta["text"] for delta in deltas if delta["agent"] == "/root") == state["answer"]
        assert (await send_decision(client, 1, states[1], "deny"))[-1] == {"answer": "Ticket 1: Not refunded."}
        assert "already answered" in (await send_decision(client, 1, states[1], "approve"))[-1]["error"]
        answers = [state["answer"] for state in await get_states(client)]

    refunded_ids = [ticket_id for ticket_id in TICKET_IDS if ticket_id != 1]
    assert [answers[ticket_id] for ticket_id in refunded_ids] == [
        f"Ticket {ticket_id}: Refunded." for ticket_id in refunded_ids
    ]
    with closing(sqlite3.connect(harness.workspace / "shop.db")) as database:
        assert database.execute("SELECT * FROM refunds").fetchall() == [(order_id, 100) for order_id in refunded_ids]
    all_requests = Counter(
        (step, ticket_id) for step in ("triage", "refund", "report", "answer") for ticket_id in TICKET_IDS
    )
    assert model.request_counts == all_requests + Counter(killed_requests | terminated_requests)
    assert not harness.server.failures
