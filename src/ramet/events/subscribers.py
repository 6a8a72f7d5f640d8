"""Delivers events and streaming deltas to callbacks."""

import logging
from collections.abc import Callable
from typing import TypeVar

from ramet.events.types import Delta, Event

logger = logging.getLogger(__name__)

_Message = TypeVar("_Message")


class SubscriberList:
    """Calls subscribers synchronously, in subscription order. A callback that raises is logged and removed."""

    def __init__(self) -> None:
        self._event_callbacks: dict[object, Callable[[Event], None]] = {}
        self._delta_callbacks: dict[object, Callable[[Delta], None]] = {}

    @property
    def has_delta_subscribers(self) -> bool:
        return bool(self._delta_callbacks)

    def subscribe(
        self, on_event: Callable[[Event], None], on_delta: Callable[[Delta], None] | None = None
    ) -> Callable[[], None]:
        """Register the callbacks, and return an idempotent function that removes them."""
        key = object()
        self._event_callbacks[key] = on_event
        if on_delta:
            self._delta_callbacks[key] = on_delta

        def remove_subscriber() -> None:
            self._event_callbacks.pop(key, None)
            self._delta_callbacks.pop(key, None)

        return remove_subscriber

    def publish_event(self, event: Event) -> None:
        _invoke_callbacks(self._event_callbacks, event)

    def publish_delta(self, delta: Delta) -> None:
        _invoke_callbacks(self._delta_callbacks, delta)


def _invoke_callbacks(callbacks: dict[object, Callable[[_Message], None]], message: _Message) -> None:
    # Iterate over a copy, because a callback may subscribe or unsubscribe.
    for key, callback in tuple(callbacks.items()):
        try:
            callback(message)
        except Exception:
            logger.exception("A listener failed with an exception, and was unsubscribed")
            callbacks.pop(key, None)
