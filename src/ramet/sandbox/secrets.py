"""Collects the secrets that a team must keep out of tool results."""

import os
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ramet.errors import Refused
from ramet.sandbox.config import SandboxConfig
from ramet.settings.file_reading import MAX_FILE_CHARS, InvalidFileError, read_text_prefix
from ramet.settings.project_root import find_project_root
from ramet.settings.search_paths import resolve_user_path
from ramet.text.dotenv import is_dotenv_name, parse_dotenv
from ramet.text.lazy_pattern import compile_lazily
from ramet.text.redaction import SecretRedactor

if TYPE_CHECKING:
    from ramet.sandbox.dotenv_search import DotenvFinder

_MAX_NAMED_FILES = 100
_SHELL_WORD_PATTERN = compile_lazily(r"[^\s'\"=<>|;&()\0]+")


class KnownSecrets:
    """The secrets of the environment, the settings and the `.env` files. One that is removed there stays known."""

    def __init__(self, config: SandboxConfig) -> None:
        self._config = config
        self._file_versions: dict[str, tuple[int, int, int]] = {}
        self._named_paths: deque[str] = deque(maxlen=_MAX_NAMED_FILES)
        """The files that recent commands have named, and may create or change."""

    @cached_property
    def redactor(self) -> SecretRedactor:
        config = self._config
        redactor = SecretRedactor()
        variables = [*config.environ.items(), *config.environment_policy.set.items(), *config.configured_variables]
        for name, value in sorted(variables):
            redactor.add_variable(name, value, is_secret=name in config.secret_variables)
        return redactor

    async def scan_project(self, directory: Path) -> None:
        """Add the secrets of the `.env` files in the project of `directory`, and above it.

        The project's git configuration is included, because the URL of a remote can contain a token.
        """
        project_root = find_project_root(directory)
        paths = await self._dotenv_finder.find_paths(project_root)
        ancestor_paths = (str(ancestor / ".env") for ancestor in (directory, *directory.parents))
        self.scan_files({*paths, *ancestor_paths, *self._named_paths})
        self._scan_file(str(project_root / ".git" / "config"))

    def scan_named_files(self, command: str, directory: Path) -> None:
        """Add the secrets of the `.env` files that `command` names, which can be outside the project."""
        for word in _SHELL_WORD_PATTERN.findall(command):
            if ".env" in word:
                with suppress(InvalidFileError):
                    path = str(resolve_user_path(word, directory, self._config.environ))
                    self.scan_files([path])
                    if path not in self._named_paths:
                        self._named_paths.append(path)

    def scan_files(self, paths: Iterable[str]) -> None:
        """Add the secrets of those of `paths` that are `.env` files."""
        for path in sorted(paths):
            if is_dotenv_name(path.rpartition("/")[2]):
                self._scan_file(path)

    def scan_dotenv_text(self, text: str) -> None:
        for name, value in parse_dotenv(text):
            self.redactor.add_variable(name, value, is_secret=name in self._config.secret_variables)

    def check_no_marks(self, text: str) -> None:
        """Raise `Refused` if the shell input `text` contains a redaction mark, which could overwrite the real value."""
        marks = self.redactor.find_marks(text)
        if marks:
            raise Refused(
                f"Nothing ran: {marks[0]} only stands for a secret, and the shell would take it literally. Refer to "
                "the variable or the file instead, or edit with apply_patch, which preserves the real value."
            )

    @cached_property
    def _dotenv_finder(self) -> "DotenvFinder":
        from ramet.sandbox.dotenv_search import DotenvFinder  # Deferred to keep start-up fast.

        return DotenvFinder()

    def _scan_file(self, path: str) -> None:
        with suppress(OSError, InvalidFileError):
            status = os.stat(path)  # noqa: PTH116 (This runs for every known file, twice for each command.)
            version = (status.st_ino, status.st_ctime_ns, status.st_size)
            if self._file_versions.get(path) != version:
                self._file_versions[path] = version
                self.scan_dotenv_text(read_text_prefix(Path(path), MAX_FILE_CHARS))
