"""A worker's copy of one agent's worktree."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from ramet.cluster.git_packs import create_pack, unpack_objects
from ramet.cluster.messages import SnapshotPack
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.worktree_store import WorktreeRecord
from ramet.text.encoding import replace_lone_surrogates
from ramet.worktrees.checkout_commands import CheckoutCommands
from ramet.worktrees.git_worktree import get_child_checkout, populate_worktree
from ramet.worktrees.ignored_files import list_own_ignored_files

_MAX_IGNORED_BYTES = 32 * 2**20


class WorktreeReplica:
    """A checkout that borrows the objects of the worker's bare `repository`. It is made when the agent first needs it.

    The setup command runs in `sandbox`, with `permissions`.
    """

    def __init__(
        self,
        root_directory: Path,
        subdirectory: Path,
        repository: Path,
        known_commits: list[str],
        sandbox: Sandbox,
        permissions: Permissions,
    ) -> None:
        self.root_directory = root_directory
        self.working_directory = root_directory / subdirectory
        self.snapshot_commit: str | None = None
        """The last snapshot that was exchanged with the coordinator, or None before the checkout."""
        self.known_commits = known_commits
        """Other commits that the worker has, which the coordinator need not send."""
        self._permissions = permissions
        self._record = WorktreeRecord("", root_directory, root_directory, subdirectory, repository, repository, "")
        self._checkout = get_child_checkout(self._record)
        self._commands = CheckoutCommands(sandbox, self._record, root_directory)
        self._repository = self._checkout.repository.directory
        sandbox.add_readable_paths(root_directory, [repository.resolve()])

    async def apply_snapshot(self, snapshot: SnapshotPack) -> str:
        """Return a description of the setup command's failure, or ""."""
        await self._checkout.repository.initialize()
        await unpack_objects(self._repository, snapshot.pack_data)
        setup_failure = ""
        if self.snapshot_commit is None:
            await populate_worktree(self._record, snapshot.base_commit, snapshot.commit)
            setup_failure = await self._commands.run_setup(self._permissions)
        else:
            await self._checkout.switch_commit(self.snapshot_commit, snapshot.commit)
            await self._checkout.reset_head(snapshot.base_commit)
        self.snapshot_commit = snapshot.commit
        self.known_commits = [*self.known_commits, snapshot.base_commit]
        return setup_failure

    async def pack_changes(self, patched_paths: Iterable[str]) -> SnapshotPack | None:
        """Take a snapshot, including any git-ignored `patched_paths`. Returns None if nothing has changed."""
        base_commit = self.snapshot_commit
        if base_commit is None:
            return None
        tree = await self._checkout.create_snapshot(patched_paths)
        commit = await self._checkout.create_commit(tree, base_commit, "Snapshot")
        self.snapshot_commit = commit
        if commit == base_commit:
            return None
        return SnapshotPack(commit, base_commit, await create_pack(self._repository, [commit], [base_commit]))

    async def pack_ignored_files(self) -> tuple[SnapshotPack | None, list[str]]:
        """Return the agent's own ignored files on top of the last snapshot, and the names that exceed the limit."""
        base_commit = self.snapshot_commit
        if base_commit is None:
            return None, []
        paths_by_name = await list_own_ignored_files(self._record)
        paths, oversized_names = await asyncio.to_thread(_select_within_limit, paths_by_name)
        if not paths:
            return None, oversized_names
        names = [str(path.relative_to(self.root_directory)) for path in paths]
        tree = await self._checkout.create_snapshot(names, should_save_index=False)
        commit = await self._checkout.create_commit(tree, base_commit, "Ignored files")
        pack_data = await create_pack(self._repository, [commit], [base_commit])
        return SnapshotPack(commit, base_commit, pack_data), oversized_names


def _select_within_limit(paths_by_name: Mapping[str, list[Path]]) -> tuple[list[Path], list[str]]:
    """Return the smallest files that fit in `_MAX_IGNORED_BYTES`, and the names under which the others are."""
    files: list[tuple[int, Path, str]] = []
    for name, paths in paths_by_name.items():
        for path in paths:
            with suppress(OSError):
                files.append((path.lstat().st_size, path, name))
    selected_paths = []
    oversized_names = set()
    total_bytes = 0
    for size, path, name in sorted(files):
        total_bytes += size
        if total_bytes <= _MAX_IGNORED_BYTES:
            selected_paths.append(path)
        else:
            oversized_names.add(replace_lone_surrogates(name))
    return selected_paths, sorted(oversized_names)
