"""Structured facts about a tool result. They are stored in `ToolFinished.details`, so that no reader parses text."""

from msgspec import Struct


class _ToolDetails(Struct, frozen=True, kw_only=True, tag_field="kind"):
    pass


class CommandDetails(_ToolDetails, frozen=True, kw_only=True, tag="command"):
    """The state of a shell command when `exec_command`, `write_stdin` or a check returned."""

    exit_code: int | None = None
    """None while the command is running."""
    session_id: int | None = None
    """The session of a command that is still running."""
    notes: tuple[str, ...] = ()
    """Messages from ramet about the command, such as a sandbox denial."""
    output_offset: int = 0
    """The index in the result's text at which the command's output starts."""


class WaitDetails(_ToolDetails, frozen=True, tag="wait"):
    """The outcome of `wait_agent`."""

    timed_out: bool


ToolDetails = CommandDetails | WaitDetails
