"""The CPU cores and the memory available to this process. `root` is the file system root, which tests replace."""

import math
import os
from pathlib import Path


def count_usable_cores(root: Path = Path("/")) -> int:
    """Count the physical cores within the affinity mask and the cgroup quota. More threads slow llama.cpp down."""
    cpu_ids = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    cpu_directory = root / "sys/devices/system/cpu"
    # The hardware threads of one core have the same sibling list.
    cores = {_read_text(cpu_directory / f"cpu{cpu_id}/topology/thread_siblings_list") or cpu_id for cpu_id in cpu_ids}
    core_count = len(cores)
    for limit in _read_cgroup_limits(root, "cpu.max"):
        quota, period = limit.split()
        core_count = min(core_count, math.ceil(int(quota) / int(period)))
    return core_count


def get_memory_limit_bytes(root: Path = Path("/")) -> int:
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical_bytes, *map(int, _read_cgroup_limits(root, "memory.max"))])


def _read_cgroup_limits(root: Path, file_name: str) -> list[str]:
    """Return the numeric limits in `file_name` of this process's cgroup and of its ancestors."""
    cgroup = Path(_read_text(root / "proc/self/cgroup").rpartition("0::/")[2])
    limits = (_read_text(root / "sys/fs/cgroup" / level / file_name) for level in (cgroup, *cgroup.parents))
    return [limit for limit in limits if limit[:1].isdigit()]


def _read_text(path: Path) -> str:
    """Return "" if `path` is unreadable."""
    try:
        return path.read_text().strip()
    except OSError:
        return ""
