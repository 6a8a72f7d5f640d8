"""Gives an agent the AGENTS.md or CLAUDE.md of a subdirectory when its tool calls first name that directory."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from ramet.conversation.compaction import filter_notes
from ramet.conversation.history import ConversationHistory
from ramet.conversation.items import Note, Reply, ToolCall
from ramet.errors import Refused
from ramet.events.agent_spec import AgentSpec
from ramet.events.calls import parse_call_arguments
from ramet.sandbox.sandbox import Sandbox
from ramet.settings.config import Config
from ramet.text.encoding import escape_unprintable, replace_lone_surrogates

_MAX_NOTES_PER_STEP = 6
_MAX_PATHS_PER_STEP = 512
_PATH_PARAMETERS = ("file_path", "path")
_PATCHED_PATH_PATTERN = r"(?m)^(?:\*\*\* (?:\w+ File|Move to): *|\+\+\+ (?:b/)?)([^\t\r\n]+)"
_FOREIGN_DIRECTORY_NAMES = frozenset({".git", "node_modules", "site-packages"})
"""The files in these are not written by the project's authors, so they are never instructions."""


class NestedInstructions:
    """Reads the files from the team's directory, like the other instructions, also for an agent in a worktree."""

    def __init__(self, spec: AgentSpec, config: Config, sandbox: Sandbox) -> None:
        self._spec = spec
        self._config = config
        self._sandbox = sandbox
        self._nested_calls: list[ToolCall] = []

    def record_nested_call(self, call: ToolCall) -> None:
        """Record a script's call, which is not in the history."""
        self._nested_calls.append(call)

    def build_notes(self, history: ConversationHistory) -> list[Note]:
        """Return a note for each directory of the last step whose instructions are not in `history`."""
        calls = [*_get_last_calls(history), *self._nested_calls]
        self._nested_calls.clear()
        if not self._spec.has_project_instructions:
            return []
        notes = []
        for directory in self._list_directories(calls):
            note = self._build_note(directory, history)
            if note:
                notes.append(note)
            if len(notes) == _MAX_NOTES_PER_STEP:
                break
        return notes

    def _list_directories(self, calls: Iterable[ToolCall]) -> list[Path]:
        """Return the project's directories that contain what `calls` name, outer ones first.

        The working directory and its ancestors are omitted, because every agent starts with their instructions.
        """
        config = self._config
        agent_directory = Path(self._spec.directory)
        paths = dict.fromkeys(path for call in calls for path in _extract_paths(call, agent_directory))
        directories: dict[Path, None] = {}
        for path in list(paths)[:_MAX_PATHS_PER_STEP]:
            team_path = Path(os.path.normpath(config.directory / os.path.relpath(path, agent_directory)))
            if not team_path.is_relative_to(config.project_root):
                continue
            directory = config.project_root
            for name in team_path.relative_to(directory).parts:
                directory /= name
                if name in _FOREIGN_DIRECTORY_NAMES or not os.path.isdir(directory):  # noqa: PTH112 (It cannot raise.)
                    break
                directories[directory] = None
        return [directory for directory in directories if not config.directory.is_relative_to(directory)]

    def _build_note(self, directory: Path, history: ConversationHistory) -> Note | None:
        text = self._config.load_directory_instructions(directory, self._is_readable)
        if not text:
            return None
        name = escape_unprintable(os.path.relpath(directory, self._config.directory))
        heading = replace_lone_surrogates(f"In {name}/, also follow these instructions. They win over those above it.")
        if any(note.text.startswith(heading) for note in filter_notes(history.items, "nested_instructions")):
            return None
        text = self._sandbox.secrets.redactor.redact(replace_lone_surrogates(text))
        return Note(f"{heading}\n{text}", "nested_instructions")

    def _is_readable(self, path: Path) -> bool:
        """A command can create a symlink or an import, so ramet reads only what the agent's own sandbox allows."""
        try:
            self._sandbox.build_policy(self._config.directory, self._spec.permissions).check_read(path)
        except Refused:
            return False
        self._sandbox.secrets.scan_files([os.path.realpath(path)])
        return True


def _get_last_calls(history: ConversationHistory) -> tuple[ToolCall, ...]:
    last_reply = None if history.last_reply_index is None else history.items[history.last_reply_index]
    return last_reply.calls if isinstance(last_reply, Reply) else ()


def _extract_paths(call: ToolCall, agent_directory: Path) -> Iterator[Path]:
    """Yield the paths that a command, a patch or a tool's path parameter may name. They need not exist."""
    arguments = {name: value for name, value in parse_call_arguments(call).items() if isinstance(value, str)}
    directory = agent_directory / arguments.get("workdir", "")
    if "cmd" in arguments:
        from ramet.changes.detection.read_hints import ReadHints  # Deferred, because many teams run no command.

        hints = ReadHints(directory)
        hints.scan_text(arguments["cmd"])
        yield from (directory, hints.directory, *hints.candidate_paths)
    yield from (directory / name.strip() for name in re.findall(_PATCHED_PATH_PATTERN, arguments.get("input", "")))
    yield from (directory / arguments[name] for name in _PATH_PARAMETERS if name in arguments)
