"""Runs host programs, such as `git` and `rm`, outside any sandbox."""

import asyncio
import logging
import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ramet.errors import Refused
from ramet.text.encoding import replace_lone_surrogates
from ramet.text.truncation import truncate_to_line

_logger = logging.getLogger(__name__)

_TIMEOUT_SECONDS = 600
_MAX_ERROR_CHARS = 400
_SYSTEM_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin"


class ProcessResult(NamedTuple):
    exit_code: int | None
    stdout: bytes
    error_message: str
    """Standard error, truncated to one line."""


async def run_program(
    argv: Sequence[str | Path], cwd: Path, variables: Mapping[str, str | Path] = {}, stdin: bytes = b""
) -> ProcessResult:
    """Run `argv` to completion. Its environment has only `PATH`, `LC_ALL` and `variables`.

    Raises `Refused` if the program cannot be started or times out. On cancellation, it is terminated and awaited.
    """
    program_name, *arguments = map(str, argv)
    environment = {"PATH": _SYSTEM_PATH, "LC_ALL": "C"} | {name: str(value) for name, value in variables.items()}
    try:
        process = await asyncio.create_subprocess_exec(
            find_host_program(program_name),
            *arguments,
            cwd=cwd,
            env=environment,
            stdin=asyncio.subprocess.PIPE if stdin else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.PIPE,
            # A signal to ramet's process group must not kill git, which would leave a lock file in the repository.
            start_new_session=True,
        )
    except OSError as error:
        raise Refused(f"Cannot run {program_name} in {cwd}: {error.strerror}.") from error
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            stdout, stderr = await process.communicate(stdin or None)
    except TimeoutError:
        raise Refused(f"{program_name} timed out after {_TIMEOUT_SECONDS} s in {cwd}.") from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.terminate()
            await process.communicate()
    # The arguments are not logged: a remote URL can contain credentials.
    _logger.debug("%s in %s exited with code %s", program_name, cwd, process.returncode)
    error_message = truncate_to_line(replace_lone_surrogates(os.fsdecode(stderr)), _MAX_ERROR_CHARS)
    return ProcessResult(process.returncode, stdout, error_message)


@cache
def find_host_program(name: str) -> str:
    """Return the absolute path of the program `name`. Raises `Refused` if it is not installed."""
    # System directories come first, because PATH often starts with a project directory that commands can write to.
    search_path = f"{_SYSTEM_PATH}:{os.environ.get('PATH', os.defpath)}"
    program_path = shutil.which(name, path=search_path)
    if program_path is None:
        raise Refused(f"This operation requires {name}, which is not installed.")
    return program_path


async def remove_directory(directory: Path) -> None:
    """Remove `directory` recursively, if it exists. Raises `Refused` on failure.

    Unlike `shutil.rmtree` in a thread, this can be cancelled and has no limit on depth.
    """
    if not directory.exists():
        return
    result = await run_program(["rm", "-rf", directory], directory.parent)
    if result.exit_code:
        # Some trees, such as Go's module cache, are read-only.
        await run_program(["chmod", "-R", "u+rwx", directory], directory.parent)
        result = await run_program(["rm", "-rf", directory], directory.parent)
    if result.exit_code:
        raise Refused(result.error_message)
