"""The conversation histories of a team's agents, loaded on demand and evicted when idle."""

import sys
from collections.abc import Sequence
from functools import lru_cache

from ramet.conversation.forks import Fork, select_inherited_items
from ramet.conversation.history import ConversationHistory, HistoryEntry
from ramet.conversation.items import Checkpoint, InputItem, Item
from ramet.events.types import ItemEvent, Noted
from ramet.store.team_store import TeamStore
from ramet.team.state.agent import Agent
from ramet.team.state.event_log import EventLog


class HistoryCache:
    """A write-through cache. It holds the histories of active agents, and those of `max_idle_count` idle agents."""

    def __init__(self, store: TeamStore, event_log: EventLog, max_idle_count: int) -> None:
        self._store = store
        self._event_log = event_log
        self._max_idle_count = max_idle_count
        self._histories: dict[Agent, ConversationHistory] = {}
        self._evictable_agents: dict[Agent, None] = {}
        """Idle agents with a loaded history, least recently used first."""
        # Siblings request the same fork consecutively, and every agent requests the same instructions.
        self._get_inherited_items = lru_cache(maxsize=4)(self._select_inherited_items)
        self._get_instructions = lru_cache(maxsize=1)(store.load_item)

    def create_history(self, agent: Agent) -> ConversationHistory:
        """Create the history of a new agent from the items that it inherits."""
        history = ConversationHistory(self._get_inherited_items(agent.parent, agent.spec.fork))
        self._histories[agent] = history
        return history

    def get_history(self, agent: Agent) -> ConversationHistory:
        """Return the agent's history, and keep it loaded until the next `mark_evictable`."""
        self._evictable_agents.pop(agent, None)
        history = self._histories.get(agent)
        if history is None:
            history = self._load_history(agent)
            self._histories[agent] = history
        return history

    def record_event(self, agent: Agent, event: ItemEvent) -> None:
        """Emit `event`, and append its item to the agent's history."""
        self.append_entry(agent, self._event_log.emit_event(event), event.item)

    def append_note(self, agent: Agent, item: InputItem) -> None:
        self.record_event(agent, Noted(agent=agent.path, item=item))

    def append_entry(self, agent: Agent, seq: int, entry: HistoryEntry) -> None:
        """Append `entry`, which is the item of the stored event `seq`."""
        history = self.get_history(agent)
        self._store.append_history(agent.id, history.entry_count, seq, is_checkpoint=isinstance(entry, Checkpoint))
        history.append_entry(entry)

    def append_instructions(self, agent: Agent, instructions_seq: int | None) -> None:
        """Append the instructions of the event `instructions_seq`, unless the history already includes them."""
        if (
            agent.spec.has_project_instructions
            and instructions_seq
            and agent.state.instructions_seq != instructions_seq
        ):
            self.append_entry(agent, instructions_seq, self._get_instructions(instructions_seq))
            agent.record_instructions(instructions_seq)

    def mark_evictable(self, agent: Agent) -> None:
        """Allow the history of the idle `agent` to be unloaded."""
        self._evictable_agents[agent] = None
        while len(self._evictable_agents) > self._max_idle_count:
            oldest_agent = next(iter(self._evictable_agents))
            del self._evictable_agents[oldest_agent]
            self._histories.pop(oldest_agent, None)

    def _load_history(self, agent: Agent, max_entry_count: int = sys.maxsize) -> ConversationHistory:
        first_position, entries = self._store.load_history(agent.id, max_entry_count)
        starts_with_checkpoint = bool(entries) and isinstance(entries[0], Checkpoint)
        inherited_items = () if starts_with_checkpoint else self._get_inherited_items(agent.parent, agent.spec.fork)
        history = ConversationHistory(inherited_items, first_position)
        for entry in entries:
            history.append_entry(entry)
        return history

    def _select_inherited_items(self, parent: Agent | None, fork: Fork | None) -> Sequence[Item]:
        """Prefer the parent's loaded items, so that parent and child share the objects and their cached encodings."""
        if not parent or not fork:
            return ()
        history = self._histories.get(parent)
        if history is not None and history.entry_count - history.incomplete_item_count == fork.length:
            items = history.items[: len(history.items) - history.incomplete_item_count]
        else:
            items = self._load_history(parent, fork.length).items
        return select_inherited_items(items, fork.turns)
