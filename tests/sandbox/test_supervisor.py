"""The macOS-only parts of the supervisor. The tests of commands cover the rest."""

import subprocess
import sys

import pytest

from ramet.sandbox.supervisor.process_table import parse_ps_output


def test_parse_ps_output_assigns_orphan_to_subreaper_in_its_environment():
    output = (
        "  7 1 7 server RAMET_SUBREAPER=5 A=b\n 8 7 7 child RAMET_SUBREAPER=5\n9 1 9 other\n10 5 5 /bin/ps -axEww -o\n"
    )
    assert parse_ps_output(output) == [(7, 5, 7), (8, 7, 7), (9, 1, 9)]


MACOS_SIMULATION_PROGRAM = """
import os, signal, socket, subprocess, sys
from ramet.sandbox.supervisor import descendants, subreaper

def list_processes():
    print("ps")
    subprocess.run("true")
    return [(0, os.getpid(), 0)] if next(has_orphan) else []

has_orphan = iter([True, False])
descendants.IS_LINUX = subreaper.IS_LINUX = False
descendants.read_ps_process_table = list_processes
signal.signal(signal.SIGCHLD, lambda *_: None)
channel, peer = socket.socketpair()
poller = subreaper.EventPoller(channel)
subreaper.supervise_command(os.posix_spawn("/bin/sh", ["sh", "-c", ":"], {}), 1, poller)
"""


@pytest.mark.slow
def test_supervisor_lists_processes_on_macos_only_after_command_exits():
    output = subprocess.check_output([sys.executable, "-u", "-c", MACOS_SIMULATION_PROGRAM], text=True, timeout=30)
    assert output.splitlines() == ["ps", "exited 0", "ps", "ended"]
