"""Builds the seccomp BPF filter that restricts which socket families a command can open."""

import errno
import os
import struct
from collections.abc import Collection
from socket import AF_UNIX, SOCK_SEQPACKET, SOCK_STREAM
from typing import NamedTuple

from ramet.sandbox.backends.base import BackendUnavailableError


class Architecture(NamedTuple):
    audit_id: int
    """The kernel's `AUDIT_ARCH_*` constant."""
    socket_syscall: int
    socketpair_syscall: int


class _Instruction(NamedTuple):
    """The kernel's `struct sock_filter`. The jump fields are numbers of instructions to skip."""

    opcode: int
    jump_if_true: int = 0
    jump_if_false: int = 0
    operand: int = 0


_ARCHITECTURES = {
    "x86_64": Architecture(0xC000003E, 41, 53),
    "aarch64": Architecture(0xC00000B7, 198, 199),
    "riscv64": Architecture(0xC00000F3, 198, 199),
}
_IO_URING_SETUP_SYSCALL = 425
_X32_SYSCALL_BIT = 0x40000000
_SOCKET_TYPE_MASK = 0xF

_BPF_LOAD = 0x20
_BPF_AND = 0x54
_BPF_JUMP_IF_EQUAL = 0x15
_BPF_JUMP_IF_AT_LEAST = 0x35
_BPF_RETURN = 0x06
_SECCOMP_RET_ALLOW = 0x7FFF0000
_SECCOMP_RET_ERRNO = 0x50000

# The operands are offsets in `struct seccomp_data`.
_LOAD_SYSCALL_NUMBER = _Instruction(_BPF_LOAD, operand=0)
_LOAD_ARCHITECTURE = _Instruction(_BPF_LOAD, operand=4)
_LOAD_FIRST_ARGUMENT = _Instruction(_BPF_LOAD, operand=16)
_LOAD_SECOND_ARGUMENT = _Instruction(_BPF_LOAD, operand=24)

_RETURN_ALLOW = _Instruction(_BPF_RETURN, operand=_SECCOMP_RET_ALLOW)
_RETURN_EACCES = _Instruction(_BPF_RETURN, operand=_SECCOMP_RET_ERRNO | errno.EACCES)
_RETURN_ENOSYS = _Instruction(_BPF_RETURN, operand=_SECCOMP_RET_ERRNO | errno.ENOSYS)


def get_architecture() -> Architecture:
    """Return this machine's system call numbers. Raises `BackendUnavailableError` if they are unknown."""
    machine = os.uname().machine
    if machine not in _ARCHITECTURES or struct.calcsize("P") != 8:
        raise BackendUnavailableError(f"it requires a 64-bit Python on one of {', '.join(_ARCHITECTURES)}")
    return _ARCHITECTURES[machine]


def build_socket_filter(allowed_families: Collection[int]) -> bytes:
    """Return a filter that allows only sockets of `allowed_families`, and socket pairs that cannot be redirected."""
    architecture = get_architecture()
    # System calls of another architecture or of the x32 ABI have different numbers, and would bypass the checks.
    program = [
        _LOAD_ARCHITECTURE,
        _Instruction(_BPF_JUMP_IF_EQUAL, jump_if_true=1, operand=architecture.audit_id),
        _RETURN_ENOSYS,
        _LOAD_SYSCALL_NUMBER,
        _Instruction(_BPF_JUMP_IF_AT_LEAST, jump_if_false=1, operand=_X32_SYSCALL_BIT),
        _RETURN_ENOSYS,
    ]
    # io_uring can open a socket without the `socket` system call.
    program += _build_branch(_IO_URING_SETUP_SYSCALL, [_RETURN_ENOSYS])
    program += _build_branch(architecture.socket_syscall, [_LOAD_FIRST_ARGUMENT, *_build_allowlist(allowed_families)])
    if AF_UNIX not in allowed_families:
        # A datagram socket from `socketpair` can still send to any address.
        load_socket_type = [_LOAD_SECOND_ARGUMENT, _Instruction(_BPF_AND, operand=_SOCKET_TYPE_MASK)]
        allow_connected_types = _build_allowlist([SOCK_STREAM, SOCK_SEQPACKET])
        program += _build_branch(architecture.socketpair_syscall, load_socket_type + allow_connected_types)
    program.append(_RETURN_ALLOW)
    return b"".join(struct.pack("HBBI", *instruction) for instruction in program)


def _build_branch(value: int, body: list[_Instruction]) -> list[_Instruction]:
    """Execute `body` only if the accumulator equals `value`."""
    return [_Instruction(_BPF_JUMP_IF_EQUAL, jump_if_false=len(body), operand=value), *body]


def _build_allowlist(values: Collection[int]) -> list[_Instruction]:
    """Allow the system call if the accumulator is one of `values`, and fail it with EACCES otherwise."""
    instructions = []
    for value in values:
        instructions += _build_branch(value, [_RETURN_ALLOW])
    return [*instructions, _RETURN_EACCES]
