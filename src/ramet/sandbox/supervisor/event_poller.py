"""Waits for a socket and for child processes at the same time."""

import os
import select
import signal
import socket


class EventPoller:
    """Waits until a socket is readable or SIGCHLD arrives."""

    def __init__(self, connection: socket.socket) -> None:
        self._wakeup_read_fd, wakeup_write_fd = os.pipe()
        os.set_blocking(wakeup_write_fd, False)
        signal.set_wakeup_fd(wakeup_write_fd, warn_on_full_buffer=False)
        self._poll = select.poll()
        self._poll.register(self._wakeup_read_fd, select.POLLIN)
        self._poll.register(connection, select.POLLIN)

    def wait_for_event(self, timeout_milliseconds: int | None = None) -> bool:
        """Return whether the socket is readable."""
        ready_fds = {fd for fd, _ in self._poll.poll(timeout_milliseconds)}
        if self._wakeup_read_fd in ready_fds:
            os.read(self._wakeup_read_fd, 4096)
        return bool(ready_fds - {self._wakeup_read_fd})

    def discard_signals(self) -> None:
        self.wait_for_event(0)
