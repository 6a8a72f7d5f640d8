"""The root's goal: a command that must pass before the root's answer is accepted. It is the root's `check`."""

from msgspec.structs import replace

from ramet.errors import Refused
from ramet.events.agent_spec import MAX_CHECK_COMMAND_CHARS
from ramet.team.state.agent_registry import AgentRegistry
from ramet.team.state.event_log import EventLog
from ramet.text.encoding import validate_text


def validate_goal(command: str) -> str:
    """A blank command would always pass, so it is rejected."""
    if not isinstance(command, str) or not command.strip():
        raise Refused(f"check must be a shell command, not {command!r}.")
    return validate_text(command.strip(), "check", MAX_CHECK_COMMAND_CHARS)


class RootGoal:
    """A goal lasts until it is met or cleared, across interruptions and restarts."""

    def __init__(self, agents: AgentRegistry, event_log: EventLog) -> None:
        self._agents = agents
        self._event_log = event_log

    def set_command(self, command: str) -> None:
        self._update_check(command, f"Goal: `{command}` must pass.")

    def mark_met(self) -> None:
        self._update_check(None, f"Goal met: `{self._agents.root.spec.check}` passed.")

    def clear_command(self) -> None:
        self._update_check(None, "The goal was cleared.")

    def _update_check(self, command: str | None, notice: str) -> None:
        root = self._agents.root
        if root.spec.check != command:
            self._agents.update_spec(root, replace(root.spec, check=command), cause="goal")
            self._event_log.emit_notice(root.path, notice)
