"""Keeps a child's work off a branch, or an unfinished git operation, that its task was not meant for."""

import os

from ramet.errors import Refused
from ramet.store.worktree_store import WorktreeRecord
from ramet.system.git import run_git
from ramet.worktrees.git_worktree import get_parent_checkout

_OPERATIONS_BY_STATE_NAME = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "BISECT_LOG": "bisection",
}
_ABBREVIATED_COMMIT_CHARS = 12


async def describe_head(worktree: WorktreeRecord) -> str:
    """Return what the user has checked out, such as "branch main". It is "" if the parent is itself in a worktree."""
    parent = get_parent_checkout(worktree)
    if parent.is_owned_by_team:
        return ""
    git_directory = worktree.parent_git_directory
    output = await run_git(
        "symbolic-ref", "-q", "HEAD", cwd=git_directory, variables={"GIT_DIR": git_directory}, allowed_exit_code=1
    )
    if output:
        description = f"branch {output.decode(errors='backslashreplace').strip().removeprefix('refs/heads/')}"
    else:
        commit = await parent.get_head_commit() or ""
        description = f"detached HEAD {commit[:_ABBREVIATED_COMMIT_CHARS]}"
    for state_name, operation in _OPERATIONS_BY_STATE_NAME.items():
        if os.path.lexists(git_directory / state_name):
            return f"{description} with a {operation} in progress"
    return description


async def ensure_same_head(worktree: WorktreeRecord) -> None:
    """Raise `Refused` unless the user has checked out what they had when the child got its task."""
    current_head = await describe_head(worktree)
    if worktree.parent_head in ("", current_head):
        return
    raise Refused(
        f"The task was given on {worktree.parent_head}, but the repository is now on {current_head}. "
        "Only the user can merge it there, with `ramet merge`."
    )
