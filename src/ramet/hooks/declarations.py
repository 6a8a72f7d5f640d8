"""The hook events, and the two kinds of hook: a program's function, and a command from a file."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, get_args

from msgspec import Struct

from ramet.errors import SettingsError

HookEvent = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PermissionRequest",
    "PostToolUse",
    "SubagentStart",
    "SubagentStop",
    "Stop",
    "PreCompact",
    "PostCompact",
    "Interrupt",
    "SessionEnd",
]
HOOK_EVENTS: tuple[HookEvent, ...] = get_args(HookEvent)
TOOL_EVENTS = ("PreToolUse", "PermissionRequest", "PostToolUse")
DEFAULT_TIMEOUT_SECONDS = 600

HookDialect = Literal["claude", "codex"]
"""Whose names and arguments of tools a hook expects. ramet's own files and functions get Claude Code's."""


class Hook(Struct, frozen=True):
    """A function that runs at a hook event.

    Attributes:
        event: The name of the event, such as `"PreToolUse"`.
        function: Receives the dict that a hook command reads on stdin. It returns None, context for the model, or a
            dict in the format of a hook command's output. It raises `Refused` to block. It may be async.
        matcher: Names separated by `|`, or a regular expression. By default, the hook runs at every such event.
        timeout_seconds: How long the agent waits for `function`.
    """

    event: HookEvent
    function: Callable[[dict[str, Any]], object]
    matcher: str = ""
    timeout_seconds: float = DEFAULT_TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        if self.event not in HOOK_EVENTS:
            raise SettingsError(f"event must be one of {', '.join(HOOK_EVENTS)}, not {self.event!r}.")
        if not callable(self.function):
            raise SettingsError(f"function must be callable, not {self.function!r}.")
        try:
            matches_any_name(self.matcher, [""])
        except re.error as error:
            raise SettingsError(f"matcher {self.matcher!r} is not a valid regular expression: {error}.") from None

    @property
    def label(self) -> str:
        """The name of the hook in messages."""
        return f"The {self.event} hook `{getattr(self.function, '__name__', 'function')}`"


class CommandHook(Struct, frozen=True, kw_only=True):
    """One handler of type `command`."""

    event: HookEvent
    matcher: str
    command: str
    arguments: tuple[str, ...] | None
    """If set, `command` is a program, and no shell is used."""
    condition: str
    """A permission rule that the tool call must match."""
    timeout_seconds: float
    is_async: bool
    blocks_on_failure: bool
    source: Path
    dialect: HookDialect
    project_directory: Path
    """The value of `CLAUDE_PROJECT_DIR`."""
    role: str | None = None
    """If set, the hook applies only to agents with this role."""

    @property
    def command_line(self) -> str:
        return " ".join([self.command, *(self.arguments or ())])

    @property
    def label(self) -> str:
        return f"The {self.event} hook `{self.command_line[:200]}`"

    def format_definition(self) -> str:
        """Return the event, what selects the hook, and the complete command."""
        role = f"in the role {self.role}" if self.role else ""
        condition = f"if {self.condition}" if self.condition else ""
        return f"{' '.join(filter(None, [self.event, self.matcher, condition, role]))}: {self.command_line}"


def parse_name_list(matcher: str) -> list[str] | None:
    """Return the exact names that `matcher` lists, or None if it is a wildcard or a regular expression."""
    if not re.fullmatch(r"[\w|, -]+", matcher):
        return None
    return [name.strip() for name in re.split("[|,]", matcher)]


def matches_any_name(matcher: str, names: Iterable[str]) -> bool:
    """A list of names ignores case. Raises `re.error` if `matcher` is invalid."""
    if matcher in ("", "*"):
        return True
    listed_names = parse_name_list(matcher)
    if listed_names is None:
        return any(re.search(matcher, name) for name in names)
    return not {name.lower() for name in names}.isdisjoint(map(str.lower, listed_names))
