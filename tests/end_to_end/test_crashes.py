"""SIGKILL and SIGTERM at random moments. RAMET_TEST_KILLS sets the count of each, and RAMET_TEST_SEED the seed."""

import asyncio
import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import pytest

from tests.end_to_end.workload import Workload
from tests.support.cli_runner import PROVIDERS, CliRunner
from tests.support.harness import EndToEndHarness

KILL_COUNT = int(os.environ.get("RAMET_TEST_KILLS", "5"))
SEED = int(os.environ.get("RAMET_TEST_SEED", "0"))


class CrashInjector:
    """Kills each run shortly after one of its requests, or before the first, during start-up and recovery."""

    def __init__(self, signal_number):
        self.random = random.Random(SEED + signal_number)
        self.counts = Counter()
        self._signal_number = signal_number
        self._startup_seconds = 0.3

    def has_killed(self, result):
        return result.exit_code in (-self._signal_number, 128 + self._signal_number)

    def _send_signal(self, process):
        if process.process.returncode is None:
            with suppress(ProcessLookupError):
                os.kill(process.pid, self._signal_number)

    async def run_exec(self, harness, workload, prompt):
        kill_after_request = self.random.choice([0, 1, 1, 2, 3, 4, 6, 9])
        delay_seconds = self.random.expovariate(1 / 0.015)
        should_kill = self.counts["kills"] < KILL_COUNT
        started_at = time.monotonic()
        request_count = 0
        timers = []
        loop = asyncio.get_running_loop()

        async def handle_request(request):
            nonlocal request_count
            request_count += 1
            if request_count == 1:
                self._startup_seconds = time.monotonic() - started_at
            if should_kill and request_count == kill_after_request:
                timers.append(loop.call_later(delay_seconds, self._send_signal, harness.process))
            return await workload(request)

        process = await harness.start_exec(handle_request, prompt, "--json", resume=not prompt)
        if should_kill and kill_after_request == 0:
            startup_delay_seconds = self._startup_seconds * self.random.uniform(0.3, 1)
            timers.append(loop.call_later(startup_delay_seconds, self._send_signal, process))
        try:
            result = await harness.wait_for_exit()
        finally:
            for timer in timers:
                timer.cancel()
        assert "Traceback" not in result.stderr and "(killed after" not in result.stderr, result.stderr
        self.counts["kills"] += self.has_killed(result)
        return result


async def run_team_with_crashes(harness, injector, *, use_worktree):
    workload = Workload(harness, use_worktree=use_worktree)
    other_wires = [wire for wire in PROVIDERS if wire != harness.cli.wire]
    printed_events = []
    while True:
        is_resume = bool(workload.requests)  # Before the first request, a user would give the prompt again.
        if is_resume:
            harness.cli.wire = injector.random.choice(other_wires)
            harness.cli.settings = 'sandbox_mode = "danger-full-access"'
        else:
            printed_events = []
        result = await injector.run_exec(harness, workload, None if is_resume else "Go.")
        events = result.events
        common_length = min(len(printed_events), len(events))
        assert events[:common_length] == printed_events[:common_length], "An event was printed, and then lost."
        printed_events = max(printed_events, events, key=len)
        if not injector.has_killed(result):
            break
    assert result.exit_code == 0, result.stderr
    assert [event["seq"] for event in printed_events] == list(range(1, len(printed_events) + 1))
    outcomes = Counter((event["agent"], event["status"]) for event in printed_events if event["type"] == "turn_ended")
    assert outcomes == {(agent, "completed"): 1 + (agent == "/root/a") for agent in workload.requests}
    injector.counts.update({"teams": 1, "calls with an unknown outcome": workload.verify_results()})


@pytest.mark.timeout(180 + 10 * KILL_COUNT)
@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGTERM"])
async def test_crash_loses_and_repeats_nothing_acknowledged(harness, require_sandbox, signal_name):
    injector = CrashInjector(signal.Signals[signal_name])
    while injector.counts["kills"] < KILL_COUNT:
        team_index = injector.counts["teams"]
        root_directory = harness.cli.root_directory / f"team-{team_index}"
        root_directory.mkdir()
        cli = CliRunner(root_directory, harness.server.url, list(PROVIDERS)[team_index % 3])
        use_worktree = team_index % 2 == 0 and bool(shutil.which("git"))
        try:
            await run_team_with_crashes(EndToEndHarness(cli, harness.server), injector, use_worktree=use_worktree)
        finally:
            await cli.close()
    print(f"\n{signal_name}, seed {SEED}:", ", ".join(f"{count} {label}" for label, count in injector.counts.items()))
