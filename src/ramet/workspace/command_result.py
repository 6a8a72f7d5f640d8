"""The result of a tool call that runs a command or writes to one, and the state of background commands."""

from msgspec import Struct


class CommandResult(Struct, frozen=True):
    text: str
    """The output since the previous call."""
    exit_code: int | None
    session_id: int | None = None
    """Set while any process of the command is running. Together with `exit_code`, it denotes background jobs."""
    notes: tuple[str, ...] = ()


class CommandExit(Struct, frozen=True):
    """The exit of a command for which no tool call was waiting."""

    agent: str
    command: str
    session_id: int
    exit_code: int | None


class ShellStatus(Struct, frozen=True):
    """The background commands of one agent."""

    running_commands: dict[int, str] = {}
    """The command line of each running session, by session id."""
    pending_exit_ids: frozenset[int] = frozenset()
    """The sessions that outlived their call, and whose `CommandExit` is still to be reported."""
