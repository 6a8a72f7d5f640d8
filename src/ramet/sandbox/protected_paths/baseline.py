"""Records the state of one protected path before commands can modify it, and restores that state."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from msgspec import Struct

from ramet.sandbox import git_directories
from ramet.sandbox.protected_paths import git_config
from ramet.sandbox.protected_paths.quarantine import Quarantine
from ramet.sandbox.protected_paths.snapshot import (
    Snapshot,
    SnapshotEntry,
    get_inode_id,
    open_parent_directory,
    record_path,
    restore_entry,
)

_GIT_CONFIG_NAMES = ("config", "config.worktree")
_MAX_REVERT_PASSES = 8
"""A pass can reveal further changes, for example by making a directory readable again."""


class ProtectedPath(Struct, frozen=True):
    """The location of a `.git`, a `.ramet` or a root's `HEAD`. It need not exist."""

    path: Path
    is_git: bool
    """If true, only the entries that git executes are monitored. Otherwise the entire tree is."""
    is_top_level: bool
    """Whether it belongs to a writable root itself. A nested path may be moved or deleted with its parent."""


class ProtectedPathBaseline:
    """The expected state of one protected path.

    Entries that changed at or after `since_ns` are attributed to commands, and are not part of the baseline. With
    `None`, every entry is. `home` is excluded from monitoring. `is_trusted_git_directory` returns whether commands
    cannot modify a git directory undetected.
    """

    def __init__(
        self,
        protected_path: ProtectedPath,
        since_ns: int | None,
        home: Path,
        quarantine: Quarantine,
        is_trusted_git_directory: Callable[[Path], bool],
    ) -> None:
        self._path = protected_path.path
        self._is_git = protected_path.is_git
        self._is_top_level = protected_path.is_top_level
        self._home = home
        self._quarantine = quarantine
        self._is_trusted_git_directory = is_trusted_git_directory
        self._fd: int | None = None
        self._expected_entries: Snapshot = {}
        self._reported_failures: set[str] = set()
        self._reset_baseline(since_ns)

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None

    def inherit_if_renamed(self, other_baselines: Iterable["ProtectedPathBaseline"]) -> None:
        """If this path is the inode of one of `other_baselines` under a new name, copy that baseline's entries."""
        for other in other_baselines:
            if self._inode_id and other._inode_id == self._inode_id:
                old_prefix = str(other._path)
                self._expected_entries = {
                    f"{self._path}{name.removeprefix(old_prefix)}": entry
                    for name, entry in other._expected_entries.items()
                }

    def accept_changes(self, directory: Path) -> None:
        """Make the current entries of `directory` part of the baseline."""
        prefix = f"{directory}/"
        entries = {name: entry for name, entry in self._expected_entries.items() if not name.startswith(prefix)}
        record_path(entries, str(directory), recursive=True)
        self._expected_entries = entries

    def revert_changes(self, since_ns: int, command_mentions_git: bool) -> Iterator[str]:
        """Revert each change that could execute code later, and yield a notice for it.

        A git preference cannot execute code. It is attributed to the user and retained, unless `command_mentions_git`.
        """
        if get_inode_id(self._path) != self._inode_id:
            yield from self._attempt_revert(str(self._path), partial(self._handle_replacement, since_ns))
        for _ in range(_MAX_REVERT_PASSES):
            current_entries = self._take_snapshot()
            if current_entries == self._expected_entries:
                return
            notices = list(self._revert_outermost_changes(current_entries, command_mentions_git))
            if not notices:
                return
            yield from notices

    def _reset_baseline(self, since_ns: int | None) -> None:
        self.close()
        self._inode_id = get_inode_id(self._path)
        self._parent_inode_id = get_inode_id(self._path.parent)
        self._expected_entries = {}
        if not self._inode_id:
            return
        # An open descriptor tracks the directory if it is moved, and prevents reuse of its inode number.
        with suppress(OSError):
            self._fd = os.open(self._path, os.O_PATH | os.O_NOFOLLOW)
        entries = self._take_snapshot()
        if since_ns is not None:
            older_names = {name for name, entry in entries.items() if entry.ctime_ns < since_ns}
            older_names |= {str(ancestor) for name in older_names for ancestor in Path(name).parents}
            entries = {name: entry for name, entry in entries.items() if name in older_names}
        self._expected_entries = entries

    def _handle_replacement(self, since_ns: int) -> str | None:
        """Handle a move, deletion or replacement of the protected path itself. Return a notice, if one is needed."""
        path = self._path
        was_directory = _is_directory(self._expected_entries.get(str(path)))
        if not self._is_top_level:
            if was_directory or not get_inode_id(path):
                self._reset_baseline(since_ns)
        elif get_inode_id(path.parent) != self._parent_inode_id:
            self._reset_baseline(since_ns)  # The user has moved the workspace, or ramet has removed a worktree.
        elif was_directory and self._fd is not None and os.fstat(self._fd).st_nlink:
            moved_path = Path(f"/proc/self/fd/{self._fd}").readlink()
            quarantine_hint = self._quarantine_entry(path) if get_inode_id(path) else ""
            with open_parent_directory(moved_path) as source, open_parent_directory(path) as target:
                source.rename(target)
            return f"{path} had been moved to {moved_path}, and was moved back.{quarantine_hint}"
        elif was_directory and self._is_git:
            # The next pass restores the hooks and the configuration, and `HistoryGuard` restores the rest.
            expected_entries = self._expected_entries
            if not os.path.isdir(path) or path.is_symlink():  # noqa: PTH112
                if get_inode_id(path):
                    self._quarantine_entry(path)
                restore_entry(path, expected_entries[str(path)])
            self._reset_baseline(since_ns=None)
            self._expected_entries = expected_entries
            return f"{path} had been deleted, and was restored."
        return None

    def _take_snapshot(self) -> Snapshot:
        snapshot: Snapshot = {}
        record_path(snapshot, str(self._path), recursive=not self._is_git, skipped_path=str(self._home))
        if snapshot and self._is_git:
            for path, is_git_directory in git_directories.walk_git_directories(self._path):
                record_path(snapshot, str(path), recursive=False)
                if is_git_directory:
                    for name in git_directories.EXECUTABLE_ENTRY_NAMES:
                        record_path(snapshot, f"{path}/{name}", recursive=True)
        return snapshot

    def _revert_outermost_changes(self, current_entries: Snapshot, command_mentions_git: bool) -> Iterator[str]:
        """Run one pass. The descendants of a reverted directory are left for the next pass."""
        reverted_prefixes: tuple[str, ...] = ()
        for name in sorted(current_entries.keys() | self._expected_entries.keys()):
            expected = self._expected_entries.get(name)
            current = current_entries.get(name)
            if name.startswith(reverted_prefixes) or (expected and current and expected.is_equivalent(current)):
                continue
            path = Path(name)
            if not self._is_allowed_change(path, expected, current, command_mentions_git):
                if _is_directory(expected) or _is_directory(current):
                    reverted_prefixes += (f"{name}/",)
                yield from self._attempt_revert(name, partial(self._revert_entry, path, expected, current))
            elif expected and current and path.name in _GIT_CONFIG_NAMES:
                self._expected_entries[name] = current

    def _is_allowed_change(
        self, path: Path, expected: SnapshotEntry | None, current: SnapshotEntry | None, command_mentions_git: bool
    ) -> bool:
        """Return whether this is a harmless change that routine git commands, the user's or ramet's, also make."""
        if not self._is_git:
            return False
        if current is None:
            return path.relative_to(self._path).parts[:1] in [("worktrees",), ("modules",)]
        if current.is_directory:
            # The entries of a new directory are checked individually, so it must be accessible.
            return expected is None and current.mode & stat.S_IRWXU == stat.S_IRWXU
        if not stat.S_ISREG(current.mode) or current.data is None:
            return False
        if path == self._path:
            # The `.git` file of a new worktree.
            main_directory = git_directories.find_main_git_directory(path.parent)
            return expected is None and main_directory is not None and self._is_trusted_git_directory(main_directory)
        if path.name == "commondir":
            return path.parent.parent.name == "worktrees" and current.data in (b"", b"../..\n")
        if path.name not in _GIT_CONFIG_NAMES:
            return False
        if expected is None:
            return git_config.has_only_safe_settings(current.data)
        if expected.data is None or expected.mode != current.mode:
            return False
        expected_settings = git_config.get_sensitive_settings(expected.data, include_preferences=command_mentions_git)
        current_settings = git_config.get_sensitive_settings(current.data, include_preferences=command_mentions_git)
        return current_settings == expected_settings

    def _revert_entry(self, path: Path, expected: SnapshotEntry | None, current: SnapshotEntry | None) -> str:
        is_directory_mode_change = _is_directory(expected) and _is_directory(current)
        quarantine_hint = self._quarantine_entry(path) if current and not is_directory_mode_change else ""
        if expected:
            restore_entry(path, expected)
        return f"A change to {path} was undone.{quarantine_hint}"

    def _quarantine_entry(self, path: Path) -> str:
        """Move `path` to the quarantine, and return a sentence for the notice that gives its new location."""
        destination = self._quarantine.move_entry(path, path.relative_to(self._path.parent))
        return f" The changed version is at {destination}." if destination else ""

    def _attempt_revert(self, name: str, revert: Callable[[], str | None]) -> Iterator[str]:
        """Yield the notice that `revert` returns. A failure is reported only once for each `name`."""
        try:
            notice = revert()
        except OSError as error:
            if name in self._reported_failures:
                return
            self._reported_failures.add(name)
            notice = f"{name} was changed, and that could not be undone ({error.strerror}). Tell the user."
        if notice:
            yield notice


def _is_directory(entry: SnapshotEntry | None) -> bool:
    return entry is not None and entry.is_directory
