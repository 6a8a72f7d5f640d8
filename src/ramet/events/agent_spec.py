"""An agent's specification, its status and activity values, and functions on agent paths."""

from collections.abc import Iterable
from itertools import islice
from typing import Any, Literal

from msgspec import Struct, field

from ramet.conversation.forks import Fork
from ramet.errors import Refused
from ramet.settings.permissions import Permissions
from ramet.settings.schema import Effort
from ramet.text.truncation import truncate_to_line

ROOT = "/root"
MAX_CHECK_COMMAND_CHARS = 10_000

Status = Literal["pending_init", "running", "completed", "errored", "interrupted", "shutdown"]
Activity = Literal["queued", "thinking", "tool", "merging", "waiting", "throttled", "awaiting_approval", "suspended"]
JsonSchema = dict[str, Any]

_MAX_SUGGESTED_PATHS = 3


class AgentSpec(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The properties that are determined when an agent is created."""

    path: str
    thread_id: str
    nickname: str
    role: str
    model: str
    effort: Effort | None = None
    directory: str
    permissions: Permissions
    read_only_shell: bool = False
    """Whether commands are read-only even where `permissions` lets patches write."""
    prompt_prefix_id: int = field(name="charter")
    """The id of the stored `PromptPrefix` that starts the agent's requests."""
    fork: Fork | None = None
    worktree: bool = False
    """Whether the agent works in a git worktree of its own."""
    check: str | None = None
    """A shell command that must succeed before the agent's answer is accepted."""
    after: tuple[str, ...] = ()
    """The paths of the agents that must complete before this one starts."""
    max_turn_requests: int | None = None
    """The role's `maxTurns`: the most model requests in one turn."""
    has_program_role: bool = False
    """Whether `role` is a `ramet.Role`."""
    has_workspace: bool = True
    """False if the agent has no tool for commands or files, so that it is told nothing about its directory."""
    has_project_instructions: bool = True
    """Whether the agent gets the AGENTS.md files and the skills."""
    listed_functions: tuple[str, ...] = ()
    """The Python tools that the role lists. The agent can call them even if it is read-only."""


def get_parent_path(path: str) -> str | None:
    """Return the path of the agent's parent, or None for the root."""
    return path.rpartition("/")[0] or None


def is_in_subtree(path: str, subtree_path: str) -> bool:
    """Whether `path` is `subtree_path` or one of its descendants."""
    return path == subtree_path or path.startswith(f"{subtree_path}/")


def build_agent_not_found_error(name: str, known_paths: Iterable[str], fallback_hint: str) -> Refused:
    """Return an error that suggests the paths whose last segment is nearest to that of `name`, or `fallback_hint`."""
    from difflib import get_close_matches  # Deferred, because only this error needs it.

    paths_by_name: dict[str, list[str]] = {}
    for path in known_paths:
        paths_by_name.setdefault(path.rpartition("/")[2], []).append(path)
    last_segment = name.rpartition("/")[2][:200]
    similar_names = [last_segment] if last_segment in paths_by_name else get_close_matches(last_segment, paths_by_name)
    similar_paths = (path for similar_name in similar_names for path in paths_by_name[similar_name])
    suggestions = " or ".join(islice(similar_paths, _MAX_SUGGESTED_PATHS))
    hint = f"Did you mean {suggestions}?" if suggestions else fallback_hint
    return Refused(f"There is no agent {truncate_to_line(name, 200)}. {hint}")
