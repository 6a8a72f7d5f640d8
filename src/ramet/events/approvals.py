"""The actions that can need the user's approval. They are stored in `ApprovalRequested.subject`."""

from typing import Literal

from msgspec import Struct

ApprovalScope = Literal["once", "team", "always"]
"""How long an approval holds: for one request, for all agents of this team, or for every team."""

ApprovalAnswer = bool | ApprovalScope
"""True is equivalent to "once"."""


class _ApprovalSubject(Struct, frozen=True, tag_field="kind"):
    pass


class SandboxEscalation(_ApprovalSubject, frozen=True, tag="sandbox_escalation"):
    """Running `command` outside the sandbox."""

    command: str
    directory: str
    """The command's working directory. A tool may give it relative to the agent's; in an event it is absolute."""
    justification: str


class CommandExecution(_ApprovalSubject, frozen=True, tag="command_execution"):
    """Running `command` inside the sandbox. It needs approval only if a rule says so."""

    command: str
    directory: str = ""
    """As in `SandboxEscalation`."""


class HostAccess(_ApprovalSubject, frozen=True, tag="host_access"):
    """A sandboxed command's connection to a host that `allowed_domains` does not list."""

    host: str
    port: int


class ToolUse(_ApprovalSubject, frozen=True, tag="tool_use"):
    """Calling `tool`. It needs approval only if a rule says so."""

    tool: str
    arguments: str


ApprovalSubject = SandboxEscalation | CommandExecution | HostAccess | ToolUse


def describe_action(subject: ApprovalSubject | None) -> str:
    """Return a verb phrase for `subject`, which is None in the events of the first format."""
    match subject:
        case SandboxEscalation() | None:
            return "leave the sandbox"
        case CommandExecution():
            return "run the command"
        case HostAccess():
            return f"connect to {subject.host}"
        case ToolUse():
            return f"call {subject.tool}"
