import os

from ramet.providers.local.resource_limits import count_usable_cores, get_memory_limit_bytes


def write_system_file(root, relative_path, line):
    path = root / relative_path
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(line + "\n")


def test_limits_of_cgroup_and_its_ancestors_apply(tmp_path):
    write_system_file(tmp_path, "proc/self/cgroup", "0::/a/b")
    limits = {"a/cpu.max": "50000 100000", "a/b/cpu.max": "max 100000", "a/b/memory.max": "4096", "memory.max": "max"}
    for relative_path, limit in limits.items():
        write_system_file(tmp_path / "sys/fs/cgroup", relative_path, limit)
    assert count_usable_cores(tmp_path) == 1
    assert get_memory_limit_bytes(tmp_path) == 4096


def test_hardware_threads_of_one_core_count_once(tmp_path):
    for cpu_id in range(os.sysconf("SC_NPROCESSORS_CONF")):
        write_system_file(tmp_path, f"sys/devices/system/cpu/cpu{cpu_id}/topology/thread_siblings_list", "0-255")
    assert count_usable_cores(tmp_path) == 1
