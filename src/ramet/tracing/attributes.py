"""Span names and attributes, following OpenTelemetry's GenAI semantic conventions.

The conventions are not yet stable, so every name that they define is confined to this module.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import Item, Reply, ToolCall, ToolResult, Usage
from ramet.events.agent_spec import AgentSpec
from ramet.text.encoding import encode_json_line, parse_json
from ramet.text.truncation import truncate_middle, truncate_to_line

Attributes = dict[str, str | int | bool | Sequence[str]]

ERROR_TYPE = "error.type"

_MAX_CONTENT_CHARS = 16_000
"""The limit for one attribute. A receiver rejects an entire batch that is too large."""
_MIN_PART_CHARS = 200

_PROVIDER_NAMES = {"openai-chat": "openai", "gemini": "gcp.gemini", "moonshot": "moonshot_ai"}
_FINISH_REASONS = {"finished": "stop", "cut_off": "length", "refused": "content_filter"}


class SpanDescription(NamedTuple):
    """The name and the initial attributes of a span."""

    name: str
    attributes: Attributes


def describe_run() -> SpanDescription:
    return _describe_operation("invoke_workflow", "ramet", {"gen_ai.workflow.name": "ramet"})


def describe_turn(spec: AgentSpec) -> SpanDescription:
    attributes = _build_agent_attributes(spec) | _build_model_attributes(spec) | {"ramet.agent.role": spec.role}
    return _describe_operation("invoke_agent", spec.path, attributes)


def describe_request(spec: AgentSpec) -> SpanDescription:
    model_name = spec.model.partition(":")[2]
    return _describe_operation("chat", model_name, _build_agent_attributes(spec) | _build_model_attributes(spec))


def describe_tool_call(spec: AgentSpec, call: ToolCall) -> SpanDescription:
    tool_name = truncate_to_line(call.name, 80)
    tool_attributes: Attributes = {
        "gen_ai.tool.name": tool_name,
        "gen_ai.tool.call.id": call.id,
        "gen_ai.tool.type": "function",
    }
    return _describe_operation("execute_tool", tool_name, _build_agent_attributes(spec) | tool_attributes)


def build_usage_attributes(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
    }


def build_finish_attributes(reply: Reply) -> Attributes:
    return {"gen_ai.response.finish_reasons": [_get_finish_reason(reply)]}


# The next four functions expose conversation content, and are used only with `[tracing] content = true`.


def build_argument_attributes(call: ToolCall) -> Attributes:
    return {"gen_ai.tool.call.arguments": truncate_middle(call.arguments, _MAX_CONTENT_CHARS)}


def build_result_attributes(result: ToolResult) -> Attributes:
    return {"gen_ai.tool.call.result": truncate_middle(result.text, _MAX_CONTENT_CHARS)}


def build_input_attributes(items: Sequence[Item]) -> Attributes:
    max_chars = _compute_part_char_limit(len(items))
    return {"gen_ai.input.messages": encode_json_line([_convert_item(item, max_chars) for item in items])}


def build_output_attributes(reply: Reply) -> Attributes:
    part_count = 1 + bool(reply.reasoning) + len(reply.calls)
    message = _convert_item(reply, _compute_part_char_limit(part_count))
    message["finish_reason"] = _get_finish_reason(reply)
    return {"gen_ai.output.messages": encode_json_line([message])}


def _describe_operation(operation: str, subject: str, attributes: Attributes) -> SpanDescription:
    return SpanDescription(f"{operation} {subject}", {"gen_ai.operation.name": operation, **attributes})


def _build_agent_attributes(spec: AgentSpec) -> Attributes:
    return {"gen_ai.agent.name": spec.path, "gen_ai.agent.id": spec.thread_id, "gen_ai.conversation.id": spec.thread_id}


def _build_model_attributes(spec: AgentSpec) -> Attributes:
    provider, _, model_name = spec.model.partition(":")
    return {"gen_ai.provider.name": _PROVIDER_NAMES.get(provider, provider), "gen_ai.request.model": model_name}


def _get_finish_reason(reply: Reply) -> str:
    return "tool_call" if reply.calls else _FINISH_REASONS[reply.stop]


def _compute_part_char_limit(part_count: int) -> int:
    return max(_MIN_PART_CHARS, _MAX_CONTENT_CHARS // max(part_count, 1))


def _convert_item(item: Item, max_chars: int) -> dict[str, object]:
    """Return `item` as a message in the conventions' JSON schema, with each part truncated to `max_chars`."""
    parts: list[dict[str, object]]
    match item:
        case ToolResult():
            response = truncate_middle(item.text, max_chars)
            return {"role": "tool", "parts": [{"type": "tool_call_response", "id": item.call_id, "response": response}]}
        case Reply():
            texts = {"reasoning": item.reasoning, "text": item.text}
            parts = [_convert_text(part_type, text, max_chars) for part_type, text in texts.items() if text]
            parts.extend(_convert_call(call, max_chars) for call in item.calls)
            return {"role": "assistant", "parts": parts}
        case _:
            return {"role": "user", "parts": [_convert_text("text", render_input_item(item), max_chars)]}


def _convert_text(part_type: str, text: str, max_chars: int) -> dict[str, object]:
    return {"type": part_type, "content": truncate_middle(text, max_chars)}


def _convert_call(call: ToolCall, max_chars: int) -> dict[str, object]:
    arguments_text = truncate_middle(call.arguments, max_chars)
    try:
        arguments = parse_json(arguments_text)
    except ValueError:
        arguments = arguments_text
    return {"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments}
