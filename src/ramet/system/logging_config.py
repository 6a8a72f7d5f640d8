"""Configures logging for ramet's own processes from the `RAMET_LOG` environment variable.

The library never calls this module: a program that imports ramet configures the `ramet` logger itself.
"""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TextIO

from ramet.errors import SettingsError
from ramet.text.encoding import escape_control_characters
from ramet.text.redaction import SecretRedactor, find_secret_values

LOG_LEVEL_VARIABLE = "RAMET_LOG"
LOG_FILE_NAME = "ramet.log"
"""The file under `$RAMET_HOME` that receives the records while the terminal UI occupies the screen."""

_RECORD_FORMAT = "%(asctime)s %(levelname)s [%(process)d] %(name)s: %(message)s"


def configure_logging(environ: Mapping[str, str], log_path: Path | None = None) -> bool:
    """Send the records of the `ramet` logger to stderr, or append them to `log_path`, if `RAMET_LOG` is set.

    A later call replaces the destination. Returns whether `RAMET_LOG` is set, and raises `SettingsError` if its value
    is not a level name.
    """
    level_name = environ.get(LOG_LEVEL_VARIABLE, "").strip()
    if not level_name:
        return False
    logger = logging.getLogger("ramet")
    logger.setLevel(_parse_level(level_name))
    handler = logging.StreamHandler(None if log_path is None else _open_log_file(log_path))
    handler.setFormatter(_SanitizingFormatter(SecretRedactor(find_secret_values(environ))))
    logger.handlers = [handler]
    logger.propagate = False  # A dependency, such as the MCP SDK, may add a stderr handler to the root logger.
    return True


class _SanitizingFormatter(logging.Formatter):
    """Hides secrets and escapes control characters, because a record can quote an exception from any source."""

    def __init__(self, redactor: SecretRedactor) -> None:
        super().__init__(_RECORD_FORMAT)
        self._redactor = redactor

    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(self._redactor.redact(super().format(record)))


def _parse_level(level_name: str) -> int:
    level = logging.getLevelNamesMapping().get(level_name.upper())
    if level is None:
        raise SettingsError(
            f"{LOG_LEVEL_VARIABLE} must be debug, info, warning, error or critical, not {level_name!r}."
        )
    return max(level, 1)  # NOTSET would defer to the root logger's level instead of enabling every record.


def _open_log_file(log_path: Path) -> TextIO:
    """Open `log_path` for the life of the process, in append mode so that several processes can share it."""
    log_path.parent.mkdir(0o700, parents=True, exist_ok=True)
    log_fd = os.open(log_path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    return open(log_fd, "a", encoding="utf-8", closefd=False)
