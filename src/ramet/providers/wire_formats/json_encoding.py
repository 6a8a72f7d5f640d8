"""JSON encoding and decoding that tolerates the lone surrogates and invalid bytes that models produce."""

import json
from typing import Any, TypeVar

import msgspec

from ramet.providers.protocol import TransientError
from ramet.text.encoding import replace_lone_surrogates

JsonObject = dict[str, Any]
EventT = TypeVar("EventT")


def encode_json(value: object) -> bytes:
    """Return compact UTF-8 JSON, with lone surrogates replaced."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return replace_lone_surrogates(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()


def encode_elements(elements: list[JsonObject]) -> bytes:
    """Return the comma-separated elements of a JSON array, without the brackets."""
    return encode_json(elements)[1:-1]


def decode_event(decoder: msgspec.json.Decoder[EventT], data: bytes) -> EventT:
    """Decode one stream event, or raise `TransientError`.

    Lone surrogates are preserved, because the other half of a pair may be in the next event.
    """
    try:
        return decoder.decode(data)
    except (ValueError, RecursionError):
        pass
    # The standard library's parser is slower, but accepts lone surrogates and raw control characters.
    try:
        value = json.loads(data.decode(errors="replace"), strict=False)
        event: EventT = msgspec.convert(value, decoder.type, strict=False)
    except (ValueError, RecursionError) as error:
        raise TransientError(f"the response contains a malformed event ({error})") from None
    return event
