"""What commands can and cannot access, on each backend."""

import asyncio
import socket
import subprocess
import sys
from contextlib import ExitStack

import psutil
import pytest

from ramet.errors import Refused
from ramet.settings.permissions import Permissions
from tests.sandbox.fixtures import (
    BACKENDS,
    FAKE_API_KEY,
    SandboxFixture,
    build_python_command,
    define_sandbox_fixture,
    open_sandbox_fixture,
    read_until,
)
from tests.support.files import run_git

pytestmark = pytest.mark.slow

fixture = define_sandbox_fixture()
requires_linux = pytest.mark.skipif(sys.platform != "linux", reason="requires Linux")

GET_KERNEL_ABI = "ramet.sandbox.backends.landlock.get_kernel_abi"


async def test_command_writes_only_in_directory_and_writable_roots(fixture):
    extra_root = fixture.root_directory / "extra"
    extra_root.mkdir()
    (fixture.outside / "old").write_text("old")
    (fixture.workspace / "link").symlink_to(fixture.outside)
    command = f"mkdir d; touch a {extra_root}/b; ln a d/a; touch ../outside/new link/new; : > link/old; rm link/old"
    await fixture.run_command(command, writable_roots=(str(extra_root), str(fixture.root_directory / "missing")))
    assert (fixture.workspace / "d/a").exists()
    assert (extra_root / "b").exists()
    assert [(path.name, path.read_text()) for path in fixture.outside.iterdir()] == [("old", "old")]


async def test_read_only_command_writes_only_in_separate_temporary_directory(fixture):
    result = await fixture.run_command("echo original > $TMPDIR/note; echo $TMPDIR/note")
    note_path = result.text.strip()
    command = f"exec 2>/dev/null; touch a; rm {note_path}; cat {note_path} > $TMPDIR/x; cat $TMPDIR/x"
    result = await fixture.run_command(command, mode="read-only")
    assert result.text == "original\n"
    assert not list(fixture.workspace.iterdir())


async def test_temporary_directory_is_shared_by_team_and_outlasts_close(fixture):
    await fixture.run_command("echo hi > $TMPDIR/a")
    assert (await fixture.run_command("cat $TMPDIR/a", fixture.outside)).text == "hi\n"
    await fixture.sandbox.close()
    assert (await fixture.run_command("cat $TMPDIR/a", sandbox=fixture.create_sandbox())).text == "hi\n"


@pytest.mark.parametrize("backend", BACKENDS)
async def test_policy_applies_when_directory_is_in_repository_under_tmp(backend):
    async with open_sandbox_fixture(backend, parent_directory="/tmp") as fixture:
        subdirectory = fixture.create_repository() / "inner"
        subdirectory.mkdir()
        (fixture.home / "team.db").write_text("stored")
        command = f"touch b ../c ../.git/hooks/d; git status --short; cat {fixture.home}/team.db"
        result = await fixture.run_command(command, subdirectory)
        assert "?? ./" in result.text
        assert "stored" not in result.text
        assert (subdirectory / "b").exists()
        assert not (fixture.workspace / "c").exists()
        assert not (fixture.workspace / ".git/hooks/d").exists()


@pytest.mark.parametrize("relative_home", ["home", "workspace/.ramet", "workspace/a/state"])
async def test_home_is_inaccessible_except_shared_directory(fixture, relative_home):
    home = fixture.root_directory / relative_home
    home.mkdir(parents=True, exist_ok=True)
    (fixture.workspace / "src").mkdir()
    (home / "team.db").write_text("stored")
    (home / ".gitconfig").write_text("[core]\n")
    symlink = fixture.root_directory / "link"
    symlink.symlink_to(home)
    shell = fixture.create_shell(sandbox=fixture.create_sandbox(home, HOME=str(home)))
    command = f"cat ~/team.db {symlink}/team.db; ln ~/team.db src/copy; touch src/ok ~/new ~/team/shared/new; mv a b"
    assert "stored" not in (await shell.run_command(command)).text
    assert [path.name for path in (fixture.workspace / "src").iterdir()] == ["ok"]
    assert list(home.rglob("new")) == []
    assert (home / "team.db").stat().st_nlink == 1
    (home / "team/shared/answer").write_text("long answer")
    assert (await shell.run_command("cat ~/team/shared/answer")).text == "long answer"


async def test_git_runs_when_user_home_is_ramet_home(fixture):
    fixture.create_repository()
    (fixture.home / ".gitconfig").write_text("[core]\n")
    sandbox = fixture.create_sandbox(HOME=str(fixture.home))
    assert (await fixture.run_command("git ls-files", sandbox=sandbox)).text == "a.txt\n"


async def test_new_sibling_of_home_is_readable(fixture):
    await fixture.run_command("true")
    (fixture.root_directory / "sibling").write_text("content")
    assert (await fixture.run_command("cat ../sibling")).text == "content"


async def test_worktree_in_home_is_writable_and_its_git_file_is_protected(fixture):
    fixture.create_repository()
    for name in ("a", "b"):
        run_git(fixture.workspace, "worktree", "add", "--detach", fixture.home / "trees" / name)
    worktree = fixture.home / "trees/a"
    result = await fixture.run_command("echo two > a.txt; git status --short; git diff", worktree)
    assert " M a.txt" in result.text
    assert "+two" in result.text
    assert not result.notes

    original_git_file = (worktree / ".git").read_text()
    command = "cat ../b/a.txt; echo gitdir: . > .git"
    assert "one" not in (await fixture.run_command(command, worktree)).text.split()
    assert (worktree / ".git").read_text() == original_git_file


async def test_recreated_workspace_is_writable(fixture):
    await fixture.run_command("touch a")
    fixture.workspace.rename(fixture.root_directory / "old")
    fixture.workspace.mkdir()
    assert (await fixture.run_command("touch b; ls")).text == "b\n"
    assert (fixture.workspace / "b").exists()


SOCKET_PROBE_PROGRAM = """
import socket
for name, family, socket_type, address in {targets!r}:
    try:
        client = socket.socket(family, socket_type)
        if socket_type == socket.SOCK_STREAM:
            client.connect(address)
        else:
            client.sendto(b"x", address)
    except OSError:
        continue
    print(name)
try:
    socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)[0].sendto(b"x", {datagram_address!r})
    print("pair")
except OSError:
    pass
socket.socketpair()
"""


def has_received_datagram(listener):
    try:
        return bool(listener.recv(1, socket.MSG_DONTWAIT))
    except BlockingIOError:
        return False


async def find_reachable_listeners(fixture, sandbox=None, **permissions):
    """Open one listener of each kind outside the sandbox, and return the names of those that a command can reach."""
    datagram_address = str(fixture.outside / "d")
    listener_specs = {
        "tcp": (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "udp": (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "file": (socket.AF_UNIX, socket.SOCK_STREAM, str(fixture.outside / "s")),
        "workspace": (socket.AF_UNIX, socket.SOCK_STREAM, str(fixture.workspace / "s")),
        "home": (socket.AF_UNIX, socket.SOCK_STREAM, str(fixture.home / "s")),
        "abstract": (socket.AF_UNIX, socket.SOCK_STREAM, f"\0{fixture.root_directory}"),
        "datagram": (socket.AF_UNIX, socket.SOCK_DGRAM, datagram_address),
    }
    with ExitStack() as stack:
        listeners = {}
        targets = []
        for name, (family, socket_type, address) in listener_specs.items():
            listener = stack.enter_context(socket.socket(family, socket_type))
            listener.bind(address)
            if socket_type == socket.SOCK_STREAM:
                listener.listen()
            listeners[name] = listener
            targets.append((name, int(family), int(socket_type), listener.getsockname()))
        program = SOCKET_PROBE_PROGRAM.format(targets=targets, datagram_address=datagram_address)
        result = await fixture.run_command(build_python_command(program), sandbox=sandbox, **permissions)
        assert result.exit_code == 0, result.text
        # Sending a UDP datagram also succeeds in a private network namespace, so only its arrival counts.
        reachable_names = set(result.text.split()) - {"udp"}
        if has_received_datagram(listeners["udp"]):
            reachable_names.add("udp")
        return reachable_names


@requires_linux
@pytest.mark.parametrize(
    ("permissions", "expected_names"),
    [
        ({}, set()),
        ({"network": True}, {"tcp", "udp"}),
        ({"mode": "danger-full-access"}, {"tcp", "udp", "file", "workspace", "home", "abstract", "datagram", "pair"}),
    ],
)
async def test_permissions_determine_reachable_listeners(fixture, permissions, expected_names):
    assert await find_reachable_listeners(fixture, **permissions) == expected_names


@requires_linux
@pytest.mark.parametrize("abi", [0, 3])
async def test_sockets_are_denied_or_commands_refused_when_kernel_is_old(fixture, abi, monkeypatch):
    monkeypatch.setattr(GET_KERNEL_ABI, lambda: abi)
    if fixture.backend == "landlock" and abi == 0:
        with pytest.raises(Refused, match=r"Linux 6\.2"):
            await fixture.run_command("true", sandbox=fixture.create_sandbox())
    else:
        assert await find_reachable_listeners(fixture, fixture.create_sandbox()) == set()


# Only bubblewrap gives commands a private network namespace.
@pytest.mark.parametrize("fixture", ["bubblewrap"], indirect=True)
async def test_background_server_is_reachable_from_another_shell(fixture):
    server_program = (
        "import socket\n"
        "server = socket.create_server(('127.0.0.1', 0))\n"
        "print(server.getsockname()[1], 'listening', flush=True)\n"
        "server.accept()[0].send(b'hello')"
    )
    shell = fixture.create_shell()
    result = await shell.run_command(build_python_command(server_program) + " &", yield_seconds=None)
    port = (await read_until(shell, result, "listening")).split()[0]
    assert (await fixture.run_command(f"cat < /dev/tcp/127.0.0.1/{port}")).text == "hello"


@pytest.mark.parametrize("mode", ["read-only", "workspace-write", "danger-full-access"])
async def test_command_environment_has_no_secrets(fixture, mode):
    result = await fixture.run_command("env", sandbox=fixture.create_sandbox(GH_TOKEN="hunter2"), mode=mode)
    assert "PATH=" in result.text
    assert FAKE_API_KEY not in result.text
    assert "hunter2" not in result.text


@requires_linux
async def test_command_cannot_read_or_signal_outside_process(fixture):
    from ramet.sandbox.backends.landlock import get_kernel_abi

    with subprocess.Popen(["cat"], env=fixture.environ, stdin=subprocess.PIPE) as outside_process:
        command = f"cat /proc/{outside_process.pid}/environ /proc/self/environ | tr a-z A-Z"  # Avoids the redaction.
        assert FAKE_API_KEY.upper() in (await fixture.run_command(command, mode="danger-full-access")).text
        result = await fixture.run_command(command)
        assert "PATH=" in result.text
        assert FAKE_API_KEY.upper() not in result.text
        if fixture.backend == "bubblewrap" or get_kernel_abi() >= 6:
            assert (await fixture.run_command(f"kill -0 {outside_process.pid}")).exit_code == 1


@requires_linux
async def test_supervisor_processes_are_named_ramet_supervisor(fixture):
    await fixture.create_shell().run_command("exec sleep 60", yield_seconds=0)
    [command_process] = fixture.list_workspace_processes()
    subreaper, fork_server, supervisor = command_process.parents()[:3]
    assert supervisor in psutil.Process().children(recursive=True)
    assert [process.cmdline()[0] for process in (subreaper, fork_server, supervisor)] == ["ramet-supervisor"] * 3


async def test_spawned_process_uses_pipes_and_obeys_policy(fixture):
    forbidden_path = str(fixture.outside / "x")
    program = f"import sys; print(input().upper()); sys.stderr.write('e'); open({forbidden_path!r}, 'w')"
    policy = fixture.sandbox.build_policy(fixture.workspace, Permissions("read-only"))
    launcher = fixture.sandbox.launcher
    async with await launcher.spawn_process([sys.executable, "-c", program], policy, fixture.workspace) as process:
        process.stdin.write(b"hello\n")
        await process.stdin.drain()
        assert await process.stdout.read() == b"HELLO\n"
        assert (await process.stderr.read()).startswith(b"eTraceback")
        assert await process.wait() == 1
    with pytest.raises(Refused, match="No such file"):
        await launcher.spawn_process([str(fixture.root_directory / "missing")], policy, fixture.workspace)


@pytest.mark.parametrize("has_run_command", [False, True])
async def test_closed_sandbox_refuses_commands(fixture, has_run_command):
    sandbox = fixture.create_sandbox()
    if has_run_command:
        await fixture.run_command("true", sandbox=sandbox)
    await sandbox.close()
    with pytest.raises(Refused, match="the team has stopped"):
        await fixture.run_command("touch a", sandbox=sandbox)
    assert not (fixture.workspace / "a").exists()


def create_failing_bwrap(directory):
    """Create `directory` with a `bwrap` that creates the file `ran` beside itself and fails. Return `directory`."""
    directory.mkdir()
    (directory / "bwrap").write_text(f"#!/bin/sh\n: > {directory}/ran\necho 'bwrap: no permission' >&2; exit 1\n")
    (directory / "bwrap").chmod(0o755)
    return directory


@requires_linux
async def test_selection_falls_back_to_landlock_when_bwrap_fails():
    async with open_sandbox_fixture("landlock") as fixture:
        bin_directory = create_failing_bwrap(fixture.root_directory / "bin")
        sandbox = fixture.create_sandbox(backend="auto", PATH=str(bin_directory))
        assert await sandbox.get_backend_name() == "landlock"


@requires_linux
async def test_selection_never_runs_bwrap_from_workspace(fixture):
    bin_directory = create_failing_bwrap(fixture.workspace / "bin")
    sandbox = fixture.create_sandbox(backend="auto", PATH=f"{bin_directory}:{fixture.environ['PATH']}")
    assert (await fixture.run_command("echo hi", sandbox=sandbox)).text == "hi\n"
    assert not (bin_directory / "ran").exists()


@requires_linux
async def test_only_unconfined_commands_run_when_no_backend_works(tmp_path, monkeypatch):
    monkeypatch.setattr(GET_KERNEL_ABI, lambda: 0)
    fixture = SandboxFixture(tmp_path.resolve(), "auto")
    try:
        sandbox = fixture.create_sandbox(PATH=str(create_failing_bwrap(tmp_path / "bin")))
        shell = fixture.create_shell(sandbox=sandbox)
        errors = await asyncio.gather(shell.run_command(": > a"), sandbox.get_backend_name(), return_exceptions=True)
        for error in errors:
            assert "no permission" in str(error)
            assert "Install bubblewrap" in str(error)
        assert not (fixture.workspace / "a").exists()
        assert not shell.running_commands
        assert (await shell.run_command("echo hi", unconfined=True)).text == "hi\n"
    finally:
        await fixture.close()
