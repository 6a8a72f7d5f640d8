"""Emits the `collab_agent_tool_call` event of each operation."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from ramet.errors import Refused
from ramet.events.types import CollabAgentToolCall
from ramet.team.operations.caller import Caller
from ramet.team.state.agent import Agent
from ramet.team.state.event_log import EventLog
from ramet.text.encoding import replace_lone_surrogates


@contextmanager
def record_operation(
    event_log: EventLog, caller: Caller, tool_name: str, prompt: str | None = None
) -> Iterator[list[Agent]]:
    """Yield a list for the operation's receivers. On exit, emit a "completed" event, or "failed" for `Refused`."""
    receivers: list[Agent] = []
    try:
        yield receivers
    except Refused:
        emit_operation_event(event_log, caller, tool_name, "failed", receivers)
        raise
    stored_prompt = replace_lone_surrogates(prompt) if prompt else None
    emit_operation_event(event_log, caller, tool_name, "completed", receivers, stored_prompt)


def emit_operation_event(
    event_log: EventLog,
    caller: Caller,
    tool_name: str,
    status: Literal["in_progress", "completed", "failed"],
    receivers: Sequence[Agent] = (),
    prompt: str | None = None,
) -> None:
    receiver_statuses = {agent.path: agent.state.status for agent in receivers}
    event = CollabAgentToolCall(
        agent=caller.agent.path,
        tool=tool_name,
        status=status,
        sender=caller.agent.path,
        receivers=list(receiver_statuses),
        prompt=prompt,
        agents_states=receiver_statuses,
    )
    event_log.emit_event(event)
