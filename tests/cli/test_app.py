"""Errors and exit codes of the `ramet` command."""

import pytest

from tests.support.cli_assertions import CONTROL_SEQUENCES, assert_command_fails, has_no_control_characters


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected_message"),
    [
        (["exec", "-c", "agents.max_depth=deep", "Go."], 2, "agents.max_depth must be"),
        (["exec", "-C", "nowhere", "Go."], 2, "nowhere"),
        (["exec", "-o", "nowhere/answer.txt", "Go."], 2, "no such directory"),
        (["exce", "Go."], 2, "Did you mean `ramet exec`?"),
        (["resume", "--last"], 2, "Did you mean `ramet exec resume`?"),
        (["exec", "--output-schema", "none.json", "Go."], 2, "JSON Schema"),
        (["exec", "two", "words"], 2, "in quotes"),
        (["exec", "-"], 2, "empty"),
        (["exec", "resume", "--last"], 1, "No team has run"),
        (["tree", f"abc{CONTROL_SEQUENCES}\n"], 1, "There is no team with the id"),
        (["log"], 2, "Specify a team"),
        (["send", "--last", "a", "two", "words"], 2, "in quotes"),
        (["interrupt", "--last"], 2, "Usage: ramet interrupt (--last | ID) AGENT"),
    ],
)
async def test_invalid_input_prints_one_line_and_creates_no_team(harness, arguments, exit_code, expected_message):
    stderr = await assert_command_fails(harness, *arguments, exit_code=exit_code, expected_message=expected_message)
    assert has_no_control_characters(stderr)
    assert not list(harness.cli.home.glob("teams/*/*"))
