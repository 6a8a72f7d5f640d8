"""Files over `MAX_FILE_BYTES` are reverted as streams."""

import tracemalloc

import pytest

from ramet.changes.observations import Attribution
from ramet.changes.transaction import commit_edits
from ramet.system.files import MAX_FILE_BYTES, ConcurrentModificationError, FileContent, FileEdit, open_content
from tests.workspace.test_team_changes import revert_changes

pytestmark = pytest.mark.slow

LARGE_TEXT = b"".join(b"%1023d\n" % number for number in range(MAX_FILE_BYTES // 1024))


def record_command_write(project, old_data, new_data):
    tracker = project.workspace.tracker
    versions = []
    for data in (old_data, new_data):
        project.write_files({"large": data})
        versions.append(tracker.capturer.capture_file(project.path / "large"))
    tracker.record_write(project.path / "large", *versions, Attribution("command", ("/root/a",)), len(new_data))


async def test_revert_of_large_file_uses_less_memory_than_its_size(project):
    record_command_write(project, b"old\n" + LARGE_TEXT, b"new\n" + LARGE_TEXT)
    tracemalloc.start()
    try:
        await revert_changes(project)
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < MAX_FILE_BYTES / 2
    assert (project.path / "large").read_bytes() == b"old\n" + LARGE_TEXT
    [backup_path] = project.team_directory.glob("reverted/*/large")
    assert backup_path.read_bytes() == b"new\n" + LARGE_TEXT


async def test_revert_of_large_text_file_preserves_later_edit(project):
    record_command_write(project, b"old\n" + LARGE_TEXT, b"new\n" + LARGE_TEXT)
    project.write_files({"large": b"new\n" + LARGE_TEXT + b"user\n"})
    await revert_changes(project)
    assert (project.path / "large").read_bytes() == b"old\n" + LARGE_TEXT + b"user\n"


async def test_failed_transaction_restores_streamed_file(project):
    project.write_files({"large": b"old\n" + LARGE_TEXT, "other": "user"})
    replacement = FileContent(b"new", 0o100644)
    edits = [
        FileEdit(project.path / "large", open_content(project.path / "large"), replacement),
        FileEdit(project.path / "other", None, replacement),
    ]
    with pytest.raises(ConcurrentModificationError):
        await commit_edits(project.workspace.tracker, edits, "revert")
    assert (project.path / "large").read_bytes() == b"old\n" + LARGE_TEXT
