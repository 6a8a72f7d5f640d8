"""Follows each model request of a turn: admission by the limits, progress, and the recorded completion."""

from ramet.agent.turn_service import PreparedRequest
from ramet.conversation.items import Usage
from ramet.events.types import MessagesShown, Replied
from ramet.providers.protocol import Completion, ProgressKind
from ramet.team.scheduling.cache_warmup import CacheWarmup
from ramet.team.state.event_log import EventLog
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.limits import LimitEnforcer
from ramet.team.turn.compactor import HistoryCompactor
from ramet.team.turn.context_window import ContextWindow
from ramet.team.turn.handle import TurnHandle
from ramet.team.turn.request_builder import RequestBuilder

_MAX_CONSECUTIVE_OVERFLOWS = 12


class RequestTracker:
    """Implements the methods of `TurnService` that concern model requests."""

    def __init__(
        self,
        handle: TurnHandle,
        *,
        event_log: EventLog,
        histories: HistoryCache,
        limits: LimitEnforcer,
        warmup: CacheWarmup,
        window: ContextWindow,
        builder: RequestBuilder,
        compactor: HistoryCompactor,
    ) -> None:
        self._handle = handle
        self._agent = handle.agent
        self._event_log = event_log
        self._histories = histories
        self._limits = limits
        self._warmup = warmup
        self._window = window
        self._builder = builder
        self._compactor = compactor
        self._is_summarizing = False
        self._overflow_count = 0

    async def prepare_request(self) -> PreparedRequest:
        """Return the next request once its input is committed. Suspend the team if a limit forbids the request."""
        await self._handle.acquire_slot()
        await self._builder.prepare_workspace_notes()
        self._handle.ensure_turn_active()
        self._handle.stop_if_suspended()
        self._handle.stop_if_directory_moved()
        limit_message = self._limits.admit_request()
        if limit_message:
            self._handle.suspend_team(limit_message)
        prepared = self._builder.build_request()
        self._is_summarizing = prepared.is_summary
        self._mark_thinking()
        await self._event_log.wait_for_commit()
        self._handle.ensure_turn_active()
        return prepared

    def report_progress(self, kind: ProgressKind, text: str) -> None:
        """Publish progress. If the team must stop, raise, so that a throttled or failed request is not sent again."""
        self._handle.ensure_turn_active()
        match kind:
            case "text" | "reasoning":
                if not self._is_summarizing:  # A summary is not part of the visible conversation.
                    self._event_log.publish_delta(self._agent.path, kind, text)
            case "began":
                self._warmup.release_followers(self._agent)
            case "throttled":
                self._ensure_request_allowed()
                self._handle.update_activity("throttled", text)
            case "released":
                self._ensure_request_allowed()
                self._mark_thinking()
            case "retrying":
                self._ensure_request_allowed()
                self._warmup.release_followers(self._agent)
                self._event_log.publish_delta(self._agent.path, "reset", "")
                self._event_log.emit_notice(self._agent.path, f"Retrying: {text}")

    def record_completion(self, entry_count: int, is_summary: bool, completion: Completion) -> None:
        self._handle.ensure_turn_active()
        agent = self._agent
        if self._histories.get_history(agent).entry_count != entry_count:
            return  # This completion is already recorded.
        self._warmup.release_followers(agent)
        reply = completion.reply
        # Without an estimate, budgets would not apply to a server that reports no usage.
        usage = completion.usage if completion.usage.total_tokens else self._window.estimate_usage(reply)
        self._limits.record_usage(agent.spec.model, usage)
        if is_summary:
            self._compactor.compact_with_summary(reply, usage)
            return
        self._histories.record_event(agent, Replied(agent=agent.path, item=reply, model=agent.spec.model, usage=usage))
        self._window.apply_reported_usage(usage)
        self._overflow_count = 0
        agent.count_request()
        message_seqs = agent.acknowledge_messages()
        if message_seqs:
            self._event_log.emit_event(MessagesShown(agent=agent.path, messages=message_seqs))

    def record_overflow(self, context_window: int | None) -> bool:
        """Shrink the next request and return True, or return False after too many consecutive overflows."""
        self._handle.ensure_turn_active()
        self._overflow_count += 1
        if self._overflow_count >= _MAX_CONSECUTIVE_OVERFLOWS:
            return False
        self._window.record_overflow(context_window)
        return True

    def record_truncation(self, usage: Usage, context_window: int) -> bool:
        """Like `record_overflow`, for a request that the server truncated and answered. The reply is discarded."""
        self._handle.ensure_turn_active()
        agent = self._agent
        self._limits.record_usage(agent.spec.model, usage)
        self._event_log.publish_delta(agent.path, "reset", "")
        if not self._window.record_truncation(context_window):
            return False
        self._event_log.emit_notice(
            agent.path,
            f"The server of {agent.spec.model} truncated a prompt to {usage.input_tokens:,} tokens, so the history is "
            f"compacted to fit {context_window:,}. Raise the server's context length, or set context_window to it.",
        )
        return self.record_overflow(None)

    def _ensure_request_allowed(self) -> None:
        self._handle.stop_if_suspended()
        budget_message = self._limits.get_exceeded_budget()
        if budget_message:
            self._handle.suspend_team(budget_message)

    def _mark_thinking(self) -> None:
        self._handle.update_activity("thinking", "summarising" if self._is_summarizing else "")
