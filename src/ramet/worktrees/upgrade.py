"""Moves the worktrees of a team in store format 1, which were linked worktrees, out of the user's repository."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from ramet.store.worktree_store import WorktreeRecord
from ramet.system.git import run_git
from ramet.system.subprocesses import remove_directory
from ramet.worktrees.git_worktree import LINKED_REF_PREFIX, REF_PREFIX, get_child_checkout, is_checked_out


def is_linked_worktree(worktree: WorktreeRecord) -> bool:
    return worktree.ref.startswith(LINKED_REF_PREFIX)


async def convert_linked_worktree(worktree: WorktreeRecord) -> WorktreeRecord:
    """Copy the worktree's commits to the team's repository, unlink it, and return its new record. It is idempotent."""
    converted = replace(worktree, ref=REF_PREFIX + worktree.ref.removeprefix(LINKED_REF_PREFIX))
    checkout = get_child_checkout(worktree)
    repository = checkout.repository
    if worktree.unmerged_commit:
        await repository.copy_objects([worktree.unmerged_commit, f"{worktree.unmerged_commit}^"])
        await repository.set_ref(converted.ref, worktree.unmerged_commit)
    if is_checked_out(worktree):
        await repository.copy_objects([worktree.base_commit])
        git_path = worktree.root_directory / ".git"
        if git_path.is_symlink() or git_path.is_file():
            git_path.unlink()
        await remove_directory(git_path)
        await repository.create_git_directory(git_path)
        await checkout.reset_head(worktree.base_commit)
    await unlink_worktree(worktree)
    return converted


async def unlink_worktree(worktree: WorktreeRecord) -> None:
    """Delete the ref of a linked worktree, and git's entry for it, from the user's repository."""
    git_directory = worktree.common_git_directory
    if not is_linked_worktree(worktree) or not git_directory.is_dir():
        return
    Path(git_directory, f"{worktree.ref}.lock").unlink(missing_ok=True)
    await run_git("update-ref", "-d", worktree.ref, cwd=git_directory, variables={"GIT_DIR": git_directory})
    await remove_directory(git_directory / "worktrees" / worktree.root_directory.name)
    with suppress(OSError):  # It is not empty while the repository has other worktrees.
        (git_directory / "worktrees").rmdir()
