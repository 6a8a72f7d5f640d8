"""`RAMET_LOG`. The team's child process is covered in tests/control/test_team_process.py."""

import re
import stat

import pytest

from tests.support.cli_assertions import (
    CONTROL_SEQUENCES,
    assert_command_fails,
    has_no_control_characters,
    run_in_terminal,
)
from tests.support.cli_runner import API_KEY
from tests.support.script_steps import spawn_agent, wait_agent

DEBUG_RECORD_PATTERN = re.compile(r" DEBUG \[\d+\] ramet\.")


async def test_debug_records_go_to_stderr_without_key_or_prompt(harness):
    harness.cli.environ["RAMET_LOG"] = "debug"
    scripts = {"/root": [spawn_agent("a", "confidential task"), wait_agent(), "done"], "/root/a": ["ok"]}
    result = await harness.run_and_assert_done(scripts, "confidential prompt")
    assert DEBUG_RECORD_PATTERN.search(result.stderr)
    assert API_KEY not in result.stderr
    assert "confidential" not in result.stderr


@pytest.mark.parametrize("level_name", ["", "WARNING"])
async def test_debug_records_are_omitted_at_other_levels(harness, level_name):
    harness.cli.environ["RAMET_LOG"] = level_name
    await assert_command_fails(harness, "tree", "--last", exit_code=1, expected_message="No team has run")


async def test_records_escape_control_characters_and_hide_secrets(harness):
    harness.cli.environ["RAMET_LOG"] = "debug"
    result = await harness.cli.run("exec", "--output-schema", f"{CONTROL_SEQUENCES}{API_KEY}", "Go.")
    records, _, _ = result.stderr.rpartition("\nramet: ")
    assert "Traceback" in records
    assert "[hidden]" in records
    assert API_KEY not in records
    assert has_no_control_characters(result.stderr)


async def test_unknown_level_name_is_rejected(harness):
    harness.cli.environ["RAMET_LOG"] = "verbose"
    await assert_command_fails(harness, "teams", exit_code=2, expected_message="RAMET_LOG must be debug, info")


async def test_terminal_ui_logs_to_private_file(harness):
    """The invalid setting makes the command exit once the team's process has started."""
    harness.cli.environ["RAMET_LOG"] = "debug"
    exit_code, output = await run_in_terminal(harness, "-c", "agents.max_depth=deep")
    log_path = harness.cli.home / "ramet.log"
    assert exit_code == 2
    assert f"Logging to {log_path}" in output
    assert not DEBUG_RECORD_PATTERN.search(output)
    assert "Started the team process" in log_path.read_text()
    assert stat.S_IMODE(log_path.stat().st_mode) == 0o600
