"""Mirrors a repository before each command, and afterwards repairs what the command has destroyed.

Commands may commit, amend, reset and delete branches. If that makes one of the user's commits unreachable, the commit
gets a ref under `SAVED_REF_PREFIX`. Deleted or overwritten objects, and a deleted git directory, are restored.
"""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager, suppress
from hashlib import blake2b
from pathlib import Path

from ramet.errors import Refused
from ramet.sandbox import guarded_files
from ramet.sandbox.history.mirror import RETENTION_SECONDS, FileListing, GitMirror, is_object_file
from ramet.sandbox.history.refs import SAVED_REF_PREFIX, ObjectQueries, read_refs
from ramet.sandbox.job import NoticeCallback
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.protected_paths.baseline import ProtectedPath
from ramet.sandbox.protected_paths.snapshot import get_inode_id
from ramet.system.subprocesses import remove_directory

_logger = logging.getLogger(__name__)

_MAX_COPIED_BYTES = 256 * 2**20
_UNPROTECTED_REF_PREFIXES = ("refs/remotes/", "refs/bisect/", "refs/prefetch/", "refs/stash")


class _GuardedRepository:
    def __init__(self, mirror: GitMirror) -> None:
        self.mirror = mirror
        self.lock = asyncio.Lock()
        self.command_count = 0
        self._path = mirror.git_directory
        self._queries = ObjectQueries(mirror.git_directory, mirror.directory.parent)
        self._parent_inode_id = get_inode_id(self._path.parent)
        self._known_refs: dict[str, str] = {}
        self._user_refs: dict[str, str] = {}
        """The value that each ref had when it last changed while no command was running."""

    async def record_user_changes(self) -> None:
        """Accept the current state as the user's. No command may be running."""
        files = self.mirror.list_files() if self.mirror.files else await asyncio.to_thread(self.mirror.list_files)
        if files == self.mirror.files or not self.mirror.is_repository_valid:
            return
        self._parent_inode_id = get_inode_id(self._path.parent)
        previous_refs = self._known_refs
        await self._update_mirror(files)
        for name in previous_refs.keys() - self._known_refs.keys():
            self._user_refs.pop(name, None)
        for name, object_id in self._known_refs.items():
            if previous_refs.get(name) != object_id and not name.startswith(_UNPROTECTED_REF_PREFIXES):
                self._user_refs[name] = object_id

    async def repair_damage(self) -> list[str]:
        """Repair what commands have destroyed since the last call, and return a notice for each repair."""
        files = self.mirror.list_files()
        if files == self.mirror.files or not self.mirror.files:
            return []
        if get_inode_id(self._path.parent) != self._parent_inode_id:
            self.mirror.files = {}
            return [f"The repository {self._path} was moved or deleted. A copy is in {self.mirror.directory}."]
        notices = []
        damaged_names = await self._find_damaged_files(files)
        if damaged_names:
            failure_count = await asyncio.to_thread(self.mirror.restore_files, damaged_names)
            if failure_count:
                raise OSError(0, f"{failure_count} files could not be restored from {self.mirror.directory}")
            notices.append(f"Files of git's history in {self._path} were deleted or overwritten, and were restored.")
            files = self.mirror.list_files()
        saved_ref_notices = await self._save_unreachable_commits(files)
        await self._update_mirror(self.mirror.list_files() if saved_ref_notices else files)
        return notices + saved_ref_notices

    async def _update_mirror(self, files: FileListing) -> None:
        await asyncio.to_thread(self.mirror.update_files, files)
        self._known_refs = await asyncio.to_thread(read_refs, self.mirror.directory, files)

    async def _find_damaged_files(self, files: FileListing) -> list[str]:
        if not self.mirror.is_repository_valid:
            # The protected-path monitor has restored the configuration, which may be a mount point.
            changed_names = [name for name, status in self.mirror.files.items() if files.get(name) != status]
            return [name for name in changed_names if name not in files or not name.startswith(("config", "hooks/"))]
        missing_names = list(filter(is_object_file, self.mirror.files.keys() - files.keys()))
        is_repack_possible = missing_names and all(name.startswith("objects/") for name in missing_names)
        if is_repack_possible and await self._queries.has_all_objects(self._user_refs.values()):
            missing_names = []
        damaged_names = missing_names + await asyncio.to_thread(self.mirror.find_overwritten_objects, files)
        if damaged_names:  # The commit graph and the list of alternates must match the objects.
            damaged_names += [name for name in self.mirror.files if name.startswith("objects/info/")]
        return damaged_names

    async def _save_unreachable_commits(self, files: FileListing) -> list[str]:
        refs = await asyncio.to_thread(read_refs, self._path, files)
        if refs == self._known_refs:
            return []
        tips = set(refs.values())
        notices = []
        for name, object_id in list(self._user_refs.items()):
            if object_id in tips or await self._queries.is_reachable(object_id, tips):
                continue
            saved_name = SAVED_REF_PREFIX + object_id[:12]
            with guarded_files.replace_file(self._path / saved_name) as ref_file:
                ref_file.write(f"{object_id}\n".encode())
            tips.add(object_id)
            del self._user_refs[name]
            self._user_refs[saved_name] = object_id
            notices.append(f"No ref in {self._path} contained the former commit of {name}. It is now {saved_name}.")
        return notices


class HistoryGuard:
    """Guards the repositories that one team's commands can write to. The mirrors are in `history` in ramet's home."""

    def __init__(self, home: Path) -> None:
        self._home = home
        self._directory = home / "history"
        self._repositories: dict[Path, _GuardedRepository] = {}
        self._searched_roots: set[tuple[Path, ...]] = set()

    @asynccontextmanager
    async def guard_command(
        self, policy: SandboxPolicy, protected_paths: Collection[ProtectedPath], add_notice: NoticeCallback
    ) -> AsyncIterator[None]:
        """Guard the repositories among `protected_paths`. The block must last until the command has ended."""
        repositories = []
        try:
            for repository in self._select_repositories(policy, protected_paths):
                async with repository.lock:
                    await self._synchronize(repository, add_notice)
                    repository.command_count += 1
                    repositories.append(repository)
            yield
        finally:
            for repository in repositories:
                async with repository.lock:
                    await self._synchronize(repository, add_notice)
                    repository.command_count -= 1

    async def close(self, add_notice: NoticeCallback) -> None:
        """Restore loose objects that were overwritten in place, and delete the mirrors that have expired."""
        for repository in self._repositories.values():
            mirror = repository.mirror
            mirror.clear_listing_cache()
            overwritten_names = mirror.find_overwritten_objects(await asyncio.to_thread(mirror.list_files))
            with suppress(OSError):
                if overwritten_names and not mirror.restore_files(overwritten_names):
                    add_notice(f"Overwritten objects in {mirror.git_directory} were restored.")
        for directory in self._directory.glob("*/"):
            with suppress(OSError, Refused):
                if time.time() - directory.stat().st_mtime > RETENTION_SECONDS:
                    await remove_directory(directory)

    async def _synchronize(self, repository: _GuardedRepository, add_notice: NoticeCallback) -> None:
        path = repository.mirror.git_directory
        try:
            if repository.command_count:
                for notice in await repository.repair_damage():
                    add_notice(notice)
            else:
                await repository.record_user_changes()
        except (OSError, Refused) as error:
            _logger.debug("Cannot guard %s", path, exc_info=True)
            add_notice(f"The history in {path} is not protected: {getattr(error, 'strerror', error)}.")

    def _select_repositories(
        self, policy: SandboxPolicy, protected_paths: Collection[ProtectedPath]
    ) -> Iterable[_GuardedRepository]:
        """A nested repository that appears after the first command is attributed to a command, and is not guarded."""
        is_first_command = policy.writable_roots not in self._searched_roots
        self._searched_roots.add(policy.writable_roots)
        for protected_path in protected_paths:
            path = protected_path.path
            is_candidate = protected_path.is_git and (protected_path.is_top_level or is_first_command)
            if path not in self._repositories and is_candidate and self._is_user_repository(path):
                self._directory.mkdir(mode=0o700, exist_ok=True)
                directory = self._directory / blake2b(os.fsencode(path), digest_size=8).hexdigest()
                max_copied_bytes = _MAX_COPIED_BYTES if protected_path.is_top_level else 0
                self._repositories[path] = _GuardedRepository(GitMirror(path, directory, max_copied_bytes))
            if path in self._repositories:
                yield self._repositories[path]

    def _is_user_repository(self, path: Path) -> bool:
        return not path.is_relative_to(self._home) and not path.is_symlink() and os.path.isdir(path / "objects")  # noqa: PTH112
