"""Finds, reaps and terminates the descendants of this process."""

import os
import signal
import time

from ramet.sandbox.supervisor.linux import IS_LINUX
from ramet.sandbox.supervisor.process_table import read_proc_process_table, read_ps_process_table


def has_children() -> bool:
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):  # macOS has no `waitid` before Python 3.13.
        return False
    return True


def has_descendants() -> bool:
    """On Linux, orphans are adopted, so a process with no children has no descendants."""
    return has_children() or (not IS_LINUX and bool(find_descendants()))


def may_have_descendants() -> bool:
    """Like `has_descendants`, without the cost of listing processes on macOS."""
    return has_children() or not IS_LINUX


def reap_children(wait_flags: int = 0) -> dict[int, int]:
    """Return the wait status, by pid, of each child that has exited. This does not block."""
    wait_statuses: dict[int, int] = {}
    while True:
        try:
            pid, status = os.waitpid(-1, os.WNOHANG | wait_flags)
        except ChildProcessError:
            return wait_statuses
        if not pid:
            return wait_statuses
        wait_statuses[pid] = status


def kill_descendants(grace_seconds: float, excluded_pids: frozenset[int] = frozenset()) -> dict[int, int]:
    """Terminate all descendants except the subtrees of `excluded_pids`. Return the wait statuses of reaped children."""
    wait_statuses: dict[int, int] = {}
    deadline = time.monotonic() + grace_seconds
    if grace_seconds:
        signal_processes(find_descendants(excluded_pids), signal.SIGTERM)
    while time.monotonic() < deadline and may_have_descendants():
        time.sleep(0.005)
        wait_statuses |= reap_children()
    while may_have_descendants():
        target_processes = find_descendants(excluded_pids)
        if not signal_processes(target_processes, signal.SIGKILL):
            break
        time.sleep(0.002)
        for target_pid in target_processes:
            try:
                pid, status = os.waitpid(target_pid, os.WNOHANG)
            except ChildProcessError:
                continue
            if pid:
                wait_statuses[pid] = status
    return wait_statuses


def signal_processes(groups_by_pid: dict[int, int], signal_number: int) -> bool:
    """Signal the processes. Return False if there are none that this process has permission to signal.

    A process group is signalled atomically, which reaches a member that forks and exits faster than the process table
    can be read.
    """
    # As arguments of `kill`, -0 would mean this process's group and -1 would mean every process.
    unsafe_groups = (os.getpgrp(), 0, 1)
    targets = {pid if group in unsafe_groups else -group for pid, group in groups_by_pid.items()}
    has_signalled = False
    for target in targets:
        try:
            os.kill(target, signal_number)
        except PermissionError:
            continue
        except ProcessLookupError:
            pass
        has_signalled = True
    return has_signalled


def find_descendants(excluded_pids: frozenset[int] = frozenset()) -> dict[int, int]:
    """Return the process group id, by pid, of each descendant outside the subtrees of `excluded_pids`."""
    children_by_parent: dict[int, dict[int, int]] = {}
    process_table = read_proc_process_table() if IS_LINUX else read_ps_process_table()
    for pid, parent_pid, group in process_table:
        if pid not in excluded_pids:
            children_by_parent.setdefault(parent_pid, {})[pid] = group
    descendants: dict[int, int] = {}
    pending_pids = [os.getpid()]
    while pending_pids:
        children = children_by_parent.pop(pending_pids.pop(), {})
        descendants |= children
        pending_pids += children
    return descendants
