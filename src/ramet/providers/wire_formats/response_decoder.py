"""The base class of the response decoders, which accumulate stream events into a `Completion`."""

import json
import os
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ramet.conversation.items import Reply, StopReason, ToolCall, ToolResult, Usage
from ramet.providers.protocol import Completion, ProgressCallback, ProgressKind, Request
from ramet.providers.wire_formats.json_encoding import JsonObject, encode_json
from ramet.providers.wire_formats.request_encoder import RequestEncoder
from ramet.text.encoding import replace_lone_surrogates


def normalize_arguments(arguments: object) -> str:
    """Return a call's arguments as JSON text. Some servers send an object where the wire format has a string."""
    if isinstance(arguments, str):
        return arguments
    if arguments is None:
        return ""
    return encode_json(arguments).decode()


def _escape_raw_control_characters(arguments: str) -> str:
    """Return valid JSON if `arguments` is invalid only because a string contains a raw newline or tab."""
    if "\n" not in arguments and "\t" not in arguments:
        return arguments
    with suppress(ValueError, RecursionError):
        try:
            json.loads(arguments)
        except ValueError:
            return json.dumps(json.loads(arguments, strict=False), ensure_ascii=False)
    return arguments


class TextAccumulator:
    """Collects text deltas, and passes each to `listener` as `kind`, with lone surrogates replaced."""

    def __init__(self, kind: ProgressKind, listener: ProgressCallback) -> None:
        self._kind: ProgressKind = kind
        self._listener = listener
        self._deltas: list[str] = []
        self._pending_surrogate = ""
        """A high surrogate that ended the last delta. Its low surrogate may start the next."""

    def append_delta(self, delta: str) -> None:
        if self._pending_surrogate or not delta.isascii():
            delta = self._pending_surrogate + delta
            self._pending_surrogate = ""
            if "\ud800" <= delta[-1] <= "\udbff":
                self._pending_surrogate = delta[-1]
                delta = delta[:-1]
            delta = replace_lone_surrogates(delta)
        if delta:
            self._deltas.append(delta)
            self._listener(self._kind, delta)

    def start_paragraph(self) -> None:
        if self._deltas and self._deltas[-1] != "\n\n":
            self.append_delta("\n\n")

    def get_text(self) -> str:
        return "".join(self._deltas) + replace_lone_surrogates(self._pending_surrogate)


class PartialToolCall(Struct):
    """The part of a tool call that has been received so far."""

    id: str = ""
    name: str = ""
    argument_deltas: list[str] = []
    complete_arguments: str = ""
    """Used if the server streams no `argument_deltas`."""
    extra_content: Any = None
    """Provider-specific data that must be sent back with the call."""
    is_freeform: bool = False

    @property
    def arguments(self) -> str:
        return "".join(self.argument_deltas) or self.complete_arguments


class ResponseDecoder(ABC):
    """Decodes the events of one attempt at `request`. `encoder` builds the payload with which the reply is replayed."""

    def __init__(self, encoder: RequestEncoder, request: Request, listener: ProgressCallback) -> None:
        self.is_finished = False
        """Whether no further event is needed."""
        self._encoder = encoder
        self._request = request
        self._text = TextAccumulator("text", listener)
        self._reasoning = TextAccumulator("reasoning", listener)
        self._calls: list[PartialToolCall] = []
        self._is_terminated_early = False
        """Whether `Request.ends_after` ended the reply before the server did."""
        self._seen_call_signatures: set[tuple[str, str]] = set()

    @abstractmethod
    def feed_event(self, data: bytes) -> None:
        """Process the next event, or raise the `ProviderError` that it reports."""

    def build_completion(self) -> Completion | None:
        """Return the reply, or None if the events so far are incomplete.

        A reply that was truncated or refused has no calls and no payload: it must not be executed or replayed.
        """
        outcome: tuple[StopReason, Usage] | None
        outcome = ("finished", Usage()) if self._is_terminated_early else self._get_outcome()
        if outcome is None:
            return None
        stop_reason, usage = outcome
        calls = self._build_calls() if stop_reason == "finished" else ()
        reply = Reply(self._get_reply_text(), calls, stop_reason, self._reasoning.get_text())
        if stop_reason == "finished" and (reply.calls or reply.text.strip()):
            elements = self._build_replay_elements(reply)
            if elements:
                reply = replace(reply, replay=self._encoder.build_payload(elements))
        return Completion(reply, usage)

    @abstractmethod
    def _get_outcome(self) -> tuple[StopReason, Usage] | None:
        """Return the stop reason and the usage, or None if the events so far are incomplete."""

    @abstractmethod
    def _build_replay_elements(self, reply: Reply) -> list[JsonObject] | None:
        """Return `reply` in the wire format, or None if `RequestEncoder.build_reply` can rebuild it without loss."""

    def _get_reply_text(self) -> str:
        return self._text.get_text()

    def _begin_call(self, call_id: str | None, name: str | None) -> PartialToolCall | None:
        """Add the model's next call. Return None if `Request.ends_after` ends the reply before that call."""
        if self._request.ends_after and self._calls and not self._is_terminated_early:
            self._check_early_termination()
        if self._is_terminated_early:
            return None
        call = PartialToolCall(call_id or "", name or "")
        self._calls.append(call)
        return call

    def _check_early_termination(self) -> None:
        """End the reply if its last call is a duplicate, which is removed, or a call of `Request.ends_after`."""
        last_call = self._calls[-1]
        signature = (last_call.name, last_call.arguments)
        is_duplicate = signature in self._seen_call_signatures
        self._seen_call_signatures.add(signature)
        if is_duplicate:
            self._calls.pop()
        if is_duplicate or last_call.name == self._request.ends_after:
            self._is_terminated_early = True
            self.is_finished = True

    def _build_calls(self) -> tuple[ToolCall, ...]:
        """Return the calls, replacing each id that is empty or not unique in the reply and its history."""
        if not self._calls:
            return ()
        used_ids = {item.call_id for item in self._request.items if type(item) is ToolResult}
        calls = []
        for call in self._calls:
            call_id = replace_lone_surrogates(call.id)
            if not call_id or call_id in used_ids:
                call_id = f"call_{os.urandom(12).hex()}"
            used_ids.add(call_id)
            # Servers for gpt-oss can leave a channel token after the name.
            name = call.name.partition("<|")[0]
            arguments = _escape_raw_control_characters(call.arguments)
            calls.append(
                ToolCall(call_id, replace_lone_surrogates(name), replace_lone_surrogates(arguments), call.is_freeform)
            )
        return tuple(calls)
