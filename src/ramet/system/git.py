"""Runs git outside the sandbox, with hooks and every other way of starting a program disabled."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from ramet.errors import Refused
from ramet.system.subprocesses import find_host_program, run_program

MIN_GIT_VERSION = (2, 38)
"""The first version with `merge-tree --write-tree`, which merges without a working tree."""

_INHERITED_VARIABLES = ("HOME", "XDG_CONFIG_HOME", "SUDO_UID", "TMPDIR")
_CONFIG_OVERRIDES = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "core.splitIndex": "false",
    "protocol.allow": "never",  # A partial clone would otherwise fetch missing objects.
    "gc.auto": "0",
}
_FIXED_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_AUTHOR_NAME": "ramet",
    "GIT_AUTHOR_EMAIL": "ramet@localhost",
    "GIT_COMMITTER_NAME": "ramet",
    "GIT_COMMITTER_EMAIL": "ramet@localhost",
}


class GitError(Refused):
    """git exited with an unexpected exit code."""


async def run_git(
    *arguments: str | Path,
    cwd: Path,
    variables: Mapping[str, str | Path] = {},
    stdin: bytes = b"",
    allowed_exit_code: int = 0,
) -> bytes:
    """Run git and return its standard output. Raises `GitError` unless it exits with 0 or `allowed_exit_code`."""
    argv: list[str | Path] = ["git"]
    for key, value in _CONFIG_OVERRIDES.items():
        argv += ["-c", f"{key}={value}"]
    argv += arguments
    inherited_variables = {name: os.environ[name] for name in _INHERITED_VARIABLES if name in os.environ}
    result = await run_program(argv, cwd, {**inherited_variables, **_FIXED_VARIABLES, **variables}, stdin)
    if result.exit_code not in (0, allowed_exit_code):
        raise GitError(f"git {arguments[0]} failed: {result.error_message}")
    return result.stdout


async def check_git_version(cwd: Path) -> None:
    """Raise `Refused` if the installed git is older than `MIN_GIT_VERSION`."""
    output = await run_git("version", cwd=cwd)
    version = output.decode().split()[2]
    if tuple(map(int, version.split(".")[:2])) < MIN_GIT_VERSION:
        min_version = ".".join(map(str, MIN_GIT_VERSION))
        raise Refused(f"Worktrees need git {min_version} or later; {find_host_program('git')} is {version}.")


def split_nul_terminated(output: bytes) -> list[str]:
    """Split the output of a command that was run with `-z`."""
    return os.fsdecode(output).split("\0")[:-1]


def join_nul_terminated(names: Iterable[str]) -> bytes:
    """Encode `names` as the input of a command that is run with `-z`."""
    return os.fsencode("".join(f"{name}\0" for name in names))
