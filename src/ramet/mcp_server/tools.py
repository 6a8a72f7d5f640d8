"""The six collaboration tools for an MCP host. They share their schemas and validation with the agents' tools."""

import asyncio
import copy
from typing import Any

from msgspec.structs import asdict, replace

from ramet.conversation.items import ToolSpec
from ramet.errors import Suspended
from ramet.mcp_server.team_session import HostTeamSession
from ramet.tools import collaboration
from ramet.tools.collaboration import SpawnAgentArguments, SpawnResult, WaitAgentArguments, WaitResult
from ramet.tools.definition import Tool

_WAIT_GRACE_SECONDS = 0.5
_DESCRIPTION_SUFFIXES = {
    "spawn_agent": (
        "It runs in ramet, in this project's directory, and sees nothing of your conversation: put the goal, the files "
        "and what to report into message. Mail comes in the results of these tools, so follow with wait_agent."
    ),
    "send_message": "target is a task_name, or a path such as /root/tests.",
    "followup_task": "It remembers its earlier tasks. Its answer comes as mail.",
    "wait_agent": (
        "The mail is in the result. One call lasts at most {seconds:g} s: "
        "if timed_out is true, the agents are still running, so call it again."
    ),
}


def build_tool_spec(tool: Tool[HostTeamSession], role_list: str, max_wait_seconds: float) -> ToolSpec:
    """Adapt the spec of `tool` to a host, which has neither ramet's system prompt nor a history to fork."""
    schema: dict[str, Any] = copy.deepcopy(tool.spec.parameters)
    if tool.spawns_agent:
        del schema["properties"]["fork_turns"]
        schema["properties"]["agent_type"]["description"] = role_list
    suffix = _DESCRIPTION_SUFFIXES.get(tool.name, "").format(seconds=max_wait_seconds)
    return ToolSpec(tool.name, f"{tool.spec.description} {suffix}".strip(), schema)


def format_suspension(error: Suspended) -> str:
    return (
        f"The team is suspended, and its work is saved. {error} "
        "Tell the user: after they fix the cause, reconnecting this MCP server resumes the team."
    )


async def _spawn_agent(session: HostTeamSession, arguments: SpawnAgentArguments) -> SpawnResult:
    options: dict[str, Any] = {name: value for name, value in asdict(arguments).items() if value is not None}
    options["fork_turns"] = "none"
    result = await session.team.spawn_agent(**options)
    if arguments.fork_turns not in (None, "", "none"):
        notice = f"fork_turns has no effect here: {result.task_name} knows only what its message says."
        session.pending_notices.append(notice)
    return result


async def _wait_agent(session: HostTeamSession, arguments: WaitAgentArguments) -> WaitResult:
    if session.mail_delivery.has_pending_messages:
        return WaitResult("Mail has arrived.", timed_out=False)
    timeout_ms = int(session.max_wait_seconds * 1000)
    if arguments.timeout_ms is not None:
        timeout_ms = min(arguments.timeout_ms, timeout_ms)
    try:
        # The team raises `timeout_ms` to `min_wait_timeout_ms`, which may exceed the host's limit.
        async with asyncio.timeout(session.max_wait_seconds + _WAIT_GRACE_SECONDS):
            result = await session.team.wait_agent(timeout_ms, arguments.until or "any")
    except TimeoutError:
        result = WaitResult("The wait timed out. No agent was stopped.", timed_out=True)
    except Suspended as error:
        if not session.mail_delivery.undelivered_count:
            raise
        return WaitResult(f"Mail has arrived. {format_suspension(error)}", timed_out=False)
    if result.timed_out:
        return replace(result, message=f"{result.message} Call wait_agent again.")
    return result


_TOOL_LIST: list[Tool[HostTeamSession]] = [
    collaboration.SPAWN_AGENT.bind(_spawn_agent),
    collaboration.SEND_MESSAGE.bind(
        lambda session, arguments: session.team.send_message(arguments.target, arguments.message)
    ),
    collaboration.FOLLOWUP_TASK.bind(
        lambda session, arguments: session.team.followup_task(arguments.target, arguments.message)
    ),
    collaboration.WAIT_AGENT.bind(_wait_agent),
    collaboration.INTERRUPT_AGENT.bind(
        lambda session, arguments: session.team.interrupt_agent(arguments.target, arguments.subtree)
    ),
    collaboration.LIST_AGENTS.bind(lambda session, arguments: session.team.list_agents(arguments.path_prefix)),
]
HOST_TOOLS = {tool.name: tool for tool in _TOOL_LIST}
