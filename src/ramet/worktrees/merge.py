"""Transfers changes between a worktree and its parent's directory, in both directions.

Every file is written by `commit_edits`, in the same database transaction as the change to the worktree's record. So a
crash leaves both or neither.
"""

import logging
import os
import time
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from ramet.changes.tracker import ChangeTracker
from ramet.changes.transaction import commit_edit_sequence, commit_edits
from ramet.errors import Refused
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.worktree_store import WorktreeRecord
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import FileContent, FileEdit, get_new_file_mode
from ramet.text.encoding import replace_lone_surrogates
from ramet.text.formatting import format_relative_path
from ramet.worktrees import git_worktree
from ramet.worktrees.checkout import CHILD_LABEL, PARENT_LABEL
from ramet.worktrees.consistent_snapshot import create_consistent_snapshot
from ramet.worktrees.git_worktree import format_work_location, get_child_checkout, get_parent_checkout
from ramet.worktrees.ignored_files import format_ignored_files, list_installed_paths, preserve_ignored_files
from ramet.worktrees.parent_head import ensure_same_head
from ramet.worktrees.registry import WorktreeRegistry
from ramet.worktrees.resolution_guard import remove_side_label, restore_dropped_changes
from ramet.worktrees.tree_edits import build_tree_edits

logger = logging.getLogger(__name__)

_CONFLICT_FILE_TEMPLATE = f"""\
<<<<<<< {CHILD_LABEL}
This file marks a conflict that markers inside {{name}} cannot show.
{{messages}}
The other side's version, if it has one: git show HEAD:{{name}}
Make that file what it should be, then delete this one.
>>>>>>> {PARENT_LABEL}
"""


class MergeResult(Struct, frozen=True):
    """File names are relative to the parent's directory. If there are `conflicts`, nothing was merged."""

    files: list[str]
    conflicts: list[str] = []
    work_location: str = ""
    """After a conflict, where the parent can read the child's work, as text for a message."""
    ignored_files_note: str = ""
    """A clause that names the child's git-ignored files and where they are preserved, if there are any."""


class Work(Struct, frozen=True):
    """A snapshot of a worktree that is ready to be merged."""

    worktree: WorktreeRecord
    base_tree: str
    tree: str
    commit: str
    changed_names: list[str]
    ignored_paths: tuple[Path, ...]
    installed_paths: tuple[Path, ...]


class Landing(NamedTuple):
    """The change to the parent's files that merges `work`."""

    work: Work
    old_tree: str
    new_tree: str


class WorktreeMerger:
    """The caller holds the worktree's lock, and has ensured that the worktree and its parent are checked out."""

    def __init__(self, registry: WorktreeRegistry, tracker: ChangeTracker, sandbox: Sandbox) -> None:
        self._registry = registry
        self._tracker = tracker
        self._sandbox = sandbox

    async def find_unresolved_conflicts(self, worktree: WorktreeRecord, child_tree: str) -> MergeResult | None:
        """Return a conflict result if `child_tree` has conflict markers."""
        unresolved_names = await get_child_checkout(worktree).find_conflict_markers(worktree.base_commit, child_tree)
        if not unresolved_names:
            return None
        if not worktree.unmerged_commit:
            worktree = await self.commit_to_ref(worktree, child_tree)
        return build_conflict_result(worktree, unresolved_names)

    @asynccontextmanager
    async def retain_work_on_error(self, worktree: WorktreeRecord, child_tree: str) -> AsyncIterator[None]:
        """After an error in the block, commit `child_tree` and raise `Refused` with its location."""
        try:
            yield
        except (OSError, Refused) as error:
            location = format_work_location(await self.commit_to_ref(worktree, child_tree))
            raise Refused(f"{format_error(error)} Nothing was merged; the work is kept in {location}.") from error

    async def prepare_work(self, worktree: WorktreeRecord, child_tree: str) -> Work:
        child = get_child_checkout(worktree)
        base_tree = await child.get_commit_tree(worktree.base_commit)
        return Work(
            worktree=worktree,
            base_tree=base_tree,
            tree=child_tree,
            commit=await child.create_commit(child_tree, worktree.base_commit, f"The work of {worktree.agent}"),
            changed_names=[entry.name for entry in await child.diff_trees(base_tree, child_tree)],
            ignored_paths=await preserve_ignored_files(worktree),
            installed_paths=await list_installed_paths(worktree),
        )

    async def land_work(self, landings: Sequence[Landing], parent_permissions: Permissions) -> None:
        """Write consecutive changes to one parent, all or none, and mark their worktrees as merged.

        The caller holds `lock_parent_files`. What it stores before its next `await` is in the same transaction.
        """
        edits_by_agent: dict[str, list[FileEdit]] = {}
        for work, old_tree, new_tree in landings:
            worktree = work.worktree
            parent = get_parent_checkout(worktree)
            policy = self._sandbox.build_policy(worktree.parent_directory, parent_permissions)
            entries = await parent.diff_trees(old_tree, new_tree)
            async for entry in YieldingIterator(entries):
                policy.check_entry(parent.root_directory / entry.name)
            earlier_edits = chain.from_iterable(edits_by_agent.values())
            edits = await build_tree_edits(parent, entries, worktree.parent_directory, earlier_edits)
            if edits:
                await ensure_same_head(worktree)
            edits_by_agent[worktree.agent] = edits
        await commit_edit_sequence(self._tracker, edits_by_agent, "merge")
        for work, _, _ in landings:
            worktree = work.worktree
            paths = [edit.path.relative_to(worktree.parent_root_directory) for edit in edits_by_agent[worktree.agent]]
            logger.debug("Merged %d files from the worktree of %s", len(paths), worktree.agent)
            self._registry.save_record(
                worktree,
                state="merged",
                base_commit=work.commit,
                unmerged_commit="",
                merged_paths=tuple(dict.fromkeys([*worktree.merged_paths, *paths])),
                merged_at=time.time(),
                ignored_paths=work.ignored_paths,
                installed_paths=work.installed_paths,
            )

    async def finish_merge(self, work: Work) -> MergeResult:
        """Update the worktree's HEAD and ref after `land_work`."""
        worktree = self._registry.records[work.worktree.agent]
        await self._registry.wait_for_commit()
        child = get_child_checkout(worktree)
        try:
            if work.changed_names:
                await child.reset_head(work.commit)
            await child.set_ref(worktree.ref, None)
        except (OSError, Refused) as error:  # The merge is complete regardless.
            logger.debug("Cannot update the refs of %s after its merge: %s", worktree.agent, error)
        return build_merged_result(worktree)

    async def update_from_parent(self, worktree: WorktreeRecord) -> None:
        """Replace the files of a worktree that has no unmerged work by the parent's current files."""
        base_change_id = self._tracker.change_log.last_id
        parent_commit = await self.commit_parent_files(worktree, should_skip_large_files=True)
        async with self.lock_child_files(worktree):
            await self.write_child_files(worktree, worktree.base_commit, parent_commit)
            worktree = self._registry.save_record(
                worktree, state="working", base_commit=parent_commit, base_change_id=base_change_id
            )
        await self.reset_child_head(worktree)

    def lock_parent_files(self, worktree: WorktreeRecord, names: Iterable[str]) -> AbstractAsyncContextManager[None]:
        return self._tracker.path_locks.lock_paths(worktree.parent_root_directory / name for name in names)

    def lock_child_files(self, worktree: WorktreeRecord) -> AbstractAsyncContextManager[None]:
        return self._tracker.path_locks.lock_paths([worktree.root_directory])

    async def write_child_files(
        self, worktree: WorktreeRecord, old_tree: str, new_tree: str, unmarked_conflicts: Mapping[str, str] = {}
    ) -> None:
        """Change the child's files from `old_tree` to `new_tree`. The caller also holds `lock_child_files`.

        `unmarked_conflicts` has git's messages by file name, for the conflicts that need a file `NAME.conflict`.
        """
        child = get_child_checkout(worktree)
        edits = await build_tree_edits(child, await child.diff_trees(old_tree, new_tree), worktree.directory)
        edits += [_build_conflict_file(worktree, name, messages) for name, messages in unmarked_conflicts.items()]
        await commit_edits(self._tracker, edits, "sync")

    async def reset_child_head(self, worktree: WorktreeRecord) -> None:
        """Move HEAD to a new `base_commit`, once the record is committed."""
        await self._registry.wait_for_commit()
        await self.snapshot_child(worktree)  # Updates the cached index, which `reset_head` copies.
        try:
            await get_child_checkout(worktree).reset_head(worktree.base_commit)
        except (OSError, Refused) as error:
            logger.debug("Cannot reset HEAD in the worktree of %s: %s", worktree.agent, error)

    async def apply_remote_edits(self, worktree: WorktreeRecord, old_commit: str, new_commit: str) -> list[str]:
        """The caller also holds `lock_child_files`."""
        child = get_child_checkout(worktree)
        child_tree = await self.snapshot_child(worktree)
        old_tree = await child.get_commit_tree(old_commit)
        new_tree = await child.get_commit_tree(new_commit)
        merged_tree, conflicts = await child.merge_trees(old_tree, new_tree, child_tree)
        await self.write_child_files(worktree, child_tree, merged_tree)
        return format_names(worktree, conflicts)

    async def commit_unmerged_work(self, worktree: WorktreeRecord) -> WorktreeRecord:
        """An unfinished or lossy resolution is not committed, so that the ref retains the work from before it."""
        child_tree = await self.snapshot_child(worktree)
        if await get_child_checkout(worktree).find_conflict_markers(worktree.base_commit, child_tree):
            return worktree
        if await restore_dropped_changes(worktree, child_tree) != child_tree:
            return worktree
        return await self.commit_to_ref(worktree, child_tree)

    async def snapshot_child(self, worktree: WorktreeRecord) -> str:
        return await git_worktree.snapshot_child(worktree, self._tracker, should_save_index=True)

    async def commit_parent_files(
        self, worktree: WorktreeRecord, extra_names: Iterable[str] = (), *, should_skip_large_files: bool = False
    ) -> str:
        """Commit the parent's current files on top of its HEAD."""
        parent = get_parent_checkout(worktree)
        parent_tree = await self.snapshot_parent(worktree, extra_names, should_skip_large_files)
        message = f"Uncommitted changes, as {worktree.agent} was given them"
        return await parent.create_commit(parent_tree, await parent.get_head_commit(), message)

    async def commit_to_ref(self, worktree: WorktreeRecord, child_tree: str) -> WorktreeRecord:
        """Commit `child_tree` to the worktree's ref, where the parent and the user can read it."""
        child = get_child_checkout(worktree)
        commit = await child.create_commit(child_tree, worktree.base_commit, f"The unmerged work of {worktree.agent}")
        if commit == worktree.base_commit:
            return worktree
        await child.set_ref(worktree.ref, commit)
        return self._registry.save_record(worktree, state="working", unmerged_commit=commit)

    async def snapshot_parent(
        self, worktree: WorktreeRecord, extra_names: Iterable[str], should_skip_large_files: bool
    ) -> str:
        """The snapshot contains no partially applied transaction, of this team or of another."""
        async with self._tracker.path_locks.directory_lock.exclude_other_teams():
            return await create_consistent_snapshot(
                get_parent_checkout(worktree),
                self._tracker,
                extra_names,
                [self._sandbox.config.home],
                should_skip_large_files=should_skip_large_files,
            )


def build_merged_result(worktree: WorktreeRecord) -> MergeResult:
    files = format_names(worktree, worktree.merged_paths)
    return MergeResult(files, ignored_files_note=format_ignored_files(worktree))


def format_error(error: OSError | Refused) -> str:
    message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) else str(error)
    return replace_lone_surrogates(message)


def build_conflict_result(worktree: WorktreeRecord, names: Iterable[str]) -> MergeResult:
    conflicts = format_names(worktree, dict.fromkeys(map(remove_side_label, names)))
    return MergeResult([], conflicts, format_work_location(worktree))


def _build_conflict_file(worktree: WorktreeRecord, name: str, messages: str) -> FileEdit:
    """Return the edit that creates `NAME.conflict`, for a binary or deleted file that cannot contain markers."""
    data = os.fsencode(_CONFLICT_FILE_TEMPLATE.format(name=name, messages=messages))
    return FileEdit(worktree.root_directory / f"{name}.conflict", None, FileContent(data, get_new_file_mode()))


def format_names(worktree: WorktreeRecord, names: Iterable[str | Path]) -> list[str]:
    """Convert names that are relative to the repository root to names relative to the agent's directory."""
    return [format_relative_path(worktree.parent_root_directory / name, worktree.parent_directory) for name in names]
