"""Definitions and arguments of Codex's v1 collaboration tools, for models that were trained on them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ramet.settings.schema import Effort
from ramet.tools import collaboration
from ramet.tools.definition import ToolArguments, define_tool


class TextItem(Struct):
    type: Literal["text"]
    text: str


class SpawnAgentV1Arguments(ToolArguments, frozen=True):
    """Start a sub-agent on a task, given as message or as items. Returns its agent_id at once."""

    message: str | None = None
    items: list[TextItem] | None = None
    agent_type: str | None = None
    fork_context: Annotated[bool, Meta(description="Let it inherit your dialogue")] = False
    model: str | None = None
    reasoning_effort: Effort | None = None


class SendInputV1Arguments(ToolArguments, frozen=True):
    """Give an agent more input, which starts a turn if it is idle. With interrupt, its turn is stopped first."""

    target: str
    message: str | None = None
    items: list[TextItem] | None = None
    interrupt: bool = False


class WaitAgentV1Arguments(ToolArguments, frozen=True):
    """Sleep, at no cost, until any of the targets has finished. Leave timeout_ms out unless you have a deadline."""

    targets: Annotated[list[str], Meta(min_length=1)]
    timeout_ms: Annotated[int, Meta(gt=0)] | None = None


class CloseAgentV1Arguments(ToolArguments, frozen=True):
    """Stop an agent and its descendants, and close it."""

    target: str


class ResumeAgentV1Arguments(ToolArguments, frozen=True):
    """Open a closed agent again, so that it can take input."""

    id: str


SPAWN_AGENT = define_tool(
    "spawn_agent",
    SpawnAgentV1Arguments,
    location="team",
    capability="delegate",
    is_allowed_when_read_only=True,
    is_atomic=True,
    spawns_agent=True,
    short_description=collaboration.SPAWN_AGENT.short_description,
)
SEND_INPUT = define_tool(
    "send_input",
    SendInputV1Arguments,
    location="team",
    capability="delegate",
    is_allowed_when_read_only=True,
    is_atomic=True,
)
WAIT_AGENT = define_tool(
    "wait_agent",
    WaitAgentV1Arguments,
    location="team",
    capability="message",
    is_allowed_when_read_only=True,
    is_atomic=True,
    is_idempotent=True,
    waits_for_agents=True,
    result_variation="wait",
    short_description=collaboration.WAIT_AGENT.short_description,
)
CLOSE_AGENT = define_tool(
    "close_agent",
    CloseAgentV1Arguments,
    location="team",
    capability="delegate",
    is_allowed_when_read_only=True,
    is_atomic=True,
)
RESUME_AGENT = define_tool(
    "resume_agent",
    ResumeAgentV1Arguments,
    location="team",
    capability="delegate",
    is_allowed_when_read_only=True,
    is_atomic=True,
)

DEFINITIONS = (SPAWN_AGENT, SEND_INPUT, WAIT_AGENT, CLOSE_AGENT, RESUME_AGENT)
