"""The entries of the merge queue, their outcomes, and the queue's interface to the team."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct

from ramet.settings.permissions import Permissions
from ramet.worktrees.merge import MergeResult, Work


class Check(NamedTuple):
    command: str
    permissions: Permissions


class CheckFailure(Struct, frozen=True):
    agent: str
    """The agent that was spawned with the check."""
    command: str
    output: str


class Rejection(Struct, frozen=True):
    """The work was not merged. Without a `failure`, it has conflicts that only the model can resolve or confirm."""

    failure: CheckFailure | None
    conflict_names: list[str]
    """The files that git could not merge. With a `failure`, the checks have rejected their merge candidates."""


class WorktreeUpdated(Struct, frozen=True):
    """Nothing was merged. The client has recorded any change that the queue made to the worktree's files."""


SubmissionResult = MergeResult | CheckFailure | WorktreeUpdated
"""A result has `conflicts` if markers remain. A failure is returned only if the worktree needed no rebase."""


class Rebase(Struct, frozen=True):
    """A worktree has received its parent's current files. File names are relative to the agent's directory."""

    failure: CheckFailure | None
    """The reason for the rebase, or None for a conflict."""
    landed_agents: list[str]
    parent_diff: str
    """What changed between the old base and the new base."""
    marked_files: list[str]
    """The files that contain conflict markers."""
    resolved_files: list[str]
    """The files in which ramet has resolved conflicts, and which no check has verified."""
    resolution_diff: str
    """The diff of `resolved_files` against the new base."""


class QueueClient(Protocol):
    """Submits one agent's work. Each `record_` method is called in the transaction that changes the files."""

    agent: str
    parent_permissions: Permissions

    def get_check(self, agent: str) -> Check | None: ...

    def report_status(self, status: str) -> None: ...

    def record_merge(self, notes: list[str]) -> None:
        """`notes` are clauses for the parent."""


class MergeClient(QueueClient, Protocol):
    """The client of an agent's turn, which can return rejected work to the model."""

    may_drop_own_changes: bool
    """Whether a resolution may drop the agent's own changes. It can never drop those of the other side."""

    def add_stop_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` when the agent's turn ends or is suspended."""

    def record_rebase(self, rebase: Rebase) -> None: ...

    def record_restored_changes(self, diff: str) -> None: ...


@dataclass(eq=False)
class QueueEntry:
    client: QueueClient
    work: Work
    check: Check | None
    has_passed_check: bool
    """Whether `check` has passed on `work.tree`."""
    retry_count: int = 0
    """How often the parent's files changed, other than by a patch, while this entry's batch was being checked."""
    volatile_names: set[str] = field(default_factory=set)
    """The parent's files that changed while this entry's batch was being checked."""
    outcome: Literal["merged"] | Rejection | None = None


class MergeStep(NamedTuple):
    """The merge of one entry into `old_tree`."""

    entry: QueueEntry
    old_tree: str
    new_tree: str
    resolved_names: list[str]
    """The files that git could not merge, for which `new_tree` has a merge candidate."""
