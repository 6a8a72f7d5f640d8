"""Lists processes, through /proc on Linux and through `ps` on macOS."""

# Every imported module makes each fork slower, so pathlib is not used.
# ruff: noqa: PTH123, PTH208

import os

SUBREAPER_VARIABLE = "RAMET_SUBREAPER"
"""macOS cannot reparent orphans, so this variable in a command's environment holds the pid of its subreaper."""

ProcessTable = list[tuple[int, int, int]]
"""The pid, parent pid and process group id of each process."""


def read_proc_process_table() -> ProcessTable:
    process_table = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as stat_file:
                _, parent_pid, group = stat_file.read().rpartition(b")")[2].split()[:3]
        except (OSError, ValueError):
            continue
        process_table.append((int(pid), int(parent_pid), int(group)))
    return process_table


def read_ps_process_table() -> ProcessTable:
    with os.popen("exec /bin/ps -axEww -o pid=,ppid=,pgid=,command=") as pipe:
        return parse_ps_output(pipe.buffer.read().decode(errors="replace"))  # type: ignore[attr-defined]


def parse_ps_output(output: str) -> ProcessTable:
    """Parse the output of `ps` on macOS. An orphan's parent is the subreaper that its environment names."""
    process_table = []
    for line in output.split("\n"):
        fields = line.split()
        if len(fields) <= 3 or not "".join(fields[:3]).isdecimal() or fields[3:5] == ["/bin/ps", "-axEww"]:
            continue
        pid, parent_pid, group = map(int, fields[:3])
        values = [field.removeprefix(f"{SUBREAPER_VARIABLE}=") for field in fields if SUBREAPER_VARIABLE in field]
        if parent_pid == 1 and values and values[-1].isdecimal():
            parent_pid = int(values[-1])
        process_table.append((pid, parent_pid, group))
    return process_table
