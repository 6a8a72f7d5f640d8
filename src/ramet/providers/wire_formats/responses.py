"""OpenAI's Responses API, used statelessly (`store: false`)."""

import re
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from ramet.conversation.items import Item, PromptPrefix, Reply, StopReason, ToolCall, ToolResult, ToolSpec, Usage
from ramet.providers.error_classification import classify_stream_error
from ramet.providers.protocol import ProgressCallback, Request
from ramet.providers.wire_formats.content_parts import ContentPart, TextPart, get_plain_text
from ramet.providers.wire_formats.json_encoding import JsonObject, decode_event, encode_json
from ramet.providers.wire_formats.request_encoder import RequestEncoder, sanitize_arguments, sanitize_tool_name
from ramet.providers.wire_formats.response_decoder import PartialToolCall, ResponseDecoder, normalize_arguments
from ramet.settings.providers import WireEffort
from ramet.text.encoding import replace_lone_surrogates

_CALL_TYPES = ("function_call", "custom_tool_call")
_PATCH_GRAMMAR = r"""start: "*** Begin Patch\n" (FILE LINE*)+ "*** End Patch" "\n"?
FILE: /\*{3} (Add|Update|Delete) File: .+\n/
LINE: /(([- +]|@@).*|\*{3} (Move to: .+|End of File))\n/"""


class ResponsesEncoder(RequestEncoder):
    call_id_pattern = re.compile(r"[A-Za-z0-9_-]{1,64}")

    def build_options(self, effort: WireEffort | None) -> JsonObject:
        options: JsonObject = {"store": False}
        if self.profile.efforts:
            options["include"] = ["reasoning.encrypted_content"]
        reasoning: JsonObject = {}
        if effort:
            reasoning["effort"] = effort
        if self.profile.reasoning_summary:
            reasoning["summary"] = "auto"
        if reasoning:
            options["reasoning"] = reasoning
        if self.profile.max_output_tokens:
            options["max_output_tokens"] = self.profile.max_output_tokens
        return options

    def build_prompt_prefix(self, prompt_prefix: PromptPrefix) -> JsonObject:
        fields: JsonObject = {}
        if prompt_prefix.tools:
            fields["tools"] = [self._build_tool(tool) for tool in prompt_prefix.tools]
        input_items = []
        if prompt_prefix.system and self._cache_mark_fields:
            # `instructions` cannot have a cache mark.
            system_message = {"type": "message", "role": "developer", "content": prompt_prefix.system}
            self.set_cache_mark(system_message)
            input_items.append(system_message)
        elif prompt_prefix.system:
            fields["instructions"] = prompt_prefix.system
        fields["input"] = input_items
        return fields

    def build_input(self, parts: list[ContentPart]) -> list[JsonObject]:
        return [{"type": "message", "role": "user", "content": [_build_part(part) for part in parts]}]

    def build_reply(self, reply: Reply) -> list[JsonObject]:
        messages = [{"type": "message", "role": "assistant", "content": reply.text}] if reply.text.strip() else []
        return messages + [_build_call(self, call) for call in reply.calls]

    def build_result(self, result: ToolResult, parts: list[ContentPart]) -> JsonObject:
        text = get_plain_text(parts)
        output = [_build_part(part) for part in parts] if text is None else text
        return {"type": "function_call_output", "call_id": self.sanitize_call_id(result.call_id), "output": output}

    def set_cache_mark(self, element: JsonObject) -> None:
        field_name = "output" if "call_id" in element else "content"
        self._mark_last_part(element, field_name, "input_text")

    def _build_elements(self, request: Request, index: int) -> list[JsonObject]:
        """The type of a result must correspond to that of its call."""
        elements = super()._build_elements(request, index)
        item = request.items[index]
        if (
            self.profile.freeform_patch
            and isinstance(item, ToolResult)
            and _has_freeform_call(request.items, index, item.call_id)
        ):
            elements[0]["type"] = "custom_tool_call_output"
        return elements

    def _build_tool(self, tool: ToolSpec) -> JsonObject:
        if tool.name != "apply_patch" or not self.profile.freeform_patch:
            return _build_function_tool(tool)
        grammar = {"type": "grammar", "syntax": "lark", "definition": _PATCH_GRAMMAR}
        return {"type": "custom", "name": tool.name, "description": tool.description, "format": grammar}


def _build_function_tool(tool: ToolSpec) -> JsonObject:
    return {
        "type": "function",
        "name": tool.name,
        "description": tool.description,
        "parameters": tool.parameters,
        "strict": False,
    }


def _build_part(part: ContentPart) -> JsonObject:
    if isinstance(part, TextPart):
        return {"type": "input_text", "text": part.text}
    return {"type": "input_image", "image_url": part.data_url, "detail": "auto"}


def _build_call(encoder: RequestEncoder, call: ToolCall) -> JsonObject:
    fields = {"call_id": encoder.sanitize_call_id(call.id), "name": sanitize_tool_name(call)}
    if call.is_freeform and encoder.profile.freeform_patch:
        return {"type": "custom_tool_call", **fields, "input": msgspec.json.decode(call.arguments)["input"]}
    return {"type": "function_call", **fields, "arguments": sanitize_arguments(call)}


def _has_freeform_call(items: Sequence[Item], result_index: int, call_id: str) -> bool:
    for index in range(result_index - 1, -1, -1):
        item = items[index]
        if isinstance(item, Reply):
            return any(call.is_freeform and call.id == call_id for call in item.calls)
    return False


class _OutputPart(Struct):
    type: str = ""
    text: str | None = None
    refusal: str | None = None


class _OutputItem(Struct):
    type: str = ""
    id: str | None = None
    status: str | None = None
    phase: str | None = None
    content: list[_OutputPart] | None = None
    call_id: str | None = None
    name: str | None = None
    namespace: str | None = None
    arguments: Any = None
    input: Any = None
    summary: list[_OutputPart] | None = None
    encrypted_content: str | None = None

    @property
    def text(self) -> str:
        return replace_lone_surrogates("".join([part.text or part.refusal or "" for part in self.content or ()]))


class _ResponsesTokenDetails(Struct):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _ResponsesUsage(Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _ResponsesTokenDetails | None = None
    output_tokens_details: _ResponsesTokenDetails | None = None


class _IncompleteDetails(Struct):
    reason: str | None = None


class _ResponseSummary(Struct):
    """A response without its `output`, which usually repeats earlier events and is not decoded again."""

    status: str | None = None
    usage: _ResponsesUsage | None = None
    incomplete_details: _IncompleteDetails | None = None
    error: Any = None


class _ResponsesEvent(Struct):
    type: str = ""
    delta: Any = None
    item: _OutputItem | None = None
    response: _ResponseSummary | None = None
    error: Any = None


class _ResponseOutput(Struct):
    output: list[_OutputItem] | None = None


class _FinalEvent(Struct):
    response: _ResponseOutput


_EVENT_DECODER = msgspec.json.Decoder(_ResponsesEvent)
_FINAL_EVENT_DECODER = msgspec.json.Decoder(_FinalEvent)
_UNTYPED_DECODER = msgspec.json.Decoder(Any)


class ResponsesDecoder(ResponseDecoder):
    def __init__(self, encoder: RequestEncoder, request: Request, listener: ProgressCallback) -> None:
        super().__init__(encoder, request, listener)
        self._output_items: list[_OutputItem] = []
        self._open_item_count = 0
        self._response = _ResponseSummary()

    def feed_event(self, data: bytes) -> None:
        if data == b"[DONE]":
            return
        event = decode_event(_EVENT_DECODER, data)
        match event.type:
            case "response.output_text.delta" | "response.refusal.delta":
                self._text.append_delta(str(event.delta or ""))
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._reasoning.append_delta(str(event.delta or ""))
            case "response.function_call_arguments.delta" if self._calls:
                self._calls[-1].argument_deltas.append(normalize_arguments(event.delta))
            case "response.reasoning_summary_part.added":
                self._reasoning.start_paragraph()
            case "response.output_item.added":
                self._open_item_count += 1
                if event.item and event.item.type in _CALL_TYPES:
                    self._begin_call(event.item.call_id, event.item.name)
            case "response.output_item.done" if event.item:
                self._open_item_count -= 1
                self._output_items.append(event.item)
                if self._calls and self._calls[-1].id == event.item.call_id:
                    self._calls[-1] = _convert_call(event.item)
            case "response.completed" | "response.incomplete" | "response.failed" if event.response:
                self._finish_response(event.type.removeprefix("response."), event.response, data)
            case _ if event.type == "error" or event.error:
                raise classify_stream_error(decode_event(_UNTYPED_DECODER, data))

    def _finish_response(self, event_status: str, response: _ResponseSummary, data: bytes) -> None:
        if "failed" in (event_status, response.status):
            raise classify_stream_error(response.error)
        # Some servers send complete items only in the final event.
        if self._open_item_count or not self._output_items:
            final_items = decode_event(_FINAL_EVENT_DECODER, data).response.output or []
            if len(final_items) >= len(self._output_items) + self._open_item_count:
                self._output_items = final_items
                self._open_item_count = 0
        if event_status == "incomplete":
            response.status = event_status
        # The argument deltas were needed only for early termination. The complete items are authoritative.
        self._calls = [_convert_call(item) for item in self._output_items if item.type in _CALL_TYPES]
        self._response = response
        self.is_finished = True

    def _get_outcome(self) -> tuple[StopReason, Usage] | None:
        if not self.is_finished:
            return None
        usage = _convert_usage(self._response.usage or _ResponsesUsage())
        if self._is_refused():
            return "refused", usage
        if self._is_truncated(usage):
            return "cut_off", usage
        return "finished", usage

    def _is_refused(self) -> bool:
        details = self._response.incomplete_details
        if details and details.reason == "content_filter":
            return True
        return any(part.type == "refusal" for item in self._output_items for part in item.content or ())

    def _is_truncated(self, usage: Usage) -> bool:
        # llama.cpp reports a reply that reached the token limit as completed.
        max_output_tokens = self._encoder.profile.max_output_tokens
        if max_output_tokens and usage.output_tokens >= max_output_tokens:
            return True
        if self._response.status == "incomplete" or self._open_item_count > 0:
            return True
        return any(item.status == "incomplete" for item in self._output_items)

    def _get_reply_text(self) -> str:
        """If the reply has a final answer, omit its commentary."""
        messages = [item for item in self._output_items if item.type == "message"]
        answer_messages = [item for item in messages if item.phase == "final_answer"] or messages
        return "\n\n".join(filter(None, [item.text for item in answer_messages])) or self._text.get_text()

    def _build_replay_elements(self, reply: Reply) -> list[JsonObject] | None:
        # After early termination, the output items may be incomplete.
        if self._is_terminated_early:
            return None
        if not any(item.type == "reasoning" or item.phase or item.namespace for item in self._output_items):
            return None
        items = _select_replayable_items(self._output_items)
        # The API rejects an item's id without its reasoning, and reasoning that has only an id refers to nothing.
        can_send_ids = all(item.encrypted_content or item.content for item in items if item.type == "reasoning")
        elements = []
        remaining_calls = iter(reply.calls)
        for item in items:
            metadata = _build_item_metadata(item, can_send_ids)
            if item.type in _CALL_TYPES:
                elements.append(metadata | _build_call(self._encoder, next(remaining_calls)))
            elif item.type == "message":
                elements.append(metadata | _build_message_fields(item, has_id="id" in metadata))
            elif can_send_ids:
                elements.append(metadata | _build_reasoning_fields(item))
        return elements


def _select_replayable_items(output_items: list[_OutputItem]) -> list[_OutputItem]:
    items = [
        item
        for item in output_items
        if item.type in ("reasoning", *_CALL_TYPES) or (item.type == "message" and item.text)
    ]
    # The API rejects reasoning without the item that followed it.
    while items and items[-1].type == "reasoning":
        items.pop()
    return items


def _build_item_metadata(item: _OutputItem, can_send_id: bool) -> JsonObject:
    fields = {"type": item.type, "id": can_send_id and item.id, "phase": item.phase, "namespace": item.namespace}
    return {name: value for name, value in fields.items() if value}


def _build_message_fields(item: _OutputItem, *, has_id: bool) -> JsonObject:
    """A message with an id must have the full form of an output item."""
    if not has_id:
        return {"role": "assistant", "content": item.text}
    content = [{"type": "output_text", "text": item.text, "annotations": []}]
    return {"role": "assistant", "status": "completed", "content": content}


def _build_reasoning_fields(item: _OutputItem) -> JsonObject:
    fields: JsonObject = {"summary": [{"type": part.type, "text": part.text} for part in item.summary or ()]}
    if item.content:
        fields["content"] = [{"type": part.type, "text": part.text} for part in item.content]
    if item.encrypted_content:
        fields["encrypted_content"] = item.encrypted_content
    return fields


def _convert_call(item: _OutputItem) -> PartialToolCall:
    if item.type == "custom_tool_call":
        arguments = encode_json({"input": replace_lone_surrogates(str(item.input or ""))}).decode()
        return PartialToolCall(item.call_id or "", item.name or "", complete_arguments=arguments, is_freeform=True)
    return PartialToolCall(item.call_id or "", item.name or "", complete_arguments=normalize_arguments(item.arguments))


def _convert_usage(usage: _ResponsesUsage) -> Usage:
    input_details = usage.input_tokens_details or _ResponsesTokenDetails()
    output_details = usage.output_tokens_details or _ResponsesTokenDetails()
    return Usage(
        input_tokens=usage.input_tokens or 0,
        cached_tokens=input_details.cached_tokens or 0,
        cache_write_tokens=input_details.cache_write_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        reasoning_tokens=output_details.reasoning_tokens or 0,
    )
