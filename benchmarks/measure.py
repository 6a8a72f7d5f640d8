"""Measures the time, memory, storage and tokens that a program uses for a workload."""

import asyncio
import itertools
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.peers import start_program
from benchmarks.workloads import WORKLOADS, Workload
from tests.support.cli_runner import CliProcess, CliResult, CliRunner
from tests.support.model_server import ModelServer, ResponseHandler, WireStep
from tests.support.wire_formats import WireRequest

Metrics = dict[str, float]

TABLE_HEADER = "| Work | Wall s | CPU s | Peak MB |\n|---|--:|--:|--:|"
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.02
SAMPLES_PER_TREE_SAMPLE = 25
"""Reading the memory of a whole process tree is expensive, so it is done less often."""


class MemorySampler:
    """Tracks the larger of a process's peak resident memory and the proportional set size of its process tree."""

    def __init__(self, pid: int) -> None:
        self.peak_mb = 0.0
        self._sampling_task = asyncio.create_task(self._sample_until_exit(pid))

    def close(self) -> None:
        self._sampling_task.cancel()

    async def _sample_until_exit(self, pid: int) -> None:
        with suppress(psutil.Error, OSError, IndexError):
            process = psutil.Process(pid)
            for sample_number in itertools.count(1):
                high_water_kb = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
                self.peak_mb = max(self.peak_mb, high_water_kb / 1024)
                if sample_number % SAMPLES_PER_TREE_SAMPLE == 0:
                    with suppress(psutil.Error):
                        tree = [process, *process.children(recursive=True)]
                        tree_bytes = sum(node.memory_full_info().pss for node in tree)
                        self.peak_mb = max(self.peak_mb, tree_bytes / 2**20)
                await asyncio.sleep(MEMORY_SAMPLE_INTERVAL_SECONDS)


def raise_open_file_limit() -> None:
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


@contextmanager
def create_run_directory() -> Iterator[Path]:
    """Yield a temporary directory outside /tmp, which sandboxes replace."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory:
        yield Path(directory)


def get_cpu_seconds(process: psutil.Process) -> float:
    """Return the CPU time of a running process, including its reaped children."""
    times = process.cpu_times()
    return times.user + times.system + times.children_user + times.children_system


def get_reaped_children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def get_directory_size_mb(directory: Path) -> float:
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file() and not path.is_symlink()) / 2**20


def print_table_row(label: str, wall_seconds: float, cpu_seconds: float, peak_mb: float) -> None:
    print(f"| {label} | {wall_seconds:.3f} | {cpu_seconds:.2f} | {peak_mb:.0f} |", flush=True)


async def measure_process(process: CliProcess, timeout_seconds: float) -> tuple[CliResult, Metrics]:
    """Wait for a process that has just started, and return its result with its time and memory."""
    started_at = time.perf_counter()
    initial_cpu_seconds = get_reaped_children_cpu_seconds()
    memory_sampler = MemorySampler(process.pid)
    result = await process.wait_for_exit(timeout_seconds)
    memory_sampler.close()
    return result, {
        "wall_s": time.perf_counter() - started_at,
        "cpu_s": get_reaped_children_cpu_seconds() - initial_cpu_seconds,
        "memory_mb": memory_sampler.peak_mb,
    }


async def measure_command(
    cli: CliRunner, label: str, *arguments: str, handler: ResponseHandler | None = None, **start_options
) -> None:
    """Run one command, with a model server that calls `handler` if it is given, and print a table row."""
    async with ModelServer(handler) as server:
        if handler:
            cli.environ["OPENAI_BASE_URL"] = f"{server.url}/v1"
        result, metrics = await measure_process(await cli.start(*arguments, **start_options), timeout_seconds=1200)
    assert not server.failures, server.failures
    assert result.exit_code == 0, result.stderr[-500:]
    print_table_row(label, metrics["wall_s"], metrics["cpu_s"], metrics["memory_mb"])


async def run_program(program_name: str, directory: Path, workload: Workload, max_concurrent: int) -> Metrics:
    """Run `workload` once. `program_name` is `ramet:WIRE`, or the name of a peer, which uses the Responses API."""
    name, _, wire = program_name.partition(":")
    parent_billed_tokens = 0.0

    async def count_parent_tokens(request: WireRequest) -> WireStep:
        nonlocal parent_billed_tokens
        if request.agent == "/root":
            parent_billed_tokens += request.tokens - 0.9 * request.cached_tokens
        return await workload.handler(request)

    async with ModelServer(count_parent_tokens) as server:
        cli = CliRunner(directory, server.url, wire or "responses")
        process = await start_program(name, cli, workload.prompt, max_concurrent)
        result, metrics = await measure_process(process, timeout_seconds=900)
    assert not server.failures, repr(server.failures[0])
    assert (result.exit_code, result.stdout.strip()) == (0, "done"), result.stderr[-500:]
    return metrics | {
        "billed_ktok": server.billed_tokens / 1000,
        "parent_billed_ktok": parent_billed_tokens / 1000,
        "requests": server.request_count,
        "stored_mb": get_directory_size_mb(cli.home),
    }


async def measure_workload(program_name: str, workload_name: str) -> Metrics:
    """Measure one run of `KIND[:SIZE]`, after an unmeasured `hello` has initialised the program's home directory."""
    kind, _, size_text = workload_name.partition(":")
    size = int(size_text or 0)
    max_concurrent = 32 if kind in ("script", "spawns") else size + 1
    with create_run_directory() as directory:
        warmup_metrics = await run_program(program_name, directory, WORKLOADS["hello"](0), max_concurrent=1)
        metrics = await run_program(program_name, directory, WORKLOADS[kind](size), max_concurrent)
    return metrics | {"stored_mb": metrics["stored_mb"] - warmup_metrics["stored_mb"]}


async def compare_programs(workload_name: str, program_names: list[str], run_count: int) -> dict[str, Metrics]:
    """Return each program's median metrics. Runs are interleaved, so that machine load affects all equally."""
    runs_by_program: dict[str, list[Metrics]] = {name: [] for name in program_names}
    for _ in range(run_count):
        for name in program_names:
            runs_by_program[name].append(await measure_workload(name, workload_name))
    return {name: compute_medians(runs) for name, runs in runs_by_program.items()}


def compute_medians(runs: list[Metrics]) -> Metrics:
    return {metric: statistics.median(run[metric] for run in runs) for metric in runs[0]}
