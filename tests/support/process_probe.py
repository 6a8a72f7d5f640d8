"""Detects whether a process is alive, also inside a sandbox and after it has daemonized."""

import os
import sys

import psutil

from tests.support.waiting import wait_until

_PROBE_PROGRAM = """\
import os, signal, time
for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
    signal.signal(signal_number, signal.SIG_IGN)
pipe_fd = os.open("probe.fifo", os.O_WRONLY)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    os.closerange(0, 3)
    os.write(pipe_fd, b".")
time.sleep(150)
"""


def is_alive(process):
    """Return whether a `psutil.Process` exists and is not a zombie."""
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class ProcessLivenessProbe:
    """A named pipe in `directory`. It reaches end-of-file when the last process that `command` started has exited."""

    command = f"{os.path.realpath(sys.executable)} -IS probe.py"
    """Keeps the pipe open in two processes that ignore signals. One of them is a daemon in its own session."""

    def __init__(self, directory):
        (directory / "probe.py").write_text(_PROBE_PROGRAM)
        os.mkfifo(directory / "probe.fifo")
        self._pipe_fd = os.open(directory / "probe.fifo", os.O_RDONLY | os.O_NONBLOCK)
        self._started_count = 0

    def close(self):
        os.close(self._pipe_fd)

    @property
    def is_running(self):
        try:
            while data := os.read(self._pipe_fd, 100):
                self._started_count += len(data)
        except BlockingIOError:
            return True
        return False

    async def wait_until_started(self, command_count=1):
        await wait_until(lambda: self.is_running and self._started_count >= command_count)

    async def wait_until_exited(self):
        try:
            await wait_until(lambda: not self.is_running, timeout=20)
        except TimeoutError:
            raise AssertionError("The command is still running.") from None
