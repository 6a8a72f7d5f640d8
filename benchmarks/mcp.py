"""Measures ramet as an MCP server for the SDK's client, and as an MCP client, at a size and at ten times that size.

python -m benchmarks.mcp [server] [client]
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager

import psutil

from benchmarks.measure import (
    TABLE_HEADER,
    MemorySampler,
    create_run_directory,
    get_cpu_seconds,
    measure_command,
    print_table_row,
)
from benchmarks.peers import format_ramet_limits
from benchmarks.workloads import make_sequence_handler
from ramet.testing import call
from tests.mcp_server.mcp_host import McpHost, connect_host, get_payloads
from tests.support.cli_runner import CliRunner
from tests.support.model_server import ModelServer
from tests.tools.mcp.server_config import format_server_table, make_server_settings

SIZES = (100, 1000)


class IntervalMeter:
    """Measures a running process in consecutive intervals. The first interval begins at `started_at`."""

    def __init__(self, process: psutil.Process, started_at: float) -> None:
        self._process = process
        self._interval_started_at = started_at
        self._previous_cpu_seconds = 0.0
        self._memory_sampler = MemorySampler(process.pid)

    def print_interval(self, label: str) -> None:
        now = time.perf_counter()
        cpu_seconds = get_cpu_seconds(self._process)
        interval_cpu_seconds = cpu_seconds - self._previous_cpu_seconds
        print_table_row(label, now - self._interval_started_at, interval_cpu_seconds, self._memory_sampler.peak_mb)
        self._interval_started_at = now
        self._previous_cpu_seconds = cpu_seconds

    def close(self) -> None:
        self._memory_sampler.close()


@contextmanager
def create_cli(settings: str = "") -> Iterator[CliRunner]:
    with create_run_directory() as directory:
        yield CliRunner(directory, "", settings=f"{format_ramet_limits(64)}\n{settings}")


@asynccontextmanager
async def start_mcp_server() -> AsyncIterator[tuple[McpHost, IntervalMeter]]:
    with create_cli() as cli:
        async with ModelServer(make_sequence_handler()) as model_server:
            cli.environ["OPENAI_BASE_URL"] = f"{model_server.url}/v1"
            cli.write_config()
            started_at = time.perf_counter()
            async with connect_host(cli) as host:
                with closing(IntervalMeter(host.process, started_at)) as meter:
                    yield host, meter


async def spawn_and_wait(host: McpHost, task_names: list[str]) -> None:
    """Spawn the agents sequentially, and wait until all of their answers have been read."""
    answers = []
    for task_name in task_names:
        answers += get_payloads(await host.spawn_agent(task_name))
    while len(answers) < len(task_names):
        answers += get_payloads(await host.call_tool("wait_agent"))
    assert answers == ["ok"] * len(task_names)


async def measure_server() -> None:
    async with start_mcp_server() as (host, meter):
        assert len((await host.client.list_tools()).tools) == 6
        meter.print_interval("`ramet mcp`, from its start to the tool list")
        await spawn_and_wait(host, ["first"])
        meter.print_interval("the first spawn and wait, which makes the team")
        await spawn_and_wait(host, ["second"])
        meter.print_interval("one more spawn and wait")
        for child_count in SIZES:
            await spawn_and_wait(host, [f"w{child_count}_{index}" for index in range(child_count)])
            meter.print_interval(f"{child_count:,} children are spawned and awaited")


async def measure_client_run(label: str, extra_tool_count: int, call_count: int) -> None:
    content = [{"type": "text", "text": "Found."}]
    tool_calls = [call("mcp__test__reply", content=content) for _ in range(call_count)]
    handler = make_sequence_handler(tool_calls) if tool_calls else make_sequence_handler()
    with create_cli(
        format_server_table("test", make_server_settings(f"more={extra_tool_count}", required=True))
    ) as cli:
        await measure_command(cli, label, "exec", "Go.", handler=handler)
        assert (cli.workspace / "log.txt").read_text().count("call reply") == call_count


async def measure_client() -> None:
    await measure_client_run("`ramet exec`, one request, with an MCP server", extra_tool_count=0, call_count=0)
    for size in SIZES:
        await measure_client_run(f"the same, with {size:,} calls of a tool", extra_tool_count=0, call_count=size)
    for size in SIZES:
        label = f"the same, with a server that offers {size:,} tools"
        await measure_client_run(label, extra_tool_count=size, call_count=1)


CASES = {"server": measure_server, "client": measure_client}


async def main(case_names: list[str]) -> None:
    print(TABLE_HEADER)
    for case_name in case_names or CASES:
        await CASES[case_name]()


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1:]))
