"""Reads user-written text, TOML and JSON files. Every failure is an `InvalidFileError` that names the file."""

import json
import os
import stat
from pathlib import Path
from typing import Any

from ramet.errors import SettingsError
from ramet.text.encoding import escape_unprintable

MAX_FILE_CHARS = 1_000_000

_NOT_UTF8_REASON = "it is not UTF-8 text. Save it as UTF-8."
_TYPOGRAPHIC_CHARACTERS = "\xa0\u201c\u201d"


class InvalidFileError(SettingsError):
    """A file cannot be read or parsed. `reason` is the message without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        self.reason = escape_unprintable(reason)
        super().__init__(f"{escape_unprintable(str(path))}: {self.reason}")


def resolve_path(path: Path) -> Path:
    """Resolve symlinks. Unlike `Path.resolve`, this does not raise for a symlink loop; opening the path reports it."""
    try:
        return Path(os.path.realpath(path))
    except ValueError:
        raise InvalidFileError(path, "it is not a valid path on this system.") from None


def read_text_prefix(path: Path, max_chars: int, errors: str = "replace") -> str:
    """Return up to `max_chars` characters of a regular UTF-8 file, without a BOM and with LF line endings."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):
            raise InvalidFileError(path, "it is not a regular file.")
        with path.open(encoding="utf-8-sig", errors=errors) as file:
            text = file.read(max_chars)
    except OSError as error:
        raise InvalidFileError(path, f"it cannot be read ({error.strerror}).") from None
    except UnicodeError:
        raise InvalidFileError(path, _NOT_UTF8_REASON) from None
    if "\0" in text:
        raise InvalidFileError(path, _NOT_UTF8_REASON)
    return text


def read_text(path: Path) -> str:
    """Return the complete text of a file, which must be valid UTF-8 and at most `MAX_FILE_CHARS` long."""
    text = read_text_prefix(path, MAX_FILE_CHARS + 1, errors="strict")
    if len(text) > MAX_FILE_CHARS:
        raise InvalidFileError(path, f"it is over the limit of {MAX_FILE_CHARS:,} characters.")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        reason = f"it is not valid TOML: {error}."
        if any(character in text for character in _TYPOGRAPHIC_CHARACTERS):
            reason += " It contains no-break spaces or curly quotes."
        raise InvalidFileError(path, reason) from None


def read_json(path: Path) -> object:
    """Parse a JSON file. A blank file is equivalent to `{}`."""
    try:
        return json.loads(read_text(path).strip() or "{}")
    except (ValueError, RecursionError) as error:
        reason = f"it is not valid JSON, which has no comments or trailing commas: {error}."
        raise InvalidFileError(path, reason) from None
