"""Commands that change the directory in which a patch is staged."""

import asyncio
import threading
from contextlib import suppress

import pytest

from ramet.changes.detection.write_claims import WriteClaimTable
from ramet.errors import Refused
from ramet.system import files

pytestmark = pytest.mark.slow


@pytest.fixture
async def paused_patch(project, use_tracer, monkeypatch):
    """Yield a task that adds `source/new`, and an event until which the task stays between staging and renaming."""
    loop = asyncio.get_running_loop()
    staged = asyncio.Event()
    resumed = threading.Event()

    def pause_sync(paths):
        loop.call_soon_threadsafe(staged.set)
        resumed.wait()

    project.write_files({"source/old": "1"})
    monkeypatch.setattr(files, "sync_paths", pause_sync)
    task = asyncio.create_task(project.apply_patch("a", "*** Add File: source/new\n+2"))
    await staged.wait()
    yield task, resumed
    resumed.set()
    with suppress(Refused):
        await task


def list_changed_names(project):
    changes = project.workspace.tracker.change_log.get_changes()
    return {str(change.path.relative_to(project.path)) for change in changes}


async def test_removal_of_staged_file_is_not_recorded(project, paused_patch):
    await project.run_command("b", "find source -type f -delete")
    assert list_changed_names(project) == {"source/old"}


async def test_directory_move_waits_for_staged_patch(project, paused_patch, monkeypatch):
    task, resumed = paused_patch
    list_claimed_paths = WriteClaimTable.list_claimed_paths

    def list_paths_and_resume(table, directory):
        paths = list_claimed_paths(table, directory)
        resumed.set()
        return paths

    monkeypatch.setattr(WriteClaimTable, "list_claimed_paths", list_paths_and_resume)
    await project.run_command("b", "mv source destination")
    await task
    assert sorted(path.name for path in (project.path / "destination").iterdir()) == ["new", "old"]
    assert "destination/new" in list_changed_names(project)
