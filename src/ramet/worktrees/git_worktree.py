"""Creates, inspects and removes the git worktree that a `WorktreeRecord` describes."""

import hashlib
import logging
import os
import shlex
from pathlib import Path

from ramet.changes.tracker import ChangeTracker
from ramet.errors import Refused
from ramet.store.worktree_store import WorktreeRecord
from ramet.system.git import GitError, check_git_version, run_git
from ramet.system.subprocesses import remove_directory
from ramet.text.formatting import format_relative_path
from ramet.worktrees.checkout import Checkout
from ramet.worktrees.consistent_snapshot import create_consistent_snapshot

logger = logging.getLogger(__name__)

WORKTREES_DIRECTORY_NAME = "worktrees"
"""The subdirectory of a team's directory that contains its worktrees."""
REF_PREFIX = "refs/heads/"
LINKED_REF_PREFIX = "refs/ramet/"
"""Marks a record from store format 1, whose ref is in the user's repository until `upgrade` moves it."""


async def build_worktree_record(
    agent: str, parent_directory: Path, parent_worktree: WorktreeRecord | None, team_directory: Path
) -> WorktreeRecord:
    """Choose the location and the ref of a new worktree. `parent_worktree` contains `parent_directory`, if any does."""
    if parent_worktree:
        parent_root_directory = parent_worktree.root_directory
        parent_git_directory = parent_worktree.root_directory / ".git"
        common_git_directory = parent_worktree.common_git_directory
    else:
        parent_root_directory, parent_git_directory, common_git_directory = await _discover_repository(parent_directory)
    readable_name = agent.removeprefix("/root/").replace("/", "-")[-80:].strip("-")
    digest = hashlib.sha256(os.fsencode(f"{team_directory}{agent}")).hexdigest()[:8]
    name = f"{readable_name}-{digest}"
    return WorktreeRecord(
        agent=agent,
        root_directory=team_directory / WORKTREES_DIRECTORY_NAME / name,
        parent_root_directory=parent_root_directory,
        subdirectory=parent_directory.relative_to(parent_root_directory),
        common_git_directory=common_git_directory,
        parent_git_directory=parent_git_directory,
        ref=f"{REF_PREFIX}{name}",
    )


def get_child_checkout(worktree: WorktreeRecord) -> Checkout:
    return _build_checkout(worktree, worktree.root_directory, worktree.root_directory / ".git")


def get_parent_checkout(worktree: WorktreeRecord) -> Checkout:
    return _build_checkout(worktree, worktree.parent_root_directory, worktree.parent_git_directory)


def is_checked_out(worktree: WorktreeRecord) -> bool:
    return worktree.state != "absent" and worktree.root_directory.is_dir()


def format_work_location(worktree: WorktreeRecord) -> str:
    """Return where the child's work can be read, as text for a message."""
    directory = format_relative_path(worktree.root_directory, Path())
    if not worktree.unmerged_commit:
        return directory
    repository = format_relative_path(get_child_checkout(worktree).repository.directory, Path())
    revision = (
        worktree.ref.removeprefix(REF_PREFIX) if worktree.ref.startswith(REF_PREFIX) else worktree.unmerged_commit
    )
    return f"{directory} and in git (`git --git-dir={shlex.quote(repository)} show {revision}`)"


async def snapshot_child(worktree: WorktreeRecord, tracker: ChangeTracker, *, should_save_index: bool = False) -> str:
    """Return the id of a git tree with the worktree's current files."""
    return await create_consistent_snapshot(get_child_checkout(worktree), tracker, should_save_index=should_save_index)


async def has_unmerged_work(worktree: WorktreeRecord, tracker: ChangeTracker) -> bool:
    """Return True if the worktree has work that its parent lacks, or if that cannot be determined."""
    if worktree.unmerged_commit:
        return True
    if not is_checked_out(worktree):
        return False
    try:
        current_tree = await snapshot_child(worktree, tracker)
        return current_tree != await get_child_checkout(worktree).get_commit_tree(worktree.base_commit)
    except (Refused, OSError) as error:
        logger.debug("Assuming that the worktree of %s has unmerged work: %s", worktree.agent, error)
        return True


async def populate_worktree(worktree: WorktreeRecord, head_commit: str, files_commit: str) -> None:
    """Give a missing or spare directory the files of `files_commit`, and its own repository at `head_commit`."""
    checkout = get_child_checkout(worktree)
    worktree.root_directory.mkdir(parents=True, exist_ok=True)
    await checkout.populate_files(files_commit)
    await checkout.repository.create_git_directory(worktree.root_directory / ".git")
    await checkout.reset_head(head_commit)
    worktree.directory.mkdir(parents=True, exist_ok=True)


async def remove_worktree_files(worktree: WorktreeRecord) -> None:
    """Remove the worktree's files, in whatever state they are. Its ref is retained."""
    await remove_directory(get_child_checkout(worktree).private_git_directory)
    await remove_directory(worktree.root_directory)


async def _discover_repository(directory: Path) -> tuple[Path, Path, Path]:
    """Return the root of the working tree that contains `directory`, its git directory and the common git directory."""

    async def query_path(option: str) -> Path:
        output = await run_git("rev-parse", "--path-format=absolute", option, cwd=directory)
        return Path(os.fsdecode(output).removesuffix("\n")).resolve()

    await check_git_version(directory)
    try:
        root_directory = await query_path("--show-toplevel")
        git_directory = await query_path("--git-dir")
        common_git_directory = await query_path("--git-common-dir")
    except GitError as error:
        raise Refused(f"{directory} is in no git repository that can be used ({error})") from error
    if not directory.is_relative_to(root_directory):
        raise Refused(f"{directory} is outside the working tree of its git repository.")
    if directory != root_directory and await run_git("check-ignore", ".", cwd=directory, allowed_exit_code=1):
        raise Refused(f"git ignores {directory}, so a worktree would contain none of its files.")
    return root_directory, git_directory, common_git_directory


def _build_checkout(worktree: WorktreeRecord, root_directory: Path, git_directory: Path) -> Checkout:
    team_directory = worktree.root_directory.parent.parent
    return Checkout(root_directory, git_directory, worktree.common_git_directory, team_directory)
