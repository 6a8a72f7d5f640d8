"""The methods of `Team` that observe it."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Iterable
from functools import cached_property

from ramet.api.methods.base import TeamBase, check_argument
from ramet.events.projection import TeamView
from ramet.events.types import Delta, Event, Rewound, RunEnded


class EventMethods(TeamBase):
    """Events, and the state that is derived from them."""

    @cached_property
    def view(self) -> TeamView:
        """The state of every agent, updated after each commit."""
        event_log = self._observed_runtime.event_log
        view = TeamView(event_log.load_published_events(), self._observed_runtime.models.compute_cost)

        def update_view(event: Event) -> None:
            if isinstance(event, Rewound):
                view.reload_events(event_log.load_published_events())
            else:
                view.apply_event(event)

        self.subscribe(update_view)
        return view

    async def events(self, after: int = 0, *, follow: bool = False) -> AsyncIterator[Event]:
        """Yield every event with `seq > after`: first the stored events, then new ones as they are committed.

        The iteration ends when the current run ends or, with `follow`, when the team is closed.
        """
        await asyncio.sleep(0)  # Lets a `run` task that was just created start first.
        runtime = self._observed_runtime
        event_log = runtime.event_log
        stored_events = event_log.load_published_events(after)
        has_run_ended = self._has_started_work and runtime.runner.is_idle
        last_emitted_seq = event_log.last_seq
        queue = asyncio.Queue[Event | None]()
        unsubscribe = self.subscribe(queue.put_nowait)
        self._event_queues.add(queue)
        try:
            for stored_event in stored_events:
                yield stored_event
            seq = event_log.last_published_seq if queue.empty() else 0
            while follow or not has_run_ended or seq < last_emitted_seq:
                event = await queue.get()
                if event is None:
                    break
                seq = event.seq
                if seq > after:
                    yield event
                if isinstance(event, RunEnded):
                    has_run_ended = True
        finally:
            self._event_queues.discard(queue)
            unsubscribe()

    def subscribe(
        self,
        on_event: Callable[[Event], None],
        on_delta: Callable[[Delta], None] | None = None,
        *,
        after: int | None = None,
    ) -> Callable[[], None]:
        """Register synchronous callbacks, and return a function that unregisters them.

        Args:
            on_event: Receives each event after it is committed.
            on_delta: Receives each fragment of a reply while it streams.
            after: If not None, `on_event` first receives the stored events with `seq > after`.
        """
        is_async = inspect.iscoroutinefunction(on_event) or inspect.iscoroutinefunction(on_delta)
        check_argument(not is_async, "A listener", "a plain function. Async code can iterate over `team.events()`")
        event_log = self._observed_runtime.event_log
        if after is not None:
            for event in event_log.load_published_events(after):
                on_event(event)
        return event_log.subscribe(on_event, on_delta)

    def load_agent_events(self, agent: str) -> Iterable[Event]:
        """Return the committed events of `agent`."""
        return self._runtime.event_log.load_published_events(agent_path=self._find_agent(agent).path)
