"""The process that runs one channel's commands, and adopts their orphans."""

import marshal
import os
import signal
import socket

from ramet.sandbox.supervisor.descendants import has_descendants, kill_descendants, reap_children
from ramet.sandbox.supervisor.event_poller import EventPoller
from ramet.sandbox.supervisor.linux import (
    IS_LINUX,
    apply_landlock_ruleset,
    enable_orphan_adoption,
    install_trace_filter,
)
from ramet.sandbox.supervisor.process_table import SUBREAPER_VARIABLE

GRACE_SECONDS = 0.25
"""The delay between SIGTERM and SIGKILL, which lets a command remove its lock files."""
ORPHAN_POLL_MILLISECONDS = 500
CATCHABLE_SIGNALS = frozenset(map(int, signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}))


def run_subreaper(channel_fd: int, ruleset_fd: int = -1) -> None:
    """Run the channel's commands sequentially, until the channel closes or a command fails to start."""
    channel = socket.socket(fileno=channel_fd)
    channel.set_inheritable(False)
    poller = EventPoller(channel)
    enable_orphan_adoption()
    os.setsid()
    null_streams = [os.open(os.devnull, os.O_RDWR)] * 3
    set_standard_streams(null_streams)
    apply_landlock_ruleset(ruleset_fd)
    if not IS_LINUX:
        send_status_lines(channel_fd, "received")  # ramet keeps its copy of the channel open until then.
    listener_fd = None
    while True:
        size_header, stream_fds, _, _ = socket.recv_fds(channel, 4, 4)
        try:
            argv, environment, cwd = marshal.loads(channel.recv(int.from_bytes(size_header), socket.MSG_WAITALL))
            if len(stream_fds) == 4:
                listener_fd = send_trace_listener(stream_fds.pop(), listener_fd)
            set_standard_streams(stream_fds)
            for fd in stream_fds:
                os.close(fd)
            command_pid = spawn_command(argv, environment, cwd)
        except (OSError, ValueError, EOFError) as error:
            send_status_lines(channel_fd, f"failed {getattr(error, 'strerror', error)}", "ended")
            return
        set_standard_streams(null_streams)
        send_status_lines(channel_fd, "started")
        supervise_command(command_pid, channel_fd, poller)


def send_trace_listener(trace_fd: int, listener_fd: int | None) -> int:
    """Send the listener on `trace_fd`, close `trace_fd`, and return the listener. None installs the filter first."""
    with socket.socket(fileno=trace_fd) as connection:
        request = connection.recv(65536)
        if listener_fd is None:
            listener_fd = install_trace_filter(*marshal.loads(request))
        socket.send_fds(connection, [b"!"], [listener_fd])
    return listener_fd


def set_standard_streams(stream_fds: list[int]) -> None:
    for standard_fd, stream_fd in enumerate(stream_fds):
        os.dup2(stream_fd, standard_fd)


def spawn_command(argv: list[bytes], environment: dict[bytes, bytes], cwd: bytes) -> int:
    os.chdir(cwd)
    # A new process group, not a new session: portable builds of Python, such as conda's, have no `setsid` option here.
    process_group = 0
    if os.isatty(0):
        # The subreaper is the session leader, so the command's exit does not send SIGHUP to its background jobs.
        os.login_tty(0)
        process_group = os.getpgrp()
    if not IS_LINUX:
        environment[SUBREAPER_VARIABLE.encode()] = b"%d" % os.getpid()
    pid = os.posix_spawn(
        argv[0], argv, environment, setpgroup=process_group, setsigmask=(), setsigdef=CATCHABLE_SIGNALS
    )
    os.chdir("/")
    return pid


def supervise_command(command_pid: int, channel_fd: int, poller: EventPoller) -> None:
    """Send the command's status until all of its processes have exited. Kill them at end of file on the channel."""
    has_exited = False
    while True:
        # Without orphan adoption, the exit of an orphan causes no SIGCHLD.
        must_poll = has_exited and not IS_LINUX
        is_kill_requested = poller.wait_for_event(ORPHAN_POLL_MILLISECONDS if must_poll else None)
        wait_statuses = kill_descendants(GRACE_SECONDS) if is_kill_requested else {}
        wait_statuses |= reap_children()
        lines = []
        if command_pid in wait_statuses:
            has_exited = True
            lines.append(f"exited {os.waitstatus_to_exitcode(wait_statuses[command_pid])}")
        if is_kill_requested or (has_exited and not has_descendants()):
            send_status_lines(channel_fd, *lines, "ended")
            return
        if lines:
            send_status_lines(channel_fd, *lines)
        if has_exited and not IS_LINUX:
            poller.discard_signals()  # The exit of `ps` has caused a SIGCHLD.


def send_status_lines(channel_fd: int, *lines: str) -> None:
    try:
        os.write(channel_fd, "".join(f"{line}\n" for line in lines).encode())
    except OSError:
        return  # ramet has exited. The next read returns end of file, which triggers the clean-up.
