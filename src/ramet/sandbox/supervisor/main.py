"""The supervisor's entry point."""

import os
import signal
import socket

from ramet.sandbox.supervisor.descendants import kill_descendants
from ramet.sandbox.supervisor.fork_server import run_fork_server
from ramet.sandbox.supervisor.linux import (
    IS_LINUX,
    confine_process,
    enable_orphan_adoption,
    raise_oom_score,
    set_process_name,
)
from ramet.sandbox.supervisor.subreaper import CATCHABLE_SIGNALS

PROCESS_NAME = b"ramet-supervisor"


def main(ruleset_fd: str = "", seccomp_filter_hex: str = "") -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, CATCHABLE_SIGNALS - {signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, lambda *_: None)
    if IS_LINUX:
        set_process_name(PROCESS_NAME)
        raise_oom_score()
    enable_orphan_adoption()
    server_pid = os.fork()
    if server_pid:
        os.waitpid(server_pid, os.WUNTRACED)
        kill_descendants(grace_seconds=0)
    else:
        if seccomp_filter_hex:
            confine_process(int(ruleset_fd), bytes.fromhex(seccomp_filter_hex))
        run_fork_server(socket.socket(fileno=1))
    os._exit(0)
