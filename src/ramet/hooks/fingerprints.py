"""Identifies a hook by its definition and by the content of the project's scripts that it runs.

Hooks run outside the sandbox, and agents can write those scripts, so trust in a hook ends when either changes.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from hashlib import file_digest
from pathlib import Path

from ramet.hooks.declarations import CommandHook
from ramet.settings.project_root import find_project_root

_SCRIPT_SUFFIXES = frozenset(
    {".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".mts", ".rb", ".pl", ".php", ".lua", ".ps1"}
)
_DEPENDENCY_DIRECTORY_NAMES = frozenset({"node_modules", "__pycache__", ".venv", "venv"})
_HOME_PATH_PATTERN = re.compile(r"""(?:~|\$HOME|\$\{HOME\})["']?/[\w@.+/-]*""")


def compute_fingerprint(hook: CommandHook, directory: Path) -> str:
    """Return the fingerprint for a run in `directory`. A worktree with unchanged scripts gives the same one."""
    script_lines = set()
    for base_directory, path in _find_scripts(hook, hook.command_line, directory):
        with suppress(OSError), path.open("rb") as file:
            script_lines.add(f"{path.relative_to(base_directory)} {file_digest(file, 'sha256').hexdigest()}")
    return "\n".join([str(hook.source), hook.format_definition(), *sorted(script_lines)])


def names_project_script(hook: CommandHook, directory: Path) -> bool:
    """Return whether the command names a script of the project, other than by a path from the home directory."""
    return any(_find_scripts(hook, _HOME_PATH_PATTERN.sub("", hook.command_line), directory))


def _find_scripts(hook: CommandHook, command: str, directory: Path) -> Iterator[tuple[Path, Path]]:
    """Yield each script that `command` may name, after the directory to which its name is relative."""
    for base_directory in {hook.project_directory, directory, find_project_root(directory)}:
        for name in _list_path_candidates(command):
            for path in _list_scripts(base_directory, name):
                yield base_directory, path


def _list_path_candidates(command: str) -> set[str]:
    """Return each word, also without its first segment, which may stand for a directory, and any `hooks` ancestor."""
    words = re.findall(r"[\w@.+/-]+", re.sub("[\"']", "", command))
    names = {*words, *(word.partition("/")[2] for word in words)}
    hook_directories = (re.match(r".*?\bhooks(?=/|$)", name) for name in names)
    return names | {match[0] for match in hook_directories if match}


def _list_scripts(base_directory: Path, name: str) -> Iterator[Path]:
    """Yield the script `name` or, if it is a directory called `hooks`, all of its scripts, which import each other."""
    path = base_directory / name
    if not path.is_relative_to(base_directory) or _DEPENDENCY_DIRECTORY_NAMES.intersection(Path(name).parts):
        return
    if _is_script(path):
        yield path
    elif path.name == "hooks":
        for parent, subdirectory_names, file_names in os.walk(path):
            subdirectory_names[:] = set(subdirectory_names) - _DEPENDENCY_DIRECTORY_NAMES
            yield from filter(_is_script, (Path(parent, file_name) for file_name in file_names))


def _is_script(path: Path) -> bool:
    # `Path.is_file` raises for a word that is too long to be a file name.
    is_file = os.path.isfile(path)  # noqa: PTH113
    return is_file and (path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK))
