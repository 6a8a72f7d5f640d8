"""The real `ramet` command: start-up, terminal input, signals and job control."""

import asyncio
import os
import pty
import shlex
import signal
import subprocess
import sys

import psutil
import pytest

from ramet import TeamView
from ramet.events.types import RunEnded
from tests.support.cli_runner import RAMET_COMMAND
from tests.support.model_server import ScriptHandler
from tests.support.process_probe import is_alive
from tests.support.script_steps import exec_command, make_reply_script
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

EXEC_WITH_CONTROLLING_TERMINAL = (
    "import fcntl, os, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY, 0); os.execvp(sys.argv[1], sys.argv[1:])"
)
"""Runs a command with its stdin as its controlling terminal, which job control requires."""

WELCOME_TEXT = "What shall we work on?"
KEY_F1 = b"\x1bOP"
KEY_ESCAPE = b"\x1b"
KEY_SHIFT_TAB = b"\x1b[Z"
KEY_CTRL_D = b"\x04"
KEY_CTRL_Z = b"\x1a"


class PseudoTerminal:
    """Runs commands on a pseudo-terminal, in the harness's workspace."""

    def __init__(self, cli):
        self._cli = cli
        self._master_fd, self._slave_fd = pty.openpty()
        self._output = asyncio.StreamReader(limit=1 << 24)
        self._processes = []
        asyncio.get_running_loop().add_reader(self._master_fd, self._read_output)

    async def start_process(self, *arguments, command=RAMET_COMMAND):
        self._cli.write_config()
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], self._slave_fd)
        process = await asyncio.create_subprocess_exec(
            *command, *arguments, cwd=self._cli.workspace, env=self._cli.environ, start_new_session=True, **streams
        )
        self._processes.append(process)
        return process

    def send_keys(self, data):
        os.write(self._master_fd, data)

    async def wait_for_output(self, text):
        """Consume the output up to the next occurrence of `text`."""
        await asyncio.wait_for(self._output.readuntil(text.encode()), 60)

    async def close(self):
        for process in self._processes:
            if process.returncode is None:
                process.kill()
                await process.wait()
        asyncio.get_running_loop().remove_reader(self._master_fd)
        os.close(self._master_fd)
        os.close(self._slave_fd)

    def _read_output(self):
        self._output.feed_data(os.read(self._master_fd, 65536))


@pytest.fixture
async def terminal(harness):
    pseudo_terminal = PseudoTerminal(harness.cli)
    yield pseudo_terminal
    await pseudo_terminal.close()


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ((), "needs a terminal"),
        (("-m", "openai:x", "Fix it."), "needs a terminal"),
        (("Fix the tests.",), "needs a terminal"),
        (("teems",), "Did you mean `ramet teams`?"),
        (("-C", ".", "teams"), "a command before any option"),
    ],
)
def test_usage_error_is_one_line(environ, project, arguments, expected_message):
    result = subprocess.run(
        [*RAMET_COMMAND, *arguments], cwd=project, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert expected_message in result.stderr
    assert result.stderr.count("\n") == 1


@pytest.mark.parametrize(
    "statement", ["import ramet.cli.app as app; app.run_command_line(['--help'])", "import ramet.tui.main"]
)
def test_textual_is_not_imported_before_the_app(statement):
    script = f"import sys; {statement}; assert 'textual' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


async def test_ui_handles_prompt_external_message_keys_and_sigterm(harness, terminal):
    harness.server.handler = ScriptHandler({"/root": make_reply_script("Pong.")})
    process = await terminal.start_process("Say pong.")
    await terminal.wait_for_output("Pong.")
    assert (await harness.cli.run("send", "--last", "/root", "From outside.")).exit_code == 0
    await terminal.wait_for_output("From outside.")
    for keys, expected_output in [
        (b"/model other\r", "The root's model is openai:other."),
        (KEY_F1, "esc closes"),
        (KEY_ESCAPE, "Pong."),
        (b"caf\xe9 in Latin-1", "caf\ufffd in Latin-1"),
    ]:
        terminal.send_keys(keys)
        await terminal.wait_for_output(expected_output)
    process.terminate()
    await terminal.wait_for_output("is saved. Reopen it with `ramet attach")
    assert await process.wait() == 128 + signal.SIGTERM


async def test_team_and_its_commands_stop_when_ui_is_killed(harness, terminal, require_sandbox):
    sleep_call = exec_command("touch started; exec sleep 600", yield_time_ms=30_000)
    harness.server.handler = ScriptHandler({"/root": make_reply_script(sleep_call)})
    process = await terminal.start_process("Sleep now.")
    await wait_until((harness.workspace / "started").exists)
    descendants = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    await wait_until(lambda: not any(map(is_alive, descendants)))
    assert harness.load_events(RunEnded)[-1].suspended


async def test_team_resumes_in_toggled_mode_when_its_process_is_killed(harness, terminal):
    first_request_received = asyncio.Event()

    async def handle_request(request):
        if not first_request_received.is_set():
            first_request_received.set()
            await asyncio.Event().wait()
        return "Pong."

    harness.server.handler = handle_request
    process = await terminal.start_process("--proactive", "Say pong.")
    await first_request_received.wait()
    terminal.send_keys(KEY_SHIFT_TAB)
    await terminal.wait_for_output("Explicit: agents delegate")
    psutil.Process(process.pid).children()[0].kill()
    await terminal.wait_for_output("Enter resumes it here.")
    terminal.send_keys(b"\r")
    await terminal.wait_for_output("Pong.")
    with harness.open_stored_team() as stored_team:
        assert not TeamView(stored_team.events()).proactive


async def test_sigint_ends_ui_when_team_is_slow_to_stop(terminal):
    process = await terminal.start_process()
    await terminal.wait_for_output(WELCOME_TEXT)
    (team_process,) = psutil.Process(process.pid).children()
    team_process.suspend()
    try:
        terminal.send_keys(KEY_CTRL_D)
        await terminal.wait_for_output("Waiting for the team to stop.")
        process.send_signal(signal.SIGINT)
        assert await process.wait() == -signal.SIGINT
    finally:
        team_process.resume()
    await wait_until(lambda: not is_alive(team_process))


async def test_ctrl_z_suspends_ui_and_fg_redraws_screen(terminal):
    shell_script = f"set -m; {shlex.join(RAMET_COMMAND)}; echo stopped=$?; read; fg; echo ended=$?"
    command = (sys.executable, "-c", EXEC_WITH_CONTROLLING_TERMINAL)
    await terminal.start_process("bash", "-c", shell_script, command=command)
    await terminal.wait_for_output(WELCOME_TEXT)
    for keys, expected_output in [
        (KEY_CTRL_Z, f"stopped={128 + signal.SIGTSTP}"),
        (b"\n", WELCOME_TEXT),
        (KEY_CTRL_D, "ended=0"),
    ]:
        terminal.send_keys(keys)
        await terminal.wait_for_output(expected_output)
