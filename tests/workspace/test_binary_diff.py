"""Binary files in the diff of a team."""

import random

import pytest

from ramet.changes.transaction import commit_edits
from ramet.diff.binary import MAX_BINARY_PATCH_BYTES, omit_binary_data
from ramet.system.files import FileContent, FileEdit, get_new_file_mode, read_file
from tests.support.project import read_tree
from tests.workspace.test_team_changes import compute_diff

pytestmark = pytest.mark.slow


async def commit_contents(project, data_by_name):
    edits = []
    for name, data in data_by_name.items():
        new_content = None if data is None else FileContent(data, get_new_file_mode())
        edits.append(FileEdit(project.path / name, read_file(project.path / name), new_content))
    await commit_edits(project.workspace.tracker, edits, "patch", "/root/a")


@pytest.mark.parametrize("object_format", ["sha1", "sha256"])
async def test_binary_diff_applies_in_both_directions(project, object_format):
    project.run_git("init", "-q", f"--object-format={object_format}")
    project.write_files({"a b": b"\0old", "deleted": b"\0", "text": b"1\n", "emptied": b"\0"})
    old_files = read_tree(project.path)
    random_data = b"\0" + random.Random(0).randbytes(1000)
    await commit_contents(project, {"a b": random_data, "deleted": None, "text": b"\0", "emptied": b"", "é": b"\0"})
    new_files = read_tree(project.path)
    patch = (await compute_diff(project)).patch
    project.run_git("apply", "--reverse", stdin=patch)
    assert read_tree(project.path) == old_files
    project.run_git("apply", stdin=patch)
    assert read_tree(project.path) == new_files
    assert omit_binary_data(patch.decode()).startswith("diff --git a/a b b/a b\nBinary files differ\ndiff --git ")


async def test_binary_file_over_limit_is_named_in_note(project):
    await commit_contents(project, {"large": bytes(MAX_BINARY_PATCH_BYTES + 1)})
    team_diff = await compute_diff(project)
    assert team_diff.patch.endswith(b"Binary files /dev/null and b/large differ\n")
    assert team_diff.notes == ["large is a binary file over 8 MiB, so the diff omits its data."]
