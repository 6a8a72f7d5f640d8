"""Copies a directory of many small files, with one `cp` process for each core."""

import asyncio
import os
import shutil
import sys
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from ramet.errors import Refused
from ramet.system.subprocesses import run_program

_CLONE_OPTION = "-c" if sys.platform == "darwin" else "--reflink=auto"
_MAX_PROCESS_COUNT = 8
_MIN_FILES_PER_PROCESS = 500


async def copy_directory(
    source: Path, destination: Path, file_names: Sequence[str], skipped_names: Collection[str] = ()
) -> None:
    """Copy the entries of `source`, except `skipped_names`. The relative `file_names` serve only to divide the work.

    Symlinks are never followed. Data is shared copy-on-write if the file system supports it.
    """
    destination.mkdir()
    entry_names = [path.name for path in source.iterdir() if path.name not in skipped_names]
    process_count = min(os.cpu_count() or 1, _MAX_PROCESS_COUNT, len(file_names) // _MIN_FILES_PER_PROCESS + 1)
    file_counts = Counter(name.partition("/")[0] for name in file_names if "/" in name)
    entry_names.sort(key=file_counts.__getitem__, reverse=True)
    # One entry, such as `lib` or `.pnpm`, often holds most of the files.
    if process_count > 1 and entry_names and file_counts[entry_names[0]] > len(file_names) / 2:
        largest_name = entry_names.pop(0)
        prefix = f"{largest_name}/"
        nested_names = [name.removeprefix(prefix) for name in file_names if name.startswith(prefix)]
        await _copy_subdirectory(source / largest_name, destination / largest_name, nested_names)
    groups = filter(None, (entry_names[index::process_count] for index in range(process_count)))
    errors = await asyncio.gather(*(_run_cp(source, group, destination) for group in groups), return_exceptions=True)
    for error in filter(None, errors):  # Raised only now, so that no process is still writing.
        raise error


async def _copy_subdirectory(source: Path, destination: Path, file_names: Sequence[str]) -> None:
    if source.is_symlink():  # It has been replaced since `file_names` were listed.
        await _run_cp(source.parent, [source.name], destination.parent)
        return
    await copy_directory(source, destination, file_names)
    shutil.copystat(source, destination)


async def _run_cp(source: Path, entry_names: Sequence[str], destination: Path) -> None:
    result = await run_program(["cp", "-RPp", _CLONE_OPTION, "--", *entry_names, destination], source)
    if result.exit_code:
        raise Refused(f"Cannot copy {source}: {result.error_message}")
