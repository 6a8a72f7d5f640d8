"""The history of submitted input, persisted between runs."""

import logging
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from ramet.text.encoding import replace_lone_surrogates

logger = logging.getLogger(__name__)

_MAX_LOADED_BYTES = 1_000_000
_MAX_SAVED_CHARS = 50_000


class InputHistory:
    """The file is append-only and has one JSON string a line, so several processes can share it.

    File errors are not fatal: `entries` then still holds the input of this run.
    """

    def __init__(self, path: Path) -> None:
        self.entries: list[str] = []
        self._path = path
        try:
            self._load_entries()
        except OSError as error:
            logger.debug("Cannot read the input history %s: %s", path, error)

    def add_entry(self, text: str) -> None:
        """Append `text`, unless it is blank or repeats the last entry."""
        if not text.strip() or self.entries[-1:] == [text]:
            return
        self.entries.append(text)
        if len(text) > _MAX_SAVED_CHARS:
            return
        try:
            with open(self._path, "ab", opener=_open_owner_only) as file:
                file.write(msgspec.json.encode(replace_lone_surrogates(text)) + b"\n")
        except OSError as error:
            logger.debug("Cannot write the input history %s: %s", self._path, error)

    def _load_entries(self) -> None:
        with self._path.open("rb") as file:
            file_size = file.seek(0, os.SEEK_END)
            file.seek(max(0, file_size - _MAX_LOADED_BYTES))
            for line in file:
                with suppress(ValueError):  # The first line can be partial, and any line can be corrupt.
                    self.entries.append(msgspec.json.decode(line, type=str))


def _open_owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
