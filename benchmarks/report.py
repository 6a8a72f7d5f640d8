"""Measures how long the HTML report takes to open in headless Chromium, at a size and at ten times that size.

python -m benchmarks.report
"""

import asyncio
import statistics
import time
from pathlib import Path

from benchmarks.measure import create_run_directory
from benchmarks.peers import format_ramet_limits
from benchmarks.workloads import make_fanout_calls
from ramet.testing import call
from tests.report.browser import new_tab
from tests.support.cli_runner import CliRunner
from tests.support.model_server import ModelServer

AGENT_COUNTS = (100, 1000)
STEP_COUNT = 10
RUN_COUNT = 5


async def create_report(directory: Path, agent_count: int) -> Path:
    async def handle_request(request):
        if request.agent == "/root":
            return "done" if request.results else make_fanout_calls(agent_count)
        if len(request.results) < STEP_COUNT:
            return call("list_agents", path_prefix=request.agent)
        return "A finding. " * 100

    async with ModelServer(handle_request) as server:
        cli = CliRunner(directory, server.url, settings=format_ramet_limits(64))
        for arguments in (["exec", "Go."], ["report", "--last"]):
            result = await cli.run(*arguments, timeout=600)
            assert result.exit_code == 0, result.stderr[-500:]
    return cli.workspace / "report.html"


async def measure_load_seconds(report_path: Path) -> float:
    """Return the time until the page has loaded and the next frame has been rendered."""
    async with new_tab() as page:
        started_at = time.perf_counter()
        await page.goto(report_path.as_uri())
        await page.evaluate("new Promise(resolve => requestAnimationFrame(() => setTimeout(resolve)))")
        seconds = time.perf_counter() - started_at
        assert await page.locator("#rows .row").count()
        return seconds


async def main() -> None:
    for agent_count in AGENT_COUNTS:
        with create_run_directory() as directory:
            report_path = await create_report(directory, agent_count)
            seconds = statistics.median([await measure_load_seconds(report_path) for _ in range(RUN_COUNT)])
            size_mb = report_path.stat().st_size / 2**20
            print(f"{agent_count:,} agents of {STEP_COUNT} steps: {size_mb:.1f} MB, open in {seconds:.2f} s")


if __name__ == "__main__":
    asyncio.run(main())
