"""The diff and the revert of a team's changes, and the removal of its worktrees."""

import asyncio
from contextlib import closing
from pathlib import Path

import pytest

from ramet.errors import Refused
from ramet.store import schema
from ramet.workspace.revert_request import RevertOptions
from ramet.workspace.team_changes import (
    compute_team_diff,
    find_unmerged_work,
    remove_all_worktrees,
)
from ramet.workspace.team_revert import revert_team_changes
from tests.support.project import format_update, read_tree
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


async def compute_diff(project, agent=None):
    await project.database.wait_for_commit()
    with closing(schema.open_database(project.database_path, write=False)) as database:
        return await compute_team_diff(database, project.path, agent and f"/root/{agent}")


async def revert_changes(project, agent=None, **options):
    options = RevertOptions(agent=agent and f"/root/{agent}", **options)
    return await revert_team_changes(project.workspace.tracker, project.path, project.team_directory, options)


def list_changed_lines(patch):
    return [line for line in patch.decode().splitlines() if line[0] in "+-" and line[:3] not in ("+++", "---")]


@pytest.mark.slow
async def test_team_diff_applies_in_reverse_with_git(project):
    project.commit_files({"f": b"1\r\n\xe9\r\n3", "gone": "x\n", "a b": "1\n", "tool": "x"})
    before = read_tree(project.path)
    await project.apply_patch("a", format_update("f", 3, 4) + "\n*** Delete File: gone\n*** Add File: new/file\n+x")
    await project.run_command("b", "echo 2 >> 'a b'")
    await project.create_worktree("c")
    await project.run_command("c", "chmod +x tool; ln -s f link; touch empty; sh -c true")
    await project.merge_worktree("c")
    result = await compute_diff(project)
    project.run_git("apply", "--reverse", "--whitespace=nowarn", stdin=result.patch)
    assert read_tree(project.path) == before and project.run_git("status", "--short") == "" and result.notes == []


async def test_agent_diff_and_revert_exclude_adjacent_changes(project):
    project.write_files({"f": "1\n2\n3\n4\n"})
    await project.apply_patch("a", format_update("f", 1, "a1") + "\n*** Add File: new/file\n+x")
    await project.apply_patch("b", format_update("f", 2, "b2"))
    await project.apply_patch("a", format_update("f", 3, "a3"))
    project.write_files({"f": project.read_text("f").replace("4", "user")})
    assert list_changed_lines((await compute_diff(project, "a")).patch) == ["-1", "+a1", "-3", "+a3", "+x"]

    assert (await revert_changes(project, "a")).files == ["f", "new/file"]
    assert read_tree(project.path) == {"f": b"1\nb2\n3\nuser\n"} and not (project.path / "new").exists()
    assert "revert" in project.take_notification("b")
    assert (await compute_diff(project, "a")).patch == b"" and (await revert_changes(project, "a")).files == []
    await revert_changes(project)
    assert project.read_text("f") == "1\n2\n3\nuser\n"


async def test_diff_lists_each_file_with_its_authors(project):
    project.write_files({"shared": "1\n2\n", "restored": "1\n"})
    await project.apply_patch("a", format_update("shared", 1, "a") + "\n*** Add File: new\n+x")
    await project.apply_patch("b", format_update("shared", 2, "b"))
    await project.apply_patch("a", format_update("restored", 1, 2))
    await project.apply_patch("a", format_update("restored", 2, 1))
    files = (await compute_diff(project)).files
    assert [(file.name, file.agents) for file in files] == [("new", ["/root/a"]), ("shared", ["/root/a", "/root/b"])]
    assert [list_changed_lines(patch.encode()) for patch in files[1].patches] == [["-1", "-2", "+a", "+b"]]


async def test_revert_changes_no_file_when_later_change_overlaps(project):
    project.write_files({"f": "1\n"})
    await project.apply_patch("a", format_update("f", 1, 2) + "\n*** Add File: g\n+x")
    await project.apply_patch("b", format_update("f", 2, 3))
    with pytest.raises(Refused, match="- f: a later change overlaps"):
        await revert_changes(project, "a")
    assert read_tree(project.path) == {"f": b"3\n", "g": b"x\n"}
    assert (await revert_changes(project, "a", excluded_paths=(b"f",))).files == ["g"]


async def test_uncertain_change_is_reported_and_not_reverted(project):
    await project.configure_sandbox(change_detection="scan")
    project.write_files({"f": "1\n", "edit.sh": "echo 2 > f"})
    await project.run_command("a", "cat f")
    await project.run_command("a", "sh edit.sh")
    guess_note = (await revert_changes(project, "a")).notes[0]
    assert "f by what may have been" in guess_note
    assert project.read_text("f") == "2\n"


@pytest.mark.slow
async def test_worktree_changes_are_followed_through_merge(project):
    project.commit_files({"f": "1\n2\n"})
    project.agent_directories["a/helper"] = await project.create_worktree("a")
    await project.apply_patch("a", format_update("f", 1, "own"))
    await project.apply_patch("a/helper", format_update("f", 2, "helped"))
    agent_diff = await compute_diff(project, "a")
    assert (
        list_changed_lines(agent_diff.patch) == ["-1", "-2", "+own", "+helped"] and "not merged" in agent_diff.notes[0]
    )
    assert list(await find_unmerged_work(project.database)) == ["/root/a"]
    team_diff = await compute_diff(project)
    assert team_diff.patch == b"" and "only its own diff shows it" in team_diff.notes[0]
    await project.merge_worktree("a")
    assert (await compute_diff(project)).patch == agent_diff.patch
    await revert_changes(project, "a/helper")
    assert project.read_text("f") == "own\n2\n"


async def test_remove_all_worktrees_cleans_repository(project):
    project.commit_files({"f": "1\n"})
    worktree = await project.create_worktree("a")
    project.write_files({"f": "2\n"}, worktree)
    await project.workspace.worktrees.commit_unmerged_work("/root/a")
    await remove_all_worktrees(project.database)
    assert not worktree.exists() and not (project.path / ".git" / "worktrees").exists()
    assert project.run_git("for-each-ref", "refs/ramet") == ""


async def test_diff_of_long_file_matches_git(project):
    lines = [f"line {number}\n" for number in range(5000)]
    line_indexes = {"first": 0, "middle": 2500, "last": 4999}
    project.commit_files(dict.fromkeys(line_indexes, "".join(lines)) | {"same": "x\n" * 9000 + "end"})
    for name, line_index in line_indexes.items():
        await project.apply_patch("a", format_update(name, f"line {line_index}", "changed\n+added"))
    await project.apply_patch("a", "*** Update File: same\n@@\n+x\n x")

    def normalize_diff(text):
        return sorted(line.partition(" @@")[0] for line in text.splitlines() if not line.startswith("index"))

    assert normalize_diff((await compute_diff(project)).patch.decode()) == normalize_diff(project.run_git("diff"))


@pytest.mark.parametrize("command", ["sh wait.sh app.py", "cat app.py; sh wait.sh", "sh -c 'sh wait.sh app.py 2>&1'"])
async def test_revert_preserves_user_edit_when_command_only_ran_file(project, command):
    project.write_files({"app.py": "1\n", "wait.sh": "touch up; until test -e go; do sleep 0.01; done"})
    command_task = asyncio.create_task(project.run_command("a", command))
    await wait_until(lambda: command_task.done() or (project.path / "up").exists())
    project.write_files({"app.py": "the user's\n", "go": ""})
    await command_task
    assert (await revert_changes(project)).files == ["up"]
    assert project.read_text("app.py") == "the user's\n"


@pytest.mark.parametrize("command", ["./black app.py", "./lint --fix app.py", "sh <<EOF\necho 2 > app.py\nEOF"])
async def test_formatter_or_script_edit_is_reverted_with_backup(project, command):
    for tool in ("black", "lint"):
        project.write_files({"app.py": "1\n", tool: "echo 2 > app.py"})
        (project.path / tool).chmod(0o755)
    await project.run_command("a", command)
    backup_directory = Path((await revert_changes(project)).notes[-1].split()[-1].rstrip("."))
    assert project.read_text("app.py") == "1\n" and read_tree(backup_directory) == {"app.py": b"2\n"}


async def test_revert_removes_file_that_command_named_and_created(project):
    project.write_files({"build.sh": 'echo 1 > "$1"'})
    await project.run_command("a", "sh build.sh out")
    assert (await revert_changes(project)).files == ["out"]


async def test_edit_is_recorded_while_command_still_runs(project):
    project.write_files({"f": "1\n"})
    command_task = asyncio.create_task(project.run_command("a", "echo 2 > f; sleep 600"))
    while not command_task.done() and list_changed_lines((await compute_diff(project)).patch) != ["-1", "+2"]:
        await asyncio.sleep(0.02)
    command_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await command_task


async def test_diff_names_start_at_repository_root_when_team_is_in_subdirectory(project):
    project.commit_files({"web/f": "1\n"})
    project.path /= "web"
    await project.apply_patch("a", format_update("f", 1, 2))
    project.run_git("apply", "--reverse", stdin=(await compute_diff(project)).patch)
    assert project.read_text("f") == "1\n"
