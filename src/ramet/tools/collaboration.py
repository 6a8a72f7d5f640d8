"""Definitions, arguments and results of the six collaboration tools. The team and the MCP server bind the handlers."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

from ramet.events.agent_spec import Activity, Status
from ramet.events.details import WaitDetails
from ramet.settings.permissions import SandboxMode
from ramet.settings.schema import Effort
from ramet.tools.definition import DetailedResult, ToolArguments, define_tool

AgentStatus = str | dict[str, str]
"""A status in Codex's format: its name, `{"completed": answer}` or `{"errored": message}`."""


def format_agent_status(status: Status, text: str) -> AgentStatus:
    return {status: text} if status in ("completed", "errored") else status


class SpawnAgentArguments(ToolArguments, frozen=True):
    """Start a sub-agent on a task. Returns at once; its answer comes later as mail."""

    task_name: Annotated[str, Meta(description="A new name: a-z, 0-9, _")]
    message: Annotated[str, Meta(description="The task, complete in itself")]
    fork_turns: Annotated[
        str | None,
        Meta(
            description='What it inherits of your conversation: "all", "none", "N" last turns, "full" with tool output'
        ),
    ] = None
    agent_type: str | None = None
    model: str | None = None
    reasoning_effort: Effort | None = None
    isolation: Annotated[
        Literal["shared", "worktree"] | None,
        Meta(description="worktree: it edits its own git copy, merged into yours when it is done"),
    ] = None
    check: Annotated[str | None, Meta(description="Command that must pass before its answer is accepted")] = None
    after: Annotated[list[str] | None, Meta(description="Agents to finish first; it gets their work and answers")] = (
        None
    )
    output_schema: Annotated[dict[str, Any] | None, Meta(description="JSON Schema for its answer")] = None


class SendMessageArguments(ToolArguments, frozen=True):
    """Leave a message for an agent. It does not wake an idle one."""

    target: str
    message: str


class FollowupTaskArguments(ToolArguments, frozen=True):
    """Give an existing agent more work, waking it if idle."""

    target: str
    message: str


class WaitAgentArguments(ToolArguments, frozen=True):
    """Sleep until mail comes, at no cost. Leave timeout_ms out unless you have a deadline."""

    timeout_ms: int | None = None
    until: Annotated[
        Literal["any", "all"] | None,
        Meta(description="all: until every child of yours has finished"),
    ] = None


class InterruptAgentArguments(ToolArguments, frozen=True):
    """Stop an agent's turn and its commands; with subtree, its descendants' too."""

    target: str
    subtree: bool = False


class ListAgentsArguments(ToolArguments, frozen=True):
    """List agents and their status."""

    path_prefix: str | None = None


class SpawnResult(Struct, frozen=True, omit_defaults=True):
    """The new agent's path, in `task_name`, and its effective configuration."""

    task_name: str
    model: str
    sandbox: SandboxMode
    reasoning_effort: Effort | None = None
    worktree: str | None = None
    agent_type: str | None = None
    """The name of its role."""


class SendResult(Struct, frozen=True):
    """The recipient's path, and a sentence that states when it will read the mail."""

    target: str
    message: str


class WaitResult(DetailedResult, frozen=True, omit_defaults=True):
    """The reason that a wait ended. `unfinished` maps the path of each unfinished child to its activity."""

    message: str
    timed_out: bool
    unfinished: dict[str, str] = field(default_factory=dict)

    def get_details(self) -> WaitDetails:
        return WaitDetails(timed_out=self.timed_out)


class InterruptResult(Struct, frozen=True, omit_defaults=True):
    """`last_text` and `changed_files` are the partial work of the interrupted turn."""

    previous_status: AgentStatus
    unmerged_work: str | None = None
    last_text: str | None = None
    changed_files: list[str] = field(default_factory=list)


class AgentListEntry(Struct, frozen=True, omit_defaults=True):
    agent_name: str
    agent_status: AgentStatus
    activity: Activity | None = None
    progress: str | None = None
    """For an active agent: its current tool, and the elapsed time and tool call count of its turn."""


class AgentList(Struct, frozen=True, omit_defaults=True):
    """The result of `list_agents`. `note` is set if the list was truncated."""

    agents: list[AgentListEntry]
    note: str | None = None


SPAWN_AGENT = define_tool(
    "spawn_agent",
    SpawnAgentArguments,
    location="team",
    capability="delegate",
    is_allowed_when_read_only=True,
    is_atomic=True,
    spawns_agent=True,
    short_description="Start a sub-agent on a task.",
)
SEND_MESSAGE = define_tool(
    "send_message",
    SendMessageArguments,
    location="team",
    capability="message",
    is_allowed_when_read_only=True,
    is_atomic=True,
)
FOLLOWUP_TASK = define_tool(
    "followup_task",
    FollowupTaskArguments,
    location="team",
    capability="delegate",
    is_allowed_when_read_only=True,
    is_atomic=True,
)
WAIT_AGENT = define_tool(
    "wait_agent",
    WaitAgentArguments,
    location="team",
    capability="message",
    is_allowed_when_read_only=True,
    is_atomic=True,
    is_idempotent=True,
    waits_for_agents=True,
    result_variation="wait",
    short_description="Wait for your sub-agents' answers.",
)
INTERRUPT_AGENT = define_tool(
    "interrupt_agent",
    InterruptAgentArguments,
    location="team",
    capability="delegate",
    is_allowed_when_read_only=True,
    is_atomic=True,
    short_description="Stop an agent.",
)
LIST_AGENTS = define_tool(
    "list_agents",
    ListAgentsArguments,
    location="team",
    capability="message",
    is_allowed_when_read_only=True,
    is_atomic=True,
    is_idempotent=True,
    result_variation="volatile",
    short_description="List agents.",
)

DEFINITIONS = (SPAWN_AGENT, SEND_MESSAGE, FOLLOWUP_TASK, WAIT_AGENT, INTERRUPT_AGENT, LIST_AGENTS)
