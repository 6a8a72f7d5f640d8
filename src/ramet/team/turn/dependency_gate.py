"""Delays the first turn of an agent until the agents in its `after` list have finished."""

from ramet.errors import AgentFailed
from ramet.team.scheduling.result_messages import build_result_message
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.waits import PendingWait
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.dependencies import get_dependency_state
from ramet.team.turn.handle import TurnHandle
from ramet.text.formatting import join_names


class DependencyGate:
    """The only stored state is `AgentState.pending_dependencies`, so a resumed turn just waits again."""

    def __init__(self, agents: AgentRegistry, scheduler: Scheduler) -> None:
        self._agents = agents
        self._scheduler = scheduler

    async def wait_for_dependencies(self, handle: TurnHandle) -> None:
        """Wait without a slot, and then deliver the answers. Raise `AgentFailed` as soon as a dependency fails."""
        agent = handle.agent
        dependencies = [self._agents.by_path[path] for path in agent.state.pending_dependencies]
        if not dependencies:
            return
        while unfinished := _list_unfinished(dependencies):
            await self._wait_for_progress(handle, dependencies, unfinished)
        for dependency in dependencies:
            answer = build_result_message(dependency, agent, "completed", dependency.state.answer, "v2")
            self._scheduler.send_item(agent, answer, "copy")
        agent.clear_pending_dependencies()

    async def _wait_for_progress(self, handle: TurnHandle, dependencies: list[Agent], unfinished: list[Agent]) -> None:
        def has_progress() -> bool:
            return any(dependency.is_subtree_idle for dependency in unfinished)

        handle.mark_blocked("waiting", f"for {join_names([dependency.path for dependency in unfinished], 3)}")
        await self._scheduler.wait_for(PendingWait(handle.agent, dependencies, has_progress, ends_on_deadlock=False))
        handle.ensure_turn_active()


def _list_unfinished(dependencies: list[Agent]) -> list[Agent]:
    for dependency in dependencies:
        if get_dependency_state(dependency) == "failed":
            outcome = "failed" if dependency.state.status == "errored" else "was stopped"
            raise AgentFailed(f"Not started, because {dependency.path} {outcome}. Restart that agent first.")
    return [dependency for dependency in dependencies if get_dependency_state(dependency) == "pending"]
