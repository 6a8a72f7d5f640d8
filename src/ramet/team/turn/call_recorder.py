"""Records the tool calls of a turn so that, across crashes, none is lost and none runs twice."""

import asyncio

from ramet.conversation.items import ToolCall, ToolResult
from ramet.events.calls import describe
from ramet.events.types import ToolFinished, ToolStarted
from ramet.images.image import get_media_type
from ramet.store.team_store import TeamStore
from ramet.team.scheduling.scheduler import Scheduler
from ramet.team.scheduling.waits import WaitRegistry
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache
from ramet.team.turn.agent_prompts import AgentPrompts
from ramet.team.turn.approvals import ApprovalQueue
from ramet.team.turn.context_window import ContextWindow
from ramet.team.turn.handle import TurnHandle
from ramet.tools.definition import ToolOutput
from ramet.workspace.workspace import Workspace

_NESTED_RESULT_GRACE_SECONDS = 1
"""A script may react to a result by sending mail, so for this long after one it does not count as blocked."""


class TurnCallRecorder:
    """The `CallRecorder` in the team's process.

    An atomic call only changes the store, so its start, its effect and its result share one transaction. For any other
    call, `TurnState.running_call_id` is committed before the call runs.
    """

    def __init__(
        self,
        handle: TurnHandle,
        *,
        store: TeamStore,
        event_log: EventLog,
        histories: HistoryCache,
        waits: WaitRegistry,
        scheduler: Scheduler,
        workspace: Workspace,
        window: ContextWindow,
        prompts: AgentPrompts,
        approvals: ApprovalQueue,
    ) -> None:
        self._handle = handle
        self._agent = handle.agent
        self._store = store
        self._event_log = event_log
        self._histories = histories
        self._waits = waits
        self._scheduler = scheduler
        self._workspace = workspace
        self._window = window
        self._prompts = prompts
        self._approvals = approvals

    @property
    def current_call(self) -> ToolCall | None:
        """The first top-level call that has no result."""
        pending_calls = self._histories.get_history(self._agent).pending_calls
        return pending_calls[0] if pending_calls else None

    async def start_call(self, call: ToolCall, is_nested: bool, is_atomic: bool) -> None:
        self._handle.ensure_turn_active()
        if is_atomic:
            self._emit_call_started(call, is_nested)
            return
        if not is_nested:
            self._handle.stop_if_directory_moved()
        if is_nested:
            self._handle.nested_call_ids.add(call.id)
            self._scheduler.mark_call_busy(self._agent, call.id)
        await self._handle.acquire_slot()
        self._emit_call_started(call, is_nested)
        self._agent.reset_deadlocked_waits()
        # A call that starts with an approval request is marked as running only once it is approved.
        if is_nested or not self._approvals.will_request_approval(self._agent, call.name):
            await self.commit_running_call(self._agent.turn.running_call_id if is_nested else call.id)

    async def finish_call(self, call: ToolCall, is_nested: bool, output: ToolOutput) -> None:
        self._handle.ensure_turn_active()
        if is_nested:
            await self._finish_nested_call(call, output)
        elif self.find_result(call) is None:
            self.record_result(call, output)

    async def commit_running_call(self, call_id: str | None) -> None:
        """Set `TurnState.running_call_id`, and return once it is on the disk."""
        self._handle.ensure_turn_active()
        self._agent.set_running_call(call_id)
        await self._event_log.wait_for_sync()
        self._handle.ensure_turn_active()

    def find_result(self, call: ToolCall) -> ToolResult | None:
        """Return the recorded result of the top-level `call`, or None if it is the current call."""
        current_call = self.current_call
        if current_call and current_call.id == call.id:
            return None
        items = reversed(self._histories.get_history(self._agent).items)
        return next(item for item in items if isinstance(item, ToolResult) and item.call_id == call.id)

    def record_result(self, call: ToolCall, output: ToolOutput) -> None:
        """Append the result of the current call to the history."""
        agent = self._agent
        self._histories.record_event(agent, self._build_finished_event(call, output, is_nested=False))
        running_commands = self._workspace.list_running_commands(agent.path)
        agent.record_tool_result(is_error=output.is_error, running_commands=running_commands)
        # If the call was a script, its unfinished calls and waits end with it.
        self._handle.nested_call_ids.clear()
        self._waits.cancel_waits(agent)

    async def _finish_nested_call(self, call: ToolCall, output: ToolOutput) -> None:
        agent = self._agent
        self._event_log.emit_event(self._build_finished_event(call, output, is_nested=True))
        self._handle.nested_call_ids.discard(call.id)
        if agent.turn.running_call_id:
            self._scheduler.mark_call_busy(agent, call.id)
            loop = asyncio.get_running_loop()
            loop.call_later(_NESTED_RESULT_GRACE_SECONDS, self._scheduler.mark_call_idle, agent, call.id)
        else:  # No script is running, so this was the check command.
            self._scheduler.mark_call_idle(agent, call.id)
        if self._waits.is_waiting(agent):
            self._handle.release_slot_while_waiting()
        await self._event_log.wait_for_commit()

    def _emit_call_started(self, call: ToolCall, is_nested: bool) -> None:
        self._event_log.emit_event(ToolStarted(agent=self._agent.path, call=call, nested=is_nested))
        self._agent.set_activity("tool", describe(call))

    def _build_finished_event(self, call: ToolCall, output: ToolOutput, *, is_nested: bool) -> ToolFinished:
        retry_hint = self._prompts.format_retry_hint(call.name) if output.is_error else ""
        redact = self._workspace.secrets.redactor.redact
        attachments = tuple(
            self._store.save_attachment(image.data, get_media_type(image), redact(image.name))
            for image in output.images
        )
        result = ToolResult(call.id, redact(output.text) + retry_hint, output.is_error, attachments)
        return ToolFinished(
            agent=self._agent.path,
            item=self._window.truncate_tool_result(result),
            tool=call.name,
            nested=is_nested,
            diff=redact(output.diff),
            details=output.details,
        )
