"""Commands can use git, and cannot destroy the user's history."""

import pytest
from msgspec.structs import replace

from ramet.sandbox.sandbox import Sandbox
from tests.sandbox.fixtures import define_sandbox_fixture
from tests.support.files import commit_files, run_git

fixture = define_sandbox_fixture(["bubblewrap", "landlock"])
pytestmark = pytest.mark.slow

IDENTITY = "export GIT_{AUTHOR,COMMITTER}_{NAME=Agent,EMAIL=agent@example.com}; set -e; "


def list_saved_commits(repository):
    return run_git(repository, "for-each-ref", "--format=%(objectname)", "refs/ramet/saved").split()


@pytest.mark.parametrize("location", ["root", "subdirectory", "worktree"])
async def test_routine_git_commands_succeed(fixture, location):
    repository = fixture.create_repository()
    run_git(repository, "remote", "add", "origin", repository)
    run_git(repository, "update-ref", "refs/remotes/origin/topic", "HEAD")
    run_git(repository, "worktree", "add", "--detach", fixture.root_directory / "tree")
    (repository / "inner").mkdir()
    directories = {"root": repository, "subdirectory": repository / "inner", "worktree": repository.parent / "tree"}
    commands = [
        "git switch topic; echo 1 > b; git add b; git commit -m First",
        "echo 2 > b; git stash",
        "git stash pop; git commit --amend -am Second",
    ]
    for command in commands:
        result = await fixture.run_command(IDENTITY + command, directories[location])
        assert (result.exit_code, result.notes) == (0, ()), result.text
    assert run_git(repository, "log", "-1", "--format=%s", "topic") == "Second\n"

    await fixture.run_command("git config core.fsmonitor changed", directories[location])
    assert "changed" not in (repository / ".git/config").read_text()


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf .git",
        "rm -rf .git/objects/*",
        "find .git/objects -type f -exec chmod +w {} + -exec truncate -s 0 {} +",
        ": > .git/HEAD",
    ],
)
@pytest.mark.parametrize("is_packed", [False, True])
async def test_destroyed_history_is_restored(fixture, command, is_packed):
    repository = fixture.create_repository()
    await fixture.run_command("true")
    commit_files(repository, {"b.txt": "two\n"})
    if is_packed:
        run_git(repository, "gc")
    expected_log = run_git(repository, "log", "--all", "--patch")
    expected_config = (repository / ".git/config").read_text()
    result = await fixture.run_command(command)
    assert any("were restored" in note for note in result.notes)
    await fixture.sandbox.close()
    assert run_git(repository, "log", "--all", "--patch") == expected_log
    assert (repository / ".git/config").read_text() == expected_config
    run_git(repository, "fsck", "--full")


@pytest.mark.parametrize(
    "command",
    [
        "git reset --hard HEAD~",
        "git commit --amend -m Other",
        "git reset --hard HEAD~; git reflog expire --expire=now --all; git gc --prune=now",
        "git switch --detach HEAD~; git update-ref -d refs/heads/main",
    ],
)
async def test_unreachable_user_commit_gets_saved_ref(fixture, command):
    repository = fixture.create_repository()
    commit_files(repository, {"b.txt": "two\n"})
    user_commit = run_git(repository, "rev-parse", "HEAD").strip()
    result = await fixture.run_command(IDENTITY + command)
    assert f"refs/ramet/saved/{user_commit[:12]}" in result.notes[-1]
    assert list_saved_commits(repository) == [user_commit]
    assert run_git(repository, "show", f"{user_commit}:b.txt") == "two\n"


async def test_cleared_user_stash_entries_get_saved_refs(fixture):
    repository = fixture.create_repository()
    for text in ("first", "second"):
        (repository / "a.txt").write_text(text)
        run_git(repository, "stash")
    await fixture.run_command("git stash clear")
    texts = {run_git(repository, "show", f"{commit}:a.txt") for commit in list_saved_commits(repository)}
    assert texts == {"first", "second"}


async def test_repack_and_user_rewrite_are_retained(fixture):
    repository = fixture.create_repository()
    assert not (await fixture.run_command("git gc")).notes
    run_git(repository, "commit", "--amend", "-m", "Rewritten")
    assert not (await fixture.run_command(IDENTITY + "git commit --allow-empty -m Next")).notes
    assert not list_saved_commits(repository)


async def test_repository_that_command_cloned_can_be_deleted(fixture):
    fixture.create_repository()
    await fixture.run_command("git clone -q . copy")
    result = await fixture.run_command("git -C copy status; rm -rf copy")
    assert (result.exit_code, result.notes) == (0, ())


async def test_user_is_notified_when_config_change_is_reverted(fixture):
    repository = fixture.create_repository()
    notices = []
    sandbox = Sandbox(replace(fixture.sandbox.config, notify_user=notices.append))
    await fixture.create_shell(sandbox=sandbox).run_command("sleep 60", yield_seconds=0)
    run_git(repository, "config", "alias.st", "status")
    await sandbox.close()
    [quarantined_config] = fixture.home.glob("undone/*/.git/config")
    assert "st = status" in quarantined_config.read_text()
    assert str(quarantined_config) in notices[0]


@pytest.mark.parametrize("fixture", ["bubblewrap"], indirect=True)
async def test_hook_that_user_adds_during_command_is_retained(fixture):
    hook_path = fixture.create_repository() / ".git/hooks/pre-commit"
    await fixture.create_shell().run_command("sleep 60", yield_seconds=0)
    hook_path.write_text("user hook")
    await fixture.sandbox.close()
    assert hook_path.read_text() == "user hook"
