"""Reads the committed versions of files, to tell the user's uncommitted work from what git can restore."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from ramet.errors import Refused
from ramet.system.git import join_nul_terminated, run_git, split_nul_terminated
from ramet.system.paths import find_repository_root

logger = logging.getLogger(__name__)


async def read_unignored_head_files(paths: Iterable[Path]) -> dict[Path, bytes | None]:
    """As `read_head_files`, but omit the files that git ignores, and those outside a readable repository."""
    find_cached_root = cache(find_repository_root)
    paths_by_repository = defaultdict[Path, list[Path]](list)
    for path in paths:
        repository = find_cached_root(path.parent)
        if repository and ".git" not in path.relative_to(repository).parts:
            paths_by_repository[repository].append(path)
    contents: dict[Path, bytes | None] = {}
    for repository, repository_paths in paths_by_repository.items():
        try:
            head_files = dict(zip(repository_paths, await read_head_files(repository, repository_paths), strict=True))
            ignored_paths = await _find_ignored(repository, [path for path in head_files if head_files[path] is None])
        except (Refused, OSError) as error:
            logger.debug("Cannot read the committed files of %s: %s", repository, error)
            continue
        contents |= {path: data for path, data in head_files.items() if path not in ignored_paths}
    return contents


async def read_head_files(repository: Path, paths: Sequence[Path]) -> list[bytes | None]:
    """Return the content of each of `paths` in `HEAD`, or None if it is not a file there."""
    if not paths:
        return []
    object_names = [f"HEAD:{path.relative_to(repository)}" for path in paths]
    output = await run_git(
        "cat-file", "-z", "--batch=%(objecttype) %(objectsize)", cwd=repository, stdin=join_nul_terminated(object_names)
    )
    contents: list[bytes | None] = []
    offset = 0
    for object_name in object_names:
        missing_line = os.fsencode(f"{object_name} missing\n")
        if output.startswith(missing_line, offset):
            contents.append(None)
            offset += len(missing_line)
            continue
        data_offset = output.index(b"\n", offset) + 1
        object_type, size = output[offset:data_offset].split()
        contents.append(output[data_offset : data_offset + int(size)] if object_type == b"blob" else None)
        offset = data_offset + int(size) + 1
    return contents


async def _find_ignored(repository: Path, paths: Sequence[Path]) -> set[Path]:
    if not paths:
        return set()
    names = join_nul_terminated(map(str, paths))
    output = await run_git(
        "check-ignore", "--no-index", "-z", "--stdin", cwd=repository, stdin=names, allowed_exit_code=1
    )
    return set(map(Path, split_nul_terminated(output)))
