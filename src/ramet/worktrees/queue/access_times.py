"""Detects which of some files a check reads, through their access times.

A file that changes all the time, such as a log, would otherwise invalidate every run of the checks.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def reset_access_times(root: Path, names: Iterable[str]) -> list[str]:
    """Return the names of the regular files whose reads can now be detected, which are none on a `noatime` mount."""
    watched_names = []
    for name in names:
        path = root / name
        if path.resolve() != path or not path.is_file():
            continue
        with suppress(OSError), path.open("rb", buffering=0) as file:
            times_ns = (0, path.stat().st_mtime_ns)
            os.utime(file.fileno(), ns=times_ns)
            file.read(1)
            if path.stat().st_atime_ns:
                os.utime(file.fileno(), ns=times_ns)
                watched_names.append(name)
    return watched_names


def find_unread_names(root: Path, watched_names: Iterable[str]) -> frozenset[str]:
    """Return the files that have not been read, replaced or deleted since `reset_access_times`."""
    unread_names = set()
    for name in watched_names:
        with suppress(OSError):
            if (root / name).lstat().st_atime_ns == 0:
                unread_names.add(name)
    return frozenset(unread_names)
