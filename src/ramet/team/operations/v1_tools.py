"""Implements Codex's v1 tools, for models that were trained on them, with the collaboration operations."""

from ramet.errors import Refused
from ramet.events.details import WaitDetails
from ramet.team.operations.caller import Caller
from ramet.team.operations.collaboration import CollaborationOperations, format_status
from ramet.team.operations.operation_events import record_operation
from ramet.team.operations.spawn import AgentSpawner
from ramet.team.operations.waiting import WaitOperations, format_wake_reason
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.waits import PendingWait
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.tools import collaboration_v1
from ramet.tools.collaboration import (
    AgentStatus,
    FollowupTaskArguments,
    InterruptAgentArguments,
    InterruptResult,
    SpawnAgentArguments,
)
from ramet.tools.collaboration_v1 import (
    CloseAgentV1Arguments,
    ResumeAgentV1Arguments,
    SendInputV1Arguments,
    SpawnAgentV1Arguments,
    WaitAgentV1Arguments,
)
from ramet.tools.definition import Tool, ToolOutput

_MAX_ANSWER_CHARS = 40_000


class V1Tools:
    """The tool set "v1". It identifies agents by thread id, and can close and reopen them."""

    def __init__(
        self,
        *,
        agents: AgentRegistry,
        event_log: EventLog,
        scheduler: Scheduler,
        spawner: AgentSpawner,
        operations: CollaborationOperations,
        waiting: WaitOperations,
    ) -> None:
        self._agents = agents
        self._event_log = event_log
        self._scheduler = scheduler
        self._spawner = spawner
        self._operations = operations
        self._waiting = waiting

    def bind_tools(self) -> list[Tool[Caller]]:
        return [
            collaboration_v1.SPAWN_AGENT.bind(self._spawn_agent),
            collaboration_v1.SEND_INPUT.bind(self._send_input),
            collaboration_v1.WAIT_AGENT.bind(self._wait_agent),
            collaboration_v1.CLOSE_AGENT.bind(self._close_agent),
            collaboration_v1.RESUME_AGENT.bind(self._resume_agent),
        ]

    async def _spawn_agent(self, caller: Caller, arguments: SpawnAgentV1Arguments) -> dict[str, str]:
        spawn_arguments = SpawnAgentArguments(
            task_name=self._spawner.generate_task_name(caller.agent),
            message=_get_message_text(arguments),
            fork_turns="all" if arguments.fork_context else "none",
            agent_type=arguments.agent_type,
            model=arguments.model,
            reasoning_effort=arguments.reasoning_effort,
        )
        result = await self._operations.spawn_agent(caller, spawn_arguments)
        spec = self._agents.by_path[result.task_name].spec
        return {"agent_id": spec.thread_id, "nickname": spec.nickname}

    async def _send_input(self, caller: Caller, arguments: SendInputV1Arguments) -> dict[str, str]:
        message = _get_message_text(arguments)
        if arguments.interrupt:  # Check the permission first, so that a refused call interrupts nothing.
            self._operations.check_task_permission(caller, self._agents.find_agent(caller.agent, arguments.target))
            await self._operations.interrupt_agent(caller, InterruptAgentArguments(arguments.target))
        await self._operations.followup_task(caller, FollowupTaskArguments(arguments.target, message))
        return {"submission_id": str(self._event_log.last_seq)}

    async def _wait_agent(self, caller: Caller, arguments: WaitAgentV1Arguments) -> ToolOutput:
        targets = {name: self._find_agent_or_none(caller, name) for name in arguments.targets}

        def get_final_statuses() -> dict[str, AgentStatus]:
            return {
                name: _format_v1_status(agent) for name, agent in targets.items() if not (agent and agent.is_active)
            }

        def is_satisfied() -> bool:
            return bool(get_final_statuses()) or caller.agent.mailbox.has_kind("task")

        watched_agents = [caller.agent, *{agent for agent in targets.values() if agent}]
        wait = PendingWait(caller.waiter, watched_agents, is_satisfied, ends_on_deadlock=True)
        outcome = await self._waiting.wait_with_timeout(caller, wait, arguments.timeout_ms)
        statuses = get_final_statuses()
        has_timed_out = outcome == "timeout"
        result: dict[str, object] = {"status": statuses, "timed_out": has_timed_out}
        if not statuses and not has_timed_out:
            result["message"] = format_wake_reason(caller.agent, outcome)
        return ToolOutput.from_value(result, details=WaitDetails(timed_out=has_timed_out))

    async def _close_agent(self, caller: Caller, arguments: CloseAgentV1Arguments) -> InterruptResult:
        target = self._agents.find_agent(caller.agent, arguments.target)
        result = await self._operations.interrupt_agent(caller, InterruptAgentArguments(arguments.target, subtree=True))
        with record_operation(self._event_log, caller, "close_agent") as receivers:
            receivers.append(target)
            self._scheduler.set_closed(target, is_closed=True)
        return result

    async def _resume_agent(self, caller: Caller, arguments: ResumeAgentV1Arguments) -> dict[str, AgentStatus]:
        with record_operation(self._event_log, caller, "resume_agent") as receivers:
            target = self._agents.find_agent(caller.agent, arguments.id)
            receivers.append(target)
            self._scheduler.set_closed(target, is_closed=False)
        return {"status": _format_v1_status(target)}

    def _find_agent_or_none(self, caller: Caller, name: str) -> Agent | None:
        try:
            return self._agents.find_agent(caller.agent, name)
        except Refused:
            return None


def _get_message_text(arguments: SpawnAgentV1Arguments | SendInputV1Arguments) -> str:
    if bool(arguments.message) == bool(arguments.items):
        raise Refused("Give either message or items.")
    text = arguments.message or "\n\n".join(item.text for item in arguments.items or ())
    if not text.strip():
        raise Refused("The message is empty.")
    return text


def _format_v1_status(agent: Agent | None) -> AgentStatus:
    return format_status(agent, _MAX_ANSWER_CHARS) if agent else "not_found"
