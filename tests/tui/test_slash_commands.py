"""The parsing of slash commands."""

import inspect

import pytest

from ramet import Refused
from ramet.tui.main_screen import MainScreen
from ramet.tui.slash_commands import SLASH_COMMANDS, parse_command


@pytest.mark.parametrize("name", SLASH_COMMANDS)
def test_command_has_action_with_matching_parameter_count(name):
    command = SLASH_COMMANDS[name]
    _, *parameters = inspect.signature(getattr(MainScreen, f"action_{command.action}")).parameters
    assert len(parameters) == (1 if command.metavar else 0)


@pytest.mark.parametrize(
    ("text", "expected_name", "expected_arguments"),
    [("/q", "quit", []), ("/mode", "mode", []), ("/model  a:b ", "model", ["a:b"]), ("/t a\nb", "tell", ["a\nb"])],
)
def test_parse_command_accepts_exact_name_or_unique_prefix(text, expected_name, expected_arguments):
    assert parse_command(text) == (SLASH_COMMANDS[expected_name], expected_arguments)


@pytest.mark.parametrize("text", ["hello", " /quit", "/root/a is a path"])
def test_parse_command_returns_none_for_message(text):
    assert parse_command(text) is None


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [("/mo", "it matches /mode, /model"), ("/agent", "Usage: /agent NAME"), ("/quit now", "Usage: /quit")],
)
def test_parse_command_refuses_ambiguous_name_and_wrong_arguments(text, expected_message):
    with pytest.raises(Refused, match=expected_message):
        parse_command(text)
