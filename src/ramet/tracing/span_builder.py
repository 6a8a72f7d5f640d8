"""Converts events to spans that have the events' timestamps.

Each run is one trace. A turn's span is a child of the call that sent its task, and links to whatever triggered it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode, Tracer, set_span_in_context

from ramet.conversation.items import InputItem, Item, Mail, Reply, ToolCall, Usage
from ramet.events import types as events
from ramet.events.agent_spec import AgentSpec
from ramet.store.team_store import TeamStore
from ramet.text.truncation import truncate_middle
from ramet.tracing import attributes

_MAX_STATUS_MESSAGE_CHARS = 1000


class _OpenCall(NamedTuple):
    span: Span
    is_nested: bool


@dataclass(slots=True)
class _OpenTurn:
    span: Span
    last_event: events.Event
    request_span: Span | None = None
    calls: dict[str, _OpenCall] = field(default_factory=dict)
    """By call id, in start order."""
    usage: Usage = field(default_factory=Usage)
    new_items: list[Item] = field(default_factory=list)
    """The items that were appended to the history since the last reply. Collected only with `include_content`."""


class SpanBuilder:
    """Pass each new event to `apply_event`. Without `include_content`, spans contain no user, model or tool text."""

    def __init__(self, tracer: Tracer, store: TeamStore, *, include_content: bool) -> None:
        self._tracer = tracer
        self._store = store
        self._include_content = include_content
        self._specs = self._load_specs()
        self._team_id = ""
        self._timestamp = 0.0
        self._run_span: Span | None = None
        self._turns: dict[str, _OpenTurn] = {}
        self._parent_spans: dict[str, Span] = {}
        """For each agent, the call that sent its latest task in this run."""
        self._unlinked_tasks: dict[str, dict[int, SpanContext]] = {}
        """For each agent, by message `seq`, the call behind each task that no turn links to yet."""
        self._latest_trigger: SpanContext | None = None
        """The last turn that ended or call that sent mail. A wake-up is emitted directly after its trigger."""

    def apply_event(self, event: events.Event) -> None:
        self._timestamp = event.at
        match event:
            case events.TeamOpened():
                self._team_id = event.team_id
            case events.RunEnded():
                self.end_open_spans(event.suspended)
            case events.AgentCreated() | events.AgentChanged():
                self._specs[event.agent] = event.spec
            case events.Rewound():
                self._specs = self._load_specs()
                self._unlinked_tasks.clear()
            case events.MessageQueued():
                self._record_trigger(event)
            case events.TurnEnded():
                self._end_turn(event.agent, event.status, event.text)
            case events.ActivityChanged(activity="suspended"):
                self._end_turn(event.agent, "suspended")
            case events.TurnQueued() | events.ActivityChanged() if event.agent not in self._turns:
                self._start_turn(event)
            case _ if event.agent in self._turns:
                turn = self._turns[event.agent]
                self._apply_turn_event(turn, event)
                turn.last_event = event

    def end_open_spans(self, suspension_reason: str | None = None) -> None:
        for agent in list(self._turns):
            self._end_turn(agent, "suspended")
        if self._run_span:
            error_type = None if suspension_reason is None else "suspended"
            self._end_span(self._run_span, error_type, suspension_reason or "")
        self._run_span = None
        self._latest_trigger = None
        self._parent_spans.clear()

    def _load_specs(self) -> dict[str, AgentSpec]:
        return {spec.path: spec for _, spec, _ in self._store.load_agents()}

    def _record_trigger(self, event: events.MessageQueued) -> None:
        mail_type = event.item.type if isinstance(event.item, Mail) else None
        if event.report or mail_type == "FINAL_ANSWER":
            return  # The trigger of a result is the turn that just ended.
        call_span = self._find_sending_call_span(event)
        self._latest_trigger = call_span.get_span_context() if call_span else None
        if call_span and mail_type == "NEW_TASK":
            self._parent_spans[event.agent] = call_span
            self._unlinked_tasks.setdefault(event.agent, {})[event.seq] = call_span.get_span_context()

    def _find_sending_call_span(self, event: events.MessageQueued) -> Span | None:
        if event.call_id is None or not isinstance(event.item, Mail):
            return None
        sender_turn = self._turns.get(event.item.sender)
        call = sender_turn.calls.get(event.call_id) if sender_turn else None
        return call.span if call else None

    def _start_turn(self, event: events.Event) -> None:
        # A turn whose first event is not `TurnQueued` continues after a suspension or a crash.
        is_resumed = not isinstance(event, events.TurnQueued)
        if not self._run_span:
            # Without an explicit parent, the run becomes a child of the span that was current when the team started.
            self._run_span = self._start_span(attributes.describe_run(), None)
        triggers = list(self._unlinked_tasks.pop(event.agent, {}).values())
        if not triggers and not is_resumed and self._latest_trigger:
            triggers = [self._latest_trigger]
        parent_span = self._parent_spans.get(event.agent, self._run_span)
        span = self._start_span(attributes.describe_turn(self._specs[event.agent]), parent_span, links=triggers)
        span.set_attribute("ramet.turn.resumed", is_resumed)
        self._turns[event.agent] = _OpenTurn(span, event)

    def _end_turn(self, agent: str, status: str, text: str = "") -> None:
        turn = self._turns.pop(agent, None)
        if not turn:
            return
        has_failed = status == "errored"
        has_implicit_request = has_failed and isinstance(turn.last_event, events.Noted | events.MessagesRead)
        if turn.request_span or has_implicit_request:
            self._end_span(self._ensure_request_span(turn), "provider_error" if has_failed else status, text)
        for call in reversed(turn.calls.values()):
            self._end_span(call.span, status)
        turn.span.set_attributes({"ramet.turn.status": status, **attributes.build_usage_attributes(turn.usage)})
        self._end_span(turn.span, "turn_failed" if has_failed else None, text)
        self._latest_trigger = turn.span.get_span_context()

    def _apply_turn_event(self, turn: _OpenTurn, event: events.Event) -> None:
        match event:
            case events.ActivityChanged():
                self._apply_activity_change(turn, event)
            case events.Replied():
                self._end_request(turn, event.usage, event.item)
            case events.Compacted() if event.usage:
                self._ensure_request_span(turn).set_attribute("ramet.compaction", True)
                self._end_request(turn, event.usage, None)
            case events.ToolStarted():
                self._start_call(turn, event.agent, event.call, is_nested=event.nested)
            case events.ToolFinished():
                self._end_call(turn, event)
            case events.MessagesRead():
                self._apply_messages_read(turn, event)
            case events.Noted() if self._include_content:
                turn.new_items.append(event.item)
            case events.Notice():
                content: attributes.Attributes = {"message": event.text} if self._include_content else {}
                self._add_span_event(turn.request_span or turn.span, "notice", content)
            case events.TurnStarted():
                self._add_span_event(turn.span, "started")
            case events.ApprovalAnswered():
                self._add_span_event(turn.span, "approval_answered", {"approved": event.approved})

    def _apply_messages_read(self, turn: _OpenTurn, event: events.MessagesRead) -> None:
        unlinked_tasks = self._unlinked_tasks.get(event.agent, {})
        for seq in event.messages:
            if seq in unlinked_tasks:
                turn.span.add_link(unlinked_tasks.pop(seq))
            if self._include_content:
                turn.new_items.append(cast(InputItem, self._store.load_item(seq)))

    def _apply_activity_change(self, turn: _OpenTurn, event: events.ActivityChanged) -> None:
        if event.activity == "thinking":
            if event.detail and turn.request_span:  # The open request was abandoned for a summary request.
                self._end_span(turn.request_span, "context_overflow")
                turn.request_span = None
            turn.last_event = event
            self._ensure_request_span(turn)
        elif event.activity == "throttled":
            self._add_span_event(self._ensure_request_span(turn), "throttled")
        elif event.activity == "awaiting_approval":
            self._add_span_event(turn.span, "awaiting_approval")

    def _ensure_request_span(self, turn: _OpenTurn) -> Span:
        """Return the span of the request in flight, starting it at the time of the turn's last event if necessary.

        A request that directly follows a reply emits no `ActivityChanged`, so it is only detected by a later event.
        """
        if not turn.request_span:
            description = attributes.describe_request(self._specs[turn.last_event.agent])
            turn.request_span = self._start_span(
                description, turn.span, kind=SpanKind.CLIENT, timestamp=turn.last_event.at
            )
            if self._include_content:
                turn.request_span.set_attributes(attributes.build_input_attributes(turn.new_items))
        return turn.request_span

    def _end_request(self, turn: _OpenTurn, usage: Usage, reply: Reply | None) -> None:
        span = self._ensure_request_span(turn)
        span.set_attributes(attributes.build_usage_attributes(usage))
        if reply:
            span.set_attributes(attributes.build_finish_attributes(reply))
            if self._include_content:
                span.set_attributes(attributes.build_output_attributes(reply))
        self._end_span(span)
        turn.request_span = None
        turn.usage += usage
        turn.new_items = []

    def _start_call(self, turn: _OpenTurn, agent: str, call: ToolCall, *, is_nested: bool) -> None:
        outermost_call = next(iter(turn.calls.values()), None)
        parent_span = turn.span
        if is_nested and outermost_call and not outermost_call.is_nested:
            parent_span = outermost_call.span
        span = self._start_span(attributes.describe_tool_call(self._specs[agent], call), parent_span)
        if self._include_content:
            span.set_attributes(attributes.build_argument_attributes(call))
        turn.calls[call.id] = _OpenCall(span, is_nested)

    def _end_call(self, turn: _OpenTurn, event: events.ToolFinished) -> None:
        result = event.item
        if result.call_id not in turn.calls:  # The call started before a crash, or never started.
            self._start_call(turn, event.agent, ToolCall(result.call_id, event.tool, ""), is_nested=False)
        span = turn.calls.pop(result.call_id).span
        if self._include_content:
            span.set_attributes(attributes.build_result_attributes(result))
            if not event.nested:
                turn.new_items.append(result)
        self._end_span(span, "tool_error" if result.is_error else None, result.text)

    def _start_span(
        self,
        description: attributes.SpanDescription,
        parent_span: Span | None,
        *,
        kind: SpanKind = SpanKind.INTERNAL,
        links: Sequence[SpanContext] = (),
        timestamp: float | None = None,
    ) -> Span:
        return self._tracer.start_span(
            description.name,
            context=set_span_in_context(parent_span) if parent_span else None,
            kind=kind,
            attributes=description.attributes | {"ramet.team.id": self._team_id},
            links=[Link(span_context) for span_context in links],
            start_time=_to_nanoseconds(timestamp or self._timestamp),
        )

    def _add_span_event(self, span: Span, name: str, event_attributes: attributes.Attributes | None = None) -> None:
        span.add_event(f"ramet.{name}", event_attributes, _to_nanoseconds(self._timestamp))

    def _end_span(self, span: Span, error_type: str | None = None, error_message: str = "") -> None:
        if error_type:
            span.set_attribute(attributes.ERROR_TYPE, error_type)
            description = truncate_middle(error_message, _MAX_STATUS_MESSAGE_CHARS) if self._include_content else None
            span.set_status(StatusCode.ERROR, description)
        span.end(_to_nanoseconds(self._timestamp))


def _to_nanoseconds(seconds: float) -> int:
    """Event timestamps have millisecond precision. Rounding to that first avoids floating-point error."""
    return round(seconds * 1000) * 1_000_000
