"""Changes that happen between two steps of a detector. Each test forces one order."""

import asyncio
import threading

import pytest

from ramet.changes.detection.scope import RecordingScope
from ramet.changes.detection.seccomp_listener import SeccompListener
from ramet.changes.detection.snapshot import Snapshot
from ramet.changes.detection.write_claims import WriteClaimTable
from ramet.errors import Refused
from ramet.system.files import ABSENT_VERSION

pytestmark = pytest.mark.slow


def run_before_answer(monkeypatch, operation, callback):
    """Run `callback` after the tracer has examined a call of the kind `operation`, and before the kernel runs it."""
    answer_call = SeccompListener.answer_call

    def run_and_answer(listener, call, error_number):
        if call.syscall.operation == operation:
            callback()
        answer_call(listener, call, error_number)

    monkeypatch.setattr(SeccompListener, "answer_call", run_and_answer)


def get_changes(project, name):
    return project.workspace.tracker.change_log.get_file_changes(project.path / name)


async def begin_scanned_command(project):
    recorder = project.workspace._load_services().recorder
    policy = project.get_agent_workspace("a").shell._policy
    return await recorder.begin_recording("/root/a", "", policy, is_unconfined=False)


async def test_rename_of_source_that_appears_late_is_recorded(project, use_tracer, monkeypatch):
    run_before_answer(monkeypatch, "rename", lambda: project.write_files({"source": "new"}))
    project.write_files({"destination": "old"})
    await project.run_command("a", 'perl -e \'rename "source", "destination"\'')
    (change,) = get_changes(project, "destination")
    assert (change.source, project.workspace.tracker.store.load_content(change.old_version)) == ("command", b"old")


async def test_creation_in_directory_that_appears_late_is_recorded(project, use_tracer, monkeypatch):
    run_before_answer(monkeypatch, "create", lambda: (project.path / "one/two").mkdir(parents=True))
    await project.run_command("a", "ln -s target one/two/link")
    assert [change.source for change in get_changes(project, "one/two/link")] == ["command"]


async def test_creation_over_file_that_disappears_late_is_recorded(project, use_tracer, monkeypatch):
    run_before_answer(monkeypatch, "create", (project.path / "link").unlink)
    project.write_files({"link": "old"})
    await project.run_command("a", "ln -s target link")
    assert [change.source for change in get_changes(project, "link")] == ["command"]


async def test_patch_waits_for_directory_move_that_has_listed_its_entries(project, use_tracer, monkeypatch):
    loop = asyncio.get_running_loop()
    listed = asyncio.Event()
    resumed = threading.Event()
    has_pending_move = WriteClaimTable.has_pending_move

    def pause_move():
        loop.call_soon_threadsafe(listed.set)
        resumed.wait()

    def check_and_resume(table, paths):
        is_pending = has_pending_move(table, paths)
        if is_pending:
            resumed.set()
        return is_pending

    run_before_answer(monkeypatch, "rename", pause_move)
    monkeypatch.setattr(WriteClaimTable, "has_pending_move", check_and_resume)
    project.write_files({"source/old": "1"})
    move = asyncio.create_task(project.run_command("b", "mv source destination"))
    await listed.wait()
    try:
        with pytest.raises(Refused, match="does not exist"):
            await project.apply_patch("a", "*** Update File: source/old\n@@\n-1\n+2\n*** Add File: source/new\n+2")
    finally:
        resumed.set()
        await move
    assert [path.name for path in (project.path / "destination").iterdir()] == ["old"]


async def test_check_of_new_file_during_scanned_command_finds_no_outside_change(project, use_scanner):
    command = await begin_scanned_command(project)
    project.write_files({"new": "1"})
    await command.record_progress()
    project.write_files({"new": "12"})
    project.workspace.tracker.detect_changes([project.path / "new"])
    await command.end_recording()
    project.workspace.tracker.record_observations()
    assert {change.source for change in get_changes(project, "new")} == {"guess"}


async def test_scan_reports_write_of_command_that_starts_during_it(project, monkeypatch):
    tracker = project.workspace.tracker
    snapshot = Snapshot(tracker, project.path)
    walk_entries = RecordingScope.walk_entries

    def start_command_and_walk(scope, directory):
        snapshot.agents = ("/root/a",)
        project.write_files({"new": "1"})
        return walk_entries(scope, directory)

    monkeypatch.setattr(RecordingScope, "walk_entries", start_command_and_walk)
    snapshot.scan_directory(RecordingScope([project.path], project.home))
    tracker.record_observations()
    assert [change.agents for change in get_changes(project, "new")] == [("/root/a",)]


async def test_recovery_records_one_change_if_the_snapshot_has_an_intermediate_version(project, use_scanner):
    command = await begin_scanned_command(project)
    project.write_files({"new": ""})
    await command.record_progress()
    project.write_files({"new": "complete"})
    project.database.close()  # As after a crash, nothing more is stored.
    project.open_workspace()
    await project.run_command("a", "true")
    assert [(change.source, change.old_version) for change in get_changes(project, "new")] == [
        ("guess", ABSENT_VERSION)
    ]
