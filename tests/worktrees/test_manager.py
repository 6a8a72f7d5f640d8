"""Creating, merging, refreshing and removing worktrees in a real git repository."""

import asyncio
import shlex
import shutil
import sys
import venv
from pathlib import Path

import pytest

from ramet.errors import Refused
from ramet.settings.permissions import Permissions
from ramet.workspace.team_changes import compute_team_diff
from tests.support.project import format_update, read_tree

pytestmark = pytest.mark.slow

LINES = "".join(f"{number}\n" for number in range(20))


def read_user_git_state(project):
    return read_tree(project.path / ".git")


def list_team_refs(project):
    repository = project.team_directory / "shared" / "repository.git"
    return project.run_git(f"--git-dir={repository}", "for-each-ref", "--format=%(refname)").split()


def list_worktree_artifacts(project):
    return [*list_team_refs(project), *project.team_directory.glob("worktrees/*")]


async def test_worktree_starts_from_uncommitted_state_and_merges_every_kind_of_change(project):
    project.commit_files(
        {"f": LINES, "gone": "x", "old": LINES * 2, "tool": "x", "dir/a": "x", "file": "x", ".gitignore": "*.log"}
    )
    project.write_files({"f": "stashed"})
    project.run_git("stash", "-q")
    project.write_files({"staged": "x", "tracked.log": "x"})
    project.run_git("add", "-f", "staged", "tracked.log")
    project.write_files({"staged": "and more", "untracked": "x", "ignored.log": "x"})
    (project.path / "tool").chmod(0o640)
    before = read_user_git_state(project)

    worktree = await project.create_worktree("a")
    assert read_tree(worktree) | {"ignored.log": b"x"} == read_tree(project.path)
    assert (await project.run_command("a", "git status --short; git log -1 --format=%s HEAD~")).text == "Files\n"
    script = "rm gone file; mv old new; chmod +x tool; ln -s /nowhere link; printf '\\0\\377' > binary; rm -r dir"
    await project.run_command(
        "a", f"{script}; echo x > dir; mkdir file; echo x > file/inner; echo 'untracked' >> .gitignore"
    )
    await project.apply_patch("a", format_update("f", 2, "child") + "\n*** Add File: notes.log\n+ignored, but patched")
    project.write_files({"f": LINES.replace("17", "parent"), "old": LINES * 2 + "parent\n"})

    result = await project.merge_worktree("a")
    assert result.conflicts == [] and {"f", "gone", "tool", "link", "notes.log"} <= set(result.files)
    parent_changes = {"f": LINES.replace("17", "parent").replace("\n2\n", "\nchild\n").encode(), "ignored.log": b"x"}
    assert read_tree(project.path) == read_tree(worktree) | parent_changes | {"new": (LINES * 2 + "parent\n").encode()}
    assert (project.path / "tool").stat().st_mode & 0o777 == 0o750
    assert await project.merge_worktree("a") == result
    await project.reopen_workspace()
    assert await project.merge_worktree("a") == result
    assert read_user_git_state(project) == before and list_worktree_artifacts(project) == []


async def test_git_hooks_filters_and_variables_have_no_effect(project, tmp_path, monkeypatch):
    project.commit_files({"f.txt": "1\r\n2\r\n3\r\n4\r\n", ".gitattributes": "*.txt text=auto filter=mine merge=mine"})
    project.write_files({"hook_script": f"#!/bin/sh\ntouch {tmp_path}/ran\n"}, tmp_path)
    hook_script = tmp_path / "hook_script"
    hook_script.chmod(0o755)
    for hook in ("post-checkout", "reference-transaction", "post-index-change"):
        (project.path / ".git" / "hooks").mkdir(exist_ok=True)
        shutil.copy(hook_script, project.path / ".git" / "hooks" / hook)
    for setting in ("core.fsmonitor", "filter.mine.clean", "filter.mine.smudge", "merge.mine.driver", "gpg.program"):
        project.run_git("config", setting, str(hook_script))
    project.run_git("config", "commit.gpgSign", "true")
    for variable in ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE", "HOME"):
        monkeypatch.setenv(variable, str(tmp_path / "nowhere"))

    worktree = await project.create_worktree("a")
    project.write_files(
        {".git/config": f"[core]\nfsmonitor = {hook_script}\n", "f.txt": "child\r\n2\r\n3\r\n4\r\n"}, worktree
    )
    project.write_files({"f.txt": "1\r\n2\r\n3\r\nparent\r\n"})
    await project.create_worktree("a/b", worktree)
    await project.merge_worktree("a")
    assert read_tree(project.path)["f.txt"] == b"child\r\n2\r\n3\r\nparent\r\n"
    assert not (tmp_path / "ran").exists()


async def test_conflict_leaves_parent_unchanged_until_child_resolves_it(project):
    project.commit_files({"f": "base\n"})
    worktree = await project.create_worktree("a")
    project.write_files({"f": "child\n", "clean": "x"}, worktree)
    project.write_files({"f": "parent\n", "later": "x"})
    before = read_tree(project.path)

    result = await project.merge_worktree("a")
    assert (result.files, result.conflicts) == ([], ["f"]) and str(worktree) in result.work_location
    show_command = result.work_location.split("`")[1]
    for _ in range(2):  # The operation is idempotent.
        assert await project.workspace.worktrees.write_conflict_markers("/root/a") == ["f"]
    assert "child\n=======\nparent\n" in (worktree / "f").read_text() and (worktree / "later").exists()
    await project.reopen_workspace()
    await project.workspace.worktrees.refresh_worktree("/root/a")
    assert (await project.merge_worktree("a")).conflicts == ["f"]
    assert read_tree(project.path) == before
    assert "+child" in (await project.run_command("parent", show_command)).text

    project.write_files({"f": "both\n"}, worktree)
    assert (await project.merge_worktree("a")).files == ["clean", "f"]
    assert project.read_text("f") == "both\n" and list_team_refs(project) == []


@pytest.mark.parametrize("parent_data", [b"\0parent", None], ids=["binary", "deleted"])
async def test_conflict_without_markers_creates_conflict_file(project, parent_data):
    project.commit_files({"f": b"\0base"})
    worktree = await project.create_worktree("a")
    project.write_files({"f": b"\0child"}, worktree)
    if parent_data:
        project.write_files({"f": parent_data})
    else:
        (project.path / "f").unlink()
    assert (await project.merge_worktree("a")).conflicts == ["f"]
    assert await project.workspace.worktrees.write_conflict_markers("/root/a") == ["f.conflict"]
    assert "CONFLICT" in (worktree / "f.conflict").read_text()
    assert (await project.merge_worktree("a")).conflicts
    (worktree / "f.conflict").unlink()
    await project.merge_worktree("a")
    assert read_tree(project.path) == {"f": b"\0child"}


async def test_merge_does_not_overwrite_ignored_parent_file(project):
    project.commit_files({".gitignore": ".env"})
    project.write_files({".env": "the user's\n"})
    await project.create_worktree("a")
    await project.apply_patch("a", "*** Add File: .env\n+the child's")
    assert (await project.merge_worktree("a")).conflicts == [".env"]
    assert project.read_text(".env") == "the user's\n"


async def test_worktree_supports_subdirectory_and_unborn_head(project):
    project.run_git("init", "-q")
    project.write_files({"sub/f": "1\n", "top": "1\n"})
    directory = await project.create_worktree("a", project.path / "sub")
    assert directory.name == "sub" and (await project.run_command("a", "cat ../top")).text == "1\n"
    await project.apply_patch("a", format_update("f", 1, 2))
    assert (await project.merge_worktree("a")).files == ["f"] == project.workspace.list_changed_files("/root/a")
    assert project.read_text("sub/f") == "2\n" and project.run_git("for-each-ref") == ""


@pytest.mark.parametrize(
    ("name", "mode"), [("../top", "workspace-write"), (".ramet/config.toml", "workspace-write"), ("f", "read-only")]
)
async def test_merge_obeys_parent_policy(project, name, mode):
    project.commit_files({"sub/f": "1", "top": "1"})
    before = read_tree(project.path)
    project.write_files({name: "2", "allowed": "2"}, await project.create_worktree("a", project.path / "sub"))
    with pytest.raises(Refused, match=r"Cannot write.*kept in.*git --git-dir"):
        await project.merge_worktree("a", Permissions(mode))
    assert read_tree(project.path) == before


async def test_nested_repositories_merge_as_plain_directories(project):
    project.commit_files({"f": "1"})
    project.write_files({"vendor/lib": "1\n"})
    for arguments in (("init", "-q"), ("add", "lib"), ("commit", "-qm", "Library")):
        project.run_git(*arguments, cwd=project.path / "vendor")
    project.run_git("update-index", "--add", "vendor")
    worktree = await project.create_worktree("a")
    await project.apply_patch("a", format_update("vendor/lib", 1, 2))
    project.write_files({"new/main": "x"}, worktree)
    project.run_git("init", "-q", cwd=worktree / "new")
    assert (await project.merge_worktree("a")).files == ["new/main", "vendor/lib"]


async def test_worktree_excludes_home_inside_repository(project):
    project.run_git("init", "-q", cwd=project.path.parent)
    project.write_files({"f": "1"})
    assert read_tree((await project.create_worktree("a")).parent) == {"project/f": b"1"}


async def test_nested_worktrees_merge_and_refresh(project):
    project.commit_files({"f": LINES})
    await project.run_command("watcher", "cat f")
    outer = await project.create_worktree("a")
    await project.apply_patch("a", format_update("f", 1, "outer"))
    await project.create_worktree("a/b", outer)
    await project.apply_patch("a/b", format_update("f", "outer", "inner"))
    await project.merge_worktree("a/b")
    assert project.read_text("f") == LINES and "the merge of /root/a/b" in project.take_notification("a")
    await project.merge_worktree("a")
    assert "inner" in project.read_text("f") and "the merge of /root/a." in project.take_notification("watcher")

    await project.apply_patch("watcher", format_update("f", 9, "first"))
    await project.workspace.worktrees.refresh_worktree("/root/a")
    assert read_tree(outer) == read_tree(project.path) and project.run_git("status", "--short", cwd=outer) == ""
    assert (await project.merge_worktree("a")).files == []
    await project.reopen_workspace()
    assert list_worktree_artifacts(project) == []

    await project.apply_patch("watcher", format_update("f", 15, "second"))
    await project.apply_patch("a/b", format_update("f", "second", "third"))
    assert "deleted" not in project.take_notification("a/b")
    await project.merge_worktree("a/b")
    await project.merge_worktree("a")
    assert "third" in project.read_text("f")


async def test_cleanup_retains_unmerged_and_unfinished_worktrees(project):
    project.commit_files({"f": "1"})
    unfinished = await project.create_worktree("a")
    unmerged = await project.create_worktree("b")
    edited_after_merge = await project.create_worktree("c")
    await project.merge_worktree("c")
    for worktree in (unmerged, edited_after_merge):
        project.write_files({"work": "x"}, worktree)
    await project.workspace.worktrees.discard_worktree("/root/b")
    await project.reopen_workspace()
    assert (unfinished / "f").exists() and (unmerged / "work").exists() and (edited_after_merge / "work").exists()
    with pytest.raises(Refused, match="unmerged work"):
        await project.create_worktree("b")
    assert await project.create_worktree("a") == unfinished


async def test_committed_work_survives_deletion_of_worktree(project):
    project.commit_files({"f": "1"})
    worktree = await project.create_worktree("a")
    project.write_files({"work": "x"}, worktree)
    assert "git --git-dir" in await project.workspace.worktrees.commit_unmerged_work("/root/a")
    shutil.rmtree(worktree)
    assert (await project.merge_worktree("a")).files == ["work"]


async def test_failed_or_cancelled_creation_leaves_no_artifacts(project):
    with pytest.raises(Refused, match="no git repository"):
        await project.create_worktree("a")
    project.commit_files({"f": "1", ".gitignore": "ignored"})
    project.write_files({"ignored/f": "1"})
    with pytest.raises(Refused, match="git ignores"):
        await project.create_worktree("a", project.path / "ignored")
    task = asyncio.create_task(project.create_worktree("a"))
    while not task.done() and not (project.team_directory / "worktrees").exists():
        await asyncio.sleep(0.001)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)
    await project.workspace.worktrees.discard_worktree("/root/a")
    assert list_worktree_artifacts(project) == []


async def test_child_can_read_but_not_write_project_directory(project):
    project.commit_files({"f": "1\n"})
    await project.create_worktree("a")
    assert (await project.run_command("a", f"cat {project.path}/f")).text == "1\n"
    assert (await project.run_command("a", f"echo 2 > {project.path}/f")).exit_code and project.read_text("f") == "1\n"


async def test_ignored_files_are_reported_and_survive_worktree_removal(project):
    project.commit_files({".gitignore": "*.log\nout\n__pycache__\n.venv\n"})
    await project.create_worktree("a")
    write_command = "echo 1 > run.log; echo 2 > out/deep/result; touch __pycache__/a.pyc .venv/pyvenv.cfg f"
    await project.run_command(
        "a", f"mkdir -p out/deep __pycache__ .venv; {write_command}; ln -s {project.home} out/link"
    )
    result = await project.merge_worktree("a")
    description, preserved_directory = result.ignored_files_note.partition(";")[0].split(" kept in ")
    assert result.files == ["f"] and description.startswith("git ignores out and run.log:")
    await project.reopen_workspace()
    assert list_worktree_artifacts(project) == [] and await project.merge_worktree("a") == result
    assert sorted(read_tree(Path(preserved_directory))) == ["out/deep/result", "out/link", "run.log"]
    assert (await project.run_command("parent", f"cat {preserved_directory}/out/deep/result")).text == "2\n"
    assert result.ignored_files_note in (await compute_team_diff(project.database, project.path)).notes[0]


@pytest.mark.skipif(sys.platform != "linux", reason="needs paths of over 1,024 bytes")
async def test_deeply_nested_file_is_merged(project):
    project.commit_files({"f": "1"})
    await project.create_worktree("a")
    name = "d/" * 600 + "f"
    await project.apply_patch("a", f"*** Add File: {name}\n+deep")
    assert (await project.merge_worktree("a")).files == [name] and project.read_text(name) == "deep\n"


@pytest.mark.parametrize("install_file_name", ["_app.pth", "__editable___app_finder.py"])
async def test_child_imports_its_own_copy_of_editable_install(project, install_file_name):
    project.commit_files({"src/app/__init__.py": "value = 'parent'\n", ".gitignore": ".venv\n"})
    venv.create(project.path / ".venv", symlinks=True)
    (site_packages,) = project.path.glob(".venv/lib/*/site-packages")
    source = project.path / "src"
    project.write_files(
        {
            install_file_name: f"{source}\n"
            if install_file_name.endswith("pth")
            else f"MAPPING = {{'app': '{source}/app'}}"
        },
        site_packages,
    )
    await project.create_worktree("a/b", await project.create_worktree("a"))
    await project.apply_patch("a/b", format_update("src/app/__init__.py", "value = 'parent'", "value = 'child'"))
    python = shlex.quote(str(project.path / ".venv/bin/python"))
    assert (await project.run_command("a/b", f"{python} -c 'import app; print(app.value)'")).text == "child\n"
