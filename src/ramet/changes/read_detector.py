"""Infers from command output whether an agent has read a change.

A path in the command line is insufficient evidence: `head` prints part of a file, and long output is truncated.
"""

import re
from functools import lru_cache
from pathlib import Path

from ramet.diff.unified import iter_changed_lines
from ramet.store.change_store import ChangeStore
from ramet.system.files import ABSENT_VERSION

_LINE_KEY_CHARS = 200
"""Lines are compared by a prefix of this length, because a longer line may not fit in any command output."""
_LINE_PREFIX_PATTERN = re.compile(r"(?:[^\s:]+:)?\s*\d+[\t:| -]|[+>]")
"""The prefixes that `cat -n`, `nl`, `grep -n` and `diff` add to a line."""


class ReadDetector:
    def __init__(self, store: ChangeStore) -> None:
        self._store = store
        self._partial_reads: dict[tuple[str, Path], set[str]] = {}
        self._get_changed_line_keys = lru_cache(maxsize=16)(self._compute_changed_line_keys)

    def record_output(self, agent: str, path: Path, old_version: str, new_version: str, output: str) -> bool:
        """Return True if `output` and the earlier outputs together contain every line changed between the versions."""
        required_keys = self._get_changed_line_keys(old_version, new_version)
        printed_keys = self._partial_reads.pop((agent, path), set())
        for line in output.split("\n"):
            prefix = _LINE_PREFIX_PATTERN.match(line)
            unprefixed_line = line[prefix.end() :] if prefix else line
            printed_keys |= required_keys & {_get_line_key(line), _get_line_key(unprefixed_line)}
        if required_keys <= printed_keys:
            return True
        self._partial_reads[agent, path] = printed_keys
        return False

    def _compute_changed_line_keys(self, old_version: str, new_version: str) -> set[str]:
        """A file that is binary or too large to store has no lines to compare, so any read of it is sufficient."""
        old_data = b"" if old_version == ABSENT_VERSION else self._store.load_content(old_version)
        new_data = self._store.load_content(new_version)
        if new_data is None or b"\0" in new_data:
            return set()
        changed_lines = iter_changed_lines(old_data or b"", new_data)
        return {_get_line_key(line.decode(errors="replace")) for line in changed_lines} - {""}


def _get_line_key(line: str) -> str:
    return line.strip().removeprefix("\ufeff")[:_LINE_KEY_CHARS]
