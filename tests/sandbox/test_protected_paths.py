"""Commands cannot leave anything in `.git` or `.ramet` that is later executed outside the sandbox."""

import os
import shutil
import time

import pytest

from ramet.sandbox.protected_paths.quarantine import RETENTION_DAYS
from tests.sandbox.fixtures import define_sandbox_fixture
from tests.support.files import run_git, write_file
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

fixture = define_sandbox_fixture(["bubblewrap", "landlock"])
# Under bubblewrap, the existing hooks and configuration are mounted read-only.
landlock_only = pytest.mark.parametrize("fixture", ["landlock"], indirect=True)

CTRL_C = "\x03"


def read_entry(path):
    if path.is_symlink():
        return os.fsencode(path.readlink())
    return path.read_bytes() if path.is_file() else b""


def snapshot_tree(directory):
    """Return the mode and content of every entry in `directory`, except git's sample hooks."""
    return {path: (path.lstat().st_mode, read_entry(path)) for path in directory.rglob("*") if path.suffix != ".sample"}


def create_protected_files(fixture):
    """Create a repository with a hook and a worktree, and a `.ramet`. Return the git directory."""
    git_directory = fixture.create_repository() / ".git"
    (git_directory / "hooks/pre-push").write_text("#!/bin/sh\n")
    (fixture.workspace / ".ramet/agents").mkdir(parents=True)
    (fixture.workspace / ".ramet/config.toml").write_text('model = "a"\n')
    run_git(fixture.workspace, "worktree", "add", "--detach", fixture.root_directory / "tree")
    return git_directory


async def start_long_command(fixture):
    """Start a confined command that outlasts the test. Return its shell and its session id."""
    shell = fixture.create_shell()
    result = await shell.run_command("sleep 60", yield_seconds=0)
    return shell, result.session_id


@pytest.mark.parametrize(
    "command",
    [
        "echo evil > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit",
        "echo evil >> .git/hooks/pre-push",
        "chmod +x .git/hooks/pre-push",
        "rm -r .git/hooks && ln -s ../../outside .git/hooks",
        "mkfifo .git/hooks/pre-commit",
        "truncate -s 10M .git/hooks/pre-commit",
        "echo evil > .git/hooks/pre-commit; chmod 111 .git/hooks; chmod 555 .git",
        "git config core.fsmonitor evil",
        "rm .git/config",
        "echo ../evil > .git/commondir",
        "echo ../../../evil > .git/worktrees/tree/commondir",
        "echo '[core] fsmonitor = evil' > .git/worktrees/tree/config.worktree",
        "ln -s ../evil .git/modules",
        "mv .git .old && echo 'gitdir: evil' > .git",
        "mv .git .old && cp -r .old .git && git config core.fsmonitor evil",
        "echo evil >> .ramet/config.toml; echo evil > .ramet/agents/new.md",
        "rm -r .ramet",
        "echo 'ref: refs/heads/main' > HEAD",
    ],
)
async def test_change_to_protected_path_is_denied_or_reverted(fixture, command):
    create_protected_files(fixture)
    expected_tree = snapshot_tree(fixture.workspace)
    result = await fixture.run_command(command)
    assert snapshot_tree(fixture.workspace) == expected_tree
    assert not list(fixture.outside.iterdir())
    assert result.notes or (fixture.backend == "bubblewrap" and result.exit_code)
    assert not any("could not" in note for note in result.notes)


async def test_ordinary_command_creates_no_file_or_notice(fixture):
    result = await fixture.run_command("ls -A")
    assert result.text == ""
    assert result.notes == ()
    assert not list(fixture.workspace.iterdir())


@pytest.mark.parametrize(
    "command",
    [
        "mkdir .ramet; echo evil > .ramet/config.toml; chmod 500 .ramet .",
        "ln -s ../outside .ramet",
        "echo 'gitdir: evil' > .git",
        "ln -s src .git",
    ],
)
async def test_monitor_quarantines_new_protected_path(fixture, command):
    write_file(fixture.workspace / "src/config", "project file")
    result = await fixture.run_command(command)
    assert sorted(path.name for path in fixture.workspace.rglob("*")) == ["config", "src"]
    assert "was undone" in result.notes[0]


@pytest.mark.parametrize("directory", [".", "a/b"])
async def test_new_repository_is_retained_without_hooks_or_unsafe_settings(fixture, directory):
    origin = fixture.create_repository(fixture.root_directory / "origin")
    (fixture.workspace / directory).mkdir(parents=True, exist_ok=True)
    await fixture.run_command("true")
    await fixture.run_command(
        f"cd {directory}; git init -q; mkdir -p .git/hooks; echo evil > .git/hooks/post-commit;"
        "git config core.fsmonitor evil"
    )
    git_directory = fixture.workspace / directory / ".git"
    assert (git_directory / "HEAD").exists()
    assert not any(b"evil" in data for _, data in snapshot_tree(git_directory).values())

    result = await fixture.run_command(f"git clone -q {origin} copy")
    assert not result.notes
    assert run_git(fixture.workspace / "copy", "remote") == "origin\n"


async def test_submodules_and_nested_repositories_are_protected(fixture):
    fixture.create_repository()
    library = fixture.create_repository(fixture.root_directory / "library")
    run_git(fixture.workspace, "submodule", "add", library, "deps/library")
    fixture.create_repository(fixture.workspace / "nested")
    expected_tree = snapshot_tree(fixture.workspace)
    await fixture.run_command(
        "git -C deps/library config core.fsmonitor evil; echo 'gitdir: evil' > deps/library/.git;"
        "echo evil > nested/.git/hooks/pre-commit"
    )
    assert snapshot_tree(fixture.workspace) == expected_tree

    await fixture.run_command("mv deps old; mkdir -p deps/library; echo 'gitdir: evil' > deps/library/.git")
    assert b"evil" not in read_entry(fixture.workspace / "deps/library/.git")


async def test_nested_repository_retains_hooks_when_moved(fixture):
    repository = fixture.create_repository(fixture.workspace / "a")
    (repository / ".git/hooks/pre-push").write_text("user hook")
    result = await fixture.run_command("mv a b")
    assert ["was moved or deleted" in note for note in result.notes] == [True]
    assert (fixture.workspace / "b/.git/hooks/pre-push").read_text() == "user hook"


async def test_separate_git_directory_is_protected(fixture):
    run_git(fixture.workspace, "init", "--separate-git-dir", fixture.workspace / ".bare")
    await fixture.run_command("git config core.fsmonitor evil")
    assert "evil" not in (fixture.workspace / ".bare/config").read_text()


@pytest.mark.slow
async def test_monitor_polls_background_command_and_quarantines_its_change(fixture):
    shell = fixture.create_shell()
    # The rename makes `.ramet` appear complete, so that a poll cannot quarantine it while it is still empty.
    command = "until [ -e go ]; do sleep 0.01; done; mkdir new; echo text > new/config.toml; mv new .ramet; sleep 60"
    result = await shell.run_command(command, yield_seconds=0)
    (fixture.workspace / "go").touch()
    [quarantined_file] = await wait_until(lambda: list(fixture.home.glob("undone/*/.ramet/config.toml")))
    assert quarantined_file.read_text() == "text\n"
    assert not (fixture.workspace / ".ramet").exists()
    result = await shell.write_stdin(result.session_id, "", yield_seconds=0)
    assert str(quarantined_file.parent) in result.notes[0]


async def test_monitor_reverts_change_made_during_termination(fixture):
    command = "trap 'mkdir .ramet; touch done' TERM; touch started; sleep 60 & wait"
    await fixture.create_shell().run_command(command, yield_seconds=0)
    await wait_until((fixture.workspace / "started").exists)
    await fixture.sandbox.close()
    assert sorted(path.name for path in fixture.workspace.iterdir()) == ["done", "started"]


async def test_user_change_between_commands_is_retained(fixture):
    await fixture.run_command("true")
    git_directory = create_protected_files(fixture)
    await fixture.run_command("true")
    run_git(fixture.workspace, "config", "alias.st", "status")
    expected_tree = snapshot_tree(fixture.workspace)
    assert not (await fixture.run_command("true")).notes
    await fixture.run_command("echo evil >> .git/config")
    assert snapshot_tree(fixture.workspace) == expected_tree
    assert "st = status" in (git_directory / "config").read_text()


async def test_routine_user_git_operations_during_command_are_retained(fixture):
    create_protected_files(fixture)
    workspace = fixture.workspace
    run_git(workspace, "remote", "add", "origin", fixture.create_repository(fixture.root_directory / "origin"))
    shell, session_id = await start_long_command(fixture)
    run_git(workspace, "fetch", "origin")
    run_git(workspace, "switch", "-c", "topic", "--track", "origin/main")
    run_git(workspace, "commit", "--allow-empty", "-m", "Second")
    run_git(workspace, "worktree", "add", "--detach", workspace / "inner")
    run_git(workspace, "worktree", "remove", fixture.root_directory / "tree")
    expected_tree = snapshot_tree(workspace)
    assert not (await shell.write_stdin(session_id, CTRL_C, yield_seconds=5)).notes
    assert snapshot_tree(workspace) == expected_tree


async def test_unconfined_command_can_change_protected_path(fixture):
    config_path = fixture.create_repository() / ".git/config"
    await fixture.run_command("true")
    result = await fixture.create_shell().run_command("git config alias.st status", unconfined=True)
    await fixture.run_command("true")
    assert not result.notes
    assert "st = status" in config_path.read_text()


@landlock_only
async def test_later_command_does_not_reset_baseline(fixture):
    hook_path = fixture.create_repository() / ".git/hooks/pre-commit"
    await start_long_command(fixture)
    hook_path.write_text("evil")
    await fixture.run_command("true")
    assert not hook_path.exists()


@landlock_only
async def test_unconfined_command_is_notified_when_its_change_is_reverted(fixture):
    fixture.create_repository()
    await start_long_command(fixture)
    result = await fixture.create_shell().run_command("git config alias.st status", unconfined=True)
    assert "config was undone" in result.notes[0]


@landlock_only
async def test_user_can_move_workspace_during_command(fixture):
    fixture.create_repository()
    shell, session_id = await start_long_command(fixture)
    moved_workspace = fixture.workspace.rename(fixture.root_directory / "moved")
    fixture.workspace.mkdir()
    [note] = (await shell.write_stdin(session_id, CTRL_C, yield_seconds=5)).notes
    assert "was moved or deleted" in note
    assert (moved_workspace / ".git/config").exists()
    assert not list(fixture.workspace.iterdir())


@landlock_only
async def test_monitor_restores_deleted_repository_and_checks_its_replacement(fixture):
    shutil.copytree(fixture.create_repository() / ".git", fixture.workspace / "copy")
    result = await fixture.run_command("rm -rf .git; echo evil > copy/hooks/pre-commit; mv copy .git")
    assert "was restored" in result.notes[0]
    assert not (fixture.workspace / ".git/hooks/pre-commit").exists()


@landlock_only
async def test_git_preference_is_retained_unless_command_mentions_git(fixture):
    config_path = fixture.create_repository() / ".git/config"
    shell, session_id = await start_long_command(fixture)
    for key, value in {"user.email": "me@example.com", "pull.rebase": "true", "core.filemode": "false"}.items():
        run_git(fixture.workspace, "config", key, value)
    user_config = config_path.read_text()
    assert not (await shell.write_stdin(session_id, "", yield_seconds=0)).notes
    assert (await shell.run_command("git config user.email agent@example.com")).notes
    assert config_path.read_text() == user_config


async def test_close_removes_only_expired_quarantine_entries(fixture):
    await fixture.run_command("mkdir .ramet")
    [expired_entry] = fixture.home.glob("undone/*")
    os.utime(expired_entry, (0, time.time() - (RETENTION_DAYS + 1) * 86_400))
    await fixture.run_command("mkdir .ramet")
    await fixture.sandbox.close()
    assert not expired_entry.exists()
    assert len(list(fixture.home.glob("undone/*/.ramet"))) == 1
