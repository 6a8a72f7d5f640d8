"""Selects where each turn runs: in this process, on a cluster worker, or nowhere while the team is paused."""

from collections.abc import Awaitable, Callable
from pathlib import Path

from ramet.agent.loop import run_turn
from ramet.team.runtime import TeamRuntime
from ramet.team.state.agent import Agent
from ramet.team.turn.local_service import LocalTurnService


class TurnRouter:
    """Provides the `run_turn` argument of `TeamRuntime`."""

    def __init__(self, *, is_paused: bool) -> None:
        self.run_remote_turn: Callable[[LocalTurnService], Awaitable[None]] | None = None
        """Set once the cluster coordinator is connected, before any turn starts."""
        self._is_paused = is_paused

    async def run_turn(self, runtime: TeamRuntime, agent: Agent) -> None:
        if self._is_paused:
            runtime.runner.stop_team("The team was opened with paused=True, so no turn runs.")
            return
        async with runtime.create_turn_service(agent) as service:
            await service.wait_until_started(is_remote=runtime.is_remote(agent))
            if runtime.is_remote(agent):
                assert self.run_remote_turn
                await self.run_remote_turn(service)
            else:
                spec = agent.spec
                workspace = runtime.workspace.get_agent_workspace(
                    spec.path, Path(spec.directory), spec.permissions, spec.read_only_shell
                )
                await run_turn(service, runtime.models, workspace)
