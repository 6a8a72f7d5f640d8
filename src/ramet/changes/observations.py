"""What the detectors report to the tracker."""

from collections.abc import Collection, Iterable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import NamedTuple, Protocol

from ramet.store.change_store import ChangeSource, is_directory_version
from ramet.system.files import ABSENT_VERSION


class Attribution(NamedTuple):
    source: ChangeSource
    agents: tuple[str, ...]
    """The author, or every candidate."""


EXTERNAL_ATTRIBUTION = Attribution("outside", ())


class Observation(NamedTuple):
    """A change of a file or a directory that is not yet in the change log."""

    path: Path
    old_version: str
    new_version: str
    attribution: Attribution
    renamed_from: Path | None = None


class CheckGuard(Protocol):
    """Prevents the tracker and a detector from attributing the same change differently."""

    def guard_check(self, path: Path) -> AbstractContextManager[bool]:
        """Enclose a check of `path` by the tracker. The value is False if the detector reports its changes instead."""

    def record_own_write(self, path: Path, version: str) -> None:
        """Called when ramet itself has written `version` to `path`."""

    def has_pending_move(self, paths: Collection[Path]) -> bool:
        """Return whether a command is moving a directory of `paths`, and may already have listed its entries."""


class NullCheckGuard:
    """The `CheckGuard` of a tracker that has no detector."""

    def guard_check(self, path: Path) -> AbstractContextManager[bool]:
        return nullcontext(True)

    def record_own_write(self, path: Path, version: str) -> None:
        pass

    def has_pending_move(self, paths: Collection[Path]) -> bool:
        return False


def squash_observations(observations: Iterable[Observation]) -> list[Observation]:
    """Combine the consecutive changes of a path by one author. A temporary file then leaves no change."""
    squashed: list[Observation] = []
    last_indexes: dict[Path, int] = {}
    for observation in observations:
        index = last_indexes.get(observation.path)
        previous = None if index is None else squashed[index]
        is_continuation = (
            previous
            and previous.attribution == observation.attribution
            and previous.new_version == observation.old_version
        )
        if index is not None and previous and is_continuation and not previous.renamed_from:
            squashed[index] = observation._replace(old_version=previous.old_version)
        else:
            last_indexes[observation.path] = len(squashed)
            squashed.append(observation)
    return [observation for observation in squashed if observation.old_version != observation.new_version]


def split_type_change(observation: Observation) -> list[Observation]:
    """Represent the replacement of a file by a directory, or the reverse, as a deletion and a creation."""
    versions = (observation.old_version, observation.new_version)
    if ABSENT_VERSION in versions or is_directory_version(versions[0]) == is_directory_version(versions[1]):
        return [observation]
    deletion = observation._replace(new_version=ABSENT_VERSION, renamed_from=None)
    return [deletion, observation._replace(old_version=ABSENT_VERSION)]
