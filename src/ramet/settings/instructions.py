"""Loads the instructions in AGENTS.md files, or in CLAUDE.md where a directory has no AGENTS.md."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from ramet.settings.file_reading import InvalidFileError, read_text_prefix, resolve_path
from ramet.settings.front_matter import remove_code
from ramet.settings.schema import Settings
from ramet.settings.search_paths import SearchPaths, get_user_home
from ramet.system.paths import path_exists
from ramet.text.encoding import escape_unprintable

MAX_IMPORT_DEPTH = 4
MAX_USER_LEVEL_BYTES = 65_536
"""The limit for the user-level file. It is independent of `project_doc_max_bytes`."""

_AGENTS_FILE_NAMES = ("AGENTS.override.md", "AGENTS.md")
_CLAUDE_FILE_NAMES = ("CLAUDE.md", ".claude/CLAUDE.md")
_CASE_VARIANT_FILE_NAMES = ("agents.md", "Agents.md", "AGENTS.MD", "claude.md", "Claude.md")
_IMPORT_REFERENCE = r"(?<!\S)@((?:\\ |\S)+)"
_LOOKAHEAD_CHARS = 1024
"""Read beyond the limit, so that truncation is detected even after surrounding whitespace is stripped."""
_INTRODUCTION = (
    "Follow these instructions from the user and the project. Where they differ, the later file wins, and the user's "
    "messages win over all. A subdirectory may have an AGENTS.md of its own: read it before you change files there."
)
_TRUNCATION_MARKER = "\n[Truncated here at the size limit. Read the rest from the file.]"


def read_instructions(search_paths: SearchPaths, settings: Settings) -> str:
    """Return the user-level file, then one file for each directory from the project root down, as prompt text."""
    seen_paths: set[Path] = set()
    user_directories = search_paths.user_directories
    user_files = [
        user_directories[name] / file_name for name in (".ramet", ".codex") for file_name in _AGENTS_FILE_NAMES
    ]
    user_reader = _InstructionReader(search_paths, seen_paths, MAX_USER_LEVEL_BYTES, is_user_level=True)
    user_reader.add_first_file([*user_files, user_directories[".claude"] / "CLAUDE.md"])

    project_reader = _InstructionReader(search_paths, seen_paths, settings.project_doc_max_bytes, is_user_level=False)
    for directory in search_paths.project_directories:
        project_reader.add_first_file(_list_candidates(directory, settings))

    sections = [*user_reader.sections, *project_reader.sections]
    return "\n\n".join([_INTRODUCTION, *sections]) if sections else ""


def read_directory_instructions(
    directory: Path, search_paths: SearchPaths, settings: Settings, is_readable: Callable[[Path], bool]
) -> str:
    """Return the instruction file of `directory` and its imports as prompt text, or "" if it has none."""
    reader = _InstructionReader(
        search_paths, set(), settings.project_doc_max_bytes, is_user_level=False, is_readable=is_readable
    )
    reader.add_first_file(_list_candidates(directory, settings))
    return "\n\n".join(reader.sections)


def _list_candidates(directory: Path, settings: Settings) -> list[Path]:
    """Return the possible instruction files of a project directory, by descending precedence."""
    if not settings.project_doc_max_bytes:
        return []
    fallback_names = settings.project_doc_fallback_filenames
    file_names = (*_AGENTS_FILE_NAMES, *fallback_names, *_CLAUDE_FILE_NAMES, *_CASE_VARIANT_FILE_NAMES)
    return [directory / name for name in file_names]


class _InstructionReader:
    """Reads files into `sections` within one byte limit. A file in `seen_paths` is not read again."""

    def __init__(
        self,
        search_paths: SearchPaths,
        seen_paths: set[Path],
        max_bytes: int,
        *,
        is_user_level: bool,
        is_readable: Callable[[Path], bool] = lambda path: True,
    ) -> None:
        self.sections: list[str] = []
        self._search_paths = search_paths
        self._seen_paths = seen_paths
        self._remaining_bytes = max_bytes
        self._is_user_level = is_user_level
        self._is_readable = is_readable

    def add_first_file(self, candidates: Iterable[Path]) -> None:
        """Add the first candidate that exists and has content. Only a CLAUDE.md can import other files."""
        for path in filter(path_exists, candidates):
            is_claude_file = "claude.md" in (path.name.lower(), resolve_path(path).name.lower())
            if self._add_file(path, MAX_IMPORT_DEPTH if is_claude_file else 0):
                return

    def _add_file(self, path: Path, remaining_import_depth: int) -> bool:
        """Add a file and its imports. Return False if the file is blank or cannot be read."""
        resolved_path = resolve_path(path)
        if resolved_path in self._seen_paths:
            return True
        if not self._search_paths.check_readable(path, self._is_user_level) or not self._is_readable(path):
            return False
        try:
            content = read_text_prefix(path, self._remaining_bytes + _LOOKAHEAD_CHARS).strip()
        except InvalidFileError as error:
            self._search_paths.diagnostics.add_notice(f"The instructions in {error}")
            return False
        if not content:
            return False
        self._seen_paths.add(resolved_path)
        text = self._add_section(path, content)
        if remaining_import_depth:
            for imported_path in self._find_imports(text, path.parent):
                if self._remaining_bytes:
                    self._add_file(imported_path, remaining_import_depth - 1)
        return True

    def _add_section(self, path: Path, content: str) -> str:
        """Append as much of `content` as fits, and return that part."""
        text = content.encode()[: self._remaining_bytes].decode(errors="ignore")
        if text == content:
            self._remaining_bytes -= len(text.encode())
            marker = ""
        else:
            self._remaining_bytes = 0
            marker = _TRUNCATION_MARKER
            limit = f"the limit of {MAX_USER_LEVEL_BYTES:,} bytes" if self._is_user_level else "project_doc_max_bytes"
            self._search_paths.diagnostics.add_notice(f"{path} is truncated, because the instructions exceed {limit}.")
        self.sections.append(f'<instructions file="{escape_unprintable(str(path))}">\n{text}{marker}\n</instructions>')
        return text

    def _find_imports(self, text: str, base_directory: Path) -> Iterator[Path]:
        """Yield the files that `@path` references outside code name. A reference that names no file is prose."""
        for reference in re.findall(_IMPORT_REFERENCE, remove_code(text)):
            name = reference.rstrip(".,;:!?)").replace("\\ ", " ")
            if name.startswith("~/"):
                path = get_user_home(self._search_paths.environ) / name[2:]
            else:
                path = base_directory / name
            if os.path.isfile(path):  # noqa: PTH113 - Path.is_file() raises for a name that is too long
                yield path
