"""The agents of a team: look-up, the set of active agents, and persistence."""

from collections.abc import Callable

from ramet.events.agent_spec import ROOT, Activity, AgentSpec, Status, build_agent_not_found_error, get_parent_path
from ramet.events.types import ActivityChanged, AgentChanged, AgentCreated, SpecChangeCause, TurnEnded, TurnQueued
from ramet.store.records import AgentState
from ramet.store.team_store import TeamStore
from ramet.team.state.agent import Agent
from ramet.team.state.event_log import EventLog
from ramet.team.state.naming import resolve_agent_path


class AgentRegistry:
    """Loads every agent with its unread mail, and writes each modified agent once per commit."""

    def __init__(self, store: TeamStore, event_log: EventLog) -> None:
        self.by_path: dict[str, Agent] = {}
        """Every agent, in order of creation."""
        self.active_agents: dict[Agent, None] = {}
        """The agents that have a turn, in the order in which their turns began."""
        self.answer_validators: dict[str, list[Callable[[str], object]]] = {}
        """By agent path, one for each call that awaits the answer. The last applies, and raises `AgentFailed`."""
        self.nicknames: set[str] = set()
        self._by_thread_id: dict[str, Agent] = {}
        self._dirty_agents: dict[Agent, None] = {}
        self._store = store
        self._event_log = event_log
        self._load_agents()

    @property
    def root(self) -> Agent:
        return self.by_path[ROOT]

    def find_agent(self, caller: Agent, target: str) -> Agent:
        """Resolve a thread id, an absolute path, or a path relative to `caller`. Raise `Refused` if none matches."""
        if target in self._by_thread_id:
            return self._by_thread_id[target]
        path = resolve_agent_path(caller.path, target)
        if path not in self.by_path:
            raise build_agent_not_found_error(path, self.by_path, "list_agents lists the agents.")
        return self.by_path[path]

    def add_agent(self, spec: AgentSpec, state: AgentState) -> Agent:
        agent = self._register_agent(len(self.by_path), spec, state)
        self._store.save_agent_spec_and_state(agent.id, spec, state)
        self._save_spawn_edge(agent)
        self._event_log.emit_event(AgentCreated(agent=spec.path, spec=spec))
        return agent

    def update_spec(self, agent: Agent, spec: AgentSpec, *, cause: SpecChangeCause = "settings") -> None:
        agent.replace_spec(spec)
        self._store.save_agent_spec_and_state(agent.id, spec, agent.state)
        self._event_log.emit_event(AgentChanged(agent=spec.path, spec=spec, cause=cause))

    def update_activity(self, agent: Agent, activity: Activity, detail: str = "") -> None:
        """Set the agent's activity, and emit an event if it has changed."""
        if agent.activity != activity or agent.activity_detail != detail:
            agent.set_activity(activity, detail)
            self._event_log.emit_event(ActivityChanged(agent=agent.path, activity=activity, detail=detail))

    def begin_turn(self, agent: Agent) -> None:
        agent.begin_turn()
        self._add_active_agent(agent)
        self._event_log.emit_event(TurnQueued(agent=agent.path))

    def finish_turn(self, agent: Agent, status: Status, text: str) -> None:
        agent.finish_turn(status, text)
        del self.active_agents[agent]
        agent.update_ancestor_counts()
        self._event_log.emit_event(TurnEnded(agent=agent.path, status=status, text=text))

    def set_closed(self, agent: Agent, is_closed: bool) -> None:
        """Close an idle agent that is open, or reopen one that is closed."""
        if is_closed:
            agent.close()
        else:
            agent.restore_status()
        self._save_spawn_edge(agent)
        self._event_log.emit_event(TurnEnded(agent=agent.path, status=agent.state.status, text=agent.state.answer))

    def _load_agents(self) -> None:
        agents_by_id: dict[int, Agent] = {}
        for agent_id, spec, state in self._store.load_agents():
            agents_by_id[agent_id] = self._register_agent(agent_id, spec, state)
        for recipient_id, entry in self._store.load_unread_mail():
            agents_by_id[recipient_id].mailbox.add_entry(entry)
        for agent in agents_by_id.values():
            if agent.is_active:
                self._add_active_agent(agent)

    def _register_agent(self, agent_id: int, spec: AgentSpec, state: AgentState) -> Agent:
        parent_path = get_parent_path(spec.path)
        parent = self.by_path[parent_path] if parent_path else None
        agent = Agent(agent_id, spec, state, parent, self._mark_dirty)
        self.by_path[spec.path] = agent
        self._by_thread_id[spec.thread_id] = agent
        self.nicknames.add(spec.nickname)
        return agent

    def _add_active_agent(self, agent: Agent) -> None:
        self.active_agents[agent] = None
        agent.update_ancestor_counts()

    def _save_spawn_edge(self, agent: Agent) -> None:
        if agent.parent:
            self._store.save_spawn_edge(agent.parent.spec.thread_id, agent.spec.thread_id, is_open=not agent.is_closed)

    def _mark_dirty(self, agent: Agent) -> None:
        if not self._dirty_agents:
            self._store.database.call_before_commit(self._save_dirty_agents)
        self._dirty_agents[agent] = None

    def _save_dirty_agents(self) -> None:
        for agent in self._dirty_agents:
            self._store.save_agent_state(agent.id, agent.state)
        self._dirty_agents.clear()
