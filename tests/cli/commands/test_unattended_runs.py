"""`ramet exec` in a job that nobody watches, and `ramet rm --older-than`."""

import json
import os
import time

import click
import pytest

from ramet.cli.durations import DurationType
from ramet.events.lines import read_event
from ramet.providers.protocol import ProviderError
from tests.support.cli_assertions import assert_command_fails, assert_command_succeeds
from tests.support.files import run_git
from tests.support.model_server import HttpErrorResponse, ScriptHandler
from tests.support.script_steps import apply_patch, block_until_cancelled, followup_task, spawn_agent, wait_agent

DAY_SECONDS = 86_400
DELEGATING_STEPS = [[spawn_agent("a", isolation="worktree"), wait_agent()], "done"]
ADD_FILE_CALL = apply_patch("*** Add File: new.txt\n+new")


def make_repository(directory):
    run_git(directory, "init", "-q")
    run_git(directory, "commit", "-q", "--allow-empty", "-m", "First")


def set_age(team_directory, age_seconds):
    timestamp = time.time() - age_seconds
    for path in team_directory.path.iterdir():
        os.utime(path, (timestamp, timestamp))


@pytest.mark.parametrize(("text", "seconds"), [("90s", 90), ("10M", 600), ("1h 30m", 5400), ("0.5d", 43_200)])
def test_duration_is_converted_to_seconds(text, seconds):
    assert DurationType().convert(text, None, None) == seconds


@pytest.mark.parametrize("text", ["", "90", "-1s", "10ms", "1 month"])
def test_invalid_duration_is_refused(text):
    with pytest.raises(click.BadParameter, match="is not a duration"):
        DurationType().convert(text, None, None)


async def test_timeout_suspends_and_removes_earlier_answer(harness):
    answer_path = harness.workspace / "answer.txt"
    answer_path.write_text("earlier")
    harness.server.handler = ScriptHandler({"/root": block_until_cancelled})
    result = await harness.cli.run("exec", "--timeout", "0.2s", "-o", "answer.txt", "Go.")
    assert result.exit_code == 3 and "--timeout" in result.error_line
    assert answer_path.read_text() == ""
    harness.server.handler = ScriptHandler({"/root": ["done"]})
    await assert_command_succeeds(harness, "exec", "--timeout", "1h", "-o", "answer.txt", "resume", "--last")
    assert answer_path.read_text() == "done"


@pytest.mark.parametrize(("retry_steps", "exit_code"), [([], 1), ([[followup_task("a", "again"), wait_agent()]], 0)])
async def test_fail_on_agent_error_counts_last_turn_of_child(harness, retry_steps, exit_code):
    root_steps = [[spawn_agent("a"), wait_agent()], *retry_steps, "done"]
    harness.server.handler = ScriptHandler({"/root": root_steps, "/root/a": [HttpErrorResponse(400), "ok"]})
    result = await harness.cli.run("exec", "--fail-on-agent-error", "Go.")
    assert (result.exit_code, result.stdout) == (exit_code, "done\n")
    assert ("/root/a failed." in result.stderr) == bool(exit_code)


async def test_fail_on_agent_error_reports_unmerged_work(harness):
    make_repository(harness.workspace)
    scripts = {"/root": DELEGATING_STEPS, "/root/a": [ADD_FILE_CALL, HttpErrorResponse(400)]}
    result = await harness.run_exec(scripts, "Go.", "--fail-on-agent-error")
    assert result.exit_code == 1 and "The work of /root/a is not merged" in result.error_line


async def test_summary_and_json_give_cost(harness):
    harness.server.handler = ScriptHandler({"/root": ["done"]})
    prices = ("-c", "prices.scripted.input=0", "-c", "prices.scripted.output=1000000")
    result = await harness.cli.run("exec", "--json", *prices, "Go.")
    lines = result.stdout.splitlines()
    output_tokens = sum(json.loads(line).get("usage", {}).get("output_tokens", 0) for line in lines)
    assert read_event(lines[-1]).cost_usd == output_tokens > 0
    assert f"out, ${output_tokens}.00" in result.stderr


async def test_rm_older_than_skips_recent_teams_and_unmerged_work(harness, store_team):
    make_repository(harness.workspace)
    other_directory = harness.cli.root_directory / "other"
    other_directory.mkdir()
    teams = {
        "old": await store_team({"/root": ["done"]}),
        "recent": await store_team({"/root": ["done"]}),
        "unmerged": await store_team({"/root": DELEGATING_STEPS, "/root/a": [ADD_FILE_CALL, ProviderError("failed")]}),
        "elsewhere": await store_team({"/root": ["done"]}, directory=other_directory),
    }
    for name, team_directory in teams.items():
        set_age(team_directory, (6 if name == "recent" else 8) * DAY_SECONDS)

    result = await harness.cli.run("rm", "--older-than", "1w")
    assert result.exit_code == 0 and f"Skipped team {teams['unmerged'].id}" in result.stderr
    assert [name for name, team in teams.items() if team.path.exists()] == ["recent", "unmerged", "elsewhere"]
    await harness.cli.run("rm", "--older-than", "1w", "--all")
    assert [name for name, team in teams.items() if team.path.exists()] == ["recent", "unmerged"]
    await assert_command_fails(
        harness, "rm", "--older-than", "1w", "--force", exit_code=2, expected_message="cannot be combined"
    )
