"""A permission rule, and the kinds of target that it can match."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

Decision = Literal["deny", "ask", "allow"]
DECISIONS: tuple[Decision, ...] = ("deny", "ask", "allow")
"""In order of precedence."""


class CommandPrefix(Struct, frozen=True):
    """Matches a command by its first words."""

    alternatives: tuple[tuple[str, ...], ...]
    """The accepted spellings of each word."""
    ignores_case: bool = False

    def matches(self, argv: Sequence[str]) -> bool:
        normalize = str.lower if self.ignores_case else str
        pairs = zip(argv, self.alternatives, strict=False)
        has_enough_words = len(argv) >= len(self.alternatives)
        return has_enough_words and all(normalize(word) in map(normalize, spellings) for word, spellings in pairs)


class CommandGlob(Struct, frozen=True):
    """Matches the text of a command. `*` is the only wildcard, and a final ` *` also matches no argument."""

    pattern: str

    def matches(self, argv: Sequence[str]) -> bool:
        pattern = self.pattern.replace("[", "[[]").replace("?", "[?]")
        return any(fnmatchcase(" ".join(argv), variant) for variant in (pattern, pattern.removesuffix(" *")))


class FileGlob(Struct, frozen=True):
    """Matches reading or writing the paths of an absolute glob pattern, and their descendants."""

    pattern: str
    access: Literal["read", "write"]


class HostGlob(Struct, frozen=True):
    pattern: str

    def matches(self, host: str) -> bool:
        return fnmatchcase(host.lower().rstrip("."), self.pattern.lower().rstrip("."))


class ToolGlob(Struct, frozen=True):
    """Matches the calls of a tool by its name."""

    pattern: str


class RoleName(Struct, frozen=True):
    """Matches spawning an agent with this role, or with any role if `name` is `*`."""

    name: str


RuleTarget = CommandPrefix | CommandGlob | FileGlob | HostGlob | ToolGlob | RoleName


class Rule(Struct, frozen=True):
    decision: Decision
    target: RuleTarget
    text: str
    """The target as the user would recognise it."""
    source: str
    """The file or the setting that contains the rule."""
    justification: str = ""

    def format_origin(self) -> str:
        """Return a noun phrase that identifies the rule in a message."""
        justification = f" ({self.justification})" if self.justification else ""
        return f"the rule `{self.text}` in {self.source}{justification}"
