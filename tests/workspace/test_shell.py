"""Running commands: output, sessions, terminals, invalid input and termination."""

import asyncio
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import uvloop

from ramet.errors import Refused
from ramet.system.subprocesses import run_program
from ramet.workspace.shell import MAX_COMMAND_CHARS, MAX_SESSIONS
from tests.sandbox.fixtures import (
    BACKENDS,
    build_python_command,
    define_sandbox_fixture,
    open_sandbox_fixture,
    read_until,
)
from tests.support.process_probe import is_alive
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

fixture = define_sandbox_fixture()

SIGNAL_IGNORING_COMMAND = build_python_command(
    """
import os, signal, time
for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
    signal.signal(number, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    os.fork() and os._exit(0)
    os.closerange(0, 3)
    open("up", "w").close()
time.sleep(60)
"""
)


@pytest.fixture
async def shell():
    """A shell for tests that do not depend on the sandbox backend."""
    async with open_sandbox_fixture("auto") as fixture:
        (fixture.workspace / "inner").mkdir()
        yield fixture.create_shell()


async def test_command_returns_output_and_exit_code(fixture):
    shell = fixture.create_shell()
    result = await shell.run_command("echo out; echo err > /dev/stderr; cat; yes | head -1; exit 3")
    assert (result.text, result.exit_code, result.session_id, result.notes) == ("out\nerr\ny\n", 3, None, ())
    assert (await shell.run_command("kill -9 $$")).exit_code == 137 and not shell.running_commands


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_command_inherits_no_descriptor_or_blocked_signal(fixture):
    result = await fixture.run_command("ls /proc/$$/fd; grep -hE 'Sig(Blk|Ign)' /proc/self/status")
    assert result.text.split()[:4] == ["0", "1", "2", "SigBlk:"]
    assert [int(mask, 16) & 0x7FFFFFFF for mask in result.text.split()[4::2]] == [0, 0]


async def test_workdir_is_resolved_and_validated(shell):
    assert (await shell.run_command("basename $PWD", workdir="inner")).text == "inner\n"
    assert (await shell.run_command("basename $PWD")).text == "workspace\n"
    for workdir in ("missing", "/dev/null", "a\0b", "x" * 5000, "\ud800", "../home"):
        with pytest.raises(Refused):
            await shell.run_command("true", workdir=workdir)


@pytest.mark.slow
async def test_command_text_is_validated_and_may_exceed_argument_limit(shell):
    for command in ("echo a\0b", " ", "#" * (MAX_COMMAND_CHARS + 1)):
        with pytest.raises(Refused):
            await shell.run_command(command)
    assert (await shell.run_command("echo '\ud800 发现'")).text == "\ufffd 发现\n"
    text = 'é$1"' * 100_000
    long_result = await shell.run_command(f"echo $# $0; wc -c <<'END'\n{text}\nEND\nexit 4")
    assert (long_result.text.split(), long_result.exit_code) == (["0", "bash", "500001"], 4)


async def test_binary_output_is_decoded_with_replacement(shell):
    assert (await shell.run_command(r"printf 'a\0\xff\xed\xa0\x80b\xe4'")).text == "a" + "\ufffd" * 5 + "b\ufffd"


async def test_long_output_retains_head_and_tail(shell):
    for line_count in (1000, 500_000):
        text = (await shell.run_command(f"seq {line_count}", max_chars=100, yield_seconds=None)).text
        assert (
            text.startswith("1\n2\n") and text.endswith(f"\n{line_count}\n") and "left out" in text and len(text) < 160
        )


@pytest.mark.slow
async def test_endless_output_does_not_block_other_commands(shell):
    endless_result = await shell.run_command("yes", yield_seconds=0.2)
    assert (await shell.run_command("echo through")).text == "through\n"
    final_result = await shell.write_stdin(endless_result.session_id, "\x03", yield_seconds=5, max_chars=100)
    assert final_result.exit_code == 143 and len(final_result.text) < 160


async def test_slow_command_continues_as_session(shell):
    command = "echo first; until [ -e go ]; do sleep 0.01; done; echo second; exit 2"
    result = await shell.run_command(command, yield_seconds=0)
    assert result.exit_code is None and shell.running_commands == {result.session_id: command}
    await read_until(shell, result, "first")
    with pytest.raises(Refused, match="tty"):
        await shell.write_stdin(result.session_id, "text", yield_seconds=0)
    await shell.run_command("touch go")
    final_result = await shell.write_stdin(result.session_id, "", yield_seconds=20)
    assert (final_result.text, final_result.exit_code, final_result.session_id) == ("second\n", 2, None)
    with pytest.raises(Refused, match="no session"):
        await shell.write_stdin(result.session_id, "", yield_seconds=0)


@pytest.mark.parametrize("tty", [False, True])
@pytest.mark.slow
async def test_background_job_continues_as_session(fixture, tty):
    shell = fixture.create_shell()
    result = await shell.run_command("sleep 60 & echo $! > pid; echo started", tty=tty, yield_seconds=None)
    assert (result.text, result.exit_code) == ("started\n", 0) and "background" in result.notes[0]
    assert list(shell.running_commands) == [result.session_id]
    assert (await shell.run_command("kill $(cat pid)")).exit_code == 0
    await wait_until(lambda: not shell.running_commands)


async def test_exit_before_wait_is_reported_immediately(shell):
    result = await shell.run_command("until [ -e go ]; do sleep 0.01; done; sleep 600 &", yield_seconds=0)
    await shell.run_command("touch go; sleep 0.1")
    async with asyncio.timeout(20):
        assert (await shell.write_stdin(result.session_id, "", yield_seconds=600)).exit_code == 0


async def test_terminal_accepts_input_and_ctrl_c(fixture):
    shell = fixture.create_shell()
    result = await shell.run_command(
        "test -t 0 && read -p 'Name? ' n && echo hi $n > /dev/stderr; sleep 60", tty=True, yield_seconds=0
    )
    await read_until(shell, result, "Name? ")
    typed = await shell.write_stdin(result.session_id, "Ada\n", yield_seconds=0)
    assert await read_until(shell, typed, "hi Ada\n") == "Ada\nhi Ada\n"
    assert (await shell.write_stdin(result.session_id, "\x03", yield_seconds=20)).exit_code == 130


async def test_ctrl_c_in_interactive_shell_ends_only_foreground_command(fixture):
    shell = fixture.create_shell()
    result = await shell.run_command("PS1='ready> ' bash --norc -i", tty=True, yield_seconds=0)
    assert "job control" not in await read_until(shell, result, "ready> ")
    await read_until(
        shell,
        await shell.write_stdin(result.session_id, "sh -c 'echo $((6*7)); exec sleep 60'\n", yield_seconds=0),
        "42",
    )
    await read_until(shell, await shell.write_stdin(result.session_id, "\x03", yield_seconds=0), "ready> ")
    assert (await shell.write_stdin(result.session_id, "exit 5\n", yield_seconds=20)).exit_code == 5


async def test_write_stdin_times_out_when_command_does_not_read(shell):
    result = await shell.run_command("stty raw -echo; echo ready; sleep 60", tty=True, yield_seconds=0)
    await read_until(shell, result, "ready")
    assert "not typed" in (await shell.write_stdin(result.session_id, "x" * 500_000, yield_seconds=0.05)).notes[0]


@pytest.mark.slow
async def test_session_limit_is_enforced(shell):
    await asyncio.gather(*(shell.run_command("exec sleep 60", yield_seconds=0) for _ in range(MAX_SESSIONS)))
    with pytest.raises(Refused, match="limit"):
        await shell.run_command("true")
    shell.kill_commands()
    assert (await shell.run_command("echo again")).text == "again\n"


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
@pytest.mark.parametrize("stop_method", ["kill", "cancel", "close"])
@pytest.mark.slow
async def test_no_process_outlives_its_command(fixture, mode, stop_method):
    shell = fixture.create_shell(mode=mode)
    command_task = asyncio.create_task(shell.run_command(SIGNAL_IGNORING_COMMAND, yield_seconds=None))
    await wait_until((fixture.workspace / "up").exists)
    assert len(fixture.list_workspace_processes()) >= 2
    if stop_method == "close":
        await fixture.sandbox.close()
    elif stop_method == "kill":
        shell.kill_commands()
    else:
        command_task.cancel()
    await asyncio.wait([command_task])
    if stop_method == "cancel":
        await wait_until(lambda: not fixture.list_workspace_processes())
    else:
        assert command_task.result().exit_code == 137
    assert not fixture.list_workspace_processes()


async def test_kill_does_not_affect_other_shells(fixture):
    killed_shell = fixture.create_shell()
    other_shell = fixture.create_shell()
    killed_result = await killed_shell.run_command("sleep 60", yield_seconds=0)
    other_result = await other_shell.run_command("sleep 60", yield_seconds=0)
    killed_shell.kill_commands()
    assert (await killed_shell.write_stdin(killed_result.session_id, "", yield_seconds=20)).exit_code == 143
    assert (await other_shell.write_stdin(other_result.session_id, "", yield_seconds=0)).exit_code is None


@pytest.mark.slow
async def test_kill_takes_effect_at_every_stage_of_startup(fixture):
    shell = fixture.create_shell()
    for iteration_count in range(1, 12):
        command_task = asyncio.create_task(shell.run_command("sleep 60", yield_seconds=None))
        for _ in range(iteration_count):
            await asyncio.sleep(0)
        shell.kill_commands()
        assert (await command_task).exit_code in (137, 143)
        await shell.run_command("true")
    assert not fixture.list_workspace_processes()


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    "signal_command", ["kill -9 $PPID", "kill -STOP $PPID", "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat) $PPID"]
)
@pytest.mark.slow
async def test_command_is_killed_when_it_kills_its_subreaper(fixture, signal_command):
    shell = fixture.create_shell()
    result = await shell.run_command(
        f"{SIGNAL_IGNORING_COMMAND} & until [ -e up ]; do sleep 0.01; done; {signal_command}; wait", yield_seconds=None
    )
    assert result.exit_code == 137 and not fixture.list_workspace_processes()
    assert (await shell.run_command("echo again")).text == "again\n"


RAMET_SCRIPT = """
import asyncio, os, sys
from pathlib import Path
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.permissions import Permissions
from ramet.store import schema
from ramet.workspace.workspace import Workspace

root_directory = Path(sys.argv[1])
backend, mode, command = sys.argv[2:]
home = root_directory / "home"
environ = {"PATH": os.environ["PATH"], "TMPDIR": str(root_directory / "outside")}
sandbox = Sandbox(SandboxConfig(home=home, shared_directory=home / "shared", environ=environ, backend=backend))

async def run_command():
    workspace = Workspace(sandbox, schema.create_memory_database(), root_directory / "team")
    agent_workspace = workspace.get_agent_workspace("/root", root_directory / "workspace", Permissions(mode))
    await agent_workspace.shell.run_command(command, yield_seconds=None)

asyncio.run(run_command())
"""


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
@pytest.mark.slow
async def test_no_process_outlives_killed_ramet_process(fixture, mode):
    with subprocess.Popen(
        [sys.executable, "-c", RAMET_SCRIPT, fixture.root_directory, fixture.backend, mode, SIGNAL_IGNORING_COMMAND]
    ) as ramet_process:
        try:
            await wait_until((fixture.workspace / "up").exists)
            descendants = psutil.Process(ramet_process.pid).children(recursive=True)
        finally:
            ramet_process.kill()
    await wait_until(lambda: not fixture.list_workspace_processes() and not any(map(is_alive, descendants)))


async def test_closed_sandbox_refuses_commands(fixture):
    await fixture.sandbox.close()
    with pytest.raises(Refused, match="stopped"):
        await fixture.run_command("true")


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run])
@pytest.mark.slow
def test_concurrent_commands_leak_no_descriptor_or_process(backend, run_loop):
    async def main():
        await asyncio.to_thread(int)
        await run_program(["true"], Path("/"))  # The loop keeps a descriptor from its first pipe on.
        test_process = psutil.Process()
        before = test_process.num_fds(), test_process.children()
        async with open_sandbox_fixture(backend) as fixture:
            shells = [fixture.create_shell() for _ in range(40)]
            results = await asyncio.gather(
                *(shell.run_command(f"echo {index}", tty=index % 4 == 0) for index, shell in enumerate(shells))
            )
            assert [(result.text, result.exit_code) for result in results] == [(f"{index}\n", 0) for index in range(40)]
        assert (test_process.num_fds(), test_process.children()) == before

    run_loop(main())
