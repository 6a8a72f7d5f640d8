"""The base class of the request encoders.

Each item and each prompt prefix is converted once per model, and its bytes are cached on the object, so a request body
is a concatenation. The leading part of a long history is also concatenated only once, so that a request costs little
more than its new items.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import ClassVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ramet.conversation.items import Item, Note, PromptPrefix, ProviderPayload, Reply, ToolCall, ToolResult
from ramet.providers.presets import ALL_EFFORTS, ProviderProfile, get_model_id
from ramet.providers.protocol import Request
from ramet.providers.wire_formats.cache_marks import CACHE_MARK_FIELDS, LONG_CACHE_MARK_FIELDS, plan_cache_marks
from ramet.providers.wire_formats.content_parts import ContentPart, build_content_parts
from ramet.providers.wire_formats.json_encoding import JsonObject, encode_elements, encode_json
from ramet.settings.providers import WireEffort
from ramet.settings.schema import Effort
from ramet.text.lazy_pattern import compile_lazily

_MIN_ITEMS_FOR_PREFIX_CACHE = 200
_MAX_CACHED_PREFIXES = 64
_MIN_PREFIX_CHUNK_BYTES = 96 << 10
_MAX_CACHE_KEY_CHARS = 64
_MAX_TOOL_NAME_CHARS = 64
_INVALID_TOOL_NAME_CHARACTER = compile_lazily(r"[^A-Za-z0-9_-]")
_LEADING_NOTE = Note("The replies below are from the conversation that you were forked from.")
"""Precedes a history that starts with a reply, because some APIs require a user message first."""


def sanitize_tool_name(call: ToolCall) -> str:
    """A model can generate any name, but the APIs reject a history that contains an invalid one."""
    return _INVALID_TOOL_NAME_CHARACTER.sub("_", call.name[:_MAX_TOOL_NAME_CHARS]) or "unnamed"


def sanitize_arguments(call: ToolCall) -> str:
    """Return the arguments as a JSON object. On some servers, any other value fails every later request."""
    try:
        msgspec.json.decode(call.arguments, type=dict)
    except (ValueError, RecursionError):
        return encode_json({"invalid_json": call.arguments}).decode() if call.arguments.strip() else "{}"
    return call.arguments


class _EncodedPrefix(Struct):
    """The leading items of an agent's history, and their concatenated bytes."""

    items: Sequence[Item] = ()
    marked_indexes: set[int] = set()
    chunks: list[bytes] = []

    def is_prefix_of(self, items: Sequence[Item], marked_indexes: set[int]) -> bool:
        length = len(self.items)
        return (
            _is_prefix_boundary(items, length)
            and items[:length] == self.items
            and _filter_indexes_below(marked_indexes, length) == self.marked_indexes
        )

    def append_bytes(self, encoded_items: bytes) -> None:
        """A small last chunk is extended, which bounds both the number of chunks and the bytes copied."""
        is_last_chunk_small = self.chunks and len(self.chunks[-1]) < _MIN_PREFIX_CHUNK_BYTES
        last_chunk = self.chunks.pop() if is_last_chunk_small else b""
        self.chunks.append(b"".join((last_chunk, encoded_items, b",")))


class RequestEncoder(ABC):
    """Encodes the requests for one model.

    A subclass builds the JSON objects of its wire format. An "element" is one such object in the encoded history.
    """

    call_id_pattern: ClassVar[re.Pattern[str]]
    """Matches the call ids that the wire format accepts."""

    def __init__(self, model: str, profile: ProviderProfile, *, has_long_cache_marks: bool = False) -> None:
        self.model = model
        self.profile = profile
        self._cache_mark_fields = (
            LONG_CACHE_MARK_FIELDS if has_long_cache_marks else CACHE_MARK_FIELDS[profile.cache_marks]
        )
        quirks = (
            profile.cache_marks,
            profile.requires_reasoning_content,
            profile.requires_signatures,
            profile.freeform_patch,
        )
        self._encoding_key = f"{model} {profile.wire} {quirks}"
        """The key in `Item.encodings`. It covers every setting that affects an item's bytes."""
        self._marked_encoding_key = f"{self._encoding_key} {self._cache_mark_fields}"
        self._long_cache_encoder: RequestEncoder | None = None
        """Encodes the requests with `needs_long_cache`. It shares the encodings of the items that have no mark."""
        if profile.long_cache_ttl and profile.cache_marks == "anthropic" and not has_long_cache_marks:
            self._long_cache_encoder = type(self)(model, profile, has_long_cache_marks=True)
        self._payload_start = f'{{"{profile.wire}":['
        self._options_by_effort: dict[Effort | None, bytes] = {}
        self._prefix_by_agent: dict[str, _EncodedPrefix] = {}
        """Ordered from the least to the most recently used."""

    def encode_request(self, request: Request) -> list[bytes]:
        """Return the body in chunks, so that neither the prompt prefix nor a long history is copied per request."""
        if request.needs_long_cache and self._long_cache_encoder:
            return self._long_cache_encoder.encode_request(request)
        if request.items and isinstance(request.items[0], Reply):
            request = replace(request, items=(_LEADING_NOTE, *request.items), shared=request.shared + 1)
        prompt_prefix = self._encode_prompt_prefix(request.prompt_prefix)
        marked_indexes = self._prepare_cache_marks(request)
        history_prefix = self._update_history_prefix(request, marked_indexes)
        remaining_items = self._encode_range(request, len(history_prefix.items), len(request.items), marked_indexes)
        chunks = [self._encode_options(request), prompt_prefix]
        if remaining_items and not prompt_prefix.endswith(b"["):
            chunks.append(b",")
        return [*chunks, *history_prefix.chunks, remaining_items + b"]}"]

    def sanitize_call_id(self, call_id: str) -> str:
        """Return a valid id. It is deterministic, so a call matches its result whichever provider generated the id."""
        return call_id if self.call_id_pattern.fullmatch(call_id) else _hash_identifier(call_id)

    def build_payload(self, elements: list[JsonObject]) -> ProviderPayload:
        """Return the value for `Reply.replay` with which later requests send `elements` verbatim."""
        return ProviderPayload(self.model, encode_json({self.profile.wire: elements}).decode())

    def drop_reasoning(self, items: Sequence[Item]) -> None:
        """In all later requests, send only the text and the calls of the replies in `items`."""
        self._prefix_by_agent.clear()
        if self._long_cache_encoder:
            self._long_cache_encoder.drop_reasoning(items)
        for item in items:
            if isinstance(item, Reply) and item.replay:
                item.encodings[self._encoding_key] = encode_elements(self.build_reply(item))

    def join_items(
        self, items: Sequence[Item], encoded_items: list[bytes], attachment_data: Mapping[str, bytes]
    ) -> bytes:
        """Join `encoded_items` into the content of the history array. An item with nothing to send is b""."""
        return b",".join(filter(None, encoded_items))

    @abstractmethod
    def build_options(self, effort: WireEffort | None) -> JsonObject:
        """Return the body fields that depend on neither the prompt prefix nor the history."""

    @abstractmethod
    def build_prompt_prefix(self, prompt_prefix: PromptPrefix) -> JsonObject:
        """Return the body fields for the tools and the marked system prompt. The last must be the history array."""

    @abstractmethod
    def build_input(self, parts: list[ContentPart]) -> list[JsonObject]:
        """Return the elements for a user message, a note or mail."""

    @abstractmethod
    def build_reply(self, reply: Reply) -> list[JsonObject]:
        """Return the elements for the text and the calls of `reply`, without its reasoning."""

    @abstractmethod
    def build_result(self, result: ToolResult, parts: list[ContentPart]) -> JsonObject:
        """Return the element for `result`, whose content is `parts`."""

    @abstractmethod
    def set_cache_mark(self, element: JsonObject) -> None:
        """Add the cache mark to an element from `build_input` or `build_result`."""

    def _encode_options(self, request: Request) -> bytes:
        """Return the start of the body, from the opening brace to the comma before the prompt prefix."""
        options = self._options_by_effort.get(request.effort)
        if options is None:
            effort = _select_effort(request.effort, self.profile.efforts)
            fields = {"model": get_model_id(self.model), "stream": True} | self.build_options(effort)
            options = encode_json(fields | self.profile.extra_body).removesuffix(b"}") + b","
            self._options_by_effort[request.effort] = options
        cache_key = request.cache_key
        if not (cache_key and self.profile.cache_key):
            return options
        if len(cache_key) > _MAX_CACHE_KEY_CHARS:
            cache_key = _hash_identifier(cache_key)
        return b'%b"prompt_cache_key":%b,' % (options, encode_json(cache_key))

    def _encode_prompt_prefix(self, prompt_prefix: PromptPrefix) -> bytes:
        """Return the fields of `build_prompt_prefix`, with the history array left open."""
        if self._marked_encoding_key not in prompt_prefix.encodings:
            encoded_fields = encode_json(self.build_prompt_prefix(prompt_prefix))
            prompt_prefix.encodings[self._marked_encoding_key] = encoded_fields.removeprefix(b"{").removesuffix(b"]}")
        return prompt_prefix.encodings[self._marked_encoding_key]

    def _prepare_cache_marks(self, request: Request) -> set[int]:
        """Cache the marked encodings that this request and the next need, and return the indexes to mark now.

        An item is sent with a mark in one or two requests, and without it afterwards. Both encodings are produced
        from the same elements, and the marked one is released when it expires.
        """
        plan = plan_cache_marks(request, self.profile.cache_marks)
        for index in plan.expired_indexes:
            request.items[index].encodings.pop(self._marked_encoding_key, None)
        for index in plan.marked_indexes | plan.upcoming_indexes:
            item = request.items[index]
            if self._marked_encoding_key not in item.encodings:
                elements = self._build_elements(request, index)
                item.encodings[self._encoding_key] = encode_elements(elements)
                if elements:
                    self.set_cache_mark(elements[-1])
                item.encodings[self._marked_encoding_key] = encode_elements(elements)
        return plan.marked_indexes

    def _update_history_prefix(self, request: Request, marked_indexes: set[int]) -> _EncodedPrefix:
        """Extend and return the agent's cached prefix: the items with which its next request probably starts."""
        items = request.items
        prefix = self._prefix_by_agent.pop(request.agent, None)
        if len(items) < _MIN_ITEMS_FOR_PREFIX_CACHE:
            return _EncodedPrefix()
        if prefix is None or not prefix.is_prefix_of(items, marked_indexes):
            prefix = _EncodedPrefix()
        # The marks after the fork point move in each request, so the prefix must end before them.
        max_length = min((index for index in marked_indexes if index >= request.shared), default=len(items))
        for length in range(max_length, len(prefix.items), -1):
            if _is_prefix_boundary(items, length):
                prefix.append_bytes(self._encode_range(request, len(prefix.items), length, marked_indexes))
                prefix.items = items[:length]
                prefix.marked_indexes = _filter_indexes_below(marked_indexes, length)
                break
        self._prefix_by_agent[request.agent] = prefix
        if len(self._prefix_by_agent) > _MAX_CACHED_PREFIXES:
            least_recent_agent = next(iter(self._prefix_by_agent))
            del self._prefix_by_agent[least_recent_agent]
        return prefix

    def _encode_range(self, request: Request, start: int, end: int, marked_indexes: set[int]) -> bytes:
        key = self._encoding_key
        items = request.items[start:end]
        encoded_items = [
            item.encodings.get(key) or self._encode_item(request, index) for index, item in enumerate(items, start)
        ]
        for index in marked_indexes:
            if start <= index < end:
                encoded_items[index - start] = request.items[index].encodings[self._marked_encoding_key]
        return self.join_items(items, encoded_items, request.attachment_data)

    def _encode_item(self, request: Request, index: int) -> bytes:
        item = request.items[index]
        if isinstance(item, Reply):
            encoded_item = self._encode_reply(item)
        else:
            encoded_item = encode_elements(self._build_elements(request, index))
        item.encodings[self._encoding_key] = encoded_item
        return encoded_item

    def _encode_reply(self, reply: Reply) -> bytes:
        """Use the provider's payload, which includes the reasoning, only if this model and wire produced it."""
        replay = reply.replay
        if replay and replay.model == self.model and replay.payload.startswith(self._payload_start):
            return replay.payload.removeprefix(self._payload_start).removesuffix("]}").encode()
        return encode_elements(self.build_reply(reply))

    def _build_elements(self, request: Request, index: int) -> list[JsonObject]:
        item = request.items[index]
        assert not isinstance(item, Reply)
        parts = build_content_parts(item, request.attachment_data)
        if isinstance(item, ToolResult):
            return [self.build_result(item, parts)]
        return self.build_input(parts)

    def _mark_last_part(self, element: JsonObject, field_name: str, text_part_type: str) -> None:
        """Mark the last content part in `element[field_name]`.

        A string is first converted to one part of `text_part_type`. An empty string cannot be marked.
        """
        content = element[field_name]
        if not content:
            return
        if isinstance(content, str):
            element[field_name] = [{"type": text_part_type, "text": content}]
        element[field_name][-1].update(self._cache_mark_fields)


def _select_effort(requested_effort: Effort | None, supported_efforts: Sequence[WireEffort]) -> WireEffort | None:
    """Return the lowest supported effort that is at least `requested_effort`, or else the highest supported one."""
    if requested_effort is None or not supported_efforts:
        return None
    if requested_effort != "ultra":
        for effort in ALL_EFFORTS[ALL_EFFORTS.index(requested_effort) :]:
            if effort in supported_efforts:
                return effort
    return max(supported_efforts, key=ALL_EFFORTS.index)


def _hash_identifier(identifier: str) -> str:
    """Return a replacement for an identifier that is too long or contains invalid characters."""
    return "id_" + sha256(identifier.encode(errors="replace")).hexdigest()[:32]


def _is_prefix_boundary(items: Sequence[Item], index: int) -> bool:
    """Whether the results of a reply start at `index`. Every wire format can then encode the two sides separately."""
    return 0 < index < len(items) and isinstance(items[index], ToolResult) and isinstance(items[index - 1], Reply)


def _filter_indexes_below(indexes: set[int], limit: int) -> set[int]:
    return {index for index in indexes if index < limit}
