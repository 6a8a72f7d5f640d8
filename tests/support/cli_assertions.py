"""Runs one `ramet` command in a harness and checks how it exits."""

import asyncio
import json
import os
import pty
import subprocess
import termios
from contextlib import suppress

from tests.support.cli_runner import RAMET_COMMAND

CONTROL_SEQUENCES = "\x1b]0;title\x07\x1b[2J\x9b31m\rover\u202e"


def has_no_control_characters(text):
    return not set(text) & set("\x1b\x07\x9b\r\u202e")


async def assert_command_succeeds(harness, *arguments, stdin=""):
    """Return the command's stdout."""
    result = await harness.cli.run(*arguments, stdin=stdin)
    assert result.exit_code == 0, result.stderr
    return result.stdout


async def assert_command_fails(harness, *arguments, exit_code, expected_message, stdin=""):
    """Assert that the command prints one line on stderr and nothing on stdout. Return that line."""
    result = await harness.cli.run(*arguments, stdin=stdin)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (exit_code, "", 1), result.stderr
    assert result.stderr.startswith("ramet: ") and expected_message in result.stderr
    return result.stderr


async def run_json_command(harness, *arguments):
    return json.loads(await assert_command_succeeds(harness, *arguments, "--json"))


async def load_agent_statuses(harness):
    tree = await run_json_command(harness, "tree", "--last")
    return {agent["path"]: agent["status"] for agent in tree["agents"]}


async def run_in_terminal(harness, *arguments, typed="", columns=80):
    """Run the command on a pseudo-terminal. Return its exit code and everything that it wrote there."""

    def run_process():
        master_fd, slave_fd = pty.openpty()
        termios.tcsetwinsize(slave_fd, (24, columns))
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], slave_fd)
        command = [*RAMET_COMMAND, *arguments]
        with subprocess.Popen(command, cwd=harness.workspace, env=harness.cli.environ, **streams) as process:
            os.close(slave_fd)
            os.write(master_fd, typed.encode())
            output = b""
            with suppress(OSError):  # Linux reports a closed terminal as EIO.
                while chunk := os.read(master_fd, 65536):
                    output += chunk
        os.close(master_fd)
        return process.returncode, output.decode().replace("\r\n", "\n")

    return await asyncio.to_thread(run_process)
