"""Runs a hook's command outside the sandbox, in a process group of its own."""

import asyncio
import os
import signal
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ramet.hooks.declarations import CommandHook

_MAX_OUTPUT_BYTES = 1 << 20


class HookExit(NamedTuple):
    code: int
    stdout: str
    stderr: str


async def run_hook_command(
    hook: CommandHook, stdin: bytes, directory: Path, environment: Mapping[str, str]
) -> HookExit:
    """Return when the command exits, even if it has left a background process. Cancellation kills its group.

    Raises `OSError` or `ValueError` if it cannot be started.
    """
    stdout = bytearray()
    stderr = bytearray()
    with (
        tempfile.TemporaryFile() as stdin_file,
        _capture_output(stdout) as stdout_descriptor,
        _capture_output(stderr) as stderr_descriptor,
    ):
        stdin_file.write(stdin)
        stdin_file.seek(0)
        process = await asyncio.create_subprocess_exec(
            *_build_argv(hook),
            cwd=directory,
            env={**environment, "CLAUDE_PROJECT_DIR": str(hook.project_directory), "PWD": str(directory)},
            stdin=stdin_file,
            stdout=stdout_descriptor,
            stderr=stderr_descriptor,
            start_new_session=True,
        )
        try:
            exit_code = await process.wait()
        except asyncio.CancelledError:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            await process.wait()
            raise
    return HookExit(exit_code, stdout.decode("utf-8-sig", "replace").strip(), stderr.decode(errors="replace").strip())


def _build_argv(hook: CommandHook) -> list[str]:
    if hook.arguments is None:
        return ["bash", "-c", hook.command]
    directory = str(hook.project_directory)
    return [word.replace("${CLAUDE_PROJECT_DIR}", directory) for word in (hook.command, *hook.arguments)]


@contextmanager
def _capture_output(buffer: bytearray) -> Iterator[int]:
    """Yield a descriptor, and append the start of what is written to it to `buffer`. Exit does not wait for EOF."""
    read_descriptor, write_descriptor = os.pipe()
    os.set_blocking(read_descriptor, False)

    def read_available_output() -> None:
        with suppress(BlockingIOError):
            data = os.read(read_descriptor, _MAX_OUTPUT_BYTES)
            buffer.extend(data[: _MAX_OUTPUT_BYTES - len(buffer)])

    loop = asyncio.get_running_loop()
    loop.add_reader(read_descriptor, read_available_output)
    try:
        yield write_descriptor
    finally:
        loop.remove_reader(read_descriptor)
        read_available_output()
        os.close(read_descriptor)
        os.close(write_descriptor)
