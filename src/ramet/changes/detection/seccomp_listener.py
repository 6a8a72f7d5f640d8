"""seccomp user notification: the kernel suspends each filtered system call until a listener answers it.

This is no security boundary, because another thread can change a path after it has been read. The sandbox is one.
"""

import ctypes
import fcntl
import logging
import os
import struct
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ramet.changes.detection import syscalls
from ramet.changes.detection.suspended_call import SuspendedCall
from ramet.sandbox.backends.base import BackendUnavailableError
from ramet.sandbox.backends.seccomp import get_architecture

logger = logging.getLogger(__name__)

_MIN_KERNEL_VERSION = (5, 5)
"""The first version in which a listener can let a call continue."""
_PR_SET_NO_NEW_PRIVS = 38
_SECCOMP_SET_MODE_FILTER = 1
_FLAG_NEW_LISTENER = 8
_FLAG_WAIT_KILLABLE = 32
"""Since Linux 5.19: signals do not interrupt a call that the listener has received."""

_IOCTL_RECEIVE = 0xC0502100
_IOCTL_SEND = 0xC0182101
_IOCTL_SET_FLAGS = 0x40082104
_FLAG_SYNC_WAKE_UP = 1
_FLAG_CONTINUE = 1
_NOTIFICATION = struct.Struct("QIIiIQ6Q")
_RESPONSE = struct.Struct("QqiI")


class FilterRequest(NamedTuple):
    """The arguments with which a subreaper installs the filter."""

    syscall_number: int
    flags: int
    program: bytes


class SeccompListener:
    """Owns the descriptor `fd`."""

    def __init__(self, fd: int) -> None:
        self.fd = fd
        self._syscalls = syscalls.get_syscalls_by_number()
        with suppress(OSError):  # Since Linux 6.6: switch between the caller and the listener on one CPU.
            fcntl.ioctl(fd, _IOCTL_SET_FLAGS, _FLAG_SYNC_WAKE_UP)

    def receive_call(self) -> SuspendedCall | None:
        """Return the next call, or None if it was interrupted. Call this only when `fd` is readable."""
        buffer = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(self.fd, _IOCTL_RECEIVE, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        call_id, thread_id, _, number, _, _, *arguments = _NOTIFICATION.unpack(buffer)
        return SuspendedCall(call_id, thread_id, number, self._syscalls[number], arguments)

    def answer_call(self, call: SuspendedCall, error_number: int = 0) -> None:
        """Let `call` continue, or make it fail with a non-zero `error_number`."""
        response = _RESPONSE.pack(call.id, 0, -error_number, 0 if error_number else _FLAG_CONTINUE)
        with suppress(FileNotFoundError):  # The caller was killed.
            fcntl.ioctl(self.fd, _IOCTL_SEND, response)

    def close(self) -> None:
        os.close(self.fd)


@cache
def find_filter_request() -> FilterRequest | None:
    """Return a request that works on this machine, or None if system calls cannot be traced."""
    if sys.platform != "linux" or _get_kernel_version() < _MIN_KERNEL_VERSION or not _can_read_descendant_memory():
        return None
    try:
        program = syscalls.build_write_filter(get_architecture().audit_id)
    except BackendUnavailableError:
        return None
    for flags in (_FLAG_NEW_LISTENER | _FLAG_WAIT_KILLABLE, _FLAG_NEW_LISTENER):
        request = FilterRequest(317 if syscalls.is_x86() else 277, flags, program)
        # A filter applies to one thread, so a thread that exits immediately can try it.
        with ThreadPoolExecutor(max_workers=1) as executor:
            if executor.submit(_try_filter, request).result():
                return request
    return None


def _try_filter(request: FilterRequest) -> bool:
    """This fails if an inherited filter already has a listener, as under WSL and in some containers."""
    libc = ctypes.CDLL(None, use_errno=True)
    allow_all = ctypes.create_string_buffer(request.program[-8:])
    header = (ctypes.c_ulong * 2)(1, ctypes.addressof(allow_all))
    libc.prctl(*map(ctypes.c_long, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    fd = libc.syscall(*map(ctypes.c_long, (request.syscall_number, _SECCOMP_SET_MODE_FILTER, request.flags)), header)
    if fd < 0:
        logger.debug("Cannot create a seccomp listener with flags=%d: errno %d", request.flags, ctypes.get_errno())
        return False
    os.close(fd)
    return True


def _get_kernel_version() -> tuple[int, ...]:
    return tuple(int(part) for part in os.uname().release.partition("-")[0].split(".")[:2] if part.isdecimal())


def _can_read_descendant_memory() -> bool:
    """Yama's levels 2 and 3 deny access even to the memory of a descendant, which holds the paths of its calls."""
    try:
        return int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) < 2
    except OSError:
        return Path("/proc/self/mem").exists()
