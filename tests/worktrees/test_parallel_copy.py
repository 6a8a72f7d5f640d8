"""The copy of a dependency directory."""

from ramet.worktrees import parallel_copy
from tests.support.project import read_tree


async def test_copy_that_is_divided_among_processes_equals_its_source(project, monkeypatch):
    monkeypatch.setattr(parallel_copy, "_MIN_FILES_PER_PROCESS", 1)
    monkeypatch.setattr(parallel_copy.os, "cpu_count", lambda: 3)
    source = project.path / "source"
    destination = project.path / "destination"
    file_names = ["-option", "bin/tool", *(f"lib/packages/p{index}/file" for index in range(7))]
    project.write_files({name: name for name in file_names}, source)
    (source / "lib64").symlink_to("lib")
    (source / "lib").chmod(0o750)
    expected_tree = read_tree(source)
    project.write_files({"skipped/file": ""}, source)
    await parallel_copy.copy_directory(source, destination, file_names, ["skipped"])
    assert read_tree(destination) == expected_tree
    assert (destination / "lib").stat().st_mode == (source / "lib").stat().st_mode
