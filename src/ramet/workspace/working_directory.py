"""Detects that a team's working directory was renamed, deleted or replaced."""

from pathlib import Path


class WorkingDirectoryMonitor:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._identity = self._read_identity()

    def detect_move(self) -> str | None:
        """Return why the team must be suspended, or None. A replacement is reported once, so the user can accept it."""
        identity = self._read_identity()
        if identity is None:
            return f"The team's directory {self._directory} was renamed or deleted. Move it back, then resume the team."
        if self._identity is not None and identity != self._identity:
            self._identity = None
            return f"The team's directory {self._directory} was replaced. Resume the team to work in the new one."
        self._identity = identity
        return None

    def _read_identity(self) -> tuple[int, int] | None:
        try:
            status = self._directory.stat()
        except OSError:
            return None
        return status.st_dev, status.st_ino
