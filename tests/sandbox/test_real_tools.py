"""Temporary files, package caches, process pools, terminals and devices, and the hints for what is denied."""

import json
import os
import shutil
from pathlib import Path

import pytest

from ramet.settings.permissions import Permissions
from tests.sandbox.fixtures import build_python_command, define_sandbox_fixture
from tests.support.files import write_file

fixture = define_sandbox_fixture(["bubblewrap", "landlock"])
pytestmark = pytest.mark.slow

GET_KERNEL_ABI = "ramet.sandbox.backends.landlock.get_kernel_abi"
POOL_PROGRAM = "import multiprocessing as m; print(sum(m.get_context({!r}).Pool(2).map(abs, [-20, -22])))"


async def test_tmp_is_shared_with_user_and_patches(fixture):
    path = Path(f"/tmp/ramet-test-{os.urandom(4).hex()}")
    policy = fixture.sandbox.build_policy(fixture.workspace, Permissions())
    assert policy.check_write(path) == path
    try:
        result = await fixture.run_command(f"echo first > {path}")
        await fixture.run_command(f"echo second > {path}", mode="read-only")
        if fixture.backend == "landlock" and policy.read_only_paths:  # ramet itself is installed in /tmp.
            assert "Use $TMPDIR" in result.notes[0]
        else:
            assert path.read_text() == "first\n"
    finally:
        path.unlink(missing_ok=True)


@pytest.mark.parametrize("start_method", ["fork", "forkserver"])
@pytest.mark.parametrize("abi", [3, 4, 6, None])
async def test_process_pool_works_or_is_explained(fixture, start_method, abi, monkeypatch):
    from ramet.sandbox.backends.landlock import get_kernel_abi

    abi = min(abi or get_kernel_abi(), get_kernel_abi())
    monkeypatch.setattr(GET_KERNEL_ABI, lambda: abi)
    sandbox = fixture.create_sandbox(home=fixture.root_directory / ("long" * 20))
    result = await fixture.run_command(build_python_command(POOL_PROGRAM.format(start_method)), sandbox=sandbox)
    if start_method == "fork" or abi >= 9:
        assert result.text == "42\n"
    else:
        assert "not with forkserver" in result.notes[-1]


async def test_new_terminal_works_or_is_explained(fixture):
    command = build_python_command("import pty; pty.openpty()")
    result = await fixture.run_command(command)
    if fixture.backend == "landlock":
        assert "add /dev/pts to writable_roots" in result.notes[0]
    else:
        assert result.exit_code == 0
    assert (await fixture.run_command(command, writable_roots=("/dev/pts",))).exit_code == 0


async def test_loopback_server_works_or_is_explained(fixture):
    result = await fixture.run_command(build_python_command("import socket; socket.create_server(('127.0.0.1', 0))"))
    if fixture.backend == "landlock":
        assert "even on localhost" in result.notes[0]
    else:
        assert result.exit_code == 0


async def test_listed_device_is_usable(fixture):
    assert (await fixture.run_command("exec 3<>/dev/zero", writable_roots=("/dev/zero",))).exit_code == 0


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
async def test_command_is_killed_first_when_memory_is_exhausted(fixture, mode):
    assert (await fixture.run_command("cat /proc/self/oom_score_adj", mode=mode)).text == "1000\n"


@pytest.mark.parametrize(
    ("command", "permissions", "expected_text"),
    [
        ("touch $HOME/x", {}, "writable_roots"),
        ("touch $HOME/x 2>&1 | tail -1", {}, "writable_roots"),
        ("touch $PWD/x", {"mode": "read-only"}, "you are read-only"),
        ("echo 'curl: (6) Could not resolve host: a.test'; false", {}, "allowed_domains"),
    ],
)
async def test_blocked_command_gets_hint(fixture, command, permissions, expected_text):
    [note] = (await fixture.run_command(command, **permissions)).notes
    assert expected_text in note


@pytest.mark.parametrize("command", ["echo '/a: Read-only file system'", "cat missing"])
async def test_other_command_gets_no_hint(fixture, command):
    assert not (await fixture.run_command(command)).notes


async def test_seeded_cache_cannot_change_user_cache(fixture):
    user_file = fixture.outside / ".cargo/registry/cache/index/a-1.0.0.crate"
    write_file(user_file, "original")
    write_file(fixture.outside / ".cargo/credentials.toml", "token")
    (fixture.workspace / "Cargo.toml").touch()
    command = "cd $CARGO_HOME; ls; cd registry/cache/index; cat a-*; exec 2>/dev/null; echo x > a-1.0.0.crate; touch b"
    result = await fixture.run_command(command)
    assert (result.text, result.exit_code) == ("registry\noriginal", 0)
    assert [path.read_text() for path in user_file.parent.iterdir()] == ["original"]
    assert not (await fixture.run_command("printf %s $CARGO_HOME", mode="danger-full-access")).text


@pytest.mark.skipif(not shutil.which("npm"), reason="requires npm")
async def test_npm_writes_to_project_cache(fixture):
    write_file(fixture.workspace / "package.json", json.dumps({"name": "sample", "version": "1.0.0"}))
    result = await fixture.run_command("npm pack --offline --no-update-notifier")
    assert result.exit_code == 0, result.text
    assert not list(fixture.outside.iterdir())
