"""Repairs a team that crashed: rolls back the edits that it was writing, and records the writes of its commands."""

import logging
from contextlib import closing

from ramet.errors import StoreError, TeamLockedError
from ramet.store.change_store import ChangeStore
from ramet.store.schema import open_database
from ramet.store.team_directory import TeamDirectory
from ramet.store.writer_registry import WriterRegistry

logger = logging.getLogger(__name__)


def repair_crashed_teams(registry: WriterRegistry) -> list[str]:
    """Return a notice for each repair. If no other team is live, also remove the others from `registry`."""
    notices = []
    stopped_teams = []
    has_live_team = False
    for team in registry.list_other_teams():
        try:
            if team.is_live:
                has_live_team = True
                continue
            if repair_stopped_team(team):
                notices.append(
                    f"Team {team.id} crashed while it was changing files here, so that edit was rolled back. "
                    f"`ramet exec resume {team.id}` continues its work."
                )
        except TeamLockedError:  # It has just been resumed, and repairs itself.
            has_live_team = True
        except StoreError as error:
            logger.debug("Cannot check team %s for interrupted edits: %s", team.id, error)
        stopped_teams.append(team)
    if not has_live_team:
        for team in stopped_teams:
            registry.remove_team(team.id)
    return notices


def repair_stopped_team(team: TeamDirectory) -> bool:
    """Return whether edits were rolled back. Raises `TeamLockedError` if the team needs a repair but is running."""
    with closing(open_database(team.database_path, write=False, min_version=1)) as database:
        has_interrupted_edits = bool(ChangeStore(database).load_journal_entries())
        if not has_interrupted_edits and not database.contents.load_intents():
            return False
    from ramet.changes.detection.recovery import record_interrupted_writes
    from ramet.changes.tracker import ChangeTracker
    from ramet.changes.transaction import roll_back_interrupted_edits

    with team.hold_exclusive_lock(), closing(open_database(team.database_path, write=True)) as database:
        tracker = ChangeTracker(database)
        roll_back_interrupted_edits(tracker)
        record_interrupted_writes(tracker, team.home)
    return has_interrupted_edits
