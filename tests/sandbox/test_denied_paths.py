"""Credential files and denied paths, under every backend. All secrets are fake."""

import json

import pytest
from msgspec.structs import replace

from ramet import Refused
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.config import load_config
from ramet.settings.permissions import Permissions
from tests.sandbox.fixtures import define_sandbox_fixture
from tests.support.files import commit_files, write_file

pytestmark = pytest.mark.slow

fixture = define_sandbox_fixture()


def write_files(directory, texts):
    for name, text in texts.items():
        write_file(directory / name, text)


@pytest.fixture
async def create_sandbox(fixture):
    sandboxes = []

    def create(**settings):
        config = load_config(fixture.workspace, settings, fixture.environ | {"RAMET_HOME": str(fixture.home)})
        sandbox_config = SandboxConfig.from_config(config, fixture.home / "team" / "shared")
        sandboxes.append(Sandbox(replace(sandbox_config, backend=fixture.backend)))
        return sandboxes[-1]

    yield create
    for sandbox in sandboxes:
        await sandbox.close()


@pytest.mark.parametrize("mode", ["read-only", "workspace-write"])
async def test_credential_files_are_unreadable(fixture, mode):
    write_files(fixture.outside, {".ssh/id": "FAKE", ".netrc": "FAKE", ".codex/auth.json": "FAKE", "notes": "public"})
    (fixture.workspace / "link").symlink_to(fixture.outside / ".netrc")
    result = await fixture.run_command("cat ~/.ssh/id ~/.netrc ~/.codex/auth.json link ~/notes", mode=mode)
    assert "FAKE" not in result.text
    assert "public" in result.text


async def test_credential_file_is_unreadable_after_it_is_created_or_replaced(fixture):
    shell = fixture.create_shell()
    await shell.run_command("true")
    for _ in range(2):
        write_files(fixture.outside, {"new": "FAKE"})
        (fixture.outside / "new").replace(fixture.outside / ".netrc")
        assert "Permission denied" in (await shell.run_command("cat ~/.netrc")).text


async def test_allow_read_lifts_only_the_listed_default(fixture, create_sandbox):
    write_files(fixture.outside, {".ssh/id": "FAKE", ".ssh/known_hosts": "host", ".npmrc": "registry=mirror\n"})
    sandbox = create_sandbox(allow_read=["~/.ssh/known_hosts"])
    result = await fixture.run_command("cat ~/.ssh/* ~/.npmrc 2>/dev/null", sandbox=sandbox)
    assert result.text == "hostregistry=mirror\n"


async def test_deny_read_hides_project_files_and_keeps_the_project_writable(fixture, create_sandbox):
    write_files(fixture.workspace, {"private/a": "FAKE", "src/b.pem": "FAKE", "src/main.py": "code "})
    sandbox = create_sandbox(deny_read=["private", "**/*.pem"])
    await fixture.run_command("echo new > created", sandbox=sandbox)
    result = await fixture.run_command("cat private/* src/* created 2>/dev/null", sandbox=sandbox)
    assert result.text == "code new\n"


async def test_denied_paths_cannot_be_moved_linked_or_changed(fixture, create_sandbox):
    denied_files = {"key": "FAKE", "config/key": "FAKE", "private/key": "FAKE", "docs/locked": "readable"}
    settings = json.dumps({"permissions": {"deny": ["Edit(/docs/locked)"]}})
    write_files(fixture.workspace, denied_files | {".claude/settings.json": settings, "config/public": "text"})
    sandbox = create_sandbox(deny_read=["key", "config/key", "private"])
    refused_commands = [
        *(f"{program} {name} new/key" for program in ("mv", "ln") for name in ("key", "private/key")),
        *(f"mv {name} renamed" for name in ("key", "config", "private", "docs")),
        *(f"{action} {name}" for action in ("echo x >", "rm -f", "chmod 777") for name in ("key", "docs/locked")),
        "ln -s key symlink && ln -L symlink new/key",
        "mv config/public key",
    ]
    script = "".join(f"({command}) 2>/dev/null && echo '{command}'\n" for command in refused_commands)
    result = await fixture.run_command(f"mkdir new\n{script}mv config/public config/moved", sandbox=sandbox)
    assert (result.text, result.exit_code, result.notes) == ("", 0, ())
    assert {name: (fixture.workspace / name).read_text() for name in denied_files} == denied_files
    assert not list((fixture.workspace / "new").iterdir())


async def test_denied_file_stays_unreadable_after_an_untraced_rename(fixture, create_sandbox):
    write_files(fixture.workspace, {"private.txt": "FAKE"})
    sandbox = create_sandbox(deny_read=["private.txt"], change_detection="scan")
    await fixture.run_command("ln private.txt link.txt; mv private.txt backup.txt", sandbox=sandbox)
    assert "FAKE" not in (await fixture.run_command("cat *.txt", sandbox=sandbox)).text


async def test_denied_directory_is_not_committed_as_deleted(fixture, create_sandbox):
    commit_files(fixture.workspace, {"private/a": "FAKE", "public": "text"})
    command = "git add -u; git diff --cached --name-status"
    assert "D\t" not in (await fixture.run_command(command, sandbox=create_sandbox(deny_read=["private"]))).text


async def test_claude_code_read_denial_applies_in_a_worktree_and_to_patches(fixture, create_sandbox):
    settings = json.dumps({"permissions": {"deny": ["Read(./notes.txt)", "Edit(/locked.txt)"]}})
    write_files(fixture.workspace, {".claude/settings.json": settings})
    checkout = fixture.home / "team" / "worktrees" / "child"
    write_files(checkout, {"notes.txt": "FAKE", "locked.txt": "readable"})
    sandbox = create_sandbox()
    result = await fixture.run_command("cat notes.txt locked.txt 2>/dev/null", checkout, sandbox)
    assert result.text == "readable"
    for name in ("notes.txt", "locked.txt"):
        with pytest.raises(Refused, match=r"settings\.json denies it"):
            sandbox.build_policy(checkout, Permissions()).check_write(checkout / name)
