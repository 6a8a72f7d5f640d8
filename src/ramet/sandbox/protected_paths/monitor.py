"""Polls the protected paths that a backend cannot make read-only, and reverts changes to them.

Under Landlock, that is every `.git` and `.ramet`. Under bubblewrap, it is the git directories, in which git must create
files, and the paths that do not exist yet. A baseline is recorded when the first command that can write to a path
starts, and is enforced until the last such command ends. Changes at other times are never reverted.
"""

import asyncio
import logging
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ramet.sandbox import git_directories
from ramet.sandbox.job import NoticeCallback
from ramet.sandbox.policy import PROTECTED_NAMES, SandboxPolicy
from ramet.sandbox.protected_paths.baseline import ProtectedPath, ProtectedPathBaseline
from ramet.sandbox.protected_paths.quarantine import Quarantine
from ramet.sandbox.protected_paths.snapshot import InodeId, get_inode_id
from ramet.system.paths import find_deepest_ancestor

_logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.5
_MAX_NOTICES_PER_PATH = 10
_CLOCK_REALTIME_COARSE = 5
"""The clock of file timestamps. `CLOCK_REALTIME` runs up to one tick ahead of it."""
_EXPLANATION_NOTICE = (
    "While any sandboxed command runs, changes to git's hooks and configuration and to .ramet are undone, whoever "
    "makes them, because those run outside the sandbox. If the change was not yours, tell the user."
)

ReadOnlyMounts = Mapping[Path, InodeId]
"""The protected paths that are mounted read-only in a supervisor."""


class MonitoredCommand:
    """The monitor's record of one running confined command."""

    def __init__(
        self, policy: SandboxPolicy, read_only_mounts: ReadOnlyMounts, mentions_git: bool, add_notice: NoticeCallback
    ) -> None:
        self.policy = policy
        self.mentions_git = mentions_git
        """Whether the command's text contains "git" or ".ramet"."""
        self.add_notice = add_notice
        self.started_at_ns = time.clock_gettime_ns(_CLOCK_REALTIME_COARSE)
        self.exposed_paths: set[Path] = set()
        """The protected paths that the command can write to. Each has a baseline."""
        self._read_only_mounts = read_only_mounts

    def has_read_only_mount(self, path: Path) -> bool:
        # Mounts are compared by inode, because a mount moves with its directory when an ancestor is renamed.
        return get_inode_id(path) in self._read_only_mounts.values()

    def can_write(self, path: Path) -> bool:
        if self.has_read_only_mount(path):
            return False
        return find_deepest_ancestor(path, (*self.policy.writable_roots, *self.policy.git_directories)) is not None


class _SearchResult(NamedTuple):
    root_mtime_ns: int
    protected_paths: list[ProtectedPath]


class ProtectedPathMonitor:
    """Enforces the baselines for all running commands of one team."""

    def __init__(self, home: Path, quarantine: Quarantine, notify_user: NoticeCallback) -> None:
        self._notify_user = notify_user
        self._home = home
        self._quarantine = quarantine
        self._commands: list[MonitoredCommand] = []
        self._unconfined_listeners: list[NoticeCallback] = []
        self._baselines: dict[Path, ProtectedPathBaseline] = {}
        self._search_results: dict[Path, _SearchResult] = {}
        """By writable root."""
        self._poll_timer: asyncio.TimerHandle | None = None

    def discover_paths(self, policy: SandboxPolicy, *, force_search: bool = False) -> list[ProtectedPath]:
        """Return the protected paths in the writable roots of `policy`.

        A root is searched again only if its modification time has changed, or with `force_search`.
        """
        protected_paths = []
        for root in policy.writable_roots:
            try:
                mtime_ns = root.stat().st_mtime_ns
            except OSError:
                continue
            result = self._search_results.get(root)
            if force_search or result is None or result.root_mtime_ns != mtime_ns:
                result = _SearchResult(mtime_ns, self._search_root(root, result.protected_paths if result else []))
                self._search_results[root] = result
            protected_paths += result.protected_paths
        for path in policy.git_directories:
            if not find_deepest_ancestor(path, policy.writable_roots):
                protected_paths.append(ProtectedPath(path, is_git=True, is_top_level=True))
        return protected_paths

    def find_mountable_paths(self, policy: SandboxPolicy) -> ReadOnlyMounts:
        """Return the paths to mount read-only. A mount point must exist, and its path must contain no symlink."""
        mounts = {}
        for protected_path in self.discover_paths(policy):
            for path in _list_mount_candidates(protected_path):
                inode_id = get_inode_id(path)
                if inode_id and os.path.realpath(path) == str(path):
                    mounts[path] = inode_id
        return mounts

    @contextmanager
    def monitor_confined_command(self, command: MonitoredCommand) -> Iterator[None]:
        """Monitor `command`. The block must last until all of the command's processes have exited."""
        self._record_baselines(command)
        self._commands.append(command)
        if self._poll_timer is None:
            self._schedule_poll()
        try:
            yield
        finally:
            self.check_command(command)
            self._remove_command(command)

    @contextmanager
    def monitor_unconfined_command(self, add_notice: NoticeCallback) -> Iterator[None]:
        """Notify an unconfined command of reverts, because its changes are indistinguishable from a confined one's."""
        self._unconfined_listeners.append(add_notice)
        try:
            yield
        finally:
            self._revert_changes(list(self._baselines))
            self._unconfined_listeners.remove(add_notice)

    def check_command(self, command: MonitoredCommand) -> None:
        """Immediately revert changes to the paths that `command` can write to, if it is still monitored."""
        if command in self._commands:
            self._record_baselines(command, force_search=command.mentions_git)
            self._revert_changes(command.exposed_paths)

    def _remove_command(self, command: MonitoredCommand) -> None:
        self._commands.remove(command)
        for path in command.exposed_paths:
            if not any(path in other.exposed_paths for other in self._commands):
                self._baselines.pop(path).close()
        if self._poll_timer and not self._commands:
            self._poll_timer.cancel()
            self._poll_timer = None

    def _schedule_poll(self) -> None:
        self._poll_timer = asyncio.get_running_loop().call_later(_POLL_INTERVAL_SECONDS, self._poll_all_paths)

    def _poll_all_paths(self) -> None:
        self._schedule_poll()
        for command in self._commands:
            self._record_baselines(command)
        self._revert_changes(list(self._baselines))

    def _record_baselines(self, command: MonitoredCommand, force_search: bool = False) -> None:
        """Ensure that every protected path that `command` can write to has a baseline."""
        for protected_path in self.discover_paths(command.policy, force_search=force_search):
            path = protected_path.path
            if path in command.exposed_paths or not command.can_write(path):
                continue
            if path not in self._baselines:
                since_ns = self._get_exposure_time_ns(path)
                baseline = ProtectedPathBaseline(
                    protected_path, since_ns, self._home, self._quarantine, self._is_trusted_git_directory
                )
                baseline.inherit_if_renamed(self._baselines.values())
                self._baselines[path] = baseline
            command.exposed_paths.add(path)

    def _revert_changes(self, paths: Iterable[Path]) -> None:
        for path in paths:
            candidate_commands = [command for command in self._commands if path in command.exposed_paths]
            since_ns = min(command.started_at_ns for command in candidate_commands)
            mentions_git = any(command.mentions_git for command in candidate_commands)
            if all(command.has_read_only_mount(path / "hooks") for command in candidate_commands):
                self._baselines[path].accept_changes(path / "hooks")
            notices = list(self._baselines[path].revert_changes(since_ns, mentions_git))
            if not notices:
                continue
            _logger.debug("Detected %d changes to the protected path %s", len(notices), path)
            for notice in notices[:_MAX_NOTICES_PER_PATH]:
                self._notify_user(notice)
            listeners = [command.add_notice for command in candidate_commands] + self._unconfined_listeners
            for add_notice in listeners:
                for notice in (*notices[:_MAX_NOTICES_PER_PATH], _EXPLANATION_NOTICE):
                    add_notice(notice)

    def _get_exposure_time_ns(self, path: Path) -> int | None:
        """Return the start time of the oldest running command that can write to `path`, if there is one."""
        return min((command.started_at_ns for command in self._commands if command.can_write(path)), default=None)

    def _is_trusted_git_directory(self, path: Path) -> bool:
        """Return whether no running command can write to `path`, or else `path` is itself protected."""
        if not any(command.policy.is_in_writable_path(path) for command in self._commands):
            return True
        if any(path in command.policy.git_directories for command in self._commands):
            return True
        return any(known.path == path for result in self._search_results.values() for known in result.protected_paths)

    def _search_root(self, root: Path, previous_paths: list[ProtectedPath]) -> list[ProtectedPath]:
        candidates: dict[Path, ProtectedPath] = {}
        for name in (*PROTECTED_NAMES, "HEAD"):
            candidates[root / name] = ProtectedPath(root / name, is_git=name == ".git", is_top_level=True)
        for path in git_directories.find_nested_protected_paths(root, self._home):
            candidates.setdefault(path, ProtectedPath(path, is_git=path.name == ".git", is_top_level=False))
        for candidate in list(candidates.values()):
            # A symlink that a running command may have created will be removed, so its target is not protected.
            if candidate.path.name in PROTECTED_NAMES and self._get_exposure_time_ns(candidate.path) is None:
                target = git_directories.resolve_target(candidate.path)
                if root in target.parents:
                    candidates.setdefault(target, ProtectedPath(target, candidate.is_git, candidate.is_top_level))
        # The search is bounded, so it can miss a path that an earlier search found.
        candidates = {
            previous.path: previous for previous in previous_paths if get_inode_id(previous.path)
        } | candidates
        # A path inside another protected path is monitored with that one, and no command can access the home.
        hidden_paths = [self._home] if self._home.is_relative_to(root) else []
        return [
            candidate
            for path, candidate in candidates.items()
            if not find_deepest_ancestor(path, hidden_paths)
            and not any(parent in candidates for parent in path.parents)
        ]


def _list_mount_candidates(protected_path: ProtectedPath) -> list[Path]:
    """A git directory stays writable. A nested one gets no mount, because that would prevent its deletion."""
    path = protected_path.path
    if not protected_path.is_git or not os.path.isdir(path):  # noqa: PTH112
        return [path]
    return [path / name for name in git_directories.EXECUTABLE_ENTRY_NAMES] if protected_path.is_top_level else []
