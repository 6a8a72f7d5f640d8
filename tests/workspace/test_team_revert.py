"""Reverts and diffs after the files have been renamed, committed or edited again."""

import pytest

from ramet.changes.observations import Attribution
from ramet.errors import Refused
from ramet.system.files import ABSENT_VERSION, FileContent, get_new_file_mode
from tests.support.project import format_update, read_tree
from tests.workspace.test_team_changes import compute_diff, list_changed_lines, revert_changes

pytestmark = pytest.mark.slow

SOURCE = "".join(f"line {number}\n" for number in range(10))
FIRST_LINE_UPDATE = format_update("src/f", "line 0", "team")


def format_move(name, destination):
    return f"*** Update File: {name}\n*** Move to: {destination}"


def record_deletion_and_creation(project, deletion_source):
    """Record a rename of `old` to `new` by a command, and store the result on disk."""
    tracker = project.workspace.tracker
    project.write_files({"new": SOURCE})
    version = tracker.save_content(FileContent(SOURCE.encode(), get_new_file_mode()))
    tracker.record_write(project.path / "old", version, ABSENT_VERSION, Attribution(deletion_source, ("/root/a",)), 0)
    tracker.record_write(project.path / "new", ABSENT_VERSION, version, Attribution("command", ("/root/a",)), 0)


async def test_dry_run_lists_files_and_changes_nothing(project):
    await project.apply_patch("a", "*** Add File: f\n+x")
    assert (await revert_changes(project, dry_run=True)).files == ["f"]
    assert read_tree(project.path) == {"f": b"x\n"}
    assert (await revert_changes(project)).files == ["f"]


async def test_revert_moves_file_back_with_later_user_edit(project):
    project.write_files({"src/f": SOURCE})
    await project.apply_patch("a", FIRST_LINE_UPDATE)
    await project.apply_patch("a", format_move("src/f", "g"))
    await project.apply_patch("a", format_move("g", "h") + "\n@@\n-line 5\n+moved")
    project.write_files({"h": project.read_text("h") + "user\n"})
    await revert_changes(project)
    assert read_tree(project.path) == {"src/f": f"{SOURCE}user\n".encode()}


async def test_revert_follows_rename_by_teammate(project):
    project.write_files({"src/f": SOURCE})
    await project.apply_patch("a", FIRST_LINE_UPDATE + "\n*** Add File: created\n+x")
    await project.apply_patch("b", format_move("src/f", "g") + "\n" + format_move("created", "moved"))
    await revert_changes(project, "a")
    assert read_tree(project.path) == {"g": SOURCE.encode()}


@pytest.mark.parametrize(("source", "destination", "name"), [("src/f", "src/g", "src/g"), ("src", "lib", "lib/f")])
async def test_diff_and_revert_follow_rename_by_user(project, source, destination, name):
    project.write_files({"src/f": SOURCE})
    await project.apply_patch("a", FIRST_LINE_UPDATE)
    (project.path / source).rename(project.path / destination)
    assert [file.name for file in (await compute_diff(project)).files] == [name]
    await revert_changes(project)
    assert read_tree(project.path) == {name: SOURCE.encode()}


async def test_revert_preserves_new_file_that_user_moved(project):
    await project.apply_patch("a", "*** Add File: f\n+x")
    (project.path / "f").rename(project.path / "f.saved")
    await revert_changes(project)
    assert read_tree(project.path) == {"f.saved": b"x\n"}


async def test_revert_refuses_to_delete_only_copy_of_uncertain_rename(project):
    record_deletion_and_creation(project, "guess")
    with pytest.raises(Refused, match="new: it is the only copy of old"):
        await revert_changes(project)
    await revert_changes(project, include_uncertain=True)
    assert read_tree(project.path) == {"old": SOURCE.encode()}


@pytest.mark.parametrize(("deleted_name", "user_name"), [("d/f", "d"), ("d", "d/f")])
async def test_dry_run_reports_occupied_path(project, deleted_name, user_name):
    project.write_files({deleted_name: "1\n"})
    await project.apply_patch("a", f"*** Delete File: {deleted_name}")
    if (project.path / "d").is_dir():
        (project.path / "d").rmdir()
    project.write_files({user_name: "user\n"})
    with pytest.raises(Refused, match=f"{user_name} occupies its path"):
        await revert_changes(project, dry_run=True)


async def test_revert_leaves_committed_changes_unless_forced(project):
    project.commit_files({"src/f": SOURCE, "gone": "x\n"})
    before = read_tree(project.path)
    await project.apply_patch("a", FIRST_LINE_UPDATE + "\n*** Add File: new\n+y\n*** Delete File: gone")
    project.commit_files({"src/f": project.read_text("src/f") + "user\n"})
    await project.apply_patch("a", format_update("src/f", "line 5", "mistake"))
    result = await revert_changes(project)
    assert result.files == ["src/f"] and "--force" in result.notes[0]
    assert project.run_git("status", "--short") == ""
    await revert_changes(project, force=True)
    assert read_tree(project.path) == before | {"src/f": f"{SOURCE}user\n".encode()}


async def test_revert_includes_change_that_commit_left_out(project):
    project.commit_files({"src/f": SOURCE})
    project.write_files({"src/f": SOURCE + "user\n"})
    project.run_git("add", "-A")
    await project.apply_patch("a", FIRST_LINE_UPDATE)
    project.run_git("commit", "-m", "Only the user's line")
    assert (await revert_changes(project)).files == ["src/f"]


async def test_revert_restores_user_edit_that_team_reset_to_head(project):
    project.commit_files({"f": "1\n"})
    project.write_files({"f": "user\n"})
    await project.apply_patch("a", format_update("f", "user", 1))
    await revert_changes(project)
    assert project.read_text("f") == "user\n"


async def test_revert_works_in_repository_without_commits(project):
    project.run_git("init", "-q")
    await project.apply_patch("a", "*** Add File: f\n+x")
    assert (await revert_changes(project)).files == ["f"]


async def test_diff_omits_change_that_user_undid(project):
    project.write_files({"src/f": SOURCE})
    await project.apply_patch("a", "*** Update File: src/f\n@@\n-line 3\n*** Add File: new\n+x")
    project.write_files({"src/f": SOURCE + "user\n"})
    (project.path / "new").unlink()
    assert (await compute_diff(project)).patch == b""


async def test_diff_ends_at_file_on_disk_when_user_edit_overlaps(project):
    project.write_files({"f": "1\n"})
    await project.apply_patch("a", format_update("f", 1, 2))
    project.write_files({"f": "3\n"})
    team_diff = await compute_diff(project)
    assert list_changed_lines(team_diff.patch) == ["-1", "+3"] and "overlaps" in team_diff.notes[0]


async def test_revert_restores_directories_and_their_modes(project):
    project.write_files({"private/f": "1\n"})
    for name in ("empty", "deleted"):
        (project.path / name).mkdir()
    (project.path / "private").chmod(0o700)

    def read_modes():
        return {path: path.stat().st_mode for path in project.path.rglob("*")}

    modes_before = read_modes()
    await project.apply_patch("a", "*** Add File: empty/f\n+x\n*** Add File: new/nested/f\n+x")
    await project.run_command("a", "rm -r private deleted; mkdir -p made/inside; chmod 750 empty")
    await revert_changes(project, include_uncertain=True)
    assert read_modes() == modes_before
