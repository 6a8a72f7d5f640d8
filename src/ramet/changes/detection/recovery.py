"""Records the writes of commands that a crash interrupted, from the intents that preceded them."""

import time
from collections import defaultdict
from pathlib import Path

from ramet.changes.detection.scope import RecordingScope
from ramet.changes.detection.snapshot import Snapshot
from ramet.changes.observations import Attribution, Observation
from ramet.changes.tracker import ChangeTracker
from ramet.store.change_store import FileChange
from ramet.store.content_store import WriteIntent
from ramet.system.paths import get_status

_MAX_WRITE_DELAY_SECONDS = 1
"""If a file changed later than this after its last intent, the user may have changed it since the crash."""


def record_interrupted_writes(tracker: ChangeTracker, home: Path) -> None:
    """The caller holds the team's lock, and no command is running. `home` is ramet's home directory."""
    intents = tracker.contents.load_intents()
    if not intents:
        return
    for path, path_intents in _group_unrecorded_intents(tracker, intents).items():
        if path_intents:
            _observe_path(tracker, path, path_intents)
    tracker.record_observations()
    intents_by_root = defaultdict[Path, list[WriteIntent]](list)
    for intent in intents:
        if intent.kind == "scan":
            intents_by_root[intent.path].append(intent)
    for root, root_intents in intents_by_root.items():
        _scan_root(tracker, root, root_intents, home)
    tracker.record_observations()
    tracker.store.database.commit_writes()
    if not tracker.store.database.failure:
        tracker.contents.delete_intents(before=time.time())


def _scan_root(tracker: ChangeTracker, root: Path, intents: list[WriteIntent], home: Path) -> None:
    """The stored snapshot can lack the changes that were recorded while the commands of `intents` ran."""
    snapshot = Snapshot(tracker, root)
    for path, change in _find_last_changes(tracker).items():
        if change.timestamp >= intents[0].timestamp and root in path.parents:
            snapshot.record_own_write(str(path), change.new_version)
    snapshot.agents = tuple(sorted({agent for intent in intents for agent in intent.agents}))
    snapshot.scan_directory(RecordingScope([root], home))


def _find_last_changes(tracker: ChangeTracker) -> dict[Path, FileChange]:
    changes = [*tracker.change_log.get_directory_changes(), *tracker.change_log.get_changes()]
    return {change.path: change for change in sorted(changes, key=lambda change: change.id)}


def _group_unrecorded_intents(tracker: ChangeTracker, intents: list[WriteIntent]) -> dict[Path, list[WriteIntent]]:
    last_changes = _find_last_changes(tracker)
    intents_by_path = defaultdict[Path, list[WriteIntent]](list)
    for intent in intents:
        if intent.kind != "scan":
            intents_by_path[intent.path].append(intent)
    return {path: _drop_recorded_intents(group, last_changes.get(path)) for path, group in intents_by_path.items()}


def _drop_recorded_intents(intents: list[WriteIntent], last_change: FileChange | None) -> list[WriteIntent]:
    """A change is recorded some time after it happens, so an older intent can still continue from `last_change`."""
    if last_change is None:
        return intents
    older_count = sum(intent.timestamp <= last_change.timestamp for intent in intents)
    for index in reversed(range(older_count)):
        if intents[index].old_version == last_change.new_version:
            return intents[index:]
    return intents[older_count:]


def _observe_path(tracker: ChangeTracker, path: Path, intents: list[WriteIntent]) -> None:
    new_versions = [*(intent.old_version for intent in intents[1:]), tracker.capturer.capture_entry(path)]
    status = get_status(path)
    is_timely = not status or status.st_ctime < intents[-1].timestamp + _MAX_WRITE_DELAY_SECONDS
    for intent, new_version in zip(intents, new_versions, strict=True):
        is_certain = intent.kind == "command" and (is_timely or intent is not intents[-1])
        attribution = Attribution("command" if is_certain else "guess", intent.agents)
        tracker.add_observation(Observation(path, intent.old_version, new_version, attribution))
