"""The separation of a team's git objects and refs from the user's repository."""

import shutil

import pytest

from ramet.errors import Refused
from tests.support.project import WORKSPACE_WRITE, read_tree

pytestmark = pytest.mark.slow


async def test_attributes_cause_no_diff_and_plain_text_stays_out_of_repository(project):
    project.commit_files({"f": "1"})
    project.run_git("config", "filter.crypt.clean", "base64")
    project.run_git("config", "filter.crypt.smudge", "base64 -d")
    attributes = "*.bat text eol=crlf\nsecret filter=crypt\n"
    project.commit_files({".gitattributes": attributes, "run.bat": "a\r\n", "secret": "plain\n"})
    before = read_tree(project.path / ".git")
    await project.create_worktree("a")
    result = await project.run_command("a", "touch -t 203001010000 run.bat secret; echo 2 > f; git diff --name-only")
    assert result.text == "f\n"
    await project.workspace.worktrees.commit_unmerged_work("/root/a")
    assert read_tree(project.path / ".git") == before


async def test_worktree_sees_history_and_tags_of_shallow_clone(project, tmp_path):
    project.commit_files({"f": "1"})
    project.commit_files({"f": "2"})
    project.run_git("tag", "v2")
    project.run_git("clone", "-q", "--depth=1", f"file://{project.path}", str(tmp_path / 'a "clone"'))
    await project.create_worktree("a", (tmp_path / 'a "clone"').resolve())
    assert (await project.run_command("a", "git log --format=%s main; git describe --tags")).text == "Files\nv2\n"


async def test_unmerged_work_survives_pruning_of_its_base(project):
    project.commit_files({"f": "1\n2\n3\n4\n"})
    worktree = await project.create_worktree("a")
    project.write_files({"f": "child\n2\n3\n4\n"}, worktree)
    await project.workspace.worktrees.commit_unmerged_work("/root/a")
    await project.reopen_workspace()
    project.write_files({"f": "1\n2\n3\nuser\n"})
    project.run_git("commit", "-qa", "--amend", "--no-edit")
    project.run_git("reflog", "expire", "--expire=now", "--all")
    project.run_git("gc", "-q", "--prune=now")
    await project.merge_worktree("a")
    assert project.read_text("f") == "child\n2\n3\nuser\n"


@pytest.mark.parametrize(
    ("git_arguments", "expected_head"),
    [(("switch", "-qc", "other"), "branch other"), (("bisect", "start"), "bisection in progress")],
)
async def test_merge_is_refused_after_user_changes_head(project, git_arguments, expected_head):
    project.commit_files({"f": "1"})
    project.write_files({"f": "2"}, await project.create_worktree("a"))
    project.run_git(*git_arguments)
    with pytest.raises(Refused, match=f"given on branch main.*{expected_head}.*kept in"):
        await project.merge_worktree("a")
    assert project.read_text("f") == "1"


async def test_follow_up_without_unmerged_work_is_merged_on_new_branch(project):
    project.commit_files({"f": "1"})
    worktree = await project.create_worktree("a")
    project.run_git("switch", "-qc", "other")
    await project.workspace.worktrees.prepare_worktree("/root/a", WORKSPACE_WRITE, is_follow_up=True)
    project.write_files({"f": "2"}, worktree)
    assert (await project.merge_worktree("a")).files == ["f"]


async def test_merge_is_allowed_after_commit_on_same_branch(project):
    project.commit_files({"f": "1"})
    project.write_files({"f": "2"}, await project.create_worktree("a"))
    project.commit_files({"other": "1"})
    assert (await project.merge_worktree("a")).files == ["f"]


@pytest.mark.parametrize("is_checked_out", [True, False])
async def test_linked_worktree_of_format_1_leaves_repository_with_its_work(project, is_checked_out):
    project.commit_files({"f": "1"})
    worktree = await project.workspace.worktrees.create_worktree("/root/a", project.path)
    project.run_git("worktree", "add", "-q", "--detach", str(worktree))
    project.write_files({"f": "2"}, worktree)
    project.run_git("commit", "-qam", "Work", cwd=worktree)
    commit = project.run_git("rev-parse", "HEAD", cwd=worktree)
    project.run_git("update-ref", f"refs/ramet/{worktree.name}", commit)
    registry = project.workspace.worktrees.registry
    registry.save_record(
        registry.records["/root/a"], state="working", ref=f"refs/ramet/{worktree.name}", unmerged_commit=commit
    )
    if not is_checked_out:
        shutil.rmtree(worktree)

    await project.reopen_workspace()
    assert project.run_git("for-each-ref", "refs/ramet") == "" and not (project.path / ".git/worktrees").exists()
    project.run_git("gc", "-q", "--prune=now")
    assert (await project.merge_worktree("a")).files == ["f"] and project.read_text("f") == "2"


async def test_commits_in_worktree_are_merged_and_leave_repository_unchanged(project):
    project.commit_files({"f": "1\n"})
    before = read_tree(project.path / ".git")
    for agent in ("a", "b"):  # The second agent reuses the checkout.
        await project.create_worktree(agent)
        result = await project.run_command(agent, f"echo {agent} >> f && git commit -qam Work && git status --short")
        assert (result.exit_code, result.text, result.notes) == (0, "", ())
        assert (await project.merge_worktree(agent)).files == ["f"]
        project.workspace.worktrees.schedule_release(f"/root/{agent}", lambda: True)
        await project.workspace.worktrees.wait_for_releases()
    assert project.read_text("f") == "1\na\nb\n" and read_tree(project.path / ".git") == before
