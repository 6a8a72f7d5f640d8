"""The operations behind `ramet diff` and `ramet rm`, on the store of a team."""

import asyncio
from collections import defaultdict
from pathlib import Path

from msgspec import Struct

from ramet.changes.revert import ContentChange, iter_consecutive_runs, plan_revert
from ramet.changes.tracker import ChangeTracker, ContentNotStoredError
from ramet.diff.binary import MAX_BINARY_PATCH_BYTES
from ramet.diff.revert import RevertConflictError, revert_change
from ramet.diff.unified import format_unified_diff
from ramet.errors import Refused
from ramet.settings.project_root import find_project_root
from ramet.store.change_store import FileChange
from ramet.store.database import Database
from ramet.store.worktree_store import WorktreeRecord, WorktreeStore
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import FileContent, open_content
from ramet.system.git import run_git
from ramet.text.formatting import format_relative_path, join_names
from ramet.workspace.change_selection import ChangeSelection
from ramet.worktrees import git_worktree
from ramet.worktrees.checkout import Blob
from ramet.worktrees.ignored_files import format_ignored_files
from ramet.worktrees.upgrade import unlink_worktree


class FileDiff(Struct, frozen=True):
    name: str
    """The name in the diff headers, without the `a/` prefix and without quoting."""
    agents: list[str]
    """The agents that changed the file, excluding guesses and reverted changes."""
    patches: list[str]
    """Unified diffs that apply in order. There are several if another author's change overlaps between them."""


class TeamDiff(Struct, frozen=True):
    files: list[FileDiff]
    notes: list[str]
    """One line for each change that is uncertain, reverted, omitted or not merged."""

    @property
    def patch(self) -> bytes:
        """A unified diff for `git apply`, with names relative to the repository root if there is one.

        It contains the files' own bytes, including control characters.
        """
        return "".join(patch for file in self.files for patch in file.patches).encode("utf-8", "surrogateescape")


async def compute_team_diff(
    database: Database, directory: Path, agent: str | None = None, *, include_uncertain: bool = False
) -> TeamDiff:
    """Return the team's changes to the user's files, or one agent's changes anywhere. `database` is only read."""
    tracker = ChangeTracker(database)
    selection = ChangeSelection(tracker, directory, agent, include_uncertain=include_uncertain)
    project_root = find_project_root(directory)
    notes = list(selection.notes)
    if selection.reverted_paths:
        names = sorted(set(map(selection.format_path, selection.reverted_paths)))
        notes.append(f"Changes to {join_names(names)} were reverted, and are not shown.")
    changes_by_name = defaultdict[str, list[ContentChange]](list)
    for path, content_changes in (await _compare_with_disk(tracker, selection, notes)).items():
        changes_by_name[selection.format_path(path, project_root)] += content_changes
    for worktree in selection.worktrees:
        if await git_worktree.has_unmerged_work(worktree, tracker):
            if agent:
                for path, content_change in await _read_unmerged_changes(worktree, tracker):
                    changes_by_name[selection.format_path(path, project_root)].append(content_change)
            consequence = "" if agent else ", so only its own diff shows it"
            location = git_worktree.format_work_location(worktree)
            notes.append(f"The work of {worktree.agent} is not merged{consequence}. It is in {location}.")
        if worktree.ignored_paths:
            notes.append(f"Of the work of {worktree.agent}, {format_ignored_files(worktree)}.")
    authors_by_name = _collect_authors(tracker, project_root)
    object_format = await _get_object_format(project_root)
    files = []
    async for name, content_changes in YieldingIterator(changes_by_name.items()):
        try:
            patches = await _format_patches(name, content_changes, object_format)
        except OSError as error:
            notes.append(f"{name} changed too, but cannot be read: {error.strerror}.")
            continue
        if any("\nBinary files " in patch for patch in patches):
            limit = f"{MAX_BINARY_PATCH_BYTES // 2**20} MiB"
            notes.append(f"{name} is a binary file over {limit}, so the diff omits its data.")
        if patches:
            files.append(FileDiff(name.lstrip("/"), list(authors_by_name[name]), patches))
    return TeamDiff(files, notes)


async def find_unmerged_work(database: Database) -> dict[str, str]:
    """Return the location of the unmerged work, as text for a message, for each agent that has some."""
    tracker = ChangeTracker(database)
    return {
        agent: git_worktree.format_work_location(worktree)
        for agent, worktree in WorktreeStore(database).load_worktrees().items()
        if await git_worktree.has_unmerged_work(worktree, tracker)
    }


async def remove_all_worktrees(database: Database) -> None:
    """Remove every worktree and ref, even if unmerged: see `find_unmerged_work`. `database` is only read."""
    for worktree in WorktreeStore(database).load_worktrees().values():
        try:
            await git_worktree.remove_worktree_files(worktree)
            await unlink_worktree(worktree)
        except OSError as error:
            raise Refused(f"Cannot remove {error.filename}: {error.strerror}.") from error


async def _get_object_format(project_root: Path) -> str:
    try:
        output = await run_git("rev-parse", "--show-object-format", cwd=project_root)
    except (OSError, Refused):  # Outside a repository, `git apply` uses SHA-1.
        return "sha1"
    return "sha256" if output.strip() == b"sha256" else "sha1"


async def _format_patches(name: str, changes: list[ContentChange], object_format: str) -> list[str]:
    return [
        await asyncio.to_thread(format_unified_diff, name, old, new, object_format)
        for old, new in changes
        if old != new
    ]


def _collect_authors(tracker: ChangeTracker, project_root: Path) -> defaultdict[str, dict[str, None]]:
    reverted_ids = tracker.store.load_reverted_ids()
    authors_by_name = defaultdict[str, dict[str, None]](dict)
    for change in tracker.change_log.get_changes():
        if change.source != "guess" and change.id not in reverted_ids:
            authors_by_name[format_relative_path(change.path, project_root)] |= dict.fromkeys(change.agents)
    return authors_by_name


async def _compare_with_disk(
    tracker: ChangeTracker, selection: ChangeSelection, notes: list[str]
) -> dict[Path, list[ContentChange]]:
    """Return the inverse of the revert, so that the new side of each change is the file on disk. Appends to `notes`."""
    if selection.directory.is_dir():
        plan = await plan_revert(tracker, selection.changes_by_path, selection.directory)
        content_changes = {edit.path: [ContentChange(edit.new, edit.old)] for edit in plan.edits}
        unplanned_paths = [path for path in selection.changes_by_path if path in plan.conflicts]
    else:
        content_changes = {}
        unplanned_paths = list(selection.changes_by_path)
    for path in unplanned_paths:
        name = selection.format_path(path)
        try:
            recorded_changes = _squash_changes(tracker, selection.changes_by_path[path])
            if not selection.directory.is_dir():
                content_changes[path] = recorded_changes
            elif selection.agent:
                content_changes[path] = recorded_changes
                notes.append(f"{name} is shown as {selection.agent} left it. A later change overlaps.")
            elif recorded_changes:
                current = open_content(path)
                content_changes[path] = [ContentChange(recorded_changes[0].old, current)]
                notes.append(f"The diff of {name} includes a later change from outside the team, which overlaps.")
        except ContentNotStoredError:
            notes.append(f"{name} changed too, but was too large to keep.")
        except OSError as error:
            notes.append(f"{name} changed too, but cannot be read: {error.strerror}.")
    return dict(sorted(content_changes.items()))


def _squash_changes(tracker: ChangeTracker, changes: list[FileChange]) -> list[ContentChange]:
    """Combine one file's changes into as few as possible, oldest first. Others' changes are on both sides of each."""
    squashed: list[ContentChange] = []
    for change in iter_consecutive_runs(tracker, changes):
        if not squashed:
            squashed.append(change)
            continue
        later = squashed[-1]
        try:
            squashed[-1] = ContentChange(revert_change(change.old, change.new, later.old), later.new)
        except RevertConflictError:
            squashed.append(change)
    return squashed[::-1]


async def _read_unmerged_changes(worktree: WorktreeRecord, tracker: ChangeTracker) -> list[tuple[Path, ContentChange]]:
    if not git_worktree.is_checked_out(worktree):
        return []
    checkout = git_worktree.get_child_checkout(worktree)
    entries = await checkout.diff_trees(worktree.base_commit, await git_worktree.snapshot_child(worktree, tracker))
    data_by_id = await checkout.read_blobs(blob for _, old, new in entries for blob in (old, new))

    def get_content(blob: Blob | None) -> FileContent | None:
        return FileContent(data_by_id[blob.id], blob.mode) if blob else None

    return [
        (worktree.root_directory / name, ContentChange(get_content(old), get_content(new)))
        for name, old, new in entries
    ]
