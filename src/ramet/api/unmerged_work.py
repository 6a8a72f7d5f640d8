"""Lists and merges the work that has remained in worktrees."""

import logging
from typing import TYPE_CHECKING

from ramet.api.stored_team import StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.errors import Refused, StoreError
from ramet.store.worktree_store import WorktreeStore
from ramet.text.formatting import join_names

if TYPE_CHECKING:
    from ramet.team.runtime import TeamRuntime
    from ramet.team.state.agent import Agent

logger = logging.getLogger(__name__)


async def list_unmerged_work(team_directory: TeamDirectory) -> dict[str, str]:
    """Return the location of the unmerged work, as text for a message, for each agent that has some."""
    with StoredTeam(team_directory) as stored_team:
        database = stored_team.store.database
        if not WorktreeStore(database).load_worktrees():
            return {}
        from ramet.workspace.team_changes import find_unmerged_work  # It is slow to import.

        return await find_unmerged_work(database)


async def describe_unmerged_work(team_directory: TeamDirectory) -> list[str]:
    """Return one line for each agent with unmerged work, for the end of a run. An unreadable store gives none."""
    try:
        locations_by_agent = await list_unmerged_work(team_directory)
    except StoreError as error:
        logger.debug("Cannot list the unmerged work of team %s: %s", team_directory.id, error)
        return []
    return [
        f"The work of {agent} is not merged. It is in {location}. To merge it: ramet merge {team_directory.id} {agent}"
        for agent, location in locations_by_agent.items()
    ]


async def merge_agent_work(runtime: "TeamRuntime", agent: "Agent", *, force: bool) -> list[str]:
    """Merge the agent's worktree for the user, on whatever is checked out, and return the files."""
    if not agent.spec.worktree or not agent.parent:
        raise Refused(f"{agent.path} has no worktree, so its changes are already in its directory.")
    if any(map(runtime.runner.get_task, agent.iterate_subtree())):
        raise Refused(f"{agent.path} is still at work. Interrupt it, or wait until it is idle.")
    from ramet.worktrees.queue.entries import Check
    from ramet.worktrees.user_merge import UserMergeClient, merge_for_user

    specs = [] if force else [other.spec for other in runtime.agents.by_path.values()]
    checks_by_agent = {spec.path: Check(spec.check, spec.permissions) for spec in specs if spec.check}
    client = UserMergeClient(agent.path, agent.parent.spec.permissions, checks_by_agent)
    result = await merge_for_user(runtime.workspace.worktrees, runtime.workspace.tracker, client)
    clauses = [f"Merged {join_names(result.files)}", *client.notes, result.ignored_files_note]
    if agent.spec.check:
        clauses.insert(1, "its check was not run" if force else "its check passed")
    runtime.event_log.emit_notice(agent.path, "; ".join(filter(None, clauses)) + ".")
    await runtime.event_log.wait_for_commit()
    return result.files
