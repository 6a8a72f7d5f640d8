"""Returns worktrees to their state at a snapshot, and brings them back for a redo.

A worktree that has changed since the snapshot is moved to an archive directory, with everything in it. That happens
after the rewind is committed, when its record is gone or "absent", so a crash can only leave an unused directory.
"""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import FileChange
from ramet.store.worktree_store import WorktreeRecord
from ramet.system import files
from ramet.system.subprocesses import remove_directory
from ramet.worktrees.git_worktree import get_child_checkout

logger = logging.getLogger(__name__)


def find_changed_worktrees(
    current: Mapping[str, WorktreeRecord], earlier: Mapping[str, WorktreeRecord], later_changes: Iterable[FileChange]
) -> list[WorktreeRecord]:
    """Return the `current` worktrees whose record differs from the `earlier` one, or that have `later_changes`."""
    changed_directories = {parent for change in later_changes for parent in change.path.parents}
    return [
        worktree
        for agent, worktree in current.items()
        if worktree != earlier.get(agent) or worktree.root_directory in changed_directories
    ]


async def build_absent_record(worktree: WorktreeRecord, tracker: ChangeTracker, last_change_id: int) -> WorktreeRecord:
    """Return a record from which the next checkout produces the files that `worktree` had after `last_change_id`."""
    unmerged_commit = worktree.unmerged_commit
    if worktree.state == "working":
        versions_by_name = {
            str(change.path.relative_to(worktree.root_directory)): change.new_version
            for change in tracker.change_log.get_changes()
            if change.id <= last_change_id
            and change.timestamp > worktree.merged_at
            and change.path.is_relative_to(worktree.root_directory)
        }
        if versions_by_name:
            unmerged_commit = await _commit_versions(worktree, tracker, versions_by_name)
    if unmerged_commit:
        await get_child_checkout(worktree).set_ref(f"{worktree.ref}-{unmerged_commit}", unmerged_commit)
    return replace(worktree, state="absent", unmerged_commit=unmerged_commit)


def archive_worktrees(worktrees: Iterable[WorktreeRecord], archive_directory: Path) -> None:
    for worktree in worktrees:
        try:
            archive_directory.mkdir(parents=True, exist_ok=True)
            worktree.root_directory.rename(archive_directory / worktree.root_directory.name)
        except OSError as error:  # Usually, it was not checked out.
            logger.debug("Cannot archive the worktree of %s: %s", worktree.agent, error)


async def unarchive_worktrees(worktrees: Iterable[WorktreeRecord], archive_directory: Path) -> None:
    for worktree in worktrees:
        archived_directory = archive_directory / worktree.root_directory.name
        if archived_directory.is_dir():
            await remove_directory(worktree.root_directory)
            archived_directory.rename(worktree.root_directory)


async def _commit_versions(worktree: WorktreeRecord, tracker: ChangeTracker, versions_by_name: dict[str, str]) -> str:
    """Commit the worktree's last commit with these file versions, in a temporary checkout. Empty if that is no work."""
    root_directory = worktree.root_directory.with_name(f"{worktree.root_directory.name}-rewind")
    checkout = get_child_checkout(replace(worktree, root_directory=root_directory))
    try:
        await remove_directory(root_directory)
        root_directory.mkdir(parents=True)
        await checkout.populate_files(worktree.unmerged_commit or worktree.base_commit)
        edits = [
            files.FileEdit(root_directory / name, files.read_file(root_directory / name), tracker.load_content(version))
            for name, version in versions_by_name.items()
        ]
        edits = [edit for edit in edits if edit.old != edit.new]
        await files.apply_edits(edits, files.find_existing_ancestors(edits))
        tree = await checkout.create_snapshot(versions_by_name)
        commit = await checkout.create_commit(tree, worktree.base_commit, f"The work of {worktree.agent}")
        return "" if commit == worktree.base_commit else commit
    finally:
        await remove_directory(root_directory)
        await remove_directory(checkout.private_git_directory)
