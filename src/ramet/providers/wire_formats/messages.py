"""Anthropic's Messages API."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from ramet.conversation.items import Item, PromptPrefix, Reply, StopReason, ToolCall, ToolResult, Usage
from ramet.providers.error_classification import classify_stream_error
from ramet.providers.protocol import ContextOverflowError, ProgressCallback, Request, TransientError
from ramet.providers.wire_formats.content_parts import ContentPart, ImagePart, get_plain_text
from ramet.providers.wire_formats.json_encoding import JsonObject, decode_event
from ramet.providers.wire_formats.request_encoder import RequestEncoder, sanitize_arguments, sanitize_tool_name
from ramet.providers.wire_formats.response_decoder import ResponseDecoder, normalize_arguments
from ramet.settings.providers import WireEffort
from ramet.text.encoding import replace_lone_surrogates

DEFAULT_MAX_TOKENS = 32_000

_MIN_THINKING_BUDGET = 1024
_THINKING_BUDGET_BY_EFFORT = {
    "minimal": _MIN_THINKING_BUDGET,
    "low": 2048,
    "medium": 8192,
    "high": 16_384,
    "xhigh": 24_000,
    "max": 24_000,
}
_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "finished",
    "tool_use": "finished",
    "stop_sequence": "finished",
    "refusal": "refused",
}


class MessagesEncoder(RequestEncoder):
    """Its elements are content blocks, which `join_items` groups into messages."""

    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def build_options(self, effort: WireEffort | None) -> JsonObject:
        max_tokens = self.profile.max_output_tokens or DEFAULT_MAX_TOKENS
        options: JsonObject = {"max_tokens": max_tokens}
        thinking = self._build_thinking(effort, max_tokens)
        if thinking:
            options["thinking"] = thinking | ({"display": "summarized"} if self.profile.reasoning_summary else {})
        if thinking and effort and self.profile.thinking == "adaptive":
            options["output_config"] = {"effort": effort}
        return options

    def _build_thinking(self, effort: WireEffort | None, max_tokens: int) -> JsonObject | None:
        if effort == "none" or (effort is None and not self.profile.thinks_by_default):
            return None
        if self.profile.thinking != "budget":
            return {"type": "adaptive"}
        # The budget counts towards `max_tokens`, so a quarter is reserved for the answer.
        budget_tokens = min(_THINKING_BUDGET_BY_EFFORT[effort or "medium"], max_tokens * 3 // 4)
        return {"type": "enabled", "budget_tokens": budget_tokens} if budget_tokens >= _MIN_THINKING_BUDGET else None

    def build_prompt_prefix(self, prompt_prefix: PromptPrefix) -> JsonObject:
        fields: JsonObject = {}
        if prompt_prefix.tools:
            fields["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
                for tool in prompt_prefix.tools
            ]
        system_blocks = _build_text_blocks(prompt_prefix.system)
        if system_blocks:
            self.set_cache_mark(system_blocks[-1])
            fields["system"] = system_blocks
        fields["messages"] = []
        return fields

    def build_input(self, parts: list[ContentPart]) -> list[JsonObject]:
        return _build_content_blocks(parts)

    def build_reply(self, reply: Reply) -> list[JsonObject]:
        return _build_text_blocks(reply.text) + [_build_tool_use(self, call) for call in reply.calls]

    def build_result(self, result: ToolResult, parts: list[ContentPart]) -> JsonObject:
        block: JsonObject = {"type": "tool_result", "tool_use_id": self.sanitize_call_id(result.call_id)}
        # The API accepts `is_error` only with non-empty content that consists of text.
        if result.is_error and not any(isinstance(part, ImagePart) for part in parts):
            block["is_error"] = True
            block["content"] = "The call failed."
        text = get_plain_text(parts)
        if text is None:
            block["content"] = _build_content_blocks(parts)
        elif text.strip():
            block["content"] = text
        return block

    def set_cache_mark(self, element: JsonObject) -> None:
        element.update(self._cache_mark_fields)

    def join_items(
        self, items: Sequence[Item], encoded_items: list[bytes], attachment_data: Mapping[str, bytes]
    ) -> bytes:
        """Wrap each run of content blocks with the same role in one message."""
        chunks: list[bytes] = []
        current_role = None
        for item, encoded_blocks in zip(items, encoded_items, strict=True):
            if not encoded_blocks:
                continue
            role = b"assistant" if type(item) is Reply else b"user"
            if role is current_role:
                chunks += (b",", encoded_blocks)
            else:
                chunks += (b']},{"role":"' if current_role else b'{"role":"', role, b'","content":[', encoded_blocks)
                current_role = role
        if chunks:
            chunks.append(b"]}")
        return b"".join(chunks)


def _build_text_blocks(text: str) -> list[JsonObject]:
    """Return no block for blank `text`, which the API rejects."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _build_content_blocks(parts: list[ContentPart]) -> list[JsonObject]:
    blocks: list[JsonObject] = []
    for part in parts:
        if isinstance(part, ImagePart):
            source = {"type": "base64", "media_type": part.media_type, "data": part.base64_data}
            blocks.append({"type": "image", "source": source})
        else:
            blocks += _build_text_blocks(part.text)
    return blocks


def _build_tool_use(encoder: RequestEncoder, call: ToolCall) -> JsonObject:
    return {
        "type": "tool_use",
        "id": encoder.sanitize_call_id(call.id),
        "name": sanitize_tool_name(call),
        "input": msgspec.json.decode(sanitize_arguments(call)),
    }


class _MessagesTokenDetails(Struct):
    thinking_tokens: int | None = None


class _CacheCreation(Struct):
    ephemeral_1h_input_tokens: int | None = None


class _MessagesUsage(Struct):
    cache_creation: _CacheCreation | None = None
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _MessagesTokenDetails | None = None


class _MessageStart(Struct):
    usage: _MessagesUsage | None = None


class _ContentBlock(Struct):
    type: str = ""
    id: str | None = None
    name: str | None = None
    input: Any = None
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    data: str | None = None


class _EventDelta(Struct):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None
    signature: str | None = None
    stop_reason: str | None = None


class _MessagesEvent(Struct):
    type: str = ""
    index: int = 0
    delta: _EventDelta | None = None
    content_block: _ContentBlock | None = None
    message: _MessageStart | str | None = None
    usage: _MessagesUsage | None = None
    error: Any = None


class _PartialBlock(Struct):
    """A content block as it started, and the deltas of its text, thinking or input so far."""

    start: _ContentBlock
    deltas: list[str]


_EVENT_DECODER = msgspec.json.Decoder(_MessagesEvent)


class MessagesDecoder(ResponseDecoder):
    def __init__(self, encoder: RequestEncoder, request: Request, listener: ProgressCallback) -> None:
        super().__init__(encoder, request, listener)
        self._blocks: list[_PartialBlock] = []
        self._block_by_index: dict[int, _PartialBlock] = {}
        self._usage = _MessagesUsage()
        self._stop_reason = ""

    def feed_event(self, data: bytes) -> None:
        event = decode_event(_EVENT_DECODER, data)
        match event.type:
            case "content_block_delta" if event.delta:
                self._apply_delta(event.index, event.delta)
            case "content_block_start" if event.content_block:
                self._begin_block(event.index, event.content_block)
            case "message_start" if isinstance(event.message, _MessageStart):
                self._update_usage(event.message.usage)
            case "message_delta":
                self._update_usage(event.usage)
                if event.delta and event.delta.stop_reason:
                    self._stop_reason = event.delta.stop_reason
            case "message_stop":
                self.is_finished = True
            case _ if event.type == "error" or event.error:
                raise classify_stream_error(event.error or event.message)

    def _begin_block(self, index: int, start: _ContentBlock) -> None:
        block = _PartialBlock(start, [])
        if start.type == "tool_use":
            call = self._begin_call(start.id, start.name)
            if call is None:
                return
            call.complete_arguments = normalize_arguments(start.input)
            # The list is shared, so that the block's deltas accumulate in the call.
            block.deltas = call.argument_deltas
        elif start.type == "thinking":
            self._reasoning.start_paragraph()
        self._blocks.append(block)
        self._block_by_index[index] = block
        if start.text or start.thinking:
            self._apply_delta(index, _EventDelta(text=start.text, thinking=start.thinking))

    def _apply_delta(self, index: int, delta: _EventDelta) -> None:
        block = self._block_by_index.get(index)
        if block is None:
            raise TransientError(f"the response contains a delta for content block {index}, which never started")
        if delta.text:
            self._text.append_delta(delta.text)
        elif delta.thinking:
            self._reasoning.append_delta(delta.thinking)
        elif delta.signature:
            block.start.signature = (block.start.signature or "") + delta.signature
        block.deltas.append(delta.text or delta.thinking or delta.partial_json or "")

    def _update_usage(self, usage: _MessagesUsage | None) -> None:
        """Token counts are cumulative, and an event omits those that it does not report."""
        for field_name in _MessagesUsage.__struct_fields__:
            value = getattr(usage, field_name, None)
            if value is not None:
                setattr(self._usage, field_name, value)

    def _get_outcome(self) -> tuple[StopReason, Usage] | None:
        if not (self.is_finished and self._stop_reason):
            return None
        if self._stop_reason == "model_context_window_exceeded":
            raise ContextOverflowError("the reply did not fit in the context window")
        return _STOP_REASONS.get(self._stop_reason, "cut_off"), _convert_usage(self._usage)

    def _build_replay_elements(self, reply: Reply) -> list[JsonObject] | None:
        if not any(block.start.type in ("thinking", "redacted_thinking") for block in self._blocks):
            return None
        elements = []
        remaining_calls = iter(reply.calls)
        for block in self._blocks:
            match block.start.type:
                case "text":
                    elements += _build_text_blocks(replace_lone_surrogates("".join(block.deltas)))
                case "tool_use":
                    # Early termination removes a duplicate call, but not its block.
                    call = next(remaining_calls, None)
                    if call:
                        elements.append(_build_tool_use(self._encoder, call))
                case "thinking":
                    signature = block.start.signature or ""
                    elements.append({"type": "thinking", "thinking": "".join(block.deltas), "signature": signature})
                case "redacted_thinking":
                    elements.append({"type": "redacted_thinking", "data": block.start.data})
        return elements


def _convert_usage(usage: _MessagesUsage) -> Usage:
    """This API excludes cache reads and writes from `input_tokens`, whereas `Usage` includes them."""
    cache_read_tokens = usage.cache_read_input_tokens or 0
    cache_write_tokens = usage.cache_creation_input_tokens or 0
    cache_creation = usage.cache_creation or _CacheCreation()
    output_details = usage.output_tokens_details or _MessagesTokenDetails()
    return Usage(
        input_tokens=(usage.input_tokens or 0) + cache_read_tokens + cache_write_tokens,
        cached_tokens=cache_read_tokens,
        cache_write_tokens=cache_write_tokens,
        output_tokens=usage.output_tokens or 0,
        reasoning_tokens=output_details.thinking_tokens or 0,
        long_cache_write_tokens=cache_creation.ephemeral_1h_input_tokens or msgspec.UNSET,
    )
