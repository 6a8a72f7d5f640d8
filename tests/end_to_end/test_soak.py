"""A large team under all the faults of an unattended run at once."""

import asyncio
import fcntl
import os
import re
import shutil
import signal
from collections import Counter

import pytest

from ramet.events.types import SubAgentActivity, ToolStarted
from ramet.testing import call
from tests.support.model_server import HttpErrorResponse, ScriptHandler
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent
from tests.support.waiting import wait_until

pytestmark = [
    pytest.mark.usefixtures("require_sandbox"),
    pytest.mark.skipif(not shutil.which("flock"), reason="flock is not installed"),
]

WORKER_NAMES = [f"worker{index}" for index in range(30)]
OUTAGE_REQUEST_NUMBERS = (2, 3)
FAILURES_PER_OUTAGE = 3
TIMEOUT_SECONDS = 240


class Outage:
    """Starts once every worker has sent a request, and ends once each has had `FAILURES_PER_OUTAGE` errors."""

    def __init__(self):
        self._barrier = asyncio.Barrier(len(WORKER_NAMES))
        self._failure_counts = Counter()

    async def should_fail(self, agent):
        if agent not in self._failure_counts:
            await self._barrier.wait()
        if sum(count >= FAILURES_PER_OUTAGE for count in self._failure_counts.values()) == len(WORKER_NAMES):
            return False
        self._failure_counts[agent] += 1
        return True


async def root_script(view):
    yield [*(spawn_agent(name, fork_turns="none") for name in ["looper", *WORKER_NAMES]), wait_agent(until="all")]
    errors = [answer for answer in view.answers if answer not in WORKER_NAMES]
    assert len(view.answers) == len(WORKER_NAMES) + 1
    assert len(errors) == 1 and "repeated the same tool calls" in errors[0]
    yield "done"


async def worker_script(view):
    name = view.path.removeprefix("/root/")
    yield exec_command(f"flock --shared 0 < lock; echo {name} >> {name}.txt", yield_time_ms=0)
    session_id = int(re.search(r"session ID (\d+)", view.output)[1])
    yield call("write_stdin", session_id=session_id) if WORKER_NAMES.index(name) % 2 else wait_agent()
    assert "exited with code 0" in view.text
    yield name


async def test_team_of_32_survives_outages_suspension_a_loop_and_long_commands(harness):
    scripts = ScriptHandler({"/root": root_script, **{f"/root/{name}": worker_script for name in WORKER_NAMES}})
    outages = {number: Outage() for number in OUTAGE_REQUEST_NUMBERS}
    reply_counts = Counter()
    has_looper_failed = asyncio.Event()

    async def handle_request(request):
        outage = outages.get(reply_counts[request.agent] + 1) if "worker" in request.agent else None
        if outage:
            await has_looper_failed.wait()  # While the looper's requests succeed, there is no outage.
            if await outage.should_fail(request.agent):
                return HttpErrorResponse(503, {"retry-after": "0"})
        reply_counts[request.agent] += 1
        if request.agent == "/root/looper":
            return apply_patch("*** Update File: missing.py\n@@\n-a\n+b")
        return await scripts(request)

    def are_all_workers_waiting():
        calls = [event.call for event in harness.load_events(ToolStarted) if "worker" in event.agent]
        return len(calls) == 2 * len(WORKER_NAMES)

    with (harness.workspace / "lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        process = await harness.start_exec(handle_request, "Use sub-agents.", "-c", "agents.max_concurrent=32")
        await wait_until(lambda: reply_counts["/root/looper"] > 40, TIMEOUT_SECONDS)
        await harness.wait_for_event(SubAgentActivity, "/root/looper", kind="failed")
        has_looper_failed.set()
        await wait_until(
            lambda: reply_counts.total() - reply_counts["/root/looper"] > 2 * len(WORKER_NAMES), TIMEOUT_SECONDS
        )
        await wait_until(are_all_workers_waiting, TIMEOUT_SECONDS)
        os.kill(process.pid, signal.SIGSTOP)
        await wait_until(lambda: os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOHANG))
    os.kill(process.pid, signal.SIGCONT)  # Closing the file has released the commands.
    result = await harness.wait_for_exit(TIMEOUT_SECONDS)

    assert (result.exit_code, result.stdout.strip()) == (0, "done"), result.stderr[-2000:]
    assert "the team keeps trying" in result.stderr
    assert reply_counts.pop("/root/looper") <= 50
    assert reply_counts == {"/root": 2, **{f"/root/{name}": 3 for name in WORKER_NAMES}}
    assert [(harness.workspace / f"{name}.txt").read_text().strip() for name in WORKER_NAMES] == WORKER_NAMES
