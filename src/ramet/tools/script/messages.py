"""The messages that an interpreter process sends to the runner. `prelude.js` produces them."""

import msgspec
from msgspec import Struct


class CallRequest(Struct, tag="call"):
    """Run the tool `name` with the JSON text `arguments`, and settle the request `id` with its result."""

    id: int
    name: str
    arguments: str


class SleepRequest(Struct, tag="sleep"):
    """Settle the request `id` after a delay."""

    id: int
    milliseconds: float


class CancelRequest(Struct, tag="clear"):
    """Cancel the request `id`, for `clearTimeout`."""

    id: int


class PrintRequest(Struct, tag="text"):
    text: str


class StoreRequest(Struct, tag="store"):
    """Set `key` to the JSON text `value`, or delete it if `value` is `None`."""

    key: str
    value: str | None


class InputProcessed(Struct, tag="pause"):
    """The script has run all the jobs that one line of input made runnable."""


class UncaughtException(Struct):
    message: str
    stack: str


class ScriptFinished(Struct):
    """The last message. The script's process exits after sending it."""

    errors: list[UncaughtException]


ScriptMessage = CallRequest | SleepRequest | CancelRequest | PrintRequest | StoreRequest | InputProcessed

_message_decoder = msgspec.json.Decoder(ScriptMessage)
_final_message_decoder = msgspec.json.Decoder(ScriptFinished)


def decode_line(line: bytes) -> ScriptMessage | ScriptFinished:
    """Decode one line of an interpreter's output. Raises `msgspec.DecodeError` if it is invalid.

    Only the prefix, which a script cannot choose, marks the last message. A script that could forge that message
    would keep running in an interpreter that the pool then gives to another agent.
    """
    if line.startswith(b"."):
        return _final_message_decoder.decode(line[1:])
    message: ScriptMessage = _message_decoder.decode(line[1:])
    return message
