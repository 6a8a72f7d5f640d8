"""The Linux system calls that name, confine and trace a process."""

# Every imported module makes each fork slower, so pathlib is not used.
# ruff: noqa: PTH123

import ctypes
import os
import sys

IS_LINUX = sys.platform == "linux"

PR_SET_DUMPABLE = 4
PR_SET_NAME = 15
PR_SET_SECCOMP = 22
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
SECCOMP_SET_MODE_FILTER = 1
BPF_INSTRUCTION_BYTES = 8
SYS_LANDLOCK_RESTRICT_SELF = 446
CAPABILITY_VERSION = 0x20080522
FILE_CAPABILITIES = 0b1011
"""CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_FOWNER, which root needs in a workspace that belongs to another user."""

libc = ctypes.CDLL(None, use_errno=True)


def call_libc(function_name: str, *arguments: object) -> int:
    # These functions take machine words, and prctl requires its unused arguments to be zero.
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in (*arguments, 0, 0, 0, 0)]
    result: int = getattr(libc, function_name)(*words[:5])
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, f"{function_name}: {os.strerror(error_number)}")
    return result


def set_process_name(name: bytes) -> None:
    """Replace the name and command line, so that a command's `pkill -9 -f python` does not match this process."""
    call_libc("prctl", PR_SET_NAME, name)  # The kernel truncates this copy to 15 bytes.
    with open("/proc/self/stat", "rb") as stat_file:
        argv_start, argv_end = map(int, stat_file.read().rpartition(b")")[2].split()[45:47])
    argv_size = argv_end - argv_start
    ctypes.memmove(argv_start, name[: argv_size - 1].ljust(argv_size, b"\0"), argv_size)


def raise_oom_score() -> None:
    """When memory is exhausted, make the kernel kill the largest descendant of this process before ramet."""
    try:
        with open("/proc/self/oom_score_adj", "wb", buffering=0) as score_file:
            score_file.write(b"1000")
    except OSError:
        return  # Some container runtimes do not provide the file.


def enable_orphan_adoption() -> None:
    if IS_LINUX:
        call_libc("prctl", PR_SET_CHILD_SUBREAPER, 1)


def apply_landlock_ruleset(ruleset_fd: int) -> None:
    """Restrict this process and close `ruleset_fd`. A value of -1 means that there is no ruleset."""
    if ruleset_fd >= 0:
        call_libc("syscall", SYS_LANDLOCK_RESTRICT_SELF, ruleset_fd)
        os.close(ruleset_fd)


def confine_process(ruleset_fd: int, seccomp_filter: bytes) -> None:
    """Irreversibly drop the privileges that no sandboxed command may have. All descendants inherit the result."""
    call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1)
    # Root's other capabilities would allow reading the environment of any process, including its API keys.
    header = (ctypes.c_uint32 * 2)(CAPABILITY_VERSION, 0)
    capability_sets = (ctypes.c_uint32 * 6)()
    call_libc("capget", header, capability_sets)
    effective_set = capability_sets[0] & FILE_CAPABILITIES
    permitted_set = capability_sets[1] & FILE_CAPABILITIES
    call_libc("capset", header, (ctypes.c_uint32 * 6)(effective_set, permitted_set))
    call_libc("prctl", PR_SET_DUMPABLE, 0)
    apply_landlock_ruleset(ruleset_fd)
    instructions = ctypes.create_string_buffer(seccomp_filter)
    program = (ctypes.c_ulong * 2)(len(seccomp_filter) // BPF_INSTRUCTION_BYTES, ctypes.addressof(instructions))
    call_libc("prctl", PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program)


def install_trace_filter(syscall_number: int, flags: int, seccomp_filter: bytes) -> int:
    """Install a filter that suspends the writes of all later commands, and return the descriptor of its listener."""
    instructions = ctypes.create_string_buffer(seccomp_filter)
    program = (ctypes.c_ulong * 2)(len(seccomp_filter) // BPF_INSTRUCTION_BYTES, ctypes.addressof(instructions))
    try:
        return call_libc("syscall", syscall_number, SECCOMP_SET_MODE_FILTER, flags, program)
    except PermissionError:
        call_libc("prctl", PR_SET_NO_NEW_PRIVS, 1)
        return call_libc("syscall", syscall_number, SECCOMP_SET_MODE_FILTER, flags, program)
