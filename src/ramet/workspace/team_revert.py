"""`ramet revert`: chooses the changes to revert, and reports the ones that it leaves."""

import os
from collections.abc import Iterable
from pathlib import Path

from ramet.changes.revert import RevertPlan, apply_revert, plan_revert
from ramet.changes.tracker import ChangeTracker
from ramet.errors import Refused, RevertFailedError
from ramet.system.files import ABSENT_VERSION
from ramet.text.formatting import join_names
from ramet.workspace.change_selection import ChangeSelection
from ramet.workspace.committed_changes import find_committed_changes
from ramet.workspace.revert_request import RevertOptions, RevertResult
from ramet.worktrees import git_worktree

_BACKUP_DIRECTORY_NAME = "reverted"


async def revert_team_changes(
    tracker: ChangeTracker, directory: Path, team_directory: Path, options: RevertOptions
) -> RevertResult:
    """Revert the selected changes and preserve all others, or raise `RevertFailedError` and change no file."""
    async with tracker.path_locks.lock_all_paths():
        selection = ChangeSelection(tracker, directory, options.agent, include_uncertain=options.include_uncertain)
        notes = list(selection.notes)
        remove_excluded_changes(selection, options.excluded_paths)
        if not options.force:
            notes += await _remove_committed_changes(tracker, selection)
        plan = await plan_selection_revert(tracker, selection)
        try:
            plan.check_conflicts()
        except RevertFailedError as error:
            raise RevertFailedError(
                "\n".join([str(error), *notes, "To revert the other files, add --exclude PATH."])
            ) from None
        if not options.dry_run:
            backup_directory = team_directory / _BACKUP_DIRECTORY_NAME / str(tracker.change_log.last_id)
            notes += _back_up_command_changes(plan, selection, backup_directory)
            await apply_revert(tracker, plan)
    await tracker.store.database.wait_for_commit()
    for worktree in selection.worktrees:
        if await git_worktree.has_unmerged_work(worktree, tracker):
            notes.append(f"Unmerged work is left in {git_worktree.format_work_location(worktree)}.")
    return RevertResult([selection.format_path(edit.path) for edit in plan.edits], notes)


async def plan_selection_revert(tracker: ChangeTracker, selection: ChangeSelection) -> RevertPlan:
    changes_by_path = {path: list(changes) for path, changes in selection.changes_by_path.items()}
    for change in selection.directory_changes:
        changes_by_path.setdefault(change.path, []).append(change)
    plan = await plan_revert(tracker, changes_by_path, selection.directory)
    _add_conflicts(tracker, plan, selection)
    return plan


def remove_excluded_changes(selection: ChangeSelection, excluded_paths: Iterable[bytes]) -> None:
    all_paths = list(selection.changes_by_path)
    for name in map(os.fsdecode, excluded_paths):
        excluded_path = Path(os.path.normpath(selection.directory / name))
        matching_paths = [path for path in all_paths if path.is_relative_to(excluded_path)]
        if not matching_paths:
            raise Refused(f"The excluded path {name!r} matches no changed file in {selection.directory}.")
        for path in matching_paths:
            selection.changes_by_path.pop(path, None)
        _remove_directory_changes(selection, matching_paths)


def _remove_directory_changes(selection: ChangeSelection, preserved_paths: Iterable[Path]) -> None:
    """Leave the directories of `preserved_paths` unchanged too."""
    directories = {directory for path in preserved_paths for directory in path.parents}
    selection.directory_changes = [change for change in selection.directory_changes if change.path not in directories]


async def _remove_committed_changes(tracker: ChangeTracker, selection: ChangeSelection) -> list[str]:
    """Return a note if there are any."""
    changes_by_path = selection.changes_by_path
    user_changes = {
        path: changes_by_path[path] for path in changes_by_path if not selection.find_worktree_containing(path)
    }
    committed_counts = await find_committed_changes(tracker, user_changes)
    for path, count in committed_counts.items():
        del changes_by_path[path][:count]
    _remove_directory_changes(selection, committed_counts)
    if not committed_counts:
        return []
    names = join_names([selection.format_path(path) for path in committed_counts])
    return [f"Left out: the committed changes to {names}. --force reverts them too."]


def _add_conflicts(tracker: ChangeTracker, plan: RevertPlan, selection: ChangeSelection) -> None:
    """Reject unmerged files, and the destination of a rename whose source the plan does not restore."""
    uncertain_deletions = {
        change.old_version: change.path
        for change in selection.uncertain_changes
        if change.new_version == ABSENT_VERSION and not change.path.exists()
    }
    for edit in plan.edits:
        worktree = selection.find_worktree_containing(edit.path)
        changes = selection.changes_by_path.get(edit.path)
        source_path = uncertain_deletions.get(changes[0].new_version) if changes else None
        if worktree:
            plan.conflicts[edit.path] = f"it is in the worktree of {worktree.agent}, and not merged"
        elif source_path and edit.old and edit.old.size and not edit.new:
            plan.conflicts[edit.path] = f"it is the only copy of {selection.format_path(source_path)}"


def _back_up_command_changes(plan: RevertPlan, selection: ChangeSelection, backup_directory: Path) -> list[str]:
    """Copy the files that commands wrote, which may hold data from an unrecorded source. Return a note if any."""
    for edit in plan.edits:
        changes = selection.changes_by_path.get(edit.path, ())
        if edit.old and any(change.source in ("command", "guess") for change in changes):
            backup_path = backup_directory / selection.format_path(edit.path).lstrip("/")
            try:
                backup_path.parent.mkdir(parents=True, exist_ok=True)
                with backup_path.open("wb") as backup_file:
                    backup_file.writelines(edit.old.iter_chunks())
            except OSError as error:
                raise RevertFailedError(
                    f"Cannot write {backup_path}: {error.strerror}. Nothing was reverted."
                ) from error
    if not backup_directory.exists():
        return []
    return [f"The files that commands had changed are kept, as they were, in {backup_directory}."]
