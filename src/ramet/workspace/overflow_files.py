"""Files in a team's shared directory, which hold text that is too long for a message. Every agent can read them."""

import errno
from collections.abc import Callable
from hashlib import blake2b
from pathlib import Path, PurePath

from ramet.text.redaction import SecretRedactor


class OverflowFiles:
    """A `name` is a relative path inside `shared_directory`; any other raises `ValueError`. Writes raise `OSError`."""

    def __init__(self, shared_directory: Path, get_redactor: Callable[[], SecretRedactor] = SecretRedactor) -> None:
        self._get_redactor = get_redactor
        self._shared_directory = shared_directory

    def write_text(self, text: str, name: str | None = None) -> Path:
        """Write `text` as redacted UTF-8 and return the file's path. The default `name` is a hash of the text."""
        data = self._get_redactor().redact(text).encode()
        return self.write_bytes(data, name or f"{blake2b(data, digest_size=6).hexdigest()}.txt")

    def write_bytes(self, data: bytes, name: str) -> Path:
        path = self._get_path(name)
        self._shared_directory.mkdir(0o700, exist_ok=True)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        return path

    def write_file_copy(self, data: bytes, name: str) -> Path:
        """Like `write_bytes`, but refuse content with a secret. A redacted copy could be restored over the original."""
        text = data.decode(errors="replace")
        if self._get_redactor().redact(text) != text:
            raise OSError(errno.EACCES, "The content contains a secret", name)
        return self.write_bytes(data, name)

    def read_text(self, name: str) -> str | None:
        """Return the file's text with its line endings unchanged, or None if there is no such file."""
        path = self._get_path(name)
        return path.read_bytes().decode() if path.is_file() else None

    def _get_path(self, name: str) -> Path:
        relative_path = PurePath(name)
        if relative_path.is_absolute() or ".." in relative_path.parts or not relative_path.parts:
            raise ValueError(f"name must be a relative path inside {self._shared_directory}, not {name!r}.")
        return self._shared_directory / relative_path
