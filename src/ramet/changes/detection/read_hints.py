"""Extracts from the text of a command the files that it probably reads.

A hint subscribes the agent to a file's changes. It is never evidence of a write, and is not used for access control.
"""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

MAX_NAMES = 128
_MAX_CHARS = 100_000
_MAX_WORDS = 1_000
_MAX_MATCHES = 64
_MAX_ENTRIES = 1_000
"""The number of directory entries that the wildcards of one command may scan."""

_FILE_PRINTING_COMMANDS = re.compile("awk|bat|cat|diff|head|hexdump|jq|less|more|nl|od|sed|show|tac|tail|xxd")
_COMMAND_PREFIXES = re.compile(r"\w+=.*|[{}!]|if|then|elif|else|fi|while|until|do|done|time|command|exec", re.DOTALL)
_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
      | (?P<redirect>\d?(?:&>>?|>>|>[|&]?|<<<|<<-?|<[&>]?))
      | (?P<stop>[\n;&|()`])
      | (?P<word>(?:[^\s;&|()`<>'"\\]+|\\.|'[^']*'|"(?:[^"\\]+|\\.)*+")++)""",
    re.VERBOSE | re.DOTALL,
)
_QUOTING = re.compile(r"""\\\n|\\(.)|'([^']*)'|"((?:[^"\\]+|\\.)*+)\"""", re.DOTALL)
_FILE_NAME = re.compile(r"[\w@+./-]+")
_EXPANDED = re.compile("[$~{]")
_WILDCARD = re.compile(r"[*?[]")


class ReadHints:
    def __init__(self, directory: Path) -> None:
        self.candidate_paths: dict[Path, None] = {}
        """Every word that may be a file, in order. Most are not."""
        self.printed_paths: set[Path] = set()
        """Paths whose content the command may print."""
        self._directory = directory
        self._outer_directories: list[Path] = []
        """The directories to which open subshells return."""
        self._remaining_entry_count = _MAX_ENTRIES

    @property
    def directory(self) -> Path:
        """The working directory at the end of the scanned text."""
        return self._directory

    def scan_text(self, text: str) -> None:
        """Scan a command, or further input to a running command."""
        words: list[str] = []
        redirect = ""
        for kind, value in [*islice(_iter_tokens(text[:_MAX_CHARS]), _MAX_WORDS), ("stop", "")]:
            if kind == "stop":
                self._scan_simple_command(words)
                words = []
                if value == "(":
                    self._outer_directories.append(self._directory)
                elif value == ")" and self._outer_directories:
                    self._directory = self._outer_directories.pop()
            elif kind == "script":
                self._scan_script(value)
            elif kind == "redirect":
                redirect = value
            elif not redirect:
                words.append(value)
            else:
                if redirect == "<":
                    self._add_name(value, is_printed=True)
                redirect = ""

    def _scan_simple_command(self, words: list[str]) -> None:
        while words and _COMMAND_PREFIXES.fullmatch(words[0]):
            words = words[1:]
        if not words:
            return
        program, *arguments = words
        operands = [word for word in arguments if not word.startswith("-")]
        if program == "cd":
            # A target that needs expansion is usually the project root, so names are still resolved here.
            if operands and not _EXPANDED.search(operands[0]) and not _WILDCARD.search(operands[0]):
                self._directory /= operands[0]
            return
        if program == "git" and operands:
            program = operands[0]
        for word in operands:
            self._add_name(word, is_printed=bool(_FILE_PRINTING_COMMANDS.fullmatch(program)))
            if re.search(r"[\s(]", word):
                self._scan_script(word)

    def _scan_script(self, script: str) -> None:
        """Add the words inside a script that resemble file names."""
        for match in islice(_FILE_NAME.finditer(script), _MAX_WORDS):
            if "." in match[0] or "/" in match[0]:
                self._add_name(match[0], is_printed=True)

    def _add_name(self, word: str, is_printed: bool) -> None:
        if not word or len(word) > 1024 or "\0" in word or "\n" in word:
            return
        literal = self._directory / word
        for path in [literal, *self._expand_wildcards(literal)] if _WILDCARD.search(word) else [literal]:
            if len(self.candidate_paths) >= MAX_NAMES:
                return
            self.candidate_paths[path] = None
            if is_printed:
                self.printed_paths.add(path)

    def _expand_wildcards(self, pattern: Path) -> list[Path]:
        matches = [pattern.anchor]
        for part in pattern.parts[1:]:
            has_wildcard = _WILDCARD.search(part)
            paths = (
                f"{directory}/{name}"
                for directory in matches
                for name in (self._list_matches(directory, part) if has_wildcard else [part])
            )
            matches = list(islice(paths, _MAX_MATCHES))
        return [Path(path[1:]) for path in matches]

    def _list_matches(self, directory: str, pattern: str) -> list[str]:
        try:
            with os.scandir(directory) as entries:
                names = [entry.name for entry in islice(entries, self._remaining_entry_count)]
        except OSError:
            return []
        self._remaining_entry_count -= len(names)
        return sorted(name for name in names if fnmatchcase(name, pattern) and (name[0] != "." or pattern[0] == "."))


def _iter_tokens(text: str) -> Iterator[tuple[str, str]]:
    """Yield unquoted words, redirections, command separators and the scripts in here-documents."""
    position, previous = 0, ""
    delimiters: list[str] = []
    while match := _TOKEN.search(text, position):
        kind, value, position = str(match.lastgroup), match[0], match.end()
        if kind == "word":
            value = _QUOTING.sub(lambda quoted: "".join(filter(None, quoted.groups())), value)
            if previous in ("<<", "<<-"):
                delimiters.append(value)
        if kind != "comment" and (value or kind != "word"):
            yield kind, value
        while match[0] == "\n" and delimiters:
            end = re.compile(rf"^\t*{re.escape(delimiters.pop(0))}$|\Z", re.MULTILINE).search(text, position)
            assert end
            yield "script", text[position : end.start()]
            position = end.end()
        previous = match[0]
