"""Subscribes an agent to the files that one command names, and records which changes it has read in the output."""

import os
import stat
from pathlib import Path

from ramet.changes.capture import LARGE_FILE_BYTES
from ramet.changes.detection.read_hints import ReadHints
from ramet.changes.tracker import ChangeTracker
from ramet.errors import Refused
from ramet.sandbox.policy import SandboxPolicy
from ramet.system.paths import find_deepest_ancestor
from ramet.text.dotenv import is_dotenv_name

_SYSTEM_DIRECTORIES = (Path("/proc"), Path("/sys"), Path("/dev"))
_MAX_INITIAL_READ_BYTES = 4 * 2**20
"""The total size of the untracked files that are stored for one command that names them."""


class ReadObserver:
    def __init__(self, tracker: ChangeTracker, agent: str, policy: SandboxPolicy, working_directory: Path) -> None:
        self._tracker = tracker
        self._agent = agent
        self._policy = policy
        self._hints = ReadHints(working_directory)
        self._resolved_directories: dict[Path, Path | None] = {}
        self._printed_change_ids: dict[Path, int] = {}
        """The files that the command may print, each with the id of the last change made before it could."""

    def record_input(self, text: str) -> None:
        """Called with the command line before it runs, and with each later input."""
        if text:
            self._hints.scan_text(text)
            self._printed_change_ids.clear()
        paths_by_name = self._find_named_files()
        self._tracker.detect_changes(paths_by_name.values())
        for name, path in paths_by_name.items():
            self._tracker.read_states.track_file(self._agent, path)
            if name in self._hints.printed_paths:
                self._printed_change_ids.setdefault(path, self._tracker.change_log.last_id)

    def record_output(self, output: str) -> None:
        for path, change_id in self._printed_change_ids.items():
            if output or not _get_file_size(path):
                self._tracker.record_output_read(self._agent, path, change_id, output)

    def _find_named_files(self) -> dict[Path, Path]:
        paths_by_name = {}
        remaining_bytes = _MAX_INITIAL_READ_BYTES
        for name in self._hints.candidate_paths:
            size = _get_file_size(name)
            path = None if size is None else self._resolve_path(name)
            if size is None or path is None:
                continue
            is_tracked = self._tracker.is_tracked(path)
            if not is_tracked and size <= LARGE_FILE_BYTES:
                remaining_bytes -= size
            # Tracking a file stores its content, and a file with secrets is stored only when a command changes it.
            if is_tracked or (remaining_bytes >= 0 and not is_dotenv_name(path.name)):
                paths_by_name[name] = path
        return paths_by_name

    def _resolve_path(self, name: Path) -> Path | None:
        """Return the real path of a project file that the agent may read."""
        if name.is_symlink():
            name = Path(os.path.realpath(name))
        if name.parent not in self._resolved_directories:
            self._resolved_directories[name.parent] = self._resolve_directory(name.parent)
        directory = self._resolved_directories[name.parent]
        if not directory or name.name == ".git":
            return None
        path = directory / name.name
        if self._policy.find_denial(path, is_write=False):
            return None
        is_in_project = find_deepest_ancestor(directory, (self._policy.directory, *self._policy.writable_roots))
        return path if is_in_project or self._tracker.is_tracked(path) else None

    def _resolve_directory(self, name: Path) -> Path | None:
        """Apart from its denials, a policy hides complete directories, so the result is valid for all their files."""
        try:
            directory = self._policy.check_read(name)
        except Refused:
            return None
        is_private = ".git" in directory.parts or find_deepest_ancestor(directory, _SYSTEM_DIRECTORIES)
        return None if is_private else directory


def _get_file_size(path: Path) -> int | None:
    """Return the size of a regular file, or None for anything else."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_size if stat.S_ISREG(status.st_mode) else None
