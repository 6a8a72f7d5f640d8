"""Measures the overhead of a step on a cluster, and the duration of a failover. Requires `temporal` on the PATH.

python -m benchmarks.cluster
"""

import asyncio
import os
import signal
import statistics
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise

import psutil

from benchmarks.measure import create_run_directory, get_cpu_seconds
from benchmarks.workloads import make_fanout_calls
from ramet.testing import call
from tests.cluster.cluster_harness import ClusterHarness, run_temporal_server
from tests.support.cli_runner import CliProcess, CliRunner
from tests.support.harness import EndToEndHarness
from tests.support.model_server import ModelServer, ResponseHandler, ScriptHandler
from tests.support.script_steps import exec_command

STEP_COUNT = 40
EDIT_SIZES_MB = (10, 100)
FAILOVER_RUN_COUNT = 5
CALL_FACTORIES = {
    "team tool": lambda step_number: call("list_agents", path_prefix=f"/root/w{step_number}"),
    "command": lambda step_number: exec_command(f"true {step_number}"),
    "command that edits": lambda step_number: exec_command(f"echo {step_number} >> log"),
}


@asynccontextmanager
async def start_two_workers(temporal_port: int) -> AsyncIterator[tuple[EndToEndHarness, list[CliProcess]]]:
    with create_run_directory() as directory:
        async with ModelServer(ScriptHandler({})) as server:
            harness = EndToEndHarness(CliRunner(directory, server.url), server)
            cluster = ClusterHarness(harness, temporal_port)
            try:
                yield harness, [await cluster.add_worker() for _ in range(2)]
            finally:
                await cluster.close()


def make_single_child_handler(handle_child_request) -> ResponseHandler:
    """The root spawns one child and waits for it. `handle_child_request` returns the child's replies."""

    async def handle_request(request):
        if request.agent == "/root":
            return "done" if request.results else make_fanout_calls(1)
        return handle_child_request(request)

    return handle_request


async def measure_step_overhead(temporal_port: int, temporal_pid: int, call_kind: str) -> None:
    """The model has no latency, so the interval between two requests of the child is all overhead."""
    request_times = []
    cpu_samples = []

    def handle_child_request(_request):
        request_times.append(time.perf_counter())
        worker_pids = [worker.pid for worker in workers]
        pids_by_role = {"coordinator": [harness.process.pid], "Temporal": [temporal_pid], "worker": worker_pids}
        cpu_samples.append(
            {role: sum(get_cpu_seconds(psutil.Process(pid)) for pid in pids) for role, pids in pids_by_role.items()}
        )
        step_number = len(request_times)
        return CALL_FACTORIES[call_kind](step_number) if step_number <= STEP_COUNT + 1 else "ok"

    async with start_two_workers(temporal_port) as (harness, workers):
        await harness.run_and_assert_done(make_single_child_handler(handle_child_request), timeout=300)
    # The first step is excluded, because it includes the start-up of the sandbox.
    step_seconds = statistics.median(end - start for start, end in pairwise(request_times[1:]))
    cpu_ms_by_role = {
        role: 1000 * (cpu_samples[-1][role] - cpu_samples[1][role]) / STEP_COUNT for role in cpu_samples[0]
    }
    cpu_summary = ", ".join(f"{role} {cpu_ms:.0f}" for role, cpu_ms in cpu_ms_by_role.items())
    print(f"{call_kind}: {step_seconds * 1000:.0f} ms; CPU: {cpu_summary} ms")


async def measure_large_edit(temporal_port: int, size_mb: int) -> float:
    """Return the duration of a step in which a command writes random bytes that are sent to the coordinator."""
    request_times = []

    def handle_child_request(request):
        request_times.append(time.perf_counter())
        return "ok" if request.results else exec_command(f"head -c {size_mb}MB /dev/urandom > noise")

    async with start_two_workers(temporal_port) as (harness, _):
        await harness.run_and_assert_done(make_single_child_handler(handle_child_request), timeout=600)
        assert (harness.workspace / "noise").stat().st_size == size_mb * 10**6
    return request_times[1] - request_times[0]


async def measure_failover(temporal_port: int, signal_number: signal.Signals) -> float:
    """Return the time from signalling the child's worker to the other worker's first model request."""
    request_times = []

    def handle_child_request(request):
        if not request.results:
            return exec_command("echo edit > log; echo $WORKER")
        request_times.append(time.perf_counter())
        if len(request_times) == 1:
            [command_output] = request.results.values()
            worker_index = int(command_output.split()[-1])
            os.kill(workers[worker_index].pid, signal_number)
        return "ok"

    async with start_two_workers(temporal_port) as (harness, workers):
        await harness.run_and_assert_done(make_single_child_handler(handle_child_request))
    return request_times[1] - request_times[0]


async def main(temporal_port: int, temporal_pid: int) -> None:
    for call_kind in CALL_FACTORIES:
        await measure_step_overhead(temporal_port, temporal_pid, call_kind)
    for size_mb in EDIT_SIZES_MB:
        print(f"an edit of {size_mb} MB: {await measure_large_edit(temporal_port, size_mb):.1f} s")
    for signal_number in (signal.SIGKILL, signal.SIGSTOP):
        durations = [await measure_failover(temporal_port, signal_number) for _ in range(FAILOVER_RUN_COUNT)]
        print(f"failover after {signal_number.name}: {min(durations):.1f} to {max(durations):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporal_home, run_temporal_server(temporal_home) as (port, pid):
        asyncio.run(main(port, pid))
