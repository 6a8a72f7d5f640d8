"""The order of syncs that makes edits safe against a power loss."""

import asyncio
import os

from ramet.store.wal_sync import WalSyncer
from tests.support.project import format_update


async def test_patch_syncs_store_then_data_then_directory(project, monkeypatch):
    project.write_files({"f": "1\n"})
    path = project.path / "f"
    syncs = []
    monkeypatch.setattr(os, "fsync", lambda fd: syncs.append((os.fstat(fd).st_ino, path.read_text())))
    monkeypatch.delattr("fcntl.F_FULLFSYNC", raising=False)
    await project.apply_patch("a", format_update("f", 1, 2))
    wal_inode = project.database_path.with_name("team.db-wal").stat().st_ino
    assert (wal_inode, "1\n") in syncs[:-2]
    assert syncs[-2:] == [(path.stat().st_ino, "1\n"), (project.path.stat().st_ino, "2\n")]


async def test_concurrent_writers_share_one_sync(project, monkeypatch):
    syncs = []
    monkeypatch.setattr(WalSyncer, "sync_commits", lambda self: syncs.append(self))

    async def write_and_sync(number):
        project.database.write("INSERT INTO blobs VALUES (?, '')", str(number))
        await project.database.wait_for_sync()

    await asyncio.gather(*map(write_and_sync, range(50)))
    assert len(syncs) == 1
