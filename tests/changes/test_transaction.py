"""Atomic writes of the consecutive edits of several agents."""

import pytest

from ramet.changes.transaction import commit_edit_sequence
from ramet.system.files import ConcurrentModificationError, FileEdit, read_file
from tests.support.project import read_tree


def build_edit_sequence(project):
    project.write_files({"shared": "0", "other": "0"})
    shared_path = project.path / "shared"
    other_path = project.path / "other"
    original = read_file(shared_path, 10)
    first = original._replace(data=b"1")
    second = original._replace(data=b"2")
    return {
        "/root/a": [FileEdit(shared_path, original, first)],
        "/root/b": [FileEdit(shared_path, first, second), FileEdit(other_path, original, second)],
    }


async def test_edit_sequence_records_each_version_with_its_author(project):
    tracker = project.workspace.tracker
    await commit_edit_sequence(tracker, build_edit_sequence(project), "merge")
    assert read_tree(project.path) == {"shared": b"2", "other": b"2"}
    changes = tracker.change_log.get_file_changes(project.path / "shared")
    versions = [(change.agents, tracker.load_content(change.new_version).data) for change in changes]
    assert versions == [(("/root/a",), b"1"), (("/root/b",), b"2")]


async def test_edit_sequence_writes_nothing_if_a_later_edit_fails(project):
    edits_by_agent = build_edit_sequence(project)
    project.write_files({"other": "user"})
    with pytest.raises(ConcurrentModificationError):
        await commit_edit_sequence(project.workspace.tracker, edits_by_agent, "merge")
    assert read_tree(project.path) == {"shared": b"0", "other": b"user"}
