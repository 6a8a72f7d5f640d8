"""Patches applied to a real project: atomicity, the sandbox policy and the stale-read check."""

import asyncio
import json
import os
import stat
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from ramet.editing.document import LineIndex
from ramet.errors import Refused
from ramet.settings.permissions import Permissions
from ramet.system import files
from ramet.system.files import MAX_FILE_BYTES, FileContent, FileEdit
from ramet.testing import call
from ramet.tools.registry import WORKSPACE_TOOLS
from tests.sandbox.fixtures import read_until
from tests.support.project import format_update, read_tree, wrap_patch


async def test_patch_adds_updates_moves_and_deletes_files(project):
    project.write_files({"run.sh": "old\n", "gone": "x\n", "from": "1\n"})
    (project.path / "run.sh").chmod(0o750)
    move_operation = "*** Update File: from\n*** Move to: to/there\n-1\n+2"
    operations = [
        "*** Add File: a/b/new\n+x",
        format_update("a/b/new", "x", "y"),
        format_update("run.sh", "old", "new"),
        move_operation,
    ]
    result = await project.apply_patch("a", "\n".join([*operations, "*** Delete File: gone"]))
    assert read_tree(project.path) == {"a/b/new": b"y\n", "run.sh": b"new\n", "to/there": b"2\n"}
    assert stat.S_IMODE((project.path / "run.sh").stat().st_mode) == 0o750
    assert result.summary.endswith("M run.sh\nD from\nA to/there\nD gone")
    assert "--- a/run.sh\n+++ b/run.sh\n@@ -1,1 +1,1 @@\n-old\n+new\n" in result.diff
    assert project.workspace.list_changed_files("/root/a") == ["a/b/new", "from", "gone", "run.sh", "to/there"]


@pytest.mark.parametrize(
    "last_operation",
    [
        format_update("two", "absent", "x"),
        "*** Delete File: missing",
        "*** Add File: two/under_a_file\n+x",
        "*** Add File: new\n+a file where the patch makes a directory",
        "*** Add File: " + "n" * 300 + "\n+x",
        "*** Add File: .git/hooks/pre-commit\n+x",
        "*** Add File: ../outside\n+x",
        "*** Add File: .\n+x",
    ],
)
async def test_patch_changes_nothing_when_last_operation_fails(project, last_operation):
    project.write_files({"one": "1\n", "two": "2\n", "three": "3\n"})
    before = read_tree(project.path)
    with pytest.raises(Refused):
        await project.apply_patch(
            "a", f"{format_update('one', 1, 'x')}\n*** Delete File: three\n*** Add File: new/f\n+x\n{last_operation}"
        )
    assert read_tree(project.path) == before
    assert sorted(path.name for path in project.path.iterdir()) == sorted(before)
    assert project.workspace.list_changed_files("/root/a") == []


async def test_patch_follows_symlinks_only_inside_writable_roots(project, tmp_path):
    project.write_files({"outside": "1\n"}, tmp_path)
    project.write_files({"inside": "1\n"})
    for name, target in {"in": "inside", "out": tmp_path / "outside", "directory": tmp_path, "loop": "loop"}.items():
        (project.path / name).symlink_to(target)
    for body in (
        format_update("out", 1, 2),
        "*** Add File: directory/new\n+x",
        "*** Delete File: directory/outside",
        "*** Add File: loop\n+x",
    ):
        with pytest.raises(Refused):
            await project.apply_patch("a", body)
    await project.apply_patch("a", format_update("in", 1, 2) + "\n*** Delete File: out")
    assert (project.path / "in").is_symlink() and project.read_text("inside") == "2\n"
    assert not (project.path / "out").is_symlink() and (tmp_path / "outside").read_text() == "1\n"


async def test_edit_fails_when_directory_was_replaced_by_symlink(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "swapped").symlink_to(tmp_path / "elsewhere")
    edits = [FileEdit(tmp_path.resolve() / "swapped" / "f", None, FileContent(b"x", files.get_new_file_mode()))]
    with pytest.raises(OSError):
        await files.apply_edits(edits, files.find_existing_ancestors(edits))
    assert list(read_tree(tmp_path)) == ["swapped"]


async def test_patch_refuses_pipe_and_oversized_file(project):
    os.mkfifo(project.path / "pipe")
    with (project.path / "huge").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    for name, message in (("pipe", "not a regular file"), ("huge", "over the limit")):
        with pytest.raises(Refused, match=message):
            await project.apply_patch("a", format_update(name, 1, 2))


async def test_patch_is_refused_when_agent_is_read_only(project):
    with pytest.raises(Refused, match="read-only"):
        await project.get_agent_workspace("a", Permissions("read-only")).apply_patch(wrap_patch("*** Add File: f\n+x"))


async def test_exec_command_applies_heredoc_as_patch(project):
    project.write_files({"sub/f": "1\n"})
    command = f"cd sub && apply_patch <<'EOF'\n{wrap_patch(format_update('f', 1, 2))}\nEOF"
    context = SimpleNamespace(
        workspace=project.get_agent_workspace("a"),
        tool_names=("apply_patch",),
        request_approval=AsyncMock(return_value=True),
        run_as_tool=lambda name, arguments, execute: execute(call(name, **arguments)),
    )
    first = await WORKSPACE_TOOLS["exec_command"](context, json.dumps({"cmd": command}))
    second = await WORKSPACE_TOOLS["exec_command"](context, json.dumps({"cmd": command}))
    assert (first.value["exit_code"], second.value["exit_code"], project.read_text("sub/f")) == (0, 1, "2\n")
    assert "+++ b/sub/f" in first.diff
    assert "Cannot find" in second.text


async def test_cancelled_patch_leaves_no_file_or_journal_entry(project):
    task = asyncio.create_task(project.apply_patch("a", "*** Add File: f\n+x"))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    assert read_tree(project.path) == {}
    project.write_files({"f": "x\n"})
    await project.reopen_workspace()
    assert project.read_text("f") == "x\n"


async def test_concurrent_patches_to_different_lines_all_apply(project):
    project.write_files({"f": "".join(f"{number}\n" for number in range(8))})
    await asyncio.gather(
        *(project.apply_patch(f"a{number}", format_update("f", number, f"new {number}")) for number in range(8))
    )
    assert project.read_text("f") == "".join(f"new {number}\n" for number in range(8))


@pytest.mark.parametrize(
    "body", ["*** Add File: f\n+mine", "*** Delete File: f", "*** Update File: other\n*** Move to: f"]
)
async def test_replacement_is_refused_until_other_agents_file_is_read(project, body):
    project.write_files({"other": "x\n"})
    await project.apply_patch("a", "*** Add File: f\n+other")
    for incomplete_read in ("true", "wc -l f", "cat f > /dev/null"):
        await project.run_command("b", incomplete_read)
        with pytest.raises(Refused, match="/root/a"):
            await project.apply_patch("b", body)
    await project.run_command("b", "cat f")
    await project.apply_patch("b", body)
    assert "/root/b" in project.take_notification("a")


async def test_replacement_is_refused_until_output_of_other_agents_script_is_read(project):
    project.write_files({"make.sh": "seq 3 > generated"})
    await project.run_command("a", "sh make.sh")
    for incomplete_read in ("true", "wc -l generated", "head -1 generated"):
        await project.run_command("b", incomplete_read)
        with pytest.raises(Refused, match="/root/a"):
            await project.apply_patch("b", "*** Add File: generated\n+mine")
    await project.run_command("b", "cat generated")
    await project.apply_patch("b", "*** Add File: generated\n+mine")
    assert project.read_text("generated") == "mine\n"


@pytest.mark.parametrize(
    "other_patch",
    [format_update("f", "x = 1", "x = 5"), format_update("f", "x = 1", "    x = 1")],
    ids=["duplicate line", "inexact match"],
)
async def test_stale_hunk_is_refused_when_it_matches_different_lines(project, other_patch):
    project.write_files({"f": "first\nx = 1\nsecond\n" + "x = 1\n" * ("5" in other_patch)})
    await project.run_command("b", "cat f")
    await project.apply_patch("a", other_patch)
    with pytest.raises(Refused, match="/root/a"):
        await project.apply_patch("b", format_update("f", "x = 1", "x = 2"))


async def test_unmatched_hunk_names_author_and_quoted_new_line_applies(project):
    project.write_files({"f": "1\n"})
    await project.apply_patch("a", format_update("f", 1, 2))
    with pytest.raises(Refused, match=r"(?s)Cannot find.*/root/a"):
        await project.apply_patch("b", format_update("f", 1, 3))
    await project.apply_patch("b", format_update("f", 2, 3))
    assert project.read_text("f") == "3\n"


@pytest.mark.parametrize(
    "other_patch",
    [format_update("f", "line 50", "other"), "*** Update File: f\n@@\n-line 50"],
    ids=["changed", "deleted"],
)
@pytest.mark.parametrize("read_command", ["cat f", "cat -n f", "nl -ba f", "sed -n 45,55p f"])
async def test_change_is_read_only_when_its_lines_are_printed(project, other_patch, read_command):
    project.write_files({"f": "".join(f"line {number}\n" for number in range(100))})
    await project.apply_patch("a", other_patch)
    for incomplete_read, options in (("head -1 f", {}), ("cat f | wc -l", {}), ("cat f", {"max_chars": 100})):
        await project.run_command("b", incomplete_read, **options)
        with pytest.raises(Refused, match="/root/a"):
            await project.apply_patch("b", "*** Add File: f\n+mine")
    await project.run_command("b", read_command)
    await project.apply_patch("b", "*** Add File: f\n+mine")
    assert project.read_text("f") == "mine\n"


async def test_partial_reads_accumulate(project):
    await project.apply_patch("a", "*** Add File: f\n+  one\n+\n+二\n+three")
    await project.run_command("b", "tail -2 f")
    with pytest.raises(Refused, match="/root/a"):
        await project.apply_patch("b", "*** Delete File: f")
    await project.run_command("b", "head -2 f")
    await project.apply_patch("b", "*** Delete File: f")
    assert read_tree(project.path) == {}


async def test_any_read_marks_binary_file_as_read(project):
    await project.run_command("a", r"printf 'a\0b' > f")
    with pytest.raises(Refused, match=r"have not seen.*/root/a"):
        await project.apply_patch("b", "*** Delete File: f")
    await project.run_command("b", "od f")
    await project.apply_patch("b", "*** Delete File: f")
    assert read_tree(project.path) == {}


async def test_read_in_running_shell_marks_file_as_read(project):
    project.write_files({"f": "first\n"})
    result = await project.run_command("b", "sh", tty=True, yield_seconds=0)
    shell = project.get_agent_workspace("b").shell
    await read_until(shell, await shell.write_stdin(result.session_id, "cat f\n", yield_seconds=0), "first")
    await project.apply_patch("a", format_update("f", "first", "first\n+second"))
    with pytest.raises(Refused, match=r"have not seen.*/root/a"):
        await project.apply_patch("b", "*** Delete File: f")
    await shell.write_stdin(result.session_id, "cat f; exit\n", yield_seconds=30)
    await project.apply_patch("b", "*** Delete File: f")
    assert read_tree(project.path) == {}


async def test_stale_insertion_into_reindented_block_is_refused(project):
    project.write_files({"f": "def run():\n    first()\n    second()\n"})
    await project.run_command("a", "cat f")
    project.write_files({"f": "def run():\n    with lock:\n        first()\n        second()\n"})
    with pytest.raises(Refused, match="indentation has changed"):
        await project.apply_patch("a", "*** Update File: f\n@@\n     first()\n+    added()\n     second()")
    await project.apply_patch("a", "*** Update File: f\n@@\n def run():\n+    start()")
    await project.apply_patch("a", "*** Update File: f\n@@\n         first()\n+        added()")
    assert "        first()\n        added()\n" in project.read_text("f")


async def test_many_inexact_hunks_scan_file_only_a_few_times(project, monkeypatch):
    hunk_count = 200
    scanned_texts = []
    find_text = LineIndex.find_text
    monkeypatch.setattr(
        LineIndex, "find_text", lambda self, *arguments: scanned_texts.append(self.text) or find_text(self, *arguments)
    )
    original = "x = 0\n" + "".join(f"name {index}\n  x = 0\n" for index in range(hunk_count))
    project.write_files({"f": original})
    hunks = "".join(f"\n@@\n name {index}\n-x = 0\n+  x = 1" for index in range(hunk_count))
    await project.apply_patch("a", f"*** Update File: f{hunks}")
    assert project.read_text("f") == original.replace("  x = 0", "  x = 1")
    assert scanned_texts.count(f"\n{original}") < hunk_count / 4
