"""The environment variables that make commands in a worktree use its code and dependencies, and not the user's."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from ramet.store.worktree_store import WorktreeRecord

_PATH_VARIABLES = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
_QUOTED_PATH_PATTERN = re.compile(r"""['"](/[^'"]*)['"]""")
_VIRTUAL_ENVIRONMENT_NAMES = (".venv", "venv")


def build_command_variables(project_root: Path, worktree: WorktreeRecord, environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables to add to `environ` for commands in a worktree of the repository at `project_root`."""

    def map_to_worktree(entry: str) -> str:
        real_path = Path(os.path.realpath(entry))
        if not entry.startswith("/") or not real_path.is_relative_to(project_root):
            return entry
        worktree_path = worktree.root_directory / real_path.relative_to(project_root)
        return str(worktree_path) if os.path.lexists(worktree_path) else entry

    variables = {}
    for name in filter(environ.get, _PATH_VARIABLES):
        value = os.pathsep.join(map(map_to_worktree, environ[name].split(os.pathsep)))
        if value != environ[name]:
            variables[name] = value
    source_directories = _list_editable_sources(project_root, worktree, environ)
    if source_directories:
        python_path = variables.get("PYTHONPATH", environ.get("PYTHONPATH"))
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [*source_directories, python_path]))
    return variables


def _list_editable_sources(project_root: Path, worktree: WorktreeRecord, environ: Mapping[str, str]) -> list[str]:
    """Return the worktree's copy of each directory that the user's environments import from the project."""
    prefixes = [Path(directory).parent for directory in os.get_exec_path(environ) if directory.startswith("/")]
    for directory in (project_root / worktree.subdirectory, project_root):
        prefixes += [directory / name for name in _VIRTUAL_ENVIRONMENT_NAMES]
    search_path: dict[str, None] = {}
    for prefix in dict.fromkeys(prefixes):
        for source_directory in _iter_editable_sources(prefix):
            real_directory = Path(os.path.realpath(source_directory))
            if real_directory.is_relative_to(project_root):
                search_path[str(worktree.root_directory / real_directory.relative_to(project_root))] = None
    return list(search_path)


def _iter_editable_sources(prefix: Path) -> Iterator[Path]:
    """Yield the import directories in the `.pth` files and setuptools finders of the environment at `prefix`."""
    with suppress(OSError):
        for site_packages in prefix.glob("lib/python3*/site-packages"):
            for path_file in site_packages.glob("*.pth"):
                yield from (Path(line) for line in _read_lines(path_file) if line.startswith("/"))
            for finder_file in site_packages.glob("__editable__*finder.py"):
                mapping = "".join(line for line in _read_lines(finder_file) if line.startswith("MAPPING"))
                yield from (Path(package).parent for package in _QUOTED_PATH_PATTERN.findall(mapping))


def _read_lines(path: Path) -> list[str]:
    if not path.is_file():
        return []
    return os.fsdecode(path.read_bytes()).replace("\0", "").splitlines()
