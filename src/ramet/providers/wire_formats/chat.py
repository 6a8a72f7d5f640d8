"""OpenAI's Chat Completions API, including the deviations of compatible servers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from ramet.conversation.items import Item, PromptPrefix, Reply, StopReason, ToolCall, ToolResult, ToolSpec, Usage
from ramet.providers.error_classification import classify_stream_error
from ramet.providers.protocol import Completion, ProgressCallback, Request, TransientError
from ramet.providers.wire_formats.content_parts import (
    ContentPart,
    ImagePart,
    TextPart,
    build_attachment_parts,
    get_plain_text,
)
from ramet.providers.wire_formats.json_encoding import JsonObject, decode_event, encode_json
from ramet.providers.wire_formats.request_encoder import RequestEncoder, sanitize_arguments, sanitize_tool_name
from ramet.providers.wire_formats.response_decoder import PartialToolCall, ResponseDecoder, normalize_arguments
from ramet.providers.wire_formats.think_tags import ThinkTagSplitter
from ramet.settings.providers import WireEffort

_SUCCESS_REASONS = ("stop", "tool_calls", "function_call", "end_turn", "stop_sequence", "tool_use", "eos", "eos_token")
_REFUSAL_REASONS = (
    "content_filter",
    "refusal",
    "safety",
    "sensitive",
    "prohibited_content",
    "blocklist",
    "recitation",
    "spii",
)
_FAILURE_REASONS = ("error", "abort", "network_error", "insufficient_system_resource", "malformed_function_call")
_REASONING_FIELD_NAMES = ("reasoning_content", "reasoning", "reasoning_text")
_TEXT_FIELD_BY_DETAIL_TYPE = {"reasoning.text": "text", "reasoning.summary": "summary"}
_PLACEHOLDER_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}
"""Gemini accepts this instead of a signature, for a call that another model generated."""


class ChatEncoder(RequestEncoder):
    # Moonshot's models parse their own ids, which have the form "functions.name:3".
    call_id_pattern = re.compile(r"[A-Za-z0-9_.:-]{1,40}")

    def build_options(self, effort: WireEffort | None) -> JsonObject:
        options: JsonObject = {"stream_options": {"include_usage": True}}
        if effort:
            options["reasoning_effort"] = effort
        if self.profile.max_output_tokens:
            options[self.profile.max_tokens_field] = self.profile.max_output_tokens
        return options

    def build_prompt_prefix(self, prompt_prefix: PromptPrefix) -> JsonObject:
        fields: JsonObject = {}
        if prompt_prefix.tools:
            fields["tools"] = [_build_tool(tool) for tool in prompt_prefix.tools]
        fields["messages"] = []
        if prompt_prefix.system:
            system_message = {"role": "system", "content": prompt_prefix.system}
            if self._cache_mark_fields:
                self.set_cache_mark(system_message)
            fields["messages"].append(system_message)
        return fields

    def build_input(self, parts: list[ContentPart]) -> list[JsonObject]:
        return [{"role": "user", "content": _build_content(parts)}]

    def build_reply(self, reply: Reply) -> list[JsonObject]:
        has_text = bool(reply.text.strip())
        if not (has_text or reply.calls):
            return []
        message: JsonObject = {"role": "assistant", "content": reply.text if has_text else None}
        if reply.calls:
            message["tool_calls"] = [self._build_tool_call(call) for call in reply.calls]
            if self.profile.requires_signatures:
                message["tool_calls"][0]["extra_content"] = _PLACEHOLDER_SIGNATURE
        if self.profile.requires_reasoning_content:
            message["reasoning_content"] = ""
        return [message]

    def build_result(self, result: ToolResult, parts: list[ContentPart]) -> JsonObject:
        """A tool message cannot contain images, so `join_items` sends them separately."""
        text = "\n".join(part.text for part in parts if isinstance(part, TextPart))
        return {"role": "tool", "tool_call_id": self.sanitize_call_id(result.call_id), "content": text}

    def set_cache_mark(self, element: JsonObject) -> None:
        self._mark_last_part(element, "content", "text")

    def join_items(
        self, items: Sequence[Item], encoded_items: list[bytes], attachment_data: Mapping[str, bytes]
    ) -> bytes:
        """Send the images of tool results in user messages, after all results: tool messages must be consecutive."""
        if not attachment_data:
            return super().join_items(items, encoded_items, attachment_data)
        messages: list[bytes] = []
        pending_image_messages: list[bytes] = []
        for item, encoded_item in zip(items, encoded_items, strict=True):
            if not isinstance(item, ToolResult):
                messages += pending_image_messages
                pending_image_messages.clear()
            elif item.attachments:
                pending_image_messages.append(self._encode_image_message(item, attachment_data))
            messages.append(encoded_item)
        return b",".join(filter(None, messages + pending_image_messages))

    def _encode_image_message(self, result: ToolResult, attachment_data: Mapping[str, bytes]) -> bytes:
        """Return the user message with the images of `result`, or b"" if it has none."""
        key = f"{self._encoding_key} images"
        if key not in result.encodings:
            parts = build_attachment_parts(result.attachments, attachment_data)
            images = [part for part in parts if isinstance(part, ImagePart)]
            # The message has the user role, so the caption must state that it is tool output.
            caption = TextPart(
                f"[ramet] Images in the result of the tool call {self.sanitize_call_id(result.call_id)}:"
            )
            message = {"role": "user", "content": _build_content([caption, *images])}
            result.encodings[key] = encode_json(message) if images else b""
        return result.encodings[key]

    def _build_tool_call(self, call: ToolCall) -> JsonObject:
        function = {"name": sanitize_tool_name(call), "arguments": sanitize_arguments(call)}
        return {"id": self.sanitize_call_id(call.id), "type": "function", "function": function}


def _build_tool(tool: ToolSpec) -> JsonObject:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def _build_content(parts: list[ContentPart]) -> str | list[JsonObject]:
    """Use a plain string where possible, because some servers accept nothing else."""
    text = get_plain_text(parts)
    return [_build_part(part) for part in parts] if text is None else text


def _build_part(part: ContentPart) -> JsonObject:
    if isinstance(part, TextPart):
        return {"type": "text", "text": part.text}
    return {"type": "image_url", "image_url": {"url": part.data_url}}


class _FunctionDelta(Struct):
    name: str | None = None
    arguments: Any = None


class _ToolCallDelta(Struct):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta | None = None
    extra_content: Any = None
    """Contains the signature of Gemini's reasoning."""


class _ContentDelta(Struct):
    text: str | None = None
    thinking: Any = None


class _ChoiceDelta(Struct):
    content: str | list[_ContentDelta] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCallDelta] | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_text: str | None = None
    reasoning_details: list[JsonObject] | None = None


class _ChatTokenDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _ChatUsage(Struct):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: _ChatTokenDetails | None = None
    completion_tokens_details: _ChatTokenDetails | None = None
    prompt_cache_hit_tokens: int | None = None
    cached_tokens: int | None = None


class _Choice(Struct):
    delta: _ChoiceDelta | None = None
    finish_reason: str | None = None
    usage: _ChatUsage | None = None
    error: Any = None


class _ChatEvent(Struct):
    choices: list[_Choice] | None = None
    usage: _ChatUsage | None = None
    error: Any = None


_EVENT_DECODER = msgspec.json.Decoder(_ChatEvent)


class ChatDecoder(ResponseDecoder):
    def __init__(self, encoder: RequestEncoder, request: Request, listener: ProgressCallback) -> None:
        super().__init__(encoder, request, listener)
        self._content = ThinkTagSplitter(self._reasoning.append_delta, self._text.append_delta)
        self._latest_call_by_index: dict[int | None, PartialToolCall] = {}
        self._reasoning_field_name = ""
        """The field in which the server sent its reasoning, and in which it expects it back."""
        self._reasoning_detail_deltas: list[JsonObject] = []
        self._has_refusal = False
        self._finish_reason = ""
        self._usage: _ChatUsage | None = None

    def feed_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            self.is_finished = True
            return
        event = decode_event(_EVENT_DECODER, data)
        if event.error:
            raise classify_stream_error(event.error)
        for choice in event.choices or ():
            if choice.error:
                raise classify_stream_error(choice.error)
            if choice.delta:
                self._apply_delta(choice.delta)
            self._finish_reason = choice.finish_reason or self._finish_reason
            self._usage = choice.usage or self._usage
        self._usage = event.usage or self._usage

    def build_completion(self) -> Completion | None:
        self._content.flush()
        return super().build_completion()

    def _apply_delta(self, delta: _ChoiceDelta) -> None:
        reasoning = delta.reasoning_content or delta.reasoning or delta.reasoning_text
        if reasoning:
            if not self._reasoning_field_name:
                self._reasoning_field_name = next(name for name in _REASONING_FIELD_NAMES if getattr(delta, name))
            self._reasoning.append_delta(reasoning)
        if isinstance(delta.content, list):
            self._apply_content_deltas(delta.content)
        elif delta.content or delta.refusal:
            self._has_refusal = self._has_refusal or bool(delta.refusal)
            self._content.append_delta(delta.content or delta.refusal or "")
        if delta.reasoning_details:
            self._reasoning_detail_deltas += delta.reasoning_details
        for call_delta in delta.tool_calls or ():
            if not self.is_finished:
                self._apply_call_delta(call_delta)

    def _apply_content_deltas(self, deltas: list[_ContentDelta]) -> None:
        """Mistral's reasoning models send `content` as a list."""
        for delta in deltas:
            thinking_parts = delta.thinking if isinstance(delta.thinking, list) else [{"text": delta.thinking}]
            for thinking_part in thinking_parts:
                match thinking_part:
                    case {"text": str(text)}:
                        self._reasoning.append_delta(text)
            self._text.append_delta(delta.text or "")

    def _apply_call_delta(self, delta: _ToolCallDelta) -> None:
        function = delta.function or _FunctionDelta()
        call = self._latest_call_by_index.get(delta.index)
        if call is None or _is_start_of_next_call(delta, call):
            call = self._begin_call(delta.id, function.name)
            if call is None:
                return
            self._latest_call_by_index[delta.index] = call
        call.id = call.id or delta.id or ""
        call.name = call.name or function.name or ""
        call.argument_deltas.append(normalize_arguments(function.arguments))
        call.extra_content = call.extra_content or delta.extra_content

    def _get_outcome(self) -> tuple[StopReason, Usage] | None:
        # A gateway can send [DONE] after its upstream connection failed, and some servers never send it.
        if not self._finish_reason or not (self.is_finished or self._usage):
            return None
        # Gemini can prefix the reason with a category.
        finish_reason = self._finish_reason.lower().rpartition(": ")[2]
        if finish_reason in _FAILURE_REASONS:
            raise TransientError(f"the reply ended with finish_reason {finish_reason!r}")
        usage = _convert_usage(self._usage or _ChatUsage())
        if self._has_refusal or finish_reason in _REFUSAL_REASONS:
            return "refused", usage
        if finish_reason in _SUCCESS_REASONS:
            return "finished", usage
        return "cut_off", usage

    def _build_replay_elements(self, reply: Reply) -> list[JsonObject] | None:
        has_extra_content = any(call.extra_content for call in self._calls)
        if not (self._reasoning_field_name or self._reasoning_detail_deltas or has_extra_content):
            return None
        (message,) = self._encoder.build_reply(reply)
        if self._reasoning_field_name:
            message[self._reasoning_field_name] = reply.reasoning
        if self._reasoning_detail_deltas:
            message["reasoning_details"] = _merge_reasoning_details(self._reasoning_detail_deltas)
        for tool_call, call in zip(message.get("tool_calls", ()), self._calls, strict=True):
            if call.extra_content:
                tool_call["extra_content"] = call.extra_content
        return [message]


def _is_start_of_next_call(delta: _ToolCallDelta, current_call: PartialToolCall) -> bool:
    """Some servers give all calls the same index, or none. A second name with a new id then starts the next call."""
    has_new_id = delta.id != current_call.id if delta.id else delta.index is None
    return bool(has_new_id and current_call.name and delta.function and delta.function.name)


def _merge_reasoning_details(deltas: list[JsonObject]) -> list[JsonObject]:
    """Merge the deltas of each reasoning block. Its signature arrives in the last delta, and covers the whole block."""
    blocks: list[list[JsonObject]] = []
    for delta in deltas:
        previous_delta = blocks[-1][-1] if blocks else {}
        is_same_block = all(previous_delta.get(key) == delta.get(key) for key in ("type", "index"))
        is_text = str(delta.get("type")) in _TEXT_FIELD_BY_DETAIL_TYPE
        if is_same_block and is_text and not previous_delta.get("signature"):
            blocks[-1].append(delta)
        else:
            blocks.append([delta])
    return [_merge_block_deltas(block_deltas) for block_deltas in blocks]


def _merge_block_deltas(deltas: list[JsonObject]) -> JsonObject:
    if len(deltas) == 1:
        return deltas[0]
    text_field = _TEXT_FIELD_BY_DETAIL_TYPE[deltas[0]["type"]]
    non_empty_fields = {name: value for delta in deltas for name, value in delta.items() if value}
    text = "".join([str(delta.get(text_field) or "") for delta in deltas])
    return deltas[0] | non_empty_fields | {text_field: text}


def _convert_usage(usage: _ChatUsage) -> Usage:
    prompt_details = usage.prompt_tokens_details or _ChatTokenDetails()
    completion_details = usage.completion_tokens_details or _ChatTokenDetails()
    prompt_tokens = usage.prompt_tokens or 0
    completion_tokens = usage.completion_tokens or 0
    # Gemini bills reasoning as output, but includes it only in `total_tokens`.
    unlisted_tokens = max(0, (usage.total_tokens or 0) - prompt_tokens - completion_tokens)
    return Usage(
        input_tokens=prompt_tokens,
        cached_tokens=prompt_details.cached_tokens or usage.prompt_cache_hit_tokens or usage.cached_tokens or 0,
        cache_write_tokens=prompt_details.cache_write_tokens or 0,
        output_tokens=completion_tokens + unlisted_tokens,
        reasoning_tokens=completion_details.reasoning_tokens or unlisted_tokens,
    )
