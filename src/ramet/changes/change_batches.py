"""Groups the changes of commands by their authors, so that lost work is judged by a command's net effect.

A command passes through intermediate states, as in `sed -i.bak` or `git stash; make; git stash pop`. Which of them
are recorded depends on timing.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from ramet.store.change_store import FileChange
from ramet.system.files import ABSENT_VERSION


@dataclass(slots=True)
class NetChange:
    change: FileChange
    """The first of some consecutive changes to one file, with the `new_version` of the last."""
    last_read_id: int
    """What the writer had read of the file when the first was recorded."""


@dataclass(eq=False)
class ChangeBatch:
    agents: tuple[str, ...]
    changes: list[NetChange] = field(default_factory=list)
    unchecked_changes: deque[NetChange] = field(default_factory=deque)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the batch is checked."""
    _last_changes: dict[Path, NetChange] = field(default_factory=dict)

    def add_change(self, change: FileChange, last_read_id: int) -> None:
        previous = self._last_changes.get(change.path)
        if previous and (previous.change.new_version, previous.last_read_id) == (change.old_version, last_read_id):
            previous.change = replace(previous.change, new_version=change.new_version)
            return
        net_change = NetChange(change, last_read_id)
        self._last_changes[change.path] = net_change
        self.changes.append(net_change)
        self.unchecked_changes.append(net_change)

    def collect_created_versions(self) -> set[str]:
        return {net.change.new_version for net in self.changes if net.change.old_version == ABSENT_VERSION}


class ChangeBatchQueue:
    def __init__(self) -> None:
        self._open_batches: dict[tuple[str, ...], ChangeBatch] = {}
        self._closed_batches: list[ChangeBatch] = []

    def add_change(self, change: FileChange, last_read_id: int) -> None:
        if change.agents not in self._open_batches:
            self._open_batches[change.agents] = ChangeBatch(change.agents)
        self._open_batches[change.agents].add_change(change, last_read_id)

    def close_batches(self, is_awaiting_command: Callable[[str], bool]) -> list[ChangeBatch]:
        """Close each batch unless its authors still await a command. Return the closed ones that are not checked."""
        for agents in list(self._open_batches):
            if not all(map(is_awaiting_command, agents)):
                self._closed_batches.append(self._open_batches.pop(agents))
        self._closed_batches = [batch for batch in self._closed_batches if batch.unchecked_changes]
        return self._closed_batches


def squash_changes(changes: Iterable[FileChange]) -> list[FileChange]:
    """Combine the consecutive changes of one file that commands of the same agents made."""
    squashed: list[FileChange] = []
    for change in changes:
        if squashed and change.source == squashed[-1].source == "command" and change.agents == squashed[-1].agents:
            squashed[-1] = replace(squashed[-1], new_version=change.new_version)
        else:
            squashed.append(change)
    return squashed
