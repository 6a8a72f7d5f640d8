"""The process that serves the control socket, and forks a subreaper for each channel."""

import os
import socket

from ramet.sandbox.supervisor.descendants import kill_descendants, reap_children
from ramet.sandbox.supervisor.event_poller import EventPoller
from ramet.sandbox.supervisor.linux import enable_orphan_adoption
from ramet.sandbox.supervisor.subreaper import run_subreaper, send_status_lines

NETWORK_DESCRIPTORS = {
    b"4": lambda: socket.socket(socket.AF_INET).detach(),
    b"6": lambda: socket.socket(socket.AF_INET6).detach(),
    b"t": lambda: os.open("/proc/net/tcp", os.O_RDONLY),
    b"T": lambda: os.open("/proc/net/tcp6", os.O_RDONLY),
}
"""A channel that arrives with one of these bytes gets no subreaper. It receives the descriptor, and is closed."""


def run_fork_server(control_socket: socket.socket) -> None:
    enable_orphan_adoption()
    poller = EventPoller(control_socket)
    channel_fds: dict[int, int] = {}  # By the pid of the channel's subreaper.
    control_socket.sendall(b"ready\n")
    while True:
        if poller.wait_for_event():
            request, received_fds, _, _ = socket.recv_fds(control_socket, 1, 2)
            if not request:
                return
            if request in NETWORK_DESCRIPTORS:
                send_network_descriptor(request, received_fds[0])
            else:
                subreaper_pid = fork_subreaper(received_fds, list(channel_fds.values()))
                channel_fds[subreaper_pid] = received_fds[0]
                for ruleset_fd in received_fds[1:]:
                    os.close(ruleset_fd)
        close_dead_subreapers(channel_fds)


def send_network_descriptor(request: bytes, channel_fd: int) -> None:
    """Send a descriptor that belongs to this network namespace, and close the channel."""
    try:
        with socket.socket(fileno=channel_fd) as channel:
            fd = NETWORK_DESCRIPTORS[request]()
            try:
                socket.send_fds(channel, [request], [fd])
            finally:
                os.close(fd)
    except OSError:
        return  # ramet interprets end of file as a failure.


def fork_subreaper(received_fds: list[int], other_channel_fds: list[int]) -> int:
    """Fork a subreaper for a channel and an optional ruleset, and return its pid."""
    pid = os.fork()
    if pid == 0:
        try:
            for fd in other_channel_fds:
                os.close(fd)
            run_subreaper(*received_fds)
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def close_dead_subreapers(channel_fds: dict[int, int]) -> None:
    """Close the channel of each subreaper that has exited or stopped, and kill the command that it abandoned."""
    while True:
        wait_statuses = reap_children(os.WUNTRACED)
        statuses_by_fd = {channel_fds.pop(pid): status for pid, status in wait_statuses.items() if pid in channel_fds}
        if not statuses_by_fd:
            return
        if any(statuses_by_fd.values()):
            kill_descendants(grace_seconds=0, excluded_pids=frozenset(channel_fds))
        for channel_fd, status in statuses_by_fd.items():
            if status:
                send_status_lines(channel_fd, "ended")
            os.close(channel_fd)
