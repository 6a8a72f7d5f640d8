"""The shutdown-signal handler. Each test runs in a child process, which signals only itself."""

import signal
import subprocess
import sys
from textwrap import indent

import pytest

from ramet.system.signals import SHUTDOWN_SIGNALS

pytestmark = pytest.mark.slow

PROGRAM_TEMPLATE = """
import asyncio, signal
from ramet.system.signals import add_shutdown_handler, exit_with_signal, restore_default_handlers

def print_signal(signal_number):
    print(signal_number.name, flush=True)

async def deliver_signal(signal_number):
    signal.raise_signal(signal_number)
    await asyncio.sleep(0.01)

async def main():
    signal.signal(signal.SIGHUP, signal.{sighup_action})
    add_shutdown_handler(print_signal)
{body}

asyncio.run(main())
"""


def run_with_handler(*statements, sighup_action="SIG_DFL"):
    """Return the exit code of a process that runs `statements`, and the names of the signals that it handled."""
    program = PROGRAM_TEMPLATE.format(sighup_action=sighup_action, body=indent("\n".join(statements), "    "))
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=30)
    return result.returncode, result.stdout.split()


@pytest.mark.parametrize("first_signal", SHUTDOWN_SIGNALS, ids=lambda signal_number: signal_number.name)
def test_handler_is_called_only_for_first_signal(first_signal):
    statements = [f"await deliver_signal(signal.{number.name})" for number in (first_signal, *SHUTDOWN_SIGNALS)]
    assert run_with_handler(*statements) == (0, [first_signal.name])


def test_ignored_sighup_stays_ignored():
    outcome = run_with_handler(
        "await deliver_signal(signal.SIGHUP)",
        "await deliver_signal(signal.SIGTERM)",
        "restore_default_handlers()",
        "await deliver_signal(signal.SIGHUP)",
        sighup_action="SIG_IGN",
    )
    assert outcome == (0, ["SIGTERM"])


def test_signal_terminates_process_after_restore_default_handlers():
    outcome = run_with_handler("restore_default_handlers()", "await deliver_signal(signal.SIGINT)")
    assert outcome == (-signal.SIGINT, [])


def test_exit_with_signal_bypasses_handler():
    assert run_with_handler("exit_with_signal(signal.SIGTERM)") == (-signal.SIGTERM, [])
