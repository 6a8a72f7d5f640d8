"""The interface between a workspace tool and the agent that calls it."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from ramet.conversation.items import ToolCall
from ramet.events.approvals import ApprovalSubject, CommandExecution
from ramet.tools.definition import ToolOutput
from ramet.workspace.agent_workspace import AgentWorkspace


class ToolContext(Protocol):
    """The first argument of every handler whose tool has `location="workspace"`."""

    @property
    def workspace(self) -> AgentWorkspace: ...

    @property
    def tool_names(self) -> tuple[str, ...]:
        """The names of the tools that the agent has."""

    async def run_call(self, call: ToolCall, is_nested: bool = False) -> ToolOutput:
        """Record and execute a call of any tool. A call that a script makes is nested."""

    async def run_as_tool(
        self, name: str, arguments: dict[str, object], execute: Callable[[ToolCall], Awaitable[ToolOutput]]
    ) -> ToolOutput:
        """Await `execute` between the hooks for a call of the tool `name`, and record no separate call."""

    async def request_approval(self, subject: ApprovalSubject) -> bool:
        """Return whether the user, or the approval policy, approves `subject`. Raise `Refused` if a rule denies it."""

    async def authorize_command(self, subject: CommandExecution) -> bool:
        """Return whether a rule lets a command leave the sandbox. Raise `Refused` if it may not run at all."""

    async def wait_for_input(self) -> None:
        """Wait for a task or the user's input. Also return after the maximum wait, or if the team is suspended."""

    async def load_script_values(self) -> dict[str, str]:
        """Return the JSON-encoded values that the agent's scripts have stored, by key."""

    async def save_script_values(self, values: dict[str, str | None]) -> None:
        """Store JSON-encoded values by key. None deletes the key."""
