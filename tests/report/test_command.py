"""The `ramet report` command."""

import asyncio
import json
import re
import shlex
import stat
from pathlib import Path

from tests.support.script_steps import make_reply_script

MANUAL_PATH = Path(__file__).parents[2] / "docs" / "report.md"


def parse_team_data(html):
    return json.loads(re.search(r'<script type="application/json" id="team">(.*?)</script>', html)[1])


def get_file_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


async def test_report_is_readable_only_by_owner(harness):
    await harness.run_and_assert_done({"/root": make_reply_script("done")}, "A private prompt.")
    _, *documented_arguments = shlex.split(re.search(r"```sh\n(.*)", MANUAL_PATH.read_text())[1])
    report_path = harness.workspace / documented_arguments[-1]
    report_path.write_text("old " * 100_000)
    report_path.chmod(0o644)
    result = await harness.cli.run(*documented_arguments)
    assert (result.exit_code, result.stdout, result.stderr) == (0, "", "")
    assert get_file_mode(report_path) == 0o600
    html = report_path.read_text()
    team_data = parse_team_data(html)
    assert team_data["title"] == "A private prompt."
    assert team_data["isLive"] is False
    assert team_data["cost"] == [None, "unknown"]
    assert "old old" not in html

    result = await harness.cli.run("report", team_data["id"][:8], "-o", "new.html")
    assert result.exit_code == 0
    assert get_file_mode(harness.workspace / "new.html") == 0o600
    result = await harness.cli.run("report", "--last", "-o", "missing/page.html")
    assert (result.exit_code, result.stderr) == (1, "ramet: No such file or directory: missing/page.html\n")


async def test_report_distinguishes_live_team_from_crashed_team(harness):
    request_received = asyncio.Event()

    async def block_request(request):
        request_received.set()
        await asyncio.Event().wait()

    async def get_reported_state():
        result = await harness.cli.run("report", "--last", "-o", "-")
        team_data = parse_team_data(result.stdout)
        return team_data["isLive"], team_data["agents"][0]["state"]

    process = await harness.start_exec(block_request)
    await asyncio.wait_for(request_received.wait(), 60)
    assert await get_reported_state() == (True, "thinking")
    process.kill()
    await process.wait_for_exit()
    assert await get_reported_state() == (False, "suspended")


async def test_existing_file_is_unchanged_when_no_team_exists(harness):
    report_path = harness.workspace / "report.html"
    report_path.write_text("existing")
    result = await harness.cli.run("report", "--last", "-o", "report.html")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert "No team has run" in result.stderr
    assert report_path.read_text() == "existing"


async def test_default_output_file_is_created_but_never_overwritten(harness):
    await harness.run_and_assert_done({"/root": make_reply_script("done")})
    report_path = harness.workspace / "report.html"
    result = await harness.cli.run("report", "--last")
    assert (result.exit_code, result.stderr) == (0, "Wrote report.html.\n")
    assert parse_team_data(report_path.read_text())
    assert get_file_mode(report_path) == 0o600

    report_path.write_text("existing")
    result = await harness.cli.run("report", "--last")
    assert result.exit_code == 2
    assert "`-o report.html`" in result.error_line
    assert report_path.read_text() == "existing"
