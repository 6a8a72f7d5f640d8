"""Transactions on different paths run concurrently, and snapshots and the journal stay consistent."""

import asyncio

import pytest

from ramet.changes.write_locks import DirectoryLock, PathWriteLocks
from ramet.system import files
from ramet.worktrees.checkout import Checkout
from tests.support.project import format_update, read_tree

ORIGINAL_FILES = {"a": b"1\n", "b": b"1\n", "gone": b"1\n", "other": b"1\n"}
PATCH = f"{format_update('a', 1, 2)}\n*** Add File: new/c\n+2\n*** Delete File: gone\n{format_update('b', 1, 2)}"


class Breakpoint:
    def __init__(self):
        self.reached_event = asyncio.Event()
        self.resume_event = asyncio.Event()

    async def suspend_once(self):
        if not self.reached_event.is_set():
            self.reached_event.set()
            await self.resume_event.wait()


@pytest.fixture
def write_breakpoint(monkeypatch):
    """Suspends the first transaction of several files when it has written all but the last, which is staged."""
    write_breakpoint = Breakpoint()
    apply_edits = files.apply_edits

    async def apply_edits_in_two_steps(edits, existing_ancestors):
        await apply_edits(edits[:-1], existing_ancestors)
        if len(edits) > 1:
            files._stage_edit(edits[-1], existing_ancestors[edits[-1].path])
            await write_breakpoint.suspend_once()
        await apply_edits(edits[-1:], existing_ancestors)

    monkeypatch.setattr(files, "apply_edits", apply_edits_in_two_steps)
    return write_breakpoint


@pytest.mark.slow
async def test_merge_delays_only_patches_of_its_paths(project, write_breakpoint):
    project.commit_files(ORIGINAL_FILES)
    project.write_files({"a": "2\n", "b": "2\n"}, await project.create_worktree("child"))
    merge = asyncio.create_task(project.merge_worktree("child"))
    await write_breakpoint.reached_event.wait()
    conflicting_patch = asyncio.create_task(project.apply_patch("x", format_update("b", 2, 3)))
    await project.apply_patch("y", format_update("other", 1, 2))
    assert not conflicting_patch.done()
    write_breakpoint.resume_event.set()
    await asyncio.gather(merge, conflicting_patch)
    assert read_tree(project.path) == {"a": b"2\n", "b": b"3\n", "gone": b"1\n", "other": b"2\n"}


async def test_completed_patch_preserves_journal_of_concurrent_patch(project, write_breakpoint):
    project.write_files(ORIGINAL_FILES)
    store = project.workspace.tracker.store
    patch = asyncio.create_task(project.apply_patch("x", PATCH))
    await write_breakpoint.reached_event.wait()
    await project.apply_patch("y", format_update("other", 1, 2))
    assert {entry[0].name for entry in store.load_journal_entries()} == {"a", "b", "c", "gone"}
    write_breakpoint.resume_event.set()
    await patch
    assert store.load_journal_entries() == []


@pytest.mark.slow
async def test_snapshot_omits_partially_written_patch(project, write_breakpoint):
    project.commit_files(ORIGINAL_FILES)
    patch = asyncio.create_task(project.apply_patch("x", PATCH))
    await write_breakpoint.reached_event.wait()
    assert read_tree(await project.create_worktree("child")) == ORIGINAL_FILES
    write_breakpoint.resume_event.set()
    await patch


@pytest.mark.slow
async def test_patch_during_snapshot_completes_and_is_omitted(project, monkeypatch):
    project.commit_files(ORIGINAL_FILES)
    snapshot_breakpoint = Breakpoint()
    create_snapshot = Checkout.create_snapshot

    async def create_delayed_snapshot(*arguments, **options):
        await snapshot_breakpoint.suspend_once()
        return await create_snapshot(*arguments, **options)

    monkeypatch.setattr(Checkout, "create_snapshot", create_delayed_snapshot)
    creation = asyncio.create_task(project.create_worktree("child"))
    await snapshot_breakpoint.reached_event.wait()
    await project.apply_patch("x", PATCH)
    await project.apply_patch("x", format_update("a", 2, 3))
    snapshot_breakpoint.resume_event.set()
    assert read_tree(await creation) == ORIGINAL_FILES
    await project.merge_worktree("child")
    assert read_tree(project.path) == {"a": b"3\n", "b": b"2\n", "new/c": b"2\n", "other": b"1\n"}


@pytest.mark.parametrize(("name", "is_granted"), [("d", False), ("d/f/g", False), ("d/F", False), ("d/g", True)])
async def test_path_lock_excludes_ancestors_and_descendants(tmp_path, name, is_granted):
    locks = PathWriteLocks()

    async def acquire_lock():
        async with locks.lock_paths([tmp_path / name]):
            pass

    async with locks.lock_paths([tmp_path / "d/f"]):
        task = asyncio.create_task(acquire_lock())
        await asyncio.sleep(0)
        assert task.done() == is_granted
    await task


async def test_directory_lock_serves_waiting_team_before_new_holders(tmp_path):
    own_lock = DirectoryLock(tmp_path / "lock")
    holders = []

    async def acquire_lock(lock, holder):
        async with lock.exclude_other_teams():
            holders.append(holder)

    async with own_lock.exclude_other_teams():
        await asyncio.create_task(acquire_lock(own_lock, "teammate"))
        peer_task = asyncio.create_task(acquire_lock(DirectoryLock(tmp_path / "lock"), "peer"))
        late_task = asyncio.create_task(acquire_lock(own_lock, "late teammate"))
        await asyncio.sleep(0)
        await acquire_lock(own_lock, "nested")
    await asyncio.gather(peer_task, late_task)
    assert holders == ["teammate", "nested", "peer", "late teammate"]
