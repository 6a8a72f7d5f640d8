"""The life cycle of a sub-agent's worktree: created from its parent's files, merged back, removed and restored.

The files in a worktree count as work only while its record's state is not "absent". That state is committed before a
checkout or a removal starts, so the remains of an interrupted one are never mistaken for changes.
"""

import asyncio
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from ramet.changes.tracker import ChangeTracker
from ramet.errors import RametError, Refused
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store.worktree_store import WorktreeRecord
from ramet.worktrees.checkout_note import format_checkout_note
from ramet.worktrees.checkout_pool import CheckoutPool
from ramet.worktrees.command_variables import build_command_variables
from ramet.worktrees.git_worktree import (
    build_worktree_record,
    format_work_location,
    get_child_checkout,
    get_parent_checkout,
    has_unmerged_work,
    is_checked_out,
    remove_worktree_files,
)
from ramet.worktrees.merge import MergeResult, WorktreeMerger, build_merged_result, format_error
from ramet.worktrees.overlaps import OverlapDetector
from ramet.worktrees.parent_head import describe_head
from ramet.worktrees.queue.entries import MergeClient, QueueClient, SubmissionResult
from ramet.worktrees.queue.service import MergeQueue
from ramet.worktrees.rebase import WorktreeRebaser
from ramet.worktrees.registry import WorktreeRegistry
from ramet.worktrees.release import mark_absent_if_unused
from ramet.worktrees.upgrade import convert_linked_worktree, is_linked_worktree

logger = logging.getLogger(__name__)


class WorktreeManager:
    """Operations on one agent's worktree are serialised. A failure of git or of the file system raises `Refused`."""

    def __init__(self, tracker: ChangeTracker, sandbox: Sandbox, team_directory: Path) -> None:
        self._tracker = tracker
        self._sandbox = sandbox
        self._team_directory = team_directory
        self.registry = WorktreeRegistry(tracker)
        self.merger = WorktreeMerger(self.registry, tracker, sandbox)
        self._rebaser = WorktreeRebaser(self.merger, self.registry)
        self._locks_by_agent = defaultdict[str, asyncio.Lock](asyncio.Lock)
        self.pool = CheckoutPool(self.registry, sandbox, team_directory)
        self.overlaps = OverlapDetector(self.registry, tracker, sandbox)
        self._queue = MergeQueue(self.merger, self._rebaser, self.pool, self.registry, tracker, sandbox)
        self._unstarted_agents: set[str] = set()
        """The agents whose `base_commit` is the snapshot taken at their spawn, which is not checked out yet."""
        self._release_tasks: set[asyncio.Task[None]] = set()
        for worktree in self.registry.records.values():
            self.pool.allow_project_access(worktree)

    def get_worktree(self, agent: str) -> WorktreeRecord | None:
        return self.registry.records.get(agent)

    def get_work_location(self, agent: str) -> str:
        """Return where the agent's work can be read, as text for a message."""
        return format_work_location(self.registry.records[agent])

    def get_command_variables(self, directory: Path) -> dict[str, str]:
        """Return the additional environment variables for commands that run in `directory`."""
        worktree = self._find_worktree_containing(directory)
        if not worktree:
            return {}
        project_root = self.registry.find_project_root(worktree)
        return build_command_variables(project_root, worktree, self._sandbox.config.environ)

    async def create_worktree(self, agent: str, parent_directory: Path) -> Path:
        """Snapshot the parent's files, and return the agent's directory, which `prepare_worktree` creates."""
        parent_directory = parent_directory.resolve()
        async with self._lock_worktree(agent, "Cannot make a worktree"):
            previous = self.get_worktree(agent)
            if previous and await has_unmerged_work(previous, self._tracker):
                raise Refused(
                    f"An earlier {agent} left unmerged work in {previous.root_directory}. Choose another name."
                )
            await self.restore_directory(parent_directory)
            parent_worktree = self._find_worktree_containing(parent_directory)
            worktree = await build_worktree_record(agent, parent_directory, parent_worktree, self._team_directory)
            worktree = await self._take_new_base(worktree)
            self.registry.save_record(worktree, parent_head=await describe_head(worktree))
            self.pool.allow_project_access(worktree)
            self._unstarted_agents.add(agent)
            return worktree.directory

    async def prepare_worktree(
        self,
        agent: str,
        permissions: Permissions,
        *,
        is_follow_up: bool = False,
        was_delayed: bool = False,
        is_remote: bool = False,
    ) -> str:
        """Make the worktree ready for a turn, and return a note for the agent, or "".

        A first turn that `was_delayed` starts from the parent's current files, like a follow-up, and not from those
        at its spawn. A turn that `is_remote` needs no dependencies here.
        """
        while self._release_tasks and not self.pool.has_spare:  # A checkout is about to become reusable.
            await asyncio.wait(self._release_tasks, return_when=asyncio.FIRST_COMPLETED)
        if was_delayed or is_follow_up:
            self._unstarted_agents.discard(agent)
        async with self._lock_worktree(agent, "Cannot check out the worktree"):
            worktree = self.registry.records[agent]
            if is_follow_up and not await has_unmerged_work(worktree, self._tracker):
                worktree = replace(worktree, parent_head=await describe_head(worktree))
            if await self._update_in_place(worktree):
                return ""
            return await self._check_out(replace(worktree, merged_paths=()), permissions, is_remote=is_remote)

    async def restore_directory(self, directory: Path) -> None:
        """If `directory` is in a worktree that has been removed, check that worktree out again."""
        worktree = self._find_worktree_containing(directory)
        if worktree and not is_checked_out(worktree):
            await self.refresh_worktree(worktree.agent)

    async def refresh_worktree(self, agent: str) -> None:
        """Update the worktree to the parent's current files, unless it has unmerged work."""
        async with self._lock_worktree(agent, "Cannot restore the worktree"):
            worktree = self.registry.records[agent]
            if not await self._update_in_place(worktree):
                await self._check_out(replace(worktree, merged_paths=()))

    @asynccontextmanager
    async def open_worktree(self, agent: str) -> AsyncIterator[WorktreeRecord]:
        """Lock the worktree, and check it and its parent out. It stays absent only if it has no work to merge."""
        async with self._lock_worktree(agent, "Cannot merge"):
            worktree = self.registry.records[agent]
            if worktree.unmerged_commit and not is_checked_out(worktree):
                await self._check_out(worktree)
            if is_checked_out(self.registry.records[agent]):
                await self.restore_directory(worktree.parent_root_directory)
            yield self.registry.records[agent]

    async def submit_worktree(self, client: MergeClient) -> SubmissionResult:
        """Merge the work of `client.agent` through the queue. Its own check must have passed in its worktree."""
        async with self.open_worktree(client.agent) as worktree:
            if not is_checked_out(worktree):
                return build_merged_result(worktree)
            return await self._queue.submit_worktree(client, worktree)

    async def submit_for_user(self, client: QueueClient) -> MergeResult:
        """Merge the work of an idle agent through the queue. A repeated call returns the same result.

        A conflict is a result. Any other failure raises `Refused`, with a message that names the location of the work.
        """
        async with self.open_worktree(client.agent) as worktree:
            if not is_checked_out(worktree):
                return build_merged_result(worktree)
            return await self._queue.submit_for_user(client, worktree)

    async def write_conflict_markers(self, agent: str) -> list[str]:
        """After a conflict, merge the parent's files into the worktree. Return the files that contain markers."""
        async with self._lock_worktree(agent, "Cannot merge the parent's files into the worktree"):
            return await self._rebaser.write_conflict_markers(self.registry.records[agent])

    async def snapshot_worktree(self, agent: str) -> tuple[WorktreeRecord, str]:
        """Return the worktree's record, and the id of a git tree with its current files."""
        await self.restore_directory(self.registry.records[agent].root_directory)
        async with self._lock_worktree(agent, "Cannot read the worktree"):
            worktree = self.registry.records[agent]
            return worktree, await self.merger.snapshot_child(worktree)

    async def apply_remote_edits(self, agent: str, old_commit: str, new_commit: str) -> list[str]:
        """Merge the changes between two commits into the worktree. Return the files left with conflict markers."""
        async with self._lock_worktree(agent, "Cannot apply the remote edits"):
            worktree = self.registry.records[agent]
            async with self.merger.lock_child_files(worktree):
                return await self.merger.apply_remote_edits(worktree, old_commit, new_commit)

    async def commit_unmerged_work(self, agent: str) -> str:
        """Commit work that will not be merged, so that the parent can read it. Return its location as text."""
        async with self._lock_worktree(agent, "Cannot commit the worktree"):
            worktree = self.registry.records[agent]
            if is_checked_out(worktree):
                worktree = await self.merger.commit_unmerged_work(worktree)
            return format_work_location(worktree)

    async def discard_worktree(self, agent: str) -> None:
        """Undo `create_worktree` after a failed spawn. A worktree with unmerged work is retained."""
        async with self._lock_worktree(agent, "Cannot remove the worktree"):
            worktree = self.get_worktree(agent)
            if worktree and not await has_unmerged_work(worktree, self._tracker):
                self.registry.save_record(worktree, state="absent")
                await remove_worktree_files(worktree)
                self.registry.delete_record(agent)

    def schedule_release(self, agent: str, is_idle: Callable[[], bool]) -> None:
        """After a turn, in the background: commit the agent's unmerged work, or else recycle its checkout.

        `is_idle` returns whether no turn and no command is using the worktree.
        """
        task = asyncio.create_task(self._release_worktree(agent, is_idle))
        self._release_tasks.add(task)
        task.add_done_callback(self._release_tasks.discard)

    async def wait_for_releases(self) -> None:
        while self._release_tasks:
            await asyncio.wait(self._release_tasks)

    async def cancel_releases(self) -> None:
        for task in self._release_tasks:
            task.cancel()
        await self.wait_for_releases()

    async def remove_merged_worktrees(self) -> None:
        """Remove the files of the fully merged worktrees, children first, and make unmerged commits self-contained."""
        await self.wait_for_releases()
        for agent in sorted(self.registry.records, reverse=True):
            try:
                async with self._lock_worktree(agent, "Cannot remove the worktree"):
                    await self._remove_if_merged(self.registry.records[agent])
            except Refused as error:
                logger.debug("Retaining the worktree of %s: %s", agent, error)
        try:
            await self.pool.remove_spares()
        except Refused as error:
            logger.debug("Cannot remove the spare checkouts: %s", error)

    def _find_worktree_containing(self, directory: Path) -> WorktreeRecord | None:
        if not directory.is_relative_to(self._team_directory):  # Avoids a scan of all records before each command.
            return None
        return self.registry.find_worktree_containing(directory)

    async def _take_new_base(self, worktree: WorktreeRecord) -> WorktreeRecord:
        """Return the record with a commit of the parent's current files as its base. It is not saved."""
        base_change_id = self._tracker.change_log.last_id
        base_commit = await self.merger.commit_parent_files(worktree)
        return replace(worktree, base_commit=base_commit, base_change_id=base_change_id)

    async def _update_in_place(self, worktree: WorktreeRecord) -> bool:
        """Return False if the worktree must be checked out instead. Unmerged work is left as it is."""
        worktree = replace(worktree, merged_paths=())
        await self.restore_directory(worktree.parent_root_directory)
        if not is_checked_out(worktree):
            return False
        if await has_unmerged_work(worktree, self._tracker):
            self.registry.save_record(worktree, state="working")
            return True
        try:
            await self.merger.update_from_parent(worktree)
        except (OSError, Refused) as error:  # An ignored file is at a needed path, or the update is too large.
            logger.debug("Cannot update the worktree of %s in place: %s", worktree.agent, error)
            return await has_unmerged_work(worktree, self._tracker)
        return True

    async def _check_out(
        self, worktree: WorktreeRecord, setup_permissions: Permissions | None = None, *, is_remote: bool = False
    ) -> str:
        """Check out the parent's files, or the unmerged commit of a deleted worktree. Return a note for the agent."""
        worktree = self.registry.save_record(worktree, state="absent")
        await self.registry.wait_for_commit()
        if worktree.unmerged_commit:
            base_commit = await get_parent_checkout(worktree).resolve_revision(f"{worktree.unmerged_commit}^")
            worktree = replace(worktree, base_commit=base_commit)
        elif worktree.agent not in self._unstarted_agents:
            worktree = await self._take_new_base(worktree)
        self._unstarted_agents.discard(worktree.agent)
        await self.pool.check_out_files(
            worktree, worktree.base_commit, worktree.unmerged_commit or worktree.base_commit
        )
        notes = []
        if not is_remote:
            notes.append(format_checkout_note(worktree, *await self.pool.provide_dependencies(worktree)))
            if setup_permissions:
                notes.append(await self.pool.get_commands(worktree).run_setup(setup_permissions))
        logger.debug("Checked out the worktree of %s at %s", worktree.agent, worktree.root_directory)
        await self._tracker.record_checkout(worktree.root_directory)
        self.registry.save_record(worktree, state="working")
        return "\n".join(filter(None, notes))

    async def _release_worktree(self, agent: str, is_idle: Callable[[], bool]) -> None:
        try:
            async with self._lock_worktree(agent, "Cannot release the worktree"):
                worktree = self.registry.records[agent]
                if not is_checked_out(worktree):  # A cancelled checkout may have left files.
                    await remove_worktree_files(worktree)
                    return
                if worktree.state == "working":
                    worktree = await self.merger.commit_unmerged_work(worktree)
                elif worktree.installed_paths:  # Its later turns, and the checks of later merges, need them.
                    return
                if await mark_absent_if_unused(worktree, self.registry, self._tracker, is_idle):
                    await self.pool.recycle_checkout(worktree)
        except RametError as error:
            logger.debug("Retaining the worktree of %s: %s", agent, error)

    async def _remove_if_merged(self, worktree: WorktreeRecord) -> None:
        if worktree.unmerged_commit:
            commits = [worktree.unmerged_commit, worktree.base_commit]
            await get_child_checkout(worktree).repository.copy_objects(commits)
        elif worktree.state != "working":
            is_absent = worktree.state == "absent"
            if is_absent or await mark_absent_if_unused(worktree, self.registry, self._tracker, lambda: True):
                await remove_worktree_files(worktree)

    @asynccontextmanager
    async def _lock_worktree(self, agent: str, error_prefix: str) -> AsyncIterator[None]:
        """Hold the lock of the agent's worktree, and convert errors to `Refused` with `error_prefix`."""
        async with self._locks_by_agent[agent]:
            try:
                worktree = self.get_worktree(agent)
                if worktree and is_linked_worktree(worktree):
                    self.registry.save_record(await convert_linked_worktree(worktree))
                yield
            except (OSError, Refused) as error:
                raise Refused(f"{error_prefix}: {format_error(error)}") from error
