"""Derives the current state of a team and of its agents from the event log alone."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

from msgspec import Struct, field

from ramet.conversation.items import ToolCall, Usage, UserMessage
from ramet.events import types as events
from ramet.events.agent_spec import ROOT, Activity, AgentSpec, Status, get_parent_path
from ramet.events.calls import describe
from ramet.text.truncation import truncate_to_line

Phase = Literal["waiting", "working", "done", "failed"]
CostFunction = Callable[[str, Usage], float | None]
"""Takes a model name and one request's usage. Returns the cost in US dollars, or None if the price is unknown."""

_MAX_TITLE_CHARS = 100


class UsageTotals(Struct):
    """The sum over a set of model requests."""

    requests: int = 0
    usage: Usage = Usage()
    cost: float | None = 0.0
    """In US dollars, or None if the price of any request is unknown."""

    def add_request(self, usage: Usage, cost: float | None) -> None:
        self.requests += 1
        self.usage += usage
        self.cost = None if self.cost is None or cost is None else self.cost + cost


class AgentView(Struct):
    """One agent's state, as of the last event that its `TeamView` applied."""

    spec: AgentSpec
    status: Status = "pending_init"
    activity: Activity | None = None
    """None while the agent is idle."""
    detail: str = ""
    """A short description of the activity. For an idle agent, its last answer or error message."""
    last_call: ToolCall | None = None
    """The call that started last in the current turn."""
    children: list["AgentView"] = []
    totals: UsageTotals = field(default_factory=UsageTotals)
    tool_call_count: int = 0
    active_seconds: float = 0.0
    """The time spent in turns, up to `active_since`."""
    active_since: float | None = None
    """The timestamp of the agent's latest event while its turn is executing, or else None."""

    @property
    def current_call(self) -> ToolCall | None:
        """The call that is executing. It is None while the call waits for mail or for an approval."""
        return self.last_call if self.activity == "tool" else None

    @property
    def phase(self) -> Phase:
        if self.activity in ("thinking", "tool"):
            return "working"
        if self.activity or self.status == "pending_init":
            return "waiting"
        return "failed" if self.status == "errored" else "done"

    @property
    def group(self) -> Literal["Active", "Done"]:
        return "Active" if self.phase in ("waiting", "working") else "Done"

    def get_elapsed_seconds(self, now: float) -> float:
        """Return the total time spent in turns at the timestamp `now`."""
        if self.active_since is None:
            return self.active_seconds
        return self.active_seconds + max(0, now - self.active_since)


class TeamView:
    """A team's state after the events in `past`. Pass each later event to `apply_event`, in order.

    A later `Rewound` event changes the log itself. Pass the whole log to `reload_events` instead of applying that one.
    """

    def __init__(self, past: Iterable[events.Event] = (), price: CostFunction = lambda model, usage: None) -> None:
        self._compute_cost = price
        self.reload_events(past)

    def reload_events(self, past: Iterable[events.Event]) -> None:
        """Replace the state with that after the events in `past`."""
        self.agents: dict[str, AgentView] = {}
        self.totals = UsageTotals()
        self.opened_event: events.TeamOpened | None = None
        self.proactive = False
        self.title = ""
        """The start of the first prompt or task."""
        self.last_seq = 0
        for event in past:
            self.apply_event(event)

    def apply_event(self, event: events.Event) -> None:
        """Update the view with the next event of the team."""
        self.last_seq = event.seq
        for request in events.list_model_requests(event):
            self._add_request(request)
        match event:
            case events.TeamOpened():
                self.opened_event = event
                self.proactive = event.proactive
                self.mark_turns_suspended()
            case events.RunEnded(suspended=str()) | events.Rewound():
                self.mark_turns_suspended()
            case events.ModeChanged():
                self.proactive = event.proactive
            case events.AgentCreated():
                self._add_agent(event)
            case _:
                self._apply_agent_event(self.agents[event.agent], event)

    def mark_turns_suspended(self) -> None:
        """Show unfinished turns as suspended. A crash emits no event, so call this if no process runs the team."""
        for agent in self.agents.values():
            if agent.activity:
                _set_activity(agent, "suspended")
                agent.active_since = None

    def walk(self, top: str = ROOT) -> Iterator[AgentView]:
        """Yield the subtree of the agent path `top` in pre-order, with siblings in creation order."""
        stack = [self.agents[top]] if top in self.agents else []
        while stack:
            agent = stack.pop()
            yield agent
            stack.extend(reversed(agent.children))

    def _add_request(self, request: events.ModelRequest) -> None:
        cost = self._compute_cost(request.model, request.usage)
        self.totals.add_request(request.usage, cost)
        if request.agent in self.agents:  # A rewind may have removed the agent.
            self.agents[request.agent].totals.add_request(request.usage, cost)

    def _add_agent(self, event: events.AgentCreated) -> None:
        agent = AgentView(event.spec)
        self.agents[event.agent] = agent
        parent_path = get_parent_path(event.agent)
        if parent_path:
            self.agents[parent_path].children.append(agent)

    def _apply_agent_event(self, agent: AgentView, event: events.Event) -> None:
        if agent.active_since is not None:
            agent.active_seconds = agent.get_elapsed_seconds(event.at)
            agent.active_since = event.at
        match event:
            case events.ActivityChanged():
                _set_activity(agent, event.activity, event.detail)
                agent.active_since = None if event.activity == "suspended" else event.at
                # The "tool" activity either resumes the last call, as after an approval, or is not a call, as a merge.
                if event.activity == "tool" and agent.last_call and event.detail != describe(agent.last_call):
                    agent.last_call = None
            case events.ToolStarted():
                _set_activity(agent, "tool", describe(event.call))
                agent.last_call = event.call
                agent.active_since = event.at
                agent.tool_call_count += 1
            case events.TurnQueued():
                _set_activity(agent, "queued")
                if agent.status != "pending_init":
                    agent.status = "running"
            case events.TurnStarted():
                agent.status = "running"
                agent.active_since = event.at
            case events.TurnEnded():
                _set_activity(agent, None, event.text)
                agent.status = event.status
                agent.last_call = None
                agent.active_since = None
            case events.AgentChanged():
                agent.spec = event.spec
            case events.MessageQueued() if not self.title:
                if isinstance(event.item, UserMessage) or event.agent != ROOT:
                    self.title = truncate_to_line(event.item.text, _MAX_TITLE_CHARS)


def _set_activity(agent: AgentView, activity: Activity | None, detail: str = "") -> None:
    agent.activity = activity
    agent.detail = detail
