"""The Linux system calls that change files, and the seccomp filter that reports them."""

import errno
import os
import struct
from typing import Literal, NamedTuple

WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC

Operation = Literal["open", "modify", "create", "link", "mkdir", "remove", "rename"]


class PathArgument(NamedTuple):
    """The indexes of the arguments that identify a file. Without a path, the descriptor refers to the file itself."""

    fd_index: int | None
    path_index: int | None


class Syscall(NamedTuple):
    operation: Operation
    paths: tuple[PathArgument, ...]
    x86_number: int
    generic_number: int | None = None
    """The number on AArch64 and RISC-V, which lack the older calls."""
    flags_index: int | None = None
    """The index of the argument with the flags of `open`. A call without `WRITE_FLAGS` is not reported."""


_PATH = (PathArgument(None, 0),)
_PATH_AT = (PathArgument(0, 1),)
_FD = (PathArgument(0, None),)
_TWO_PATHS = (PathArgument(None, 0), PathArgument(None, 1))
_TWO_PATHS_AT = (PathArgument(0, 1), PathArgument(2, 3))

OPENAT2 = Syscall("open", _PATH_AT, 437, 437)
RENAMEAT2 = Syscall("rename", _TWO_PATHS_AT, 316, 276)

# `write`, `ftruncate`, `fallocate` and `mmap` need a descriptor that one of the "open" calls has returned.
_SYSCALLS = {
    "openat": Syscall("open", _PATH_AT, 257, 56, flags_index=2),
    "open": Syscall("open", _PATH, 2, flags_index=1),
    "openat2": OPENAT2,
    "creat": Syscall("open", _PATH, 85),
    "truncate": Syscall("modify", _PATH, 76, 45),
    "chmod": Syscall("modify", _PATH, 90),
    "fchmod": Syscall("modify", _FD, 91, 52),
    "fchmodat": Syscall("modify", _PATH_AT, 268, 53),
    "fchmodat2": Syscall("modify", _PATH_AT, 452, 452),
    # Setting an access control list changes the mode.
    "setxattr": Syscall("modify", _PATH, 188, 5),
    "lsetxattr": Syscall("modify", _PATH, 189, 6),
    "fsetxattr": Syscall("modify", _FD, 190, 7),
    "setxattrat": Syscall("modify", _PATH_AT, 463, 463),
    "link": Syscall("link", _TWO_PATHS, 86),
    "linkat": Syscall("link", _TWO_PATHS_AT, 265, 37),
    "symlink": Syscall("create", (PathArgument(None, 1),), 88),
    "symlinkat": Syscall("create", (PathArgument(1, 2),), 266, 36),
    "mknod": Syscall("create", _PATH, 133),
    "mknodat": Syscall("create", _PATH_AT, 259, 33),
    "mkdir": Syscall("mkdir", _PATH, 83),
    "mkdirat": Syscall("mkdir", _PATH_AT, 258, 34),
    "rmdir": Syscall("remove", _PATH, 84),
    "unlink": Syscall("remove", _PATH, 87),
    "unlinkat": Syscall("remove", _PATH_AT, 263, 35),
    "rename": Syscall("rename", _TWO_PATHS, 82),
    "renameat": Syscall("rename", _TWO_PATHS_AT, 264, 38),
    "renameat2": RENAMEAT2,
}
_IO_URING_SETUP_NUMBER = 425

_BPF_LOAD = 0x20
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_JUMP_IF_ANY_BIT = 0x45
_BPF_RETURN = 0x06
_RETURN_ALLOW = (_BPF_RETURN, 0, 0, 0x7FFF0000)
_RETURN_NOTIFY = (_BPF_RETURN, 0, 0, 0x7FC00000)
_RETURN_ENOSYS = (_BPF_RETURN, 0, 0, 0x50000 | errno.ENOSYS)

# Offsets in `struct seccomp_data`.
_NUMBER_OFFSET = 0
_ARCHITECTURE_OFFSET = 4
_ARGUMENTS_OFFSET = 16


def is_x86() -> bool:
    return os.uname().machine == "x86_64"


def get_syscalls_by_number() -> dict[int, Syscall]:
    if is_x86():
        return {syscall.x86_number: syscall for syscall in _SYSCALLS.values()}
    return {syscall.generic_number: syscall for syscall in _SYSCALLS.values() if syscall.generic_number is not None}


def build_write_filter(audit_id: int) -> bytes:
    """Return a BPF program that sends the calls that change files to a listener, on the architecture `audit_id`."""
    program = [
        (_BPF_LOAD, 0, 0, _ARCHITECTURE_OFFSET),
        (_BPF_JUMP_IF_EQUAL, 1, 0, audit_id),
        _RETURN_ALLOW,
        (_BPF_LOAD, 0, 0, _NUMBER_OFFSET),
        # io_uring changes files without further system calls. Programs fall back to ordinary calls.
        (_BPF_JUMP_IF_EQUAL, 0, 1, _IO_URING_SETUP_NUMBER),
        _RETURN_ENOSYS,
    ]
    for number, syscall in get_syscalls_by_number().items():
        body = [_RETURN_NOTIFY]
        if syscall.flags_index is not None:
            load_flags = (_BPF_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * syscall.flags_index)
            body = [load_flags, (_BPF_JUMP_IF_ANY_BIT, 0, 1, WRITE_FLAGS), _RETURN_NOTIFY, _RETURN_ALLOW]
        program += [(_BPF_JUMP_IF_EQUAL, 0, len(body), number), *body]
    program.append(_RETURN_ALLOW)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)
