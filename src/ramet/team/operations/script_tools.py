"""Implements the tools that only scripts call. With these, a child's answer is a return value instead of mail."""

from typing import Any

from ramet.conversation.items import Mail
from ramet.store.team_store import TeamStore
from ramet.team.operations.caller import Caller
from ramet.team.operations.collaboration import CollaborationOperations
from ramet.team.operations.spawn import AgentSpawner
from ramet.team.operations.waiting import wait_for_answer, wait_until_subtree_idle
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.text.encoding import parse_json
from ramet.tools import script_only
from ramet.tools.collaboration import SpawnAgentArguments, SpawnResult
from ramet.tools.definition import Tool, ToolOutput, validate_arguments
from ramet.tools.script_only import AgentAnswerArguments

_SCRIPT_CALL_ID = "script"
"""The busy call that represents a script's own timers and computation."""


class ScriptTools:
    """The team's side of `agent()` and `agent.answers()`, and of a script's activity reports."""

    def __init__(
        self,
        *,
        store: TeamStore,
        agents: AgentRegistry,
        scheduler: Scheduler,
        spawner: AgentSpawner,
        operations: CollaborationOperations,
    ) -> None:
        self._store = store
        self._agents = agents
        self._scheduler = scheduler
        self._spawner = spawner
        self._operations = operations

    def bind_tools(self) -> list[Tool[Caller]]:
        return [
            script_only.AGENT_SPAWN.bind(self._spawn_agent),
            script_only.AGENT_ANSWER.bind(self._wait_for_answer),
            script_only.AGENT_ANSWERS.bind(self._wait_for_all_answers),
            script_only.SCRIPT_WORKING.bind(self._mark_script_busy),
            script_only.SCRIPT_WAITING.bind(self._mark_script_idle),
        ]

    async def _spawn_agent(self, caller: Caller, raw_arguments: dict[str, Any]) -> SpawnResult:
        task_name = raw_arguments.get("task_name") or self._spawner.generate_task_name(caller.agent)
        arguments = validate_arguments(raw_arguments | {"task_name": task_name}, SpawnAgentArguments)
        return await self._operations.spawn_agent(caller, arguments, returns_value=True)

    async def _wait_for_answer(self, caller: Caller, arguments: AgentAnswerArguments) -> ToolOutput:
        child = self._agents.find_agent(caller.agent, arguments.target)
        await wait_for_answer(caller, child)
        return ToolOutput(f"{child.path} answered.", value={"answer": _get_answer_value(child)})

    async def _wait_for_all_answers(self, caller: Caller, raw_arguments: dict[str, Any]) -> ToolOutput:
        """Return the outcome of every child that the caller's scripts have spawned, once all of them are idle."""
        children = [child for child in caller.agent.children if child.state.collected_task_seq]
        for child in children:
            await wait_until_subtree_idle(caller, child)
        return ToolOutput(f"{len(children)} answers.", value=[self._build_outcome(child) for child in children])

    async def _mark_script_busy(self, caller: Caller, raw_arguments: dict[str, Any]) -> str:
        """A script that waits for agents and also has other work can still wake them, so it is not deadlocked."""
        self._scheduler.mark_call_busy(caller.agent, _SCRIPT_CALL_ID)
        return "Noted."

    async def _mark_script_idle(self, caller: Caller, raw_arguments: dict[str, Any]) -> str:
        self._scheduler.mark_call_idle(caller.agent, _SCRIPT_CALL_ID)
        return "Noted."

    def _build_outcome(self, child: Agent) -> dict[str, object]:
        state = child.state
        assert state.collected_task_seq
        task = self._store.load_item(state.collected_task_seq)
        assert isinstance(task, Mail)
        if state.status == "completed":
            return {"name": child.path, "message": task.text, "answer": _get_answer_value(child)}
        return {"name": child.path, "message": task.text, "error": state.answer or state.status}


def _get_answer_value(agent: Agent) -> object:
    """Return the answer as text, or parsed as JSON if the agent has an output schema."""
    return agent.state.answer if agent.state.output_schema is None else parse_json(agent.state.answer)
