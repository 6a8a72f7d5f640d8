"""Finds the rule that decides a command, a host, a tool call or a spawn. The strictest match wins."""

from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from ramet.settings.rules.types import (
    DECISIONS,
    CommandGlob,
    CommandPrefix,
    FileGlob,
    HostGlob,
    RoleName,
    Rule,
    ToolGlob,
)
from ramet.text.name_matching import normalize_name

_SHELL_INVOCATIONS = [
    (f"{directory}{name}", "-lc") for directory in ("", "/bin/", "/usr/bin/") for name in ("bash", "zsh")
]
"""Codex spells a rule for one whole script as the argument list of a login shell."""


class RuleSet:
    def __init__(self, rules: Iterable[Rule] = ()) -> None:
        self.rules = sorted(rules, key=lambda rule: DECISIONS.index(rule.decision))

    @property
    def file_rules(self) -> list[tuple[Rule, FileGlob]]:
        return [(rule, rule.target) for rule in self.rules if isinstance(rule.target, FileGlob)]

    def find_command_rule(self, script: str) -> Rule | None:
        """Return the strictest restriction on any command in `script`, or else an allowance if all are allowed."""
        rules = [(rule, rule.target) for rule in self.rules if isinstance(rule.target, CommandPrefix | CommandGlob)]
        if not rules:
            return None
        from ramet.text.shell_syntax import parse_script  # Deferred, because it loads a native parser.

        parsed_script = parse_script(script)
        invocations = [(*shell, script) for shell in _SHELL_INVOCATIONS]
        for rule, target in rules:
            # The rule `bash` is about running bash, and not about every script.
            is_script_rule = isinstance(target, CommandPrefix) and len(target.alternatives) == len(invocations[0])
            commands = [] if rule.decision == "allow" else parsed_script.reachable_commands
            if any(map(target.matches, [*commands, *(invocations if is_script_rule else ())])):
                return rule

        def find_allowance(argv: Sequence[str]) -> Rule | None:
            return next((rule for rule, target in rules if rule.decision == "allow" and target.matches(argv)), None)

        allowances = [find_allowance(argv) for argv in parsed_script.plain_commands]
        return allowances[0] if allowances and all(allowances) else None

    def find_host_rule(self, host: str) -> Rule | None:
        return self._find_rule(lambda target: isinstance(target, HostGlob) and target.matches(host))

    def find_tool_rule(self, tool_name: str) -> Rule | None:
        """Hyphens and dots equal underscores, because programs differ in which of them they replace."""

        def matches_tool(target: object) -> bool:
            if not isinstance(target, ToolGlob):
                return False
            return fnmatchcase(_normalize_tool_name(tool_name), _normalize_tool_name(target.pattern))

        return self._find_rule(matches_tool)

    def find_role_rule(self, role_name: str) -> Rule | None:
        names = ("*", normalize_name(role_name))
        return self._find_rule(lambda target: isinstance(target, RoleName) and normalize_name(target.name) in names)

    def _find_rule(self, is_match: Callable[[object], bool]) -> Rule | None:
        return next((rule for rule in self.rules if is_match(rule.target)), None)


def _normalize_tool_name(name: str) -> str:
    return name.replace("-", "_").replace(".", "_")
