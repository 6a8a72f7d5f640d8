"""Plans the revert of a set of recorded changes against the current files, and applies it atomically."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from ramet.changes.directories import DirectoryVersions, revert_directory_changes
from ramet.changes.observations import Attribution
from ramet.changes.renames import RenameFinder
from ramet.changes.tracker import ChangeTracker, ContentNotStoredError
from ramet.changes.transaction import commit_edits
from ramet.diff.revert import RevertConflictError, revert_change
from ramet.errors import RevertFailedError
from ramet.store.change_store import FileChange
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import ABSENT_VERSION, FileContent, FileEdit, open_content
from ramet.text.formatting import format_relative_path

OVERLAP_REASON = "a later change overlaps"
NOT_STORED_REASON = "its earlier content was too large to keep"

_MAX_LISTED_CONFLICTS = 50


class ContentChange(NamedTuple):
    old: FileContent | None
    new: FileContent | None


class RevertPlan(Struct, frozen=True):
    root_directory: Path
    changes: list[FileChange]
    edits: list[FileEdit]
    """From the current files to the reverted files. A file in `conflicts` has none."""
    conflicts: dict[Path, str]
    """The reason why each of these files cannot be reverted."""

    def check_conflicts(self) -> None:
        """Raise `RevertFailedError` with one line for each conflict, if there is any."""
        if not self.conflicts:
            return
        lines = [
            f"- {format_relative_path(path, self.root_directory)}: {reason}." for path, reason in self.conflicts.items()
        ]
        if len(lines) > _MAX_LISTED_CONFLICTS:
            lines[_MAX_LISTED_CONFLICTS:] = [f"- and {len(lines) - _MAX_LISTED_CONFLICTS:,} more."]
        raise RevertFailedError("\n".join(["Nothing was reverted, because these files cannot be:", *lines]))


async def plan_revert(
    tracker: ChangeTracker, changes_by_path: Mapping[Path, Sequence[FileChange]], root_directory: Path
) -> RevertPlan:
    """Compute the edits that remove the changes and preserve all others. Nothing is written, also not to the store.

    Each key is the file that holds its changes now, which are in ascending order, and may include changes of a
    directory. Files that were renamed without a record are searched for under `root_directory`.
    """
    all_changes = [replace(change, path=path) for path, changes in changes_by_path.items() for change in changes]
    changes_by_path = {
        path: [change for change in changes if not change.is_directory_change]
        for path, changes in changes_by_path.items()
    }
    planner = _RevertPlanner(tracker, changes_by_path, root_directory)
    paths = [path for path, changes in changes_by_path.items() if changes]
    async for path in YieldingIterator(sorted(paths, key=lambda path: -changes_by_path[path][-1].id)):
        planner.revert_file(path)
    planner.reject_blocked_paths()
    return RevertPlan(root_directory, all_changes, planner.list_edits(), dict(sorted(planner.conflicts.items())))


async def apply_revert(tracker: ChangeTracker, plan: RevertPlan) -> list[FileChange]:
    """Apply all of `plan` and return the changes that this records, or raise `RevertFailedError` and change no file.

    The caller has locked all paths. What it stores before its next `await` is committed with the revert.
    """
    plan.check_conflicts()
    try:
        recorded_changes = await commit_edits(tracker, plan.edits, "revert")
    except OSError as error:
        raise RevertFailedError(f"Cannot write {error.filename}: {error.strerror}. Nothing was reverted.") from error
    last_id = recorded_changes[0].id - 1 if recorded_changes else tracker.change_log.last_id
    directory_changes = [change for change in plan.changes if change.is_directory_change]
    directory_versions = DirectoryVersions({change.path for change in directory_changes})
    reverted_changes = revert_directory_changes(directory_changes)
    directory_versions.record_changes(tracker, Attribution("revert", ()))
    reverted_changes += [change for change in plan.changes if not change.is_directory_change]
    tracker.store.set_reverted([change.id for change in reverted_changes], True)
    return [*recorded_changes, *tracker.change_log.get_directory_changes(last_id)]


def iter_consecutive_runs(tracker: ChangeTracker, changes: Iterable[FileChange]) -> Iterator[ContentChange]:
    """Yield the net effect of each run of `changes` that no other change interrupts, newest first."""
    for old_version, new_version in reversed(_list_version_pairs(changes)):
        yield ContentChange(tracker.open_content(old_version), tracker.open_content(new_version))


def _list_version_pairs(changes: Iterable[FileChange]) -> list[tuple[str, str]]:
    version_pairs: list[tuple[str, str]] = []
    for change in changes:
        old_version = change.old_version
        if version_pairs and version_pairs[-1][1] == change.old_version:
            old_version, _ = version_pairs.pop()
        version_pairs.append((old_version, change.new_version))
    return [(old_version, new_version) for old_version, new_version in version_pairs if old_version != new_version]


class _RevertPlanner:
    """Reverts one file after another in memory, each on top of the results so far."""

    def __init__(
        self, tracker: ChangeTracker, changes_by_path: Mapping[Path, Sequence[FileChange]], root_directory: Path
    ) -> None:
        self.conflicts: dict[Path, str] = {}
        self._tracker = tracker
        self._changes_by_path = changes_by_path
        self._root_directory = root_directory
        self._renames = RenameFinder(tracker, root_directory)
        self._current_contents: dict[Path, FileContent | None] = {}
        self._reverted_contents: dict[Path, FileContent | None] = {}
        self._rename_sources: set[Path] = set()
        """These files were reverted together with the files to which they were renamed."""

    def revert_file(self, path: Path) -> None:
        changes = self._changes_by_path[path]
        if path in self._rename_sources or not _list_version_pairs(changes):
            return
        try:
            current_path = self._find_current_path(path, changes)
            try:
                self._reverted_contents[current_path] = self._revert_changes(changes, current_path)
            except RevertConflictError:
                self._revert_renamed_file(changes, current_path)
        except RevertConflictError:
            self.conflicts[path] = OVERLAP_REASON
        except ContentNotStoredError:
            self.conflicts[path] = NOT_STORED_REASON
        except OSError as error:
            self.conflicts[path] = error.strerror or str(error)

    def reject_blocked_paths(self) -> None:
        """Add a conflict for each file to restore whose path, or a parent's, is occupied by something that stays."""
        deleted_paths = {path for path, content in self._reverted_contents.items() if content is None}
        for path, current, reverted, _ in self.list_edits():
            if current or not reverted:
                continue
            occupants = [path.parent, *path.parent.parents] if not path.parent.is_dir() else [path.parent]
            if path.is_dir():
                occupants = list(path.rglob("*"))
            for occupant in occupants:
                if occupant not in deleted_paths and (occupant.is_symlink() or occupant.is_file()):
                    self.conflicts[path] = f"{format_relative_path(occupant, self._root_directory)} occupies its path"

    def list_edits(self) -> list[FileEdit]:
        return [
            FileEdit(path, self._current_contents[path], content)
            for path, content in sorted(self._reverted_contents.items())
            if content != self._current_contents[path] and path not in self.conflicts
        ]

    def _get_content(self, path: Path) -> FileContent | None:
        if path not in self._current_contents:
            self._current_contents[path] = open_content(path)
        return self._reverted_contents.get(path, self._current_contents[path])

    def _find_current_path(self, path: Path, changes: Sequence[FileChange]) -> Path:
        """Follow the renames by others since the last of `changes`."""
        if self._get_content(path) or changes[-1].new_version == ABSENT_VERSION:
            return path
        last_change = replace(changes[-1], path=path)
        destination = self._renames.find_recorded_destination(last_change)
        is_created = changes[0].old_version == ABSENT_VERSION
        renamed_by_user = not any(change.agents for change in self._tracker.change_log.get_file_changes(destination))
        if is_created and renamed_by_user:
            return path  # The user may have moved the new file in order to keep it.
        if self._get_content(destination) or is_created:
            return destination
        return self._renames.find_unrecorded_destination(last_change) or path

    def _revert_changes(self, changes: Sequence[FileChange], current_path: Path) -> FileContent | None:
        content = self._get_content(current_path)
        for old, new in iter_consecutive_runs(self._tracker, changes):
            content = revert_change(old, new, content)
        return content

    def _revert_renamed_file(self, changes: Sequence[FileChange], current_path: Path) -> None:
        """If `changes` begin with a rename, move the file back together with the edits that others made after it."""
        source_paths: list[Path] = []
        while changes[0].old_version == ABSENT_VERSION:
            deletion = self._renames.find_counterpart(changes[0])
            source_changes = self._changes_by_path.get(deletion.path, ()) if deletion else ()
            if not deletion or deletion not in source_changes[-1:] or deletion.path in source_paths:
                break
            source_paths.append(deletion.path)
            changes = [*source_changes[:-1], replace(changes[0], old_version=deletion.old_version), *changes[1:]]
        if not source_paths or not self._rename_sources.isdisjoint(source_paths):
            raise RevertConflictError
        original_path = source_paths[-1]
        self._get_content(original_path)
        if self._current_contents[original_path]:
            raise RevertConflictError
        self._reverted_contents[original_path] = self._revert_changes(changes, current_path)
        self._reverted_contents[current_path] = None
        self._rename_sources.update(source_paths)
