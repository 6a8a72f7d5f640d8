"""Applies permission rules to approval subjects, and remembers approvals as further rules."""

import logging
import shlex
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from ramet.events.approvals import (
    ApprovalScope,
    ApprovalSubject,
    CommandExecution,
    HostAccess,
    SandboxEscalation,
    ToolUse,
)
from ramet.settings.config import Config
from ramet.settings.rules.rule_set import RuleSet
from ramet.settings.rules.types import Rule
from ramet.system.paths import path_exists
from ramet.text.lazy_pattern import compile_lazily

logger = logging.getLogger(__name__)

_TEAM_RULES_NAME = "approved.rules"
_USER_RULES_PATH = "rules/default.rules"
_HOST_NAME_PATTERN = compile_lazily(r"[\w.:-]+")
_MAX_STATEMENT_CHARS = 2000


class RuleOffer(NamedTuple):
    """A rule that approving a request for longer than once would add."""

    description: str
    statement: str
    """A line of a `.rules` file."""


class ApprovalRules:
    """The configured rules, and the approvals that the user has given for this team."""

    def __init__(self, config: Config, team_directory: Path) -> None:
        self._config = config
        self._team_file = team_directory / _TEAM_RULES_NAME
        self._user_file = config.home / _USER_RULES_PATH
        self._rule_files = {self._team_file}
        """The files that can contain rules which `config` has not loaded."""

    @property
    def has_file_rules(self) -> bool:
        return bool(self._config.rules.file_rules)

    def find_rule(self, subject: ApprovalSubject) -> Rule | None:
        """Return the rule that decides `subject`."""
        match subject:
            case SandboxEscalation() | CommandExecution():
                return self._rule_set.find_command_rule(subject.command)
            case HostAccess():
                return self._rule_set.find_host_rule(subject.host)
            case ToolUse():
                return self._rule_set.find_tool_rule(subject.tool)

    def is_allowed(self, subject: ApprovalSubject) -> bool:
        rule = self.find_rule(subject)
        return rule is not None and rule.decision == "allow"

    def requires_approval(self, tool_name: str) -> bool:
        """Return whether `tool_name` is a Python tool that was declared with `requires_approval`."""
        return RuleSet(self._config.program_rules).find_tool_rule(tool_name) is not None

    def list_offers(self, subject: ApprovalSubject) -> list[RuleOffer]:
        """Return the rules that would allow `subject` from now on. None can override a rule that demands a prompt."""
        # Deferred, because most teams never ask for an approval.
        from ramet.settings.rules.codex_format import format_network_rule, format_prefix_rule
        from ramet.settings.rules.prefixes import EXACT_SCRIPT_PREFIX, suggest_prefixes

        if self.find_rule(subject):
            return []
        if isinstance(subject, HostAccess) and _HOST_NAME_PATTERN.fullmatch(subject.host):
            return [RuleOffer(subject.host, format_network_rule(subject.host))]
        if not isinstance(subject, SandboxEscalation) or len(subject.command) > _MAX_STATEMENT_CHARS:
            return []
        offers = []
        for prefix in suggest_prefixes(subject.command):
            description = "exactly this command" if prefix[:-1] == EXACT_SCRIPT_PREFIX else f"{shlex.join(prefix)} …"
            offers.append(RuleOffer(description, format_prefix_rule(prefix)))
        return offers

    def remember_approval(self, subject: ApprovalSubject, scope: ApprovalScope) -> ApprovalScope:
        """Store the offers for `subject`. Return the scope that was achieved, which is "once" if there are none."""
        offers = [] if scope == "once" else self.list_offers(subject)
        if not offers:
            return "once"
        path = self._team_file if scope == "team" else self._user_file
        try:
            _append_lines(path, "".join(offer.statement for offer in offers).encode())
        except (OSError, UnicodeError) as error:
            logger.warning("Cannot remember the approval in %s: %s", path, error)
            return "once"
        self._rule_files.add(path)
        del self._rule_set
        return scope

    @cached_property
    def _rule_set(self) -> RuleSet:
        rules = list(self._config.rules.rules)
        for path in filter(path_exists, self._rule_files):
            from ramet.settings.rules.codex_format import read_codex_rules

            rules += read_codex_rules(path, logger.debug)
        return RuleSet(rules)


def _append_lines(path: Path, data: bytes) -> None:
    """Append in one write, so that concurrent teams cannot overwrite each other's rules."""
    path.parent.mkdir(mode=0o700, exist_ok=True)
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        separator = b"" if file.read(1) in (b"", b"\n") else b"\n"
        file.write(separator + data)
