"""The interface through which the turn loop reads and changes the state of its team.

Arguments and results are serializable, and a repeated call takes effect once. The same loop therefore runs in the
team's process and on a cluster worker. Any method raises `TurnCancelledError` if the turn is no longer active.
"""

from typing import Protocol

from msgspec import Struct

from ramet.conversation.items import ToolCall, Usage
from ramet.events.agent_spec import AgentSpec
from ramet.events.approvals import ApprovalSubject, CommandExecution
from ramet.providers.protocol import Completion, ProgressKind, Request
from ramet.tools.definition import ToolOutput


class TurnCancelledError(Exception):
    """The team has ended or suspended this turn. The loop must stop without recording anything."""


class TurnSnapshot(Struct, frozen=True):
    """The point at which the loop starts or resumes a turn."""

    spec: AgentSpec
    tool_names: tuple[str, ...]
    """The tools that the agent is offered."""
    workspace_tool_names: tuple[str, ...]
    """The tools that the loop executes itself, including the edit tools of other formats."""
    pending_calls: tuple[ToolCall, ...]
    """The calls of the last stored reply that have no result."""
    has_answered: bool
    """Whether the last stored item is the model's final answer."""
    has_call_hooks: bool
    """Whether the loop must call `run_pre_call_hooks` and `run_post_call_hooks`."""


class PreparedRequest(Struct, frozen=True):
    """A model request, with the values that `TurnService.record_completion` needs."""

    request: Request
    entry_count: int
    """The number of history entries when the request was built. It identifies a completion that is recorded twice."""
    is_summary: bool
    """Whether the request asks for a summary of the history instead of the agent's next reply."""


class TurnService(Protocol):
    """The team's side of one turn."""

    async def begin_turn(self) -> TurnSnapshot:
        """Start or resume the turn. A call that an earlier attempt left running gets the result "outcome unknown"."""

    async def prepare_request(self) -> PreparedRequest:
        """Acquire a slot, move unread mail into the history, and return the next model request."""

    def report_progress(self, kind: ProgressKind, text: str) -> None:
        """Report the progress of the current request. Delivery is not guaranteed."""

    async def record_completion(self, entry_count: int, is_summary: bool, completion: Completion) -> None:
        """Append the reply to the history or, if `is_summary`, replace the history with a checkpoint."""

    async def report_context_overflow(self, message: str, context_window: int | None) -> None:
        """Report that the request exceeded the model's context window, so that the next request is shorter."""

    async def report_prompt_truncation(self, usage: Usage, context_window: int) -> None:
        """Discard a reply for which the server read only part of the request, and make the next request shorter."""

    async def run_team_call(self, call: ToolCall, is_nested: bool) -> ToolOutput:
        """Run and record a call to a tool whose location is "team". An unavailable tool gives an error result."""

    async def start_call(self, call: ToolCall, is_nested: bool, is_atomic: bool) -> None:
        """Record the start of a call. Unless `is_atomic`, the record is committed before this returns."""

    async def finish_call(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> None:
        """Record the result of a call."""

    async def run_pre_call_hooks(self, call: ToolCall) -> ToolCall:
        """Return the call to execute, with the arguments that hooks gave it. Raise `Refused` if one blocks it."""

    async def run_post_call_hooks(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> str:
        """Return the text that hooks append to `output`."""

    async def request_approval(self, subject: ApprovalSubject) -> bool:
        """Return whether the running call may perform the action that `subject` describes. May raise `Refused`."""

    async def authorize_command(self, subject: CommandExecution) -> bool:
        """Return whether a rule lets a command leave the sandbox. Raise `Refused` if it may not run at all."""

    async def wait_for_input(self) -> None:
        """Wait for a task or the user's input. Also return after the maximum wait, or if the team is suspended."""

    async def load_script_values(self) -> dict[str, str]:
        """Return the JSON values that the agent's scripts have stored, by key."""

    async def save_script_values(self, values: dict[str, str | None]) -> None:
        """Store JSON values for later scripts. A value of None deletes its key."""

    async def validate_answer(self) -> bool:
        """Return True if the final answer can be submitted, or False if the model has new input to read."""

    async def submit_answer(self, check_failure: str | None) -> bool:
        """End the turn and return True, or return False if the answer needs a fix or another run of the check."""

    async def fail_turn(self, message: str, should_suspend_team: bool) -> None:
        """End the turn with the error `message` or, if `should_suspend_team`, suspend the team for that reason."""
