"""Finds the image files that a message names, in the forms in which people type and terminals paste a path."""

import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from urllib.parse import unquote

from ramet.text.lazy_pattern import compile_lazily

MAX_MENTIONED_FILES = 20
"""A text that names more files is a listing, and none of them is attached."""

_SUFFIX_PATTERN = compile_lazily(r"\.(?:png|jpe?g|gif|webp|avif|bmp|tiff?)(?![\w/-]|\.\w)", re.IGNORECASE | re.ASCII)
_PATH_START_PATTERN = compile_lazily(r"(?<![\w./~\\%-])\S", re.ASCII)
_MAX_SUFFIX_MATCHES = 200
_MAX_PATH_CHARS = 400


def has_image_suffix(text: str) -> bool:
    return bool(_SUFFIX_PATTERN.search(text))


def find_mentioned_files(text: str, directory: Path) -> list[Path]:
    """Return the existing files with an image suffix that `text` names, absolute or relative to `directory`."""
    paths: dict[Path, None] = {}
    for suffix_match in islice(_SUFFIX_PATTERN.finditer(text), _MAX_SUFFIX_MATCHES):
        line = text[max(0, suffix_match.end() - _MAX_PATH_CHARS) : suffix_match.end()].splitlines()[-1]
        for path in _list_candidate_paths(line):
            if os.path.isfile(directory / path):  # noqa: PTH113 (`Path.is_file` raises for a name that is too long)
                paths[path] = None
                break
    return list(paths) if len(paths) <= MAX_MENTIONED_FILES else []


def _list_candidate_paths(line: str) -> Iterator[Path]:
    """Yield each path with which `line` can end. The longest is first, because a path can contain spaces."""
    for start_match in _PATH_START_PATTERN.finditer(line):
        candidate = line[start_match.start() :]
        if candidate.startswith("file://"):
            yield Path(unquote(candidate.removeprefix("file://").removeprefix("localhost")))
        for spelling in dict.fromkeys([candidate, re.sub(r"\\(.)", r"\1", candidate)]):
            yield Path.home() / spelling[2:] if spelling.startswith("~/") else Path(spelling)
