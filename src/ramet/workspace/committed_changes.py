"""Finds the recorded changes that have since been committed to git."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from ramet.changes.head_files import read_head_files
from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import FileChange
from ramet.system.files import ABSENT_VERSION
from ramet.system.git import run_git
from ramet.system.paths import find_repository_root

logger = logging.getLogger(__name__)

_ChangesByPath = Mapping[Path, Sequence[FileChange]]


async def find_committed_changes(tracker: ChangeTracker, changes_by_path: _ChangesByPath) -> dict[Path, int]:
    """Return, for each file that has some, how many of its first changes `HEAD` contains. May raise `GitError`."""
    find_cached_root = cache(find_repository_root)
    changes_by_repository = defaultdict[Path, dict[Path, Sequence[FileChange]]](dict)
    for path, changes in changes_by_path.items():
        repository = find_cached_root(path.parent)
        if repository:
            changes_by_repository[repository][path] = changes
    committed_counts: dict[Path, int] = {}
    for repository, repository_changes in changes_by_repository.items():
        committed_counts |= await _search_repository(tracker, repository, repository_changes)
    return {path: count for path, count in committed_counts.items() if count}


async def _search_repository(
    tracker: ChangeTracker, repository: Path, changes_by_path: _ChangesByPath
) -> dict[Path, int]:
    since = min(changes[0].timestamp for changes in changes_by_path.values())
    commit_times = await _load_commit_times(repository, since)
    paths = [path for path in changes_by_path if path in commit_times]
    committed_counts = {}
    for path, head_data in zip(paths, await read_head_files(repository, paths), strict=True):
        earlier_changes = [change for change in changes_by_path[path] if change.timestamp <= commit_times[path]]
        committed_counts[path] = _count_contained_changes(tracker, earlier_changes, head_data)
    return committed_counts


async def _load_commit_times(repository: Path, since: float) -> dict[Path, float]:
    """Return the time of the last commit to each file that has been committed after `since`."""
    arguments = ["--no-renames", "--no-show-signature", "--root", "--name-only", "-z", "--format=/%H %ct"]
    output = await run_git(
        "log", "--ignore-missing", "HEAD", f"--since=@{int(since) - 1}", *arguments, "--", cwd=repository
    )
    if not output:
        return {}
    objects_directory = os.fsdecode(await run_git("rev-parse", "--git-path", "objects", cwd=repository))[:-1]
    commit_times: dict[Path, float] = {}
    commit_time = 0.0
    for field in os.fsdecode(output).split("\0")[:-1]:
        if field.startswith("/"):  # No file name does.
            commit_id, seconds = field[1:].split()
            commit_time = _refine_commit_time(repository / objects_directory, commit_id, int(seconds))
        else:
            commit_times.setdefault(repository / field.removeprefix("\n"), commit_time)
    return commit_times


def _refine_commit_time(objects_directory: Path, commit_id: str, seconds: int) -> float:
    """A commit's time is truncated to seconds. The file of an unpacked commit has the fraction."""
    try:
        return min((objects_directory / commit_id[:2] / commit_id[2:]).stat().st_mtime, seconds + 1)
    except OSError:
        return seconds + 1


def _count_contained_changes(tracker: ChangeTracker, changes: Sequence[FileChange], head_data: bytes | None) -> int:
    """`changes` precede the file's last commit, which may still have left them out, as `git add -p` can."""
    if not changes:
        return 0
    if head_data is None:
        deletion_counts = [count for count, change in enumerate(changes, 1) if change.new_version == ABSENT_VERSION]
        return max(deletion_counts, default=0)
    for count in range(len(changes), 0, -1):
        if tracker.store.load_content(changes[count - 1].new_version) == head_data:
            return count
    old_data = tracker.store.load_content(changes[0].old_version)
    new_data = tracker.store.load_content(changes[-1].new_version)
    if old_data is None:
        return len(changes)
    old_lines, new_lines, head_lines = (Counter(data.splitlines()) for data in (old_data, new_data or b"", head_data))
    changed_lines = (old_lines - new_lines) + (new_lines - old_lines)
    is_left_out = all(head_lines[line] == old_lines[line] for line in changed_lines)
    return 0 if is_left_out else len(changes)
