"""Connects commands to mail: a command's exit is sent as mail, and a task ends the wait for a command."""

import asyncio
from contextlib import suppress

from ramet.conversation.items import Note, UserMessage
from ramet.errors import StoreError
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.turn_runner import TurnRunner
from ramet.team.scheduling.waits import PendingWait
from ramet.team.scheduling.work_summary import format_commands
from ramet.team.state.agent import Agent
from ramet.team.state.agent_registry import AgentRegistry
from ramet.workspace.command_result import CommandExit

_MIN_WAIT_SECONDS = 1
"""A script cannot read mail, so one that waits in a loop would otherwise spin while a task is unread."""


class CommandWaits:
    def __init__(
        self, agents: AgentRegistry, scheduler: Scheduler, runner: TurnRunner, max_wait_seconds: float
    ) -> None:
        self._agents = agents
        self._scheduler = scheduler
        self._runner = runner
        self._max_wait_seconds = max_wait_seconds

    async def wait_for_input(self, agent: Agent) -> None:
        """Wait for a task, the user's input, the end of the turn, a suspension or `max_wait_seconds`."""

        def is_satisfied() -> bool:
            has_user_input = any(isinstance(entry.item, UserMessage) for entry in agent.mailbox.entries)
            return has_user_input or agent.mailbox.has_kind("task") or not agent.is_active

        if is_satisfied() or self._runner.suspension_reason:
            await asyncio.sleep(_MIN_WAIT_SECONDS)
            return
        # The wait has no waiter, because an agent that runs a command is not blocked. A suspension cancels it.
        wait = PendingWait(None, [agent], is_satisfied, ends_on_deadlock=False)
        await self._scheduler.wait_for(wait, self._max_wait_seconds)

    def report_exit(self, command_exit: CommandExit) -> None:
        """Notify the command's agent if it is active, or else its nearest active ancestor, or else the root."""
        owner = self._agents.by_path[command_exit.agent]
        active_agents = (agent for agent in (owner, *owner.iterate_ancestors()) if agent.is_active)
        recipient = next(active_agents, self._agents.root)
        outcome = f"{format_commands([command_exit.command])} exited with code {command_exit.exit_code}."
        if recipient is owner:
            hint = f"write_stdin with session_id {command_exit.session_id} returns its output."
            note = Note(f"Your command {outcome}\n{hint}", "command_exit")
        else:
            note = Note(f"{owner.path} left a command running: {outcome}")
        with suppress(StoreError):  # The store reports its own failure.
            self._scheduler.send_item(recipient, note, "message")
