"""Reads the permission rules in Claude Code's `settings.json` files."""

import glob
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from ramet.settings.file_reading import InvalidFileError, read_json
from ramet.settings.roles.restrictions import BUILT_IN_TOOL_NAMES, EDIT_TOOLS
from ramet.settings.rules.types import CommandGlob, Decision, FileGlob, HostGlob, RoleName, Rule, RuleTarget, ToolGlob

_RULE_PATTERN = re.compile(r"(?P<tool>[^()\s]+)(?:\((?P<specifier>.*)\))?", re.DOTALL)
_READ_TOOLS = ("Read", "Grep", "Glob")
_EDIT_TOOLS = ("Edit", "Write", "MultiEdit")
_ABSENT_TOOLS = ("WebFetch", "WebSearch", "NotebookEdit", "TodoWrite", "PowerShell", "AskUserQuestion")
"""ramet has no such tool, so a restriction on one holds already."""
_RULE_LISTS: tuple[tuple[str, Decision, str], ...] = (
    ("permissions.deny", "deny", "{}"),
    ("permissions.ask", "ask", "{}"),
    ("permissions.allow", "allow", "{}"),
    ("sandbox.filesystem.denyRead", "deny", "Read({})"),
    ("sandbox.filesystem.denyWrite", "deny", "Edit({})"),
    ("sandbox.network.deniedDomains", "deny", "WebFetch(domain:{})"),
    ("sandbox.network.allowedDomains", "allow", "WebFetch(domain:{})"),
)
"""The key of each list, its decision, and the template that makes a rule of an entry."""


class ClaudeRuleReader:
    """In a path, `/x` is relative to `base_directory`, `~/x` to `user_home`, and `x` to `working_directory`."""

    def __init__(
        self, base_directory: Path, working_directory: Path, user_home: Path, add_notice: Callable[[str], None]
    ) -> None:
        self._anchors = {"//": Path("/"), "~/": user_home, "/": base_directory, "./": working_directory}
        self._add_notice = add_notice

    def read_rules(self, path: Path) -> Iterator[Rule]:
        """Yield the rules in `path`, with a notice for each unusable restriction. Raises `InvalidFileError`.

        An allowance means "do not ask", and not "leave the sandbox". ramet would ask only about a host.
        """
        document = read_json(path)
        if _get_nested_value(document, "permissions.defaultMode", path) == "plan":
            self._add_notice(f"{path}: defaultMode = plan is not enforced. Use `-s read-only`.")
        for key, decision, template in _RULE_LISTS:
            entries = _get_nested_value(document, key, path) or []
            for entry in entries if isinstance(entries, list) else [entries]:
                is_absolute_path = key.startswith("sandbox.filesystem") and re.match("/[^/]", str(entry))
                text = template.format(f"/{entry}" if is_absolute_path else entry).strip()
                try:
                    targets = self.parse_rule(text)
                except ValueError as error:
                    if decision != "allow":
                        self._add_notice(f"{path}: `{text}` in {key} is not enforced: {error}.")
                    continue
                for target in targets:
                    if decision != "allow" or isinstance(target, HostGlob):
                        yield Rule(decision, target, text, str(path))

    def parse_rule(self, text: str) -> list[RuleTarget]:
        """Raises `ValueError` if `text` is malformed, or has no equivalent."""
        match = _RULE_PATTERN.fullmatch(text)
        if not match or "\0" in text:
            raise ValueError("a rule has the form Tool or Tool(specifier)")
        tool = match["tool"]
        specifier = (match["specifier"] or "*").strip()
        if tool == "Bash":
            return [CommandGlob(re.sub(r":\*$", " *", " ".join(specifier.split())))]
        if tool in _EDIT_TOOLS and specifier == "*":
            return [ToolGlob(name) for name in BUILT_IN_TOOL_NAMES[EDIT_TOOLS]]
        if tool in _EDIT_TOOLS:
            return self._build_file_globs(specifier, "write")
        if tool in _READ_TOOLS and specifier != "*":
            return self._build_file_globs(specifier, "read")
        if tool == "WebFetch" and specifier.startswith("domain:"):
            return [HostGlob(specifier.removeprefix("domain:").strip())]
        if tool in ("Agent", "Task"):
            return [RoleName(specifier)]
        if tool.startswith("mcp__") and specifier == "*":
            return [ToolGlob(tool if tool.count("__") > 1 or tool.endswith("*") else f"{tool}__*")]
        if tool in _ABSENT_TOOLS:
            return []
        raise ValueError(f"ramet has no equivalent of {tool}")

    def _build_file_globs(self, specifier: str, access: Literal["read", "write"]) -> list[RuleTarget]:
        """As in `.gitignore`, a pattern without a directory matches at any depth."""
        if not specifier.startswith(tuple(self._anchors)):
            specifier = f"./{specifier}" if "/" in specifier.rstrip("/") else f"./**/{specifier}"
        anchor = next(anchor for anchor in self._anchors if specifier.startswith(anchor))
        pattern = Path(glob.escape(str(self._anchors[anchor])), specifier.removeprefix(anchor))
        return [FileGlob(str(pattern), access)]


def _get_nested_value(document: object, dotted_key: str, path: Path) -> object:
    for name in dotted_key.split("."):
        if document is None:
            return None
        if not isinstance(document, dict):
            raise InvalidFileError(path, f"the value that should contain {dotted_key} is not an object.")
        document = document.get(name)
    return document
