"""Journalled multi-file writes, and their rollback after a crash."""

import asyncio
import errno
import logging
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from ramet.changes.capture import LARGE_FILE_BYTES
from ramet.changes.directories import DirectoryVersions, collect_affected_directories
from ramet.changes.observations import Attribution
from ramet.changes.tracker import ChangeTracker, ContentNotStoredError
from ramet.diff.revert import RevertConflictError, revert_change
from ramet.store.change_store import ChangeSource, FileChange
from ramet.system import files
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import ABSENT_VERSION, FileContent, FileEdit

logger = logging.getLogger(__name__)

_MOVE_POLL_SECONDS = 0.002
_MOVE_TIMEOUT_SECONDS = 10


async def commit_edits(
    tracker: ChangeTracker, edits: Sequence[FileEdit], source: ChangeSource, agent: str | None = None
) -> list[FileChange]:
    """Write all of `edits` or none, and return their records. The caller has locked their paths.

    The edits become durable with the next database commit, together with whatever the caller stores before its next
    `await`. After a crash before that commit, `roll_back_interrupted_edits` restores the files.

    Raises `OSError` with the `filename` that cannot be written, or `ConcurrentModificationError` if a file does not
    have the old content of its edit.
    """
    directory_versions = DirectoryVersions(collect_affected_directories(edits))
    versioned_edits = await _write_edits(tracker, edits)
    last_id = tracker.change_log.last_id
    attribution = Attribution(source, (agent,) if agent else ())
    for edit, old_version, new_version in versioned_edits:
        size = edit.new.size if edit.new else 0
        tracker.record_write(edit.path, old_version, new_version, attribution, size)
    directory_versions.record_changes(tracker, attribution)
    return list(tracker.change_log.get_changes(last_id))


async def commit_edit_sequence(
    tracker: ChangeTracker, edits_by_agent: Mapping[str, Sequence[FileEdit]], source: ChangeSource
) -> None:
    """Like `commit_edits`, for the consecutive edits of several agents. Only each file's last version is written."""
    combined_edits: dict[Path, FileEdit] = {}
    versioned_edits = []
    directories_by_agent = {}
    seen_directories: set[Path] = set()
    for agent, edits in edits_by_agent.items():
        directories = collect_affected_directories(edits) - seen_directories
        directories_by_agent[agent] = DirectoryVersions(directories)
        seen_directories |= directories
        async for edit in YieldingIterator(edits):
            combined_edits[edit.path] = edit._replace(old=combined_edits.get(edit.path, edit).old)
            versioned_edits.append(
                (agent, edit, await _save_content(tracker, edit.old), await _save_content(tracker, edit.new))
            )
    await _write_edits(tracker, [edit for edit in combined_edits.values() if edit.old != edit.new])
    for agent, edit, old_version, new_version in versioned_edits:
        is_on_disk = edit.new is combined_edits[edit.path].new
        size = edit.new.size if edit.new and is_on_disk else 0
        tracker.record_write(edit.path, old_version, new_version, Attribution(source, (agent,)), size)
    for agent, directory_versions in directories_by_agent.items():
        directory_versions.record_changes(tracker, Attribution(source, (agent,)))


async def _save_content(tracker: ChangeTracker, content: FileContent | None) -> str:
    if content and content.size > LARGE_FILE_BYTES:
        return await asyncio.to_thread(tracker.save_content, content)
    return tracker.save_content(content)


def _redirect_stream(tracker: ChangeTracker, content: FileContent | None, version: str) -> FileContent | None:
    """Make a stream read from the store, because a rollback needs it after its file has been replaced."""
    return tracker.open_content(version) if content and content.stream else content


def roll_back_interrupted_edits(tracker: ChangeTracker) -> None:
    """Roll back the edits that are still in the journal. Later edits are preserved, as in a revert."""
    entries = tracker.store.load_journal_entries()
    if not entries:
        return
    logger.info("Rolling back %d file edits that a crash interrupted", len(entries))
    # Created files are removed first, because one of them may occupy the path of a deleted file or directory.
    # Deeper ancestors come first, because one transaction may have written into a directory that another created.
    entries.sort(key=lambda entry: (entry[1] != ABSENT_VERSION, -len(entry[3].parts)))
    for path, old_version, new_version, existing_ancestor in entries:
        files.remove_staged_file(path, existing_ancestor)
        try:
            current = files.open_content(path)
            if files.compute_version(current) == new_version:
                files.roll_back_edit(FileEdit(path, tracker.open_content(old_version), current), existing_ancestor)
            elif not current:  # Only the directories that were created for the file need to be removed.
                files.roll_back_edit(FileEdit(path, None, None), existing_ancestor)
            else:
                reverted = _revert_if_written(
                    tracker.open_content(old_version), tracker.open_content(new_version), current
                )
                if reverted != current:
                    files.roll_back_edit(FileEdit(path, reverted, current), existing_ancestor)
        except (ContentNotStoredError, RevertConflictError, OSError) as error:
            logger.debug("Cannot roll back the edit of %s: %r", path, error)
    tracker.store.delete_journal_entries(entry[0] for entry in entries)


def _revert_if_written(old: FileContent | None, new: FileContent | None, current: FileContent) -> FileContent | None:
    """Return `current` without the edit from `old` to `new`. If the edit still applies, it was never written."""
    with suppress(RevertConflictError):
        if revert_change(new, old, current) != current:
            return current
    return revert_change(old, new, current)


async def _write_edits(tracker: ChangeTracker, edits: Sequence[FileEdit]) -> list[tuple[FileEdit, str, str]]:
    """Journal and write `edits`. Return each with its old and its new version."""
    for edit in edits:
        if tracker.active_edits.is_being_written(edit.path):  # A symlink or a rename led to a path that is not locked.
            raise files.ConcurrentModificationError(errno.EAGAIN, "it was modified concurrently", edit.path)
    with tracker.active_edits.register_edits(edits):
        return await _journal_and_apply_edits(tracker, edits)


async def _journal_and_apply_edits(
    tracker: ChangeTracker, edits: Sequence[FileEdit]
) -> list[tuple[FileEdit, str, str]]:
    existing_ancestors = files.find_existing_ancestors(edits)
    versioned_edits = []
    try:
        async for edit in YieldingIterator(edits):
            tracker.refresh_if_tracked(edit.path)
            old_version = await _save_content(tracker, edit.old)
            new_version = await _save_content(tracker, edit.new)
            tracker.store.add_journal_entry(edit.path, old_version, new_version, existing_ancestors[edit.path])
            stored_edit = edit._replace(
                old=_redirect_stream(tracker, edit.old, old_version),
                new=_redirect_stream(tracker, edit.new, new_version),
            )
            versioned_edits.append((stored_edit, old_version, new_version))
        await tracker.store.database.wait_for_sync()
        async with _exclude_commands(tracker, existing_ancestors):
            await files.apply_edits([edit for edit, _, _ in versioned_edits], existing_ancestors)
    finally:
        tracker.store.delete_journal_entries(existing_ancestors)
    return versioned_edits


@asynccontextmanager
async def _exclude_commands(tracker: ChangeTracker, paths: Collection[Path]) -> AsyncIterator[None]:
    """Make traced commands wait for `paths`. A directory move that has already begun completes first."""
    deadline = time.monotonic() + _MOVE_TIMEOUT_SECONDS
    while True:
        # The paths are included before the check, so a move that the check misses finds them.
        with tracker.change_log.paths_in_transaction.include_paths(paths):
            if not tracker.check_guard.has_pending_move(paths) or time.monotonic() > deadline:
                yield
                return
        await asyncio.sleep(_MOVE_POLL_SECONDS)
