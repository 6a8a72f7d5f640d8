"""Evaluates a handler's `if`, which is one permission rule in Claude Code's syntax."""

from collections.abc import Iterable
from pathlib import Path

from ramet.hooks.declarations import TOOL_EVENTS
from ramet.hooks.tool_views import ToolView
from ramet.settings.rules.claude_format import ClaudeRuleReader
from ramet.settings.rules.rule_set import RuleSet
from ramet.settings.rules.types import Rule, RuleTarget
from ramet.system.globs import matches_glob


def validate_condition(condition: str, event: str) -> None:
    """Raise `ValueError` if `condition` cannot be evaluated."""
    if event not in TOOL_EVENTS:
        raise ValueError("`if` applies only to the events of tools")
    _parse_condition(condition, Path(), Path())


def matches_condition(condition: str, view: ToolView, directory: Path, user_home: Path) -> bool:
    """Return whether the call that `view` describes matches. Relative patterns start at `directory`."""
    tool_name, _, specifier = condition.partition("(")
    if tool_name.strip() in view.names and specifier in ("", "*)"):
        return True
    rules = RuleSet(Rule("ask", target, condition, "") for target in _parse_condition(condition, directory, user_home))
    if "Bash" in view.names:
        return rules.find_command_rule(view.tool_input["command"]) is not None
    if "Agent" in view.names:
        return rules.find_role_rule(view.tool_input.get("subagent_type", "")) is not None
    if view.file_path:
        return any(
            glob.access == "write" and matches_glob(view.file_path, glob.pattern) for _, glob in rules.file_rules
        )
    return rules.find_tool_rule(view.tool_name) is not None


def _parse_condition(condition: str, directory: Path, user_home: Path) -> Iterable[RuleTarget]:
    return ClaudeRuleReader(directory, directory, user_home, lambda notice: None).parse_rule(condition.strip())
