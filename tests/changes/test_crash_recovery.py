"""Recovery after a real process is killed with SIGKILL between two file writes of one transaction."""

import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from ramet.store.writer_registry import WriterRegistry
from ramet.workspace.crashed_teams import repair_crashed_teams
from tests.support.project import format_update, read_tree

pytestmark = pytest.mark.slow

FILES_BEFORE = {"a": b"1\n", "b": b"1\n", "gone": b"1\n"}
FILES_AFTER = {"a": b"2\n", "b": b"2\n", "new/c": b"2\n"}
PATCH = f"{format_update('a', 1, 2)}\n*** Add File: new/c\n+2\n*** Delete File: gone\n{format_update('b', 1, 2)}"
WRITER_SCRIPT = """
import asyncio, os, signal, sys
from pathlib import Path
from tests.support.project import ProjectFixture

base_directory = Path(sys.argv[1])
rename_count = int(sys.argv[2])
patch = sys.argv[3]

def kill_after_renames(event, arguments):
    global rename_count
    if event == "os.rename" and str(arguments[0]).endswith(".ramet-tmp"):
        if rename_count == 0:
            os.kill(os.getpid(), signal.SIGKILL)
        rename_count -= 1
        if rename_count == 0:
            asyncio.get_running_loop().call_soon(os.kill, os.getpid(), signal.SIGKILL)

async def main():
    project = ProjectFixture(base_directory)
    sys.addaudithook(kill_after_renames)
    await (project.apply_patch("a", patch) if patch else project.merge_worktree("a"))

asyncio.run(main())
"""


async def run_crashing_writer(project, rename_count, patch="", user_files=None, should_reopen=True):
    """Kill a writer after `rename_count` of its three renames. After the third, it dies before the store commits."""
    await project.close()
    command = [sys.executable, "-c", WRITER_SCRIPT, str(project.path.parent), str(rename_count), patch]
    assert subprocess.run(command, cwd=Path(__file__).parents[2]).returncode == -signal.SIGKILL
    assert read_tree(project.path) != FILES_BEFORE
    project.write_files(user_files or {})
    if should_reopen:
        project.open_workspace()


@pytest.mark.parametrize("rename_count", [0, 2, 3])
async def test_interrupted_patch_is_rolled_back(project, rename_count):
    project.write_files(FILES_BEFORE)
    await run_crashing_writer(project, rename_count, PATCH)
    assert read_tree(project.path) == FILES_BEFORE and not (project.path / "new").exists()
    await project.apply_patch("a", PATCH)
    assert read_tree(project.path) == FILES_AFTER


@pytest.mark.parametrize("rename_count", [1, 3])
async def test_interrupted_merge_is_rolled_back_and_can_be_repeated(project, rename_count):
    project.commit_files(FILES_BEFORE)
    await project.create_worktree("a")
    await project.apply_patch("a", PATCH)
    await run_crashing_writer(project, rename_count)
    assert read_tree(project.path) == FILES_BEFORE
    assert (await project.merge_worktree("a")).files == ["a", "b", "gone", "new/c"]
    assert read_tree(project.path) == FILES_AFTER


async def test_interrupted_edit_is_rolled_back_by_next_team(project):
    project.write_files(FILES_BEFORE)
    await run_crashing_writer(project, 2, PATCH, should_reopen=False)
    registry = WriterRegistry(project.home, project.team_directory.with_name("next"))
    with closing(sqlite3.connect(project.database_path)) as connection, connection:
        connection.execute("""INSERT INTO charters VALUES (0, '{}')""")  # A valid store has a root agent.
        connection.execute("""INSERT INTO agents VALUES (0, '{"charter": 0}', '{}')""")
    (notice,) = repair_crashed_teams(registry)
    assert read_tree(project.path) == FILES_BEFORE and "ramet exec resume one" in notice
    assert registry.list_other_teams() == []
    project.open_workspace()


async def test_rollback_preserves_user_edit_made_after_crash(project):
    project.write_files(FILES_BEFORE)
    await run_crashing_writer(project, 2, PATCH, user_files={"a": "the user's\n"})
    assert read_tree(project.path) == FILES_BEFORE | {"a": b"the user's\n"}


@pytest.mark.parametrize(("rename_count", "first_line"), [(3, "2"), (0, "1")], ids=["written", "not_written"])
async def test_rollback_keeps_only_lines_that_user_appended_after_crash(project, rename_count, first_line):
    project.write_files(FILES_BEFORE | {"a": "1\nx\ny\nz\n"})
    await run_crashing_writer(project, rename_count, PATCH, user_files={"a": f"{first_line}\nx\ny\nz\nuser\n"})
    assert read_tree(project.path) == FILES_BEFORE | {"a": b"1\nx\ny\nz\nuser\n"}


async def test_rollback_of_unwritten_deletion_does_not_duplicate_line(project):
    project.write_files(FILES_BEFORE | {"a": "x\n1\n"})
    patch = "*** Delete File: gone\n*** Update File: a\n@@\n x\n-1"
    await run_crashing_writer(project, 0, patch, user_files={"a": "x\n1\nuser\n"})
    assert read_tree(project.path) == FILES_BEFORE | {"a": b"x\n1\nuser\n"}
