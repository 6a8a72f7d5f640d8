"""`Role`: a kind of agent that a program defines."""

import re
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, get_args

from ramet.errors import SettingsError
from ramet.settings.permissions import SANDBOX_MODES, SandboxMode
from ramet.settings.schema import Effort


@dataclass(frozen=True)
class Role:
    """A kind of agent. It has only what the role lists: by default no shell, files, coding prompt or AGENTS.md.

    Pass it to `Team` as `root`, or in `roles` to add it to a coding team.

    Args:
        name: The `agent_type` that spawns it. At most 64 letters, digits, `_` and `-`.
        instructions: The system prompt.
        description: Tells a parent when to spawn it. Defaults to the first line of `instructions`.
        model: `PROVIDER:MODEL`. Defaults to the parent's model, or for the root to the team's.
        reasoning_effort: Defaults to the parent's, if the model is the same.
        tools: Python functions, and names as in a role file: `"Read"` for a shell that cannot write, `"Bash"`,
            `"Edit"`, `"mcp__SERVER"`, `"mcp__SERVER__TOOL"`, or a built-in tool such as `"exec"`.
        children: The only roles that it can spawn. Their tools may differ from its own.
        sandbox_mode: An upper bound for its commands and edits, and those of its descendants.
        coding_prompt: Whether ramet's coding prompt precedes `instructions`.
        project_instructions: Whether it gets the AGENTS.md files and the skills of the project and the user.
    """

    name: str
    instructions: str = ""
    _: KW_ONLY
    description: str = ""
    model: str | None = None
    reasoning_effort: Effort | None = None
    tools: Sequence[Callable[..., Any] | str] = ()
    children: Sequence["Role"] = ()
    sandbox_mode: SandboxMode | None = None
    coding_prompt: bool = False
    project_instructions: bool = False

    def __post_init__(self) -> None:
        is_name_valid = isinstance(self.name, str) and re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", self.name)
        self._check_field(bool(is_name_valid), "name", "1 to 64 letters, digits, _ and -")
        self._check_field(isinstance(self.instructions, str), "instructions", "a string")
        self._check_field(isinstance(self.description, str), "description", "a string")
        self._check_field(isinstance(self.model, str | None), "model", "PROVIDER:MODEL")
        self._check_field(_is_list_of(self.tools, Callable, str), "tools", "a list of functions and tool names")
        self._check_field(_is_list_of(self.children, Role), "children", "a list of roles")
        for field_name, choices in (("reasoning_effort", get_args(Effort)), ("sandbox_mode", SANDBOX_MODES)):
            self._check_field(getattr(self, field_name) in (None, *choices), field_name, f"one of {', '.join(choices)}")

    def _check_field(self, is_valid: bool, field_name: str, expected: str) -> None:
        if not is_valid:
            value = getattr(self, field_name)
            raise SettingsError(f"Role {self.name!r}: {field_name} must be {expected}, not {value!r:.100}.")


def _is_list_of(value: object, *item_types: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, item_types) for item in value)
