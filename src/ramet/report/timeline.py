"""Derives each agent's activity segments, the messages between agents, and the critical path from events.

Times are milliseconds on the timeline's clock, which advances only while at least one turn is active.
"""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ramet.conversation.items import Mail, Note
from ramet.events import types as events
from ramet.events.agent_spec import Activity, get_parent_path
from ramet.events.calls import describe
from ramet.events.details import WaitDetails
from ramet.text.formatting import format_cache_hit_rate, format_count
from ramet.text.truncation import truncate_to_line

EdgeKind = Literal["task", "message", "result", "interrupt"]

_MIN_PAUSE_SECONDS = 1
_MAX_LABEL_CHARS = 100


@dataclass(slots=True, eq=False)
class Segment:
    """An interval in which one agent had one activity."""

    agent: str
    activity: Activity
    start: int
    end: int
    seq: int
    """The event at which the transcript opens when the segment is clicked."""
    label: str
    dependency: "SegmentPoint | None" = field(repr=False)
    """The point that had to be reached before this segment could start."""
    failed: bool = False

    @property
    def is_working(self) -> bool:
        return self.activity in ("thinking", "tool")


class SegmentPoint(NamedTuple):
    segment: Segment
    time: int


class MessageEdge(NamedTuple):
    kind: EdgeKind
    sender: str
    recipient: str
    time: int


class Pause(NamedTuple):
    """The clock was stopped at `time` for `idle_seconds` of wall-clock time."""

    time: int
    idle_seconds: float


class _OpenCall(NamedTuple):
    seq: int
    label: str


@dataclass(slots=True)
class AgentTrack:
    """The segments of one agent, in time order."""

    segments: list[Segment] = field(default_factory=list)
    open_segment: Segment | None = None
    open_calls: dict[str, _OpenCall] = field(default_factory=dict)
    """By call id, outermost first. A script's call stays open during its nested calls."""
    suspended_calls: dict[str, _OpenCall] = field(default_factory=dict)
    """The calls that a suspension or a crash left open. They start again, but keep their first transcript entry."""
    wake_source: SegmentPoint | None = None
    """The latest point that can wake the agent or end its wait: a message, or the end of a descendant's turn."""

    def suspend_calls(self) -> None:
        self.suspended_calls |= self.open_calls
        self.open_calls.clear()


class Timeline:
    """Pass it all of a team's events in order, and then call `close_open_segments`."""

    def __init__(self) -> None:
        self.now = 0
        self.tracks: dict[str, AgentTrack] = {}
        self.edges: list[MessageEdge] = []
        self.pauses: list[Pause] = []
        self._active_count = 0
        self._last_timestamp: float | None = None
        self._idle_seconds = 0.0
        self._last_turn_end: SegmentPoint | None = None
        """Where a turn last ended or was suspended."""
        self._last_run_end: SegmentPoint | None = None
        """The value of `_last_turn_end` when `_active_count` last fell to zero."""

    def apply_event(self, event: events.Event) -> None:
        if isinstance(event, events.TeamOpened):
            self.close_open_segments()
        self.advance_clock(event.at)
        match event:
            case events.AgentCreated():
                self.tracks[event.agent] = AgentTrack()
            case events.TurnQueued():
                self._start_segment(event, "queued")
            case events.ActivityChanged():
                self._start_segment(event, event.activity, event.detail)
            case events.ToolStarted():
                self._start_call(event)
            case events.ToolFinished():
                self._finish_call(event)
            case events.Replied():
                self._label_request(event)
            case events.TurnEnded():
                self._end_turn(event)
            case events.MessageQueued():
                self._record_message(event)
            case events.CollabAgentToolCall(tool="interrupt_agent" | "close_agent", status="completed"):
                for recipient in event.receivers:
                    self._add_edge("interrupt", event.sender, recipient)

    def advance_clock(self, timestamp: float) -> None:
        """Advance to `timestamp`, in seconds since the epoch. No time passes if the system clock was set back."""
        elapsed_seconds = 0.0 if self._last_timestamp is None else max(0, timestamp - self._last_timestamp)
        self._last_timestamp = timestamp
        if self._active_count:
            self.now += round(elapsed_seconds * 1000)
        else:
            self._idle_seconds += elapsed_seconds

    def close_open_segments(self) -> None:
        """End every open segment at `now`. A crash writes no event, so a crashed run ends at its last event."""
        open_segments = [track.open_segment for track in self.tracks.values() if track.open_segment]
        # The last segment to close becomes the end of the critical path, so that must be the latest working one.
        open_segments.sort(key=lambda segment: (segment.is_working, segment.seq))
        for segment in open_segments:
            track = self.tracks[segment.agent]
            self._record_turn_end(self._close_segment(track))
            track.suspend_calls()

    def compute_critical_path(self) -> list[SegmentPoint]:
        """Return the chain of dependencies of the last run's end, in time order.

        Each step covers its segment from `segment.start` to `time`, when the next step stopped depending on it.
        A step of zero duration is omitted, unless the path would then skip its agent.
        """
        steps: list[SegmentPoint] = []
        point = self._last_run_end
        while point:
            segment = point.segment
            if point.time > segment.start or not steps or steps[-1].segment.agent != segment.agent:
                steps.append(point)
            point = segment.dependency
        return steps[::-1]

    def _start_segment(self, event: events.Event, activity: Activity, label: str = "") -> Segment:
        track = self.tracks[event.agent]
        if track.open_segment and track.open_segment.activity == activity == "queued":
            return track.open_segment
        was_idle = not self._active_count
        previous_end = self._close_segment(track)
        wake_source = track.wake_source if isinstance(event, events.TurnQueued) else None
        open_call = next(reversed(track.open_calls.values()), None)
        if open_call and activity in ("tool", "awaiting_approval"):
            label = open_call.label
        segment = Segment(
            agent=event.agent,
            activity=activity,
            start=self.now,
            end=self.now,
            seq=open_call.seq if open_call else event.seq,
            label=truncate_to_line(label, _MAX_LABEL_CHARS),
            dependency=previous_end or wake_source or self._last_run_end,
        )
        track.segments.append(segment)
        track.open_segment = segment
        track.wake_source = None
        if activity == "suspended":
            track.suspend_calls()
            self._record_turn_end(previous_end)
            return segment
        if was_idle:
            self._resume_clock()
        self._active_count += 1
        return segment

    def _close_segment(self, track: AgentTrack) -> SegmentPoint | None:
        """End the track's open segment, and return the point that its next segment depends on."""
        segment = track.open_segment
        if segment is None:
            return None
        track.open_segment = None
        segment.end = self.now
        if segment.activity == "suspended":
            return None
        self._active_count -= 1
        if segment.activity == "waiting" and track.wake_source:
            return track.wake_source
        return SegmentPoint(segment, self.now)

    def _record_turn_end(self, point: SegmentPoint | None) -> None:
        if point:
            self._last_turn_end = point
        if not self._active_count:
            self._last_run_end = self._last_turn_end

    def _resume_clock(self) -> None:
        if self.now and self._idle_seconds >= _MIN_PAUSE_SECONDS:
            self.pauses.append(Pause(self.now, self._idle_seconds))
        self._idle_seconds = 0

    def _label_request(self, event: events.Replied) -> None:
        segment = self.tracks[event.agent].open_segment
        if segment is None:
            return
        usage = event.usage
        token_counts = f"{format_count(usage.input_tokens)} in, {format_count(usage.output_tokens)} out"
        segment.label = f"{token_counts}, {format_cache_hit_rate(usage.cached_tokens, usage.input_tokens)} cached"
        segment.seq = event.seq

    def _start_call(self, event: events.ToolStarted) -> None:
        track = self.tracks[event.agent]
        new_call = _OpenCall(event.seq, describe(event.call))
        track.open_calls[event.call.id] = track.suspended_calls.pop(event.call.id, new_call)
        self._start_segment(event, "tool")

    def _finish_call(self, event: events.ToolFinished) -> None:
        track = self.tracks[event.agent]
        call = track.open_calls.pop(event.item.call_id, None)
        segment = track.open_segment
        if call is None or segment is None:
            return
        if segment.activity == "waiting" and isinstance(event.details, WaitDetails) and event.details.timed_out:
            track.wake_source = None
        if event.item.is_error:
            next(earlier for earlier in reversed(track.segments) if earlier.seq == call.seq).failed = True
        if segment.activity == "tool" and track.open_calls:  # A script or a concurrent call continues.
            self._start_segment(event, "tool")

    def _end_turn(self, event: events.TurnEnded) -> None:
        track = self.tracks[event.agent]
        if track.open_segment is None:
            return
        if event.status == "errored":
            track.open_segment.failed = True
        self._record_turn_end(self._close_segment(track))
        track.open_calls.clear()
        track.suspended_calls.clear()
        ancestor_path = get_parent_path(event.agent)
        if ancestor_path and event.status != "interrupted":
            self._add_edge("result", event.agent, ancestor_path)
        while ancestor_path:
            self.tracks[ancestor_path].wake_source = self._last_turn_end
            ancestor_path = get_parent_path(ancestor_path)

    def _record_message(self, event: events.MessageQueued) -> None:
        track = self.tracks[event.agent]
        match event.item:
            case Note():  # A queued note always reports on the turn that has just ended.
                track.wake_source = self._last_turn_end
            case Mail(type="FINAL_ANSWER", sender=sender):
                track.wake_source = self._last_turn_end
                if get_parent_path(sender) != event.agent:  # `_end_turn` adds the edge to the parent.
                    self._add_edge("result", sender, event.agent)
            case Mail(type=mail_type, sender=sender):
                sender_track = self.tracks[sender]
                if sender_track.open_segment:
                    track.wake_source = SegmentPoint(sender_track.open_segment, self.now)
                else:  # A sender without a turn is a program that acts as the root. It reacts to its latest input.
                    track.wake_source = sender_track.wake_source
                self._add_edge("task" if mail_type == "NEW_TASK" else "message", sender, event.agent)
            case _:
                track.wake_source = None

    def _add_edge(self, kind: EdgeKind, sender: str, recipient: str) -> None:
        self.edges.append(MessageEdge(kind, sender, recipient, self.now))
