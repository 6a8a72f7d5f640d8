import asyncio

import pytest

from ramet.testing import call

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("reply", "expected_exit_code", "expected_text"),
    [
        (call("report_status", status="ok"), 0, "the model called a tool"),
        ("ok", 1, "PROBLEM: openai:scripted replied without the requested tool call"),
    ],
)
async def test_live_check_sends_one_logged_request(harness, tmp_path, reply, expected_exit_code, expected_text):
    harness.server.handler = lambda request: asyncio.sleep(0, reply)
    log_directory = tmp_path / "http-logs"
    result = await harness.cli.run("doctor", "--live", "-s", "danger-full-access", "--log-http", str(log_directory))
    assert expected_text in result.stdout
    assert result.exit_code == expected_exit_code
    assert len(list(log_directory.glob("*.request.txt"))) == 1


async def test_live_check_is_skipped_if_settings_are_invalid(harness, tmp_path):
    harness.cli.settings = "model = ["
    harness.server.handler = lambda request: pytest.fail("No request is expected.")
    result = await harness.cli.run("doctor", "--live")
    assert result.exit_code == 1
    assert "\nlive " not in result.stdout
