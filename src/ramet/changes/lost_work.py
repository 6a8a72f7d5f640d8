"""Detects commands that removed lines by a teammate or by the user, which their agent had not read."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ramet.changes.change_batches import ChangeBatch, ChangeBatchQueue, NetChange, squash_changes
from ramet.changes.read_state import NEVER_READ
from ramet.changes.tracker import ChangeTracker
from ramet.changes.uncommitted_work import UncommittedWork
from ramet.diff.alignment import LineAlignment
from ramet.diff.tokens import TokenDiff, TokenLine, compute_token_diff, tokenize_line
from ramet.store.change_store import FileChange
from ramet.system.event_loop import YieldingIterator
from ramet.system.files import ABSENT_VERSION

_MAX_COMPARED_BYTES = 2 * 2**20
"""For a larger file, as for a binary one, only a deletion counts as lost work."""
_MAX_EXAMINED_CHANGES = 200
"""The number of a file's earlier changes that are searched for owners, and of other changes for moved lines."""


class LostWork(NamedTuple):
    change: FileChange
    overwritten_changes: list[FileChange]
    lines: list[bytes]
    """The lost lines. It is empty if the file's lines cannot be compared."""


class LostWorkDetector:
    """Queues each change as it is recorded, and compares the contents later, when a command's changes are complete."""

    def __init__(self, tracker: ChangeTracker) -> None:
        self._uncommitted_work = UncommittedWork(tracker)
        self._read_states = tracker.read_states
        self._change_log = tracker.change_log
        self._batches = ChangeBatchQueue()
        self._get_diff = lru_cache(maxsize=2 * _MAX_EXAMINED_CHANGES)(self._compute_diff)
        self._change_log.on_change = self._queue_change

    async def report_losses(
        self, agent: str | None, is_awaiting_command: Callable[[str], bool], report_loss: Callable[[LostWork], None]
    ) -> None:
        """Check the changes of the commands that no call awaits. Skip others' batches that are being checked."""
        for batch in self._batches.close_batches(is_awaiting_command).copy():
            if agent is None or agent in batch.agents or not batch.lock.locked():
                async with batch.lock:
                    await self._check_batch(batch, report_loss)

    def _queue_change(self, change: FileChange) -> None:
        """A patch is refused before it can lose work, and a merge preserves both sides."""
        if change.source in ("command", "guess") and change.agents and not change.is_directory_change:
            last_read_id = max(self._read_states.get_last_read_id(agent, change.path) for agent in change.agents)
            self._batches.add_change(change, last_read_id)

    async def _check_batch(self, batch: ChangeBatch, report_loss: Callable[[LostWork], None]) -> None:
        """After a cancellation, another call continues with the changes that are still unchecked."""
        unchecked_changes = batch.unchecked_changes
        unread_paths = [net.change.path for net in unchecked_changes if net.last_read_id == NEVER_READ]
        await self._uncommitted_work.compare_with_head(unread_paths)
        self._change_log.peers.load_new_changes()
        created_versions = batch.collect_created_versions()
        async for net in YieldingIterator(unchecked_changes.copy()):
            unchecked_changes.popleft()
            old_version = net.change.old_version
            is_preserved = old_version in (ABSENT_VERSION, net.change.new_version) or old_version in created_versions
            loss = None if is_preserved else self._find_loss(net, batch)
            if loss:
                report_loss(loss)

    def _find_loss(self, net_change: NetChange, batch: ChangeBatch) -> LostWork | None:
        change = net_change.change
        last_read_id = net_change.last_read_id
        history = self._change_log.get_attributed_changes(change.path, after_id=last_read_id)
        change_index = [earlier.id for earlier in history].index(change.id)
        if history[change_index].agents != change.agents:
            return None  # Another team made the change.
        history = squash_changes(history[:change_index][-_MAX_EXAMINED_CHANGES:])
        user_change = self._uncommitted_work.get_user_change(change.path)
        if user_change and last_read_id == NEVER_READ and not self._is_search_and_replace(change, user_change):
            history.insert(0, user_change)
        unread_work = [earlier for earlier in history if _is_work_of_others(earlier, change)]
        if not unread_work:
            return None
        diff = self._get_diff(change.old_version, change.new_version)
        if diff is None:
            is_lost = change.new_version == ABSENT_VERSION and history[-1] in unread_work
            return LostWork(change, history[-1:], []) if is_lost else None
        deleted_lines = diff.deleted_lines
        origins = self._trace_line_origins(history, change) if deleted_lines else {}
        lines_by_origin = defaultdict[FileChange, set[TokenLine]](set)
        for line in deleted_lines & origins.keys():
            lines_by_origin[origins[line]].add(line)
        return self._confirm_loss(change, batch, diff, lines_by_origin) if lines_by_origin else None

    def _is_search_and_replace(self, change: FileChange, user_change: FileChange) -> bool:
        """Agents run `sed` over files that they have only searched. That edits uncommitted lines, and loses none."""
        diff = self._get_diff(change.old_version, change.new_version)
        is_reset = change.new_version.partition("-")[2] == user_change.old_version.partition("-")[2]
        return diff is not None and diff.is_substitution and not is_reset

    def _trace_line_origins(self, history: Sequence[FileChange], change: FileChange) -> dict[TokenLine, FileChange]:
        """Return the change that wrote each line that is the work of others. Reformatting preserves a line's origin."""
        origins: dict[TokenLine, FileChange] = {}
        for earlier in history:
            diff = self._get_diff(earlier.old_version, earlier.new_version)
            if diff is None:
                origins.clear()
                continue
            origins_by_token = {token: origins[line] for line in diff.removed_lines & origins.keys() for token in line}
            for line in diff.added_lines:
                if not diff.added_tokens.isdisjoint(line):
                    if _is_work_of_others(earlier, change):
                        origins[line] = earlier
                    else:
                        origins.pop(line, None)
                elif line and all(token in origins_by_token for token in line):
                    origins[line] = origins_by_token[line[0]]
        return origins

    def _confirm_loss(
        self, change: FileChange, batch: ChangeBatch, diff: TokenDiff, lines_by_origin: dict[FileChange, set[TokenLine]]
    ) -> LostWork | None:
        """Exclude the lines that were moved, that only had an identifier renamed, or whose duplicate was deleted."""
        moved_lines = self._collect_moved_lines(change, batch)
        new_lines = self._load_token_lines(change.new_version)
        new_tokens = {token for line in new_lines for token in line}
        eliminated_tokens = diff.removed_tokens - new_tokens if diff.is_substitution else set()
        lost_lines: set[TokenLine] = set()
        overwritten_changes = []
        for origin, lines in lines_by_origin.items():
            original_lines = self._load_token_lines(origin.old_version)
            renamed_tokens = eliminated_tokens & {token for line in original_lines for token in line}
            lines = {line for line in lines - moved_lines if diff.removed_tokens.intersection(line) - renamed_tokens}
            ambiguous_lines = lines.intersection(new_lines)
            if ambiguous_lines:
                written_lines = self._load_token_lines(origin.new_version)
                lines -= ambiguous_lines - _find_added_then_removed(original_lines, written_lines, new_lines)
            if lines:
                lost_lines |= lines
                overwritten_changes.append(origin)
        if not lost_lines:
            return None
        old_lines = (self._load_text(change.old_version) or b"").splitlines()
        overwritten_changes.sort(key=lambda origin: origin.timestamp)
        return LostWork(change, overwritten_changes, [line for line in old_lines if tokenize_line(line) in lost_lines])

    def _collect_moved_lines(self, change: FileChange, batch: ChangeBatch) -> set[TokenLine]:
        """Return the lines that the batch adds to other files, or later to the same file."""
        related_changes = [
            net.change for net in batch.changes if net.change.path != change.path or net.change.id > change.id
        ]
        related_changes.sort(key=lambda other: (other.path.name != change.path.name, abs(other.id - change.id)))
        moved_lines: set[TokenLine] = set()
        for other in related_changes[:_MAX_EXAMINED_CHANGES]:
            diff = self._get_diff(other.old_version, other.new_version)
            if diff:
                moved_lines |= diff.added_lines
        return moved_lines

    def _compute_diff(self, old_version: str, new_version: str) -> TokenDiff | None:
        old_data = self._load_text(old_version)
        new_data = self._load_text(new_version)
        return None if old_data is None or new_data is None else compute_token_diff(old_data, new_data)

    def _load_token_lines(self, version: str) -> list[TokenLine]:
        return [tokenize_line(line) for line in (self._load_text(version) or b"").splitlines()]

    def _load_text(self, version: str) -> bytes | None:
        return self._change_log.load_text(version, _MAX_COMPARED_BYTES)


def _is_work_of_others(earlier: FileChange, change: FileChange) -> bool:
    return earlier.source not in ("sync", "revert") and set(earlier.agents).isdisjoint(change.agents)


def _find_added_then_removed(
    first_lines: Sequence[TokenLine], second_lines: Sequence[TokenLine], third_lines: Sequence[TokenLine]
) -> set[TokenLine]:
    """Return the lines that the second version added and the third removed, compared by position."""
    addition = LineAlignment(first_lines, second_lines)
    removal = LineAlignment(second_lines, third_lines)
    return {
        line
        for index, line in enumerate(second_lines)
        if addition.is_added(index) and removal.map_line_index(index) is None
    }
