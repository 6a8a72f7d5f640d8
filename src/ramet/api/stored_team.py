"""Reads, lists, reverts and removes stored teams, without running them.

The modules that compare and revert files are slow to import, so only the functions that use them import them.
"""

import logging
import os
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct

from ramet.api.rewind_types import UserPrompt, load_prompts
from ramet.api.team_lookup import TeamDirectory, find_team, list_teams
from ramet.conversation.items import Attachment
from ramet.errors import Refused, SettingsError, StoreError, TeamLockedError
from ramet.events.agent_spec import ROOT, build_agent_not_found_error
from ramet.events.projection import CostFunction, TeamView
from ramet.events.types import ApprovalRequested, Event
from ramet.providers.pricing import PriceTable
from ramet.settings.config import load_config
from ramet.settings.schema import Settings
from ramet.settings.search_paths import get_ramet_home
from ramet.store.records import TeamState
from ramet.store.schema import open_database
from ramet.store.team_store import TeamStore
from ramet.workspace.crashed_teams import repair_stopped_team
from ramet.workspace.revert_request import RevertOptions as RevertOptions
from ramet.workspace.revert_request import RevertResult as RevertResult

if TYPE_CHECKING:
    from ramet.api.changed_files import ChangedFileList
    from ramet.workspace.team_changes import TeamDiff

logger = logging.getLogger(__name__)

_MAX_LISTED_LOSSES = 3

TeamStatus = Literal["running", "suspended", "completed", "errored", "interrupted", "idle", "damaged"]
"""`suspended` means that a turn is unfinished. `completed`, `errored` and `interrupted` are the root's status."""


class TeamSummary(Struct, frozen=True, kw_only=True):
    """One row of `ramet teams`. The field names are the keys of its JSON output."""

    id: str
    directory: str = ""
    title: str
    """The start of the first prompt or, if the status is "damaged", the error message."""
    used_at: float
    live: bool = False
    agents: int = 0
    status: TeamStatus


class StoredTeam:
    """Read-only access to a team's store, also while another process runs the team. Use it in `with`."""

    def __init__(self, team_directory: TeamDirectory, environ: Mapping[str, str] | None = None) -> None:
        self.team_directory = team_directory
        self.store = TeamStore(open_database(team_directory.database_path, write=False))
        self._environ = os.environ if environ is None else environ

    @classmethod
    def find(cls, name: str, directory: str | os.PathLike[str] = ".", environ: Mapping[str, str] | None = None) -> Self:
        """Open the team whose id starts with `name`, or for `"last"` the team last used in `directory`."""
        return cls(find_team(name, directory, environ), environ)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.store.database.close()

    @property
    def id(self) -> str:
        """The value to pass as `Team(resume=...)`."""
        return self.team_directory.id

    @property
    def directory(self) -> Path:
        """The directory in which the team works. It may no longer exist."""
        return Path(self.store.load_team_state().directory)

    @property
    def is_live(self) -> bool:
        """Whether a process is running the team."""
        return self.team_directory.is_live

    @property
    def last_seq(self) -> int:
        """The seq of the last committed event. It grows while the team is live."""
        return self.store.load_last_seq()

    @property
    def pending_approvals(self) -> list[ApprovalRequested]:
        """The requests that await an answer, oldest first."""
        is_live = self.is_live
        records = [record for _, _, state in self.store.load_agents() if state.turn for record in state.turn.approvals]
        seqs = [
            record.request_seq for record in records if record.is_approved is None and (record.is_durable or is_live)
        ]
        return [self.store.load_approval_request(seq) for seq in sorted(seqs)]

    @cached_property
    def cost_function(self) -> CostFunction:
        """Computes costs from the settings of the team's directory, or from the defaults if those are invalid."""
        try:
            settings = load_config(self.directory, environ=self._environ).settings
        except SettingsError as error:
            logger.debug("Using the default prices for team %s: %s", self.id, error)
            settings = Settings()
        return PriceTable(settings, get_ramet_home(self._environ)).compute_cost

    def events(self, after: int = 0, upto: int | None = None, *, agent: str | None = None) -> Iterator[Event]:
        """Iterate over the events with `after < seq <= upto`, optionally only those of the agent with path `agent`."""
        return self.store.load_events(after, sys.maxsize if upto is None else upto, agent)

    def load_attachment(self, attachment: Attachment) -> bytes:
        """Return the content of an image in the `attachments` of an event's item."""
        return self.store.load_attachment_data([attachment])[attachment.digest]

    def load_agent_paths(self) -> dict[str, str]:
        """Return each agent's path by its thread id, parents first."""
        return self.store.load_agent_paths()

    def resolve_agent_path(self, name: str) -> str:
        """Return the path for an absolute path, a path relative to the root, or a thread id. May raise `Refused`."""
        paths = self.load_agent_paths()
        for path in (name, f"{ROOT}/{name}", f"/{name}", paths.get(name)):
            if path and path in paths.values():
                return path
        raise build_agent_not_found_error(name, paths.values(), "`ramet tree` lists the agents.")

    def has_active_turn(self, path: str) -> bool:
        """Return whether the agent at `path` has a turn that has not ended."""
        return any(state.turn for _, spec, state in self.store.load_agents() if spec.path == path)

    def list_prompts(self) -> list[UserPrompt]:
        """Return the user's prompts that have not been rewound, oldest first."""
        return load_prompts(self.store)

    def view(self) -> TeamView:
        """Return the state of every agent. If the team is not live, unfinished turns are shown as suspended."""
        is_live = self.is_live  # Read first: a team that exits after this has stored its last events.
        view = TeamView(self.events(), self.cost_function)
        if not is_live:
            view.mark_turns_suspended()
        return view

    async def diff(self, agent: str | None = None, *, include_uncertain: bool = False) -> "TeamDiff":
        """Return the changes that the team, or only `agent`, has made to files."""
        from ramet.workspace.team_changes import compute_team_diff

        path = None if agent is None else self.resolve_agent_path(agent)
        directory = require_working_directory(self.store.load_team_state())
        _repair_if_crashed(self.team_directory)
        return await compute_team_diff(self.store.database, directory, path, include_uncertain=include_uncertain)

    async def list_changed_files(self) -> "ChangedFileList":
        """Return the redacted diff by file, with the agents that changed each. May raise `Refused` or `OSError`."""
        from ramet.api.changed_files import build_changed_file_list, redact_file_list
        from ramet.workspace.team_changes import compute_team_diff

        file_list = build_changed_file_list(await compute_team_diff(self.store.database, self.directory))
        return await redact_file_list(file_list, self.directory, self._environ)


def require_working_directory(state: TeamState) -> Path:
    """Return the team's working directory. Raise `Refused` if it is missing: stored file paths are absolute."""
    directory = Path(state.directory)
    if not directory.is_dir():
        raise Refused(f"Team {state.id} works in {directory}, which is gone. Move it back, or start a new team.")
    return directory


def list_team_summaries(
    directory: str | os.PathLike[str] | None, environ: Mapping[str, str] | None = None
) -> list[TeamSummary]:
    """Summarize the teams that work in `directory`, or all teams if it is None, most recently used first."""
    return [load_team_summary(team_directory) for team_directory in list_teams(directory, environ)]


def load_team_summary(team_directory: TeamDirectory) -> TeamSummary:
    """Summarize a team from the start of its event log. An unreadable store gives the status "damaged"."""
    used_at = team_directory.used_at or 0.0
    try:
        # A summary uses no field of a later format, so an old store needs no migrated copy.
        with closing(open_database(team_directory.database_path, write=False, min_version=1)) as database:
            store = TeamStore(database)
            is_live = team_directory.is_live
            agent_count, open_turn_count, root_status = store.count_agents_and_open_turns()
            status: TeamStatus = root_status or "idle"
            if is_live:
                status = "running"
            elif open_turn_count:
                status = "suspended"
            return TeamSummary(
                id=team_directory.id,
                directory=store.load_team_state().directory,
                title=_load_title(store),
                used_at=used_at,
                live=is_live,
                agents=agent_count,
                status=status,
            )
    except StoreError as error:
        return TeamSummary(id=team_directory.id, title=str(error), used_at=used_at, status="damaged")


async def revert_team(team_directory: TeamDirectory, options: RevertOptions) -> RevertResult:
    """Revert file changes as `Team.revert` does, for a team that no process runs."""
    from ramet.changes.tracker import ChangeTracker
    from ramet.workspace.team_revert import revert_team_changes

    with StoredTeam(team_directory) as stored_team:
        directory = require_working_directory(stored_team.store.load_team_state())
    _repair_if_crashed(team_directory)
    with (
        _lock_stopped_team(team_directory),
        closing(open_database(team_directory.database_path, write=True)) as database,
    ):
        return await revert_team_changes(ChangeTracker(database), directory, team_directory.path, options)


async def remove_team(team_directory: TeamDirectory, *, force: bool = False) -> list[str]:
    """Delete a team and its worktrees, but not its changes to the working directory.

    Raise `Refused` if the team is running or, unless `force`, if a worktree has unmerged work. Return a description of
    each piece of work that was lost.
    """
    from ramet.workspace.team_changes import find_unmerged_work, remove_all_worktrees
    from ramet.worktrees.git_worktree import WORKTREES_DIRECTORY_NAME

    with _lock_stopped_team(team_directory):
        try:
            with StoredTeam(team_directory) as stored:
                unmerged_work = await find_unmerged_work(stored.store.database)
                losses = [f"the unmerged work of {agent}, in {location}" for agent, location in unmerged_work.items()]
                _check_losses_allowed(losses, force=force)
                await remove_all_worktrees(stored.store.database)
        except StoreError as error:  # Without the store, any worktree may hold unmerged work.
            logger.debug("Cannot read the store of team %s: %s", team_directory.id, error)
            worktree_roots = team_directory.path.glob(f"{WORKTREES_DIRECTORY_NAME}/*")
            losses = [f"the worktree {root}, which may not be merged" for root in worktree_roots]
            _check_losses_allowed(losses, force=force)
        shutil.rmtree(team_directory.path)
    return losses


def _repair_if_crashed(team_directory: TeamDirectory) -> None:
    """After a crash, the change log matches the files only once the team is repaired."""
    if not team_directory.is_live:
        with suppress(TeamLockedError):  # It has just been resumed, and repairs itself.
            repair_stopped_team(team_directory)


def _check_losses_allowed(losses: list[str], *, force: bool) -> None:
    if force or not losses:
        return
    description = "; ".join(losses[:_MAX_LISTED_LOSSES])
    if len(losses) > _MAX_LISTED_LOSSES:
        description += f"; and {len(losses) - _MAX_LISTED_LOSSES} more"
    raise Refused(f"Removing the team would delete {description}. To remove it anyway, add --force.")


def _lock_stopped_team(team_directory: TeamDirectory) -> AbstractContextManager[None]:
    if team_directory.is_live:
        raise Refused(f"Team {team_directory.id} is running. Stop it, or wait until it finishes.")
    return team_directory.hold_exclusive_lock()


def _load_title(store: TeamStore) -> str:
    """Read the log in batches of doubling size, up to the first prompt."""
    view = TeamView()
    last_seq = store.load_last_seq()
    after_seq = 0
    while not view.title and after_seq < last_seq:
        batch_end_seq = 2 * after_seq + 4
        for event in store.load_events(after_seq, batch_end_seq):
            view.apply_event(event)
        after_seq = batch_end_seq
    return view.title
