"""Numbers and stores a team's events, and publishes each one after it is committed."""

import time
from collections.abc import Callable, Iterator
from typing import Literal

from ramet.events.subscribers import SubscriberList
from ramet.events.types import Delta, Event, Notice
from ramet.store.team_store import TeamStore


class EventLog:
    """The only writer of the `events` table. Subscribers never receive an event that a crash could lose."""

    def __init__(self, store: TeamStore) -> None:
        self.last_seq = store.load_last_seq()
        self.last_published_seq = self.last_seq
        self._store = store
        self._subscribers = SubscriberList()
        self._uncommitted_events: list[Event] = []

    def emit_event(self, event: Event) -> int:
        """Set `event.seq` and `event.at`, queue the event for the next commit, and return its seq."""
        self.last_seq += 1
        event.seq = self.last_seq
        event.at = round(time.time(), 3)
        self._store.add_event(event)
        self._uncommitted_events.append(event)
        return event.seq

    def emit_notice(self, agent_path: str, text: str) -> None:
        """Emit a message for the user. No model reads it."""
        self.emit_event(Notice(agent=agent_path, text=text))

    async def wait_for_commit(self) -> None:
        """Return once all queued events and state changes are durable. Raise `StoreError` if the commit fails."""
        await self._store.database.wait_for_commit()

    async def wait_for_sync(self) -> None:
        """As `wait_for_commit`, but also until they survive a power loss."""
        await self._store.database.wait_for_sync()

    def load_published_events(self, after_seq: int = 0, agent_path: str | None = None) -> Iterator[Event]:
        """Return the stored events after `after_seq` that subscribers have received at the time of this call."""
        return self._store.load_events(after_seq, self.last_published_seq, agent_path)

    def subscribe(
        self, on_event: Callable[[Event], None], on_delta: Callable[[Delta], None] | None
    ) -> Callable[[], None]:
        """Register the callbacks, and return a function that unregisters them."""
        return self._subscribers.subscribe(on_event, on_delta)

    def publish_committed_events(self) -> None:
        """Publish the events of the last transaction. Call this after each successful commit."""
        committed_events = self._uncommitted_events
        self._uncommitted_events = []
        for event in committed_events:
            self.last_published_seq = event.seq
            self._subscribers.publish_event(event)

    def publish_delta(self, agent_path: str, kind: Literal["text", "reasoning", "reset"], text: str) -> None:
        """Publish a fragment of a streaming reply immediately. It is not stored."""
        if self._subscribers.has_delta_subscribers:
            self._subscribers.publish_delta(Delta(agent_path, kind, text))
