"""Definitions of the team tools that only scripts call. No model sees them, so they have no description or schema."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from ramet.conversation.items import ToolSpec
from ramet.settings.roles.restrictions import Capability
from ramet.tools import collaboration
from ramet.tools.definition import ToolArguments, ToolDefinition, accept_raw_arguments, validate_arguments

_ArgumentsT = TypeVar("_ArgumentsT")


class AgentAnswerArguments(ToolArguments, frozen=True):
    target: str


def _define_script_tool(
    name: str,
    parse_arguments: Callable[[dict[str, Any]], _ArgumentsT],
    *,
    capability: Capability,
    required_tool: str,
    spawns_agent: bool = False,
    waits_for_agents: bool = False,
) -> ToolDefinition[_ArgumentsT]:
    return ToolDefinition(
        spec=ToolSpec(name, "", {}),
        parse_arguments=parse_arguments,
        location="team",
        capability=capability,
        is_allowed_when_read_only=True,
        is_atomic=True,
        is_idempotent=not spawns_agent,
        spawns_agent=spawns_agent,
        waits_for_agents=waits_for_agents,
        required_tool=required_tool,
    )


AGENT_SPAWN = _define_script_tool(
    "agent.spawn", accept_raw_arguments, capability="delegate", required_tool="spawn_agent", spawns_agent=True
)
"""The first half of `agent()`: spawns a child whose answer is returned as a value and not sent as mail."""

AGENT_ANSWER = _define_script_tool(
    "agent.answer",
    partial(validate_arguments, arguments_type=AgentAnswerArguments),
    capability="delegate",
    required_tool="spawn_agent",
    waits_for_agents=True,
)
"""The second half of `agent()`: waits for that child's answer."""

AGENT_ANSWERS = _define_script_tool(
    "agent.answers", accept_raw_arguments, capability="delegate", required_tool="spawn_agent", waits_for_agents=True
)
"""Waits for every child that the agent's scripts have spawned."""

SCRIPT_WORKING = _define_script_tool("script.working", accept_raw_arguments, capability="script", required_tool="exec")
"""Reports that a script that waits for agents also has other work, so that its wait is not a deadlock."""

SCRIPT_WAITING = _define_script_tool("script.waiting", accept_raw_arguments, capability="script", required_tool="exec")
"""Reports that this other work has ended."""

DEFINITIONS = (AGENT_SPAWN, AGENT_ANSWER, AGENT_ANSWERS, SCRIPT_WORKING, SCRIPT_WAITING)

# The v1 tools that spawn and wait have the same names as those in `collaboration`.
_TEAM_DEFINITIONS = (*DEFINITIONS, *collaboration.DEFINITIONS)
SPAWN_TOOL_NAMES = frozenset(definition.name for definition in _TEAM_DEFINITIONS if definition.spawns_agent)
WAIT_TOOL_NAMES = frozenset(definition.name for definition in _TEAM_DEFINITIONS if definition.waits_for_agents)
