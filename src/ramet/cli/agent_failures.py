"""Finds the children that failed or left work unmerged, for `ramet exec --fail-on-agent-error`."""

from ramet.api.stored_team import StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.api.unmerged_work import list_unmerged_work
from ramet.conversation.items import UserMessage
from ramet.errors import AgentFailed
from ramet.events import types as events
from ramet.events.agent_spec import ROOT
from ramet.text.formatting import join_names


async def ensure_no_agent_failed(team_directory: TeamDirectory) -> None:
    """Raise `AgentFailed` if a child's last turn since the last prompt failed, or any child has unmerged work."""
    problems = []
    failed_agents = _list_failed_agents(team_directory)
    if failed_agents:
        problems.append(f"{join_names(failed_agents)} failed.")
    unmerged_work = await list_unmerged_work(team_directory)
    if unmerged_work:
        problems.append(f"The work of {join_names(unmerged_work)} is not merged.")
    if problems:
        raise AgentFailed(" ".join(problems))


def _list_failed_agents(team_directory: TeamDirectory) -> list[str]:
    failure_by_agent: dict[str, bool] = {}
    with StoredTeam(team_directory) as stored_team:
        for event in stored_team.events():
            match event:
                case events.MessageQueued(item=UserMessage()) if event.agent == ROOT:
                    failure_by_agent.clear()
                case events.TurnEnded(status="completed" | "errored"):
                    failure_by_agent[event.agent] = event.status == "errored"
    return [agent for agent, has_failed in failure_by_agent.items() if has_failed]
