"""Encodes and decodes events as JSON lines, the output format of `ramet exec --json`."""

import msgspec
from msgspec.structs import replace

from ramet.events.types import Event, Replied
from ramet.text.encoding import encode_json_line


def encode_event_line(event: Event) -> str:
    """Encode `event` without a reply's provider payload, which is large and meaningful only to its provider."""
    if isinstance(event, Replied) and event.item.replay:
        event = replace(event, item=replace(event.item, replay=None))
    return encode_json_line(event)


def read_event(line: str | bytes) -> Event:
    """Decode one line. Raises `msgspec.DecodeError` if it is not a valid event."""
    event: Event = msgspec.json.decode(line, type=Event)
    return event
