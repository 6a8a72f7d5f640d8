"""The branch and the short status of the team's git repository, as an agent is told at its start."""

import asyncio
import logging
from pathlib import Path

from ramet.errors import Refused
from ramet.system.git import run_git, split_nul_terminated
from ramet.system.paths import find_repository_root

logger = logging.getLogger(__name__)

_MAX_LISTED_FILES = 10
_MAX_LINE_CHARS = 120
_TIMEOUT_SECONDS = 30
_CONFIG_OVERRIDES = {"color.status": "never", "core.quotePath": "false", "status.relativePaths": "true"}
_DISABLED_FILTER_SETTINGS = {"clean": "", "process": "", "required": "false"}


class GitStatusCache:
    """Agents share one run of git until `invalidate` is called."""

    def __init__(self, directory: Path) -> None:
        self.text = ""
        """The result of the last `refresh`, or "" if git cannot describe the directory."""
        self._directory = directory
        self._lock = asyncio.Lock()
        self._generation = 0
        self._loaded_generation = -1

    def invalidate(self) -> None:
        self._generation += 1

    async def refresh(self) -> None:
        """Make `text` at least as recent as the last `invalidate`. Outside a repository, this does not suspend."""
        required_generation = self._generation
        async with self._lock:
            if self._loaded_generation < required_generation:
                generation = self._generation
                self.text = await read_git_status(self._directory)
                self._loaded_generation = generation


async def read_git_status(directory: Path) -> str:
    """Return the start of the output of `git status --short --branch`, or "" if it fails."""
    if not find_repository_root(directory):
        return ""
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            variables = _encode_config(_CONFIG_OVERRIDES | await _build_filter_overrides(directory))
            options = ("--short", "--branch", "--no-renames", "--ignore-submodules=all", "--untracked-files=normal")
            output = await run_git("status", *options, cwd=directory, variables=variables)
    except (Refused, TimeoutError) as error:
        logger.debug("Cannot read the git status of %s: %r", directory, error)
        return ""
    branch_line, *file_lines = output.decode(errors="replace").removesuffix("\n").split("\n")
    lines = [line[:_MAX_LINE_CHARS] for line in (branch_line, *file_lines[:_MAX_LISTED_FILES])]
    if not file_lines:
        lines.append("(clean)")
    elif len(file_lines) > _MAX_LISTED_FILES:
        lines.append(f"(and {len(file_lines) - _MAX_LISTED_FILES:,} more)")
    return "\n".join(lines)


async def _build_filter_overrides(directory: Path) -> dict[str, str]:
    """Disable every configured filter, which `git status` would otherwise run outside the sandbox."""
    output = await run_git(
        "config", "-z", "--name-only", "--get-regexp", r"^filter\.", cwd=directory, allowed_exit_code=1
    )
    sections = {key.rpartition(".")[0] for key in split_nul_terminated(output)}
    return {f"{section}.{key}": value for section in sections for key, value in _DISABLED_FILTER_SETTINGS.items()}


def _encode_config(config: dict[str, str]) -> dict[str, str]:
    """Return `config` as environment variables. Unlike `git -c`, these accept a key that contains `=`."""
    variables = {"GIT_CONFIG_COUNT": str(len(config))}
    for index, (key, value) in enumerate(config.items()):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables
