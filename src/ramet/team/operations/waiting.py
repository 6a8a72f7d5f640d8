"""The `wait_agent` operation, and the other ways to wait for mail and for answers."""

from functools import partial
from itertools import islice
from typing import Literal

from ramet.conversation.items import UserMessage
from ramet.errors import AgentFailed, Refused
from ramet.providers.router import ModelRouter
from ramet.settings.schema import AgentSettings
from ramet.team.operations.caller import Caller
from ramet.team.operations.operation_events import emit_operation_event
from ramet.team.scheduling.waits import PendingWait, WaitOutcome
from ramet.team.scheduling.work_summary import format_progress
from ramet.team.state.agent import Agent
from ramet.team.state.event_log import EventLog
from ramet.team.state.prompt_profile import get_prompt_profile
from ramet.tools.collaboration import WaitAgentArguments, WaitResult
from ramet.workspace.workspace import Workspace

_MAX_LISTED_CHILDREN = 12


class WaitOperations:
    """Waits that have a timeout, within the limits of the `agents.*_wait_timeout_ms` settings."""

    def __init__(self, settings: AgentSettings, models: ModelRouter, event_log: EventLog, workspace: Workspace) -> None:
        self._settings = settings
        self._models = models
        self._event_log = event_log
        self._workspace = workspace

    async def wait_agent(self, caller: Caller, arguments: WaitAgentArguments) -> WaitResult:
        timeout_ms = arguments.timeout_ms
        min_timeout_ms = self._settings.min_wait_timeout_ms
        max_timeout_ms = self._settings.max_wait_timeout_ms
        if timeout_ms is not None and timeout_ms > max_timeout_ms:
            raise Refused(f"timeout_ms may be at most {max_timeout_ms}. Omit it to wait while others work.")
        wait = build_mail_wait(caller, arguments.until or self._get_default_until(caller))
        wait.has_pending_exit = partial(self._workspace.has_pending_exit, caller.agent.path)
        outcome = await self.wait_with_timeout(caller, wait, timeout_ms)
        message = format_wake_reason(caller.agent, outcome)
        if timeout_ms is not None and timeout_ms < min_timeout_ms:
            message += f" timeout_ms was raised from {timeout_ms} to the minimum, {min_timeout_ms}."
        return WaitResult(message, outcome == "timeout", _describe_unfinished_children(caller.agent))

    async def wait_with_timeout(self, caller: Caller, wait: PendingWait, timeout_ms: int | None) -> WaitOutcome:
        """Wait for `wait`. If `timeout_ms` is None, the default timeout is renewed while another agent is running."""
        settings = self._settings
        renewal_ms = 0
        if timeout_ms is None:
            timeout_ms = settings.default_wait_timeout_ms
            renewal_ms = settings.max_wait_timeout_ms
        timeout_ms = min(max(timeout_ms, settings.min_wait_timeout_ms), settings.max_wait_timeout_ms)
        emit_operation_event(self._event_log, caller, "wait_agent", "in_progress")
        outcome = await caller.wait_for(wait, timeout_ms / 1000, renewal_ms / 1000)
        emit_operation_event(self._event_log, caller, "wait_agent", "completed")
        return outcome

    def _get_default_until(self, caller: Caller) -> Literal["any", "all"]:
        if caller.waiter is None:
            return "any"
        return get_prompt_profile(self._models, caller.agent.spec.model).default_wait_until


def build_mail_wait(caller: Caller, until: Literal["any", "all"], *, ends_on_deadlock: bool = True) -> PendingWait:
    """Return a wait for any mail, or for all descendants to become idle. A task or a message satisfies both."""
    agent = caller.agent
    mailbox = agent.mailbox
    had_active_descendants = bool(agent.active_descendant_count)

    def is_satisfied() -> bool:
        if until == "any" or mailbox.has_kind("task") or mailbox.has_kind("message"):
            return bool(mailbox.entries)
        return not agent.active_descendant_count and (had_active_descendants or bool(mailbox.entries))

    return PendingWait(caller.waiter, [agent], is_satisfied, ends_on_deadlock)


async def wait_until_subtree_idle(caller: Caller, target: Agent) -> None:
    await caller.wait_for(PendingWait(caller.waiter, [target], lambda: target.is_subtree_idle, ends_on_deadlock=False))


async def wait_for_answer(caller: Caller, target: Agent) -> str:
    """Return the answer of `target` once its subtree is idle. Raise `AgentFailed` if it did not complete."""
    await wait_until_subtree_idle(caller, target)
    state = target.state
    if state.status == "errored":
        raise AgentFailed(f"{target.path} failed: {state.answer}")
    if state.status != "completed":
        raise AgentFailed(f"{target.path} was {state.status}.")
    return state.answer


def format_wake_reason(agent: Agent, outcome: WaitOutcome) -> str:
    """Return the message that tells the model of `agent` why its wait ended."""
    if outcome == "timeout":
        return "The wait timed out. No agent was stopped."
    if outcome == "deadlock":
        return "Nobody can wake you: every other agent is idle or waiting too. Do not wait again; act on what you have."
    if any(isinstance(entry.item, UserMessage) for entry in agent.mailbox.entries):
        return "The user has written to you."
    return "Mail has arrived." if agent.mailbox.entries else "Your sub-agents have all stopped."


def _describe_unfinished_children(agent: Agent) -> dict[str, str]:
    children = agent.active_child_subtrees
    descriptions = {path: _format_activity(child) for path, child in islice(children.items(), _MAX_LISTED_CHILDREN)}
    omitted_count = len(children) - len(descriptions)
    if omitted_count:
        descriptions["others"] = f"{omitted_count} more"
    return descriptions


def _format_activity(agent: Agent) -> str:
    return format_progress(agent) if agent.is_active else "idle, until its own sub-agents finish"
