"""The server side of the three model APIs: parses requests and renders responses."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from ramet.conversation.items import Mail, ToolCall

Json = dict[str, Any]
Wire = Literal["responses", "chat", "messages"]

_HEADER = r"Message Type: ([A-Z_]+)\nTask name: (/root\S*)\nSender: (/root\S*)\nPayload:\n"
_ONE_ENVELOPE = re.compile(_HEADER + r"(.*)", re.S)
_ENVELOPES = re.compile(rf"^{_HEADER}(.*?)(?=^Message Type: |\Z)", re.S | re.M)
_ids = itertools.count()


class WireItem(NamedTuple):
    kind: str  # system, user, assistant, agent_message, call, result
    text: str
    call_id: str = ""


@dataclass
class WireRequest:
    wire: Wire
    body: Json
    tokens: int = 0
    cached_tokens: int = 0

    @cached_property
    def items(self) -> list[WireItem]:
        parsers = {"responses": _parse_responses_items, "chat": _parse_chat_items, "messages": _parse_messages_items}
        return list(parsers[self.wire](self.body))

    @cached_property
    def mail(self) -> list[Mail]:
        """Every inter-agent envelope in the conversation, oldest first."""
        envelopes = []
        for item in self.items:
            if item.kind == "agent_message" and _ONE_ENVELOPE.match(item.text):
                envelopes.append(_ONE_ENVELOPE.match(item.text).groups())
            elif item.kind in ("user", "result") and "Message Type: " in item.text:
                envelopes += _ENVELOPES.findall(item.text)
        return [Mail(mail_type, sender, recipient, text.strip()) for mail_type, recipient, sender, text in envelopes]

    @cached_property
    def agent(self) -> str:
        """The path of the requesting agent: the recipient of the newest task, or the root."""
        tasks = [mail.recipient for mail in self.mail if mail.type == "NEW_TASK"]
        return tasks[-1] if tasks else "/root"

    @cached_property
    def text(self) -> str:
        return "\n".join(item.text for item in self.items)

    @cached_property
    def results(self) -> dict[str, str]:
        return {item.call_id: item.text for item in self.items if item.kind == "result"}

    @cached_property
    def tools(self) -> dict[str, Json]:
        """Each tool's parameter schemas and namespace, by tool name."""
        tools = {}
        for entry in self.body.get("tools") or []:
            namespace = entry.get("name") if entry.get("type") == "namespace" else None
            for tool in entry["tools"] if namespace else [entry.get("function", entry)]:
                schema = tool.get("parameters") or tool.get("input_schema") or {}
                tools[tool.get("name")] = {"namespace": namespace, "parameters": schema.get("properties", {})}
        return tools

    def iterate_segments(self) -> Iterator[bytes]:
        """Yield the parts of the prompt in the order of a provider's prefix cache."""
        yield msgspec.json.encode([self.body.get("model"), self.body.get("tools")])
        for item in self.items:
            yield msgspec.json.encode(item)

    def find_validation_error(self) -> str | None:
        """Return the reason for which a real provider would answer 400, or None."""
        pending_call_ids: set[str] = set()
        for item in self.items:
            if item.kind == "call":
                pending_call_ids.add(item.call_id)
            elif item.kind == "result":
                if item.call_id not in pending_call_ids:
                    return f"result {item.call_id} answers no open call"
                pending_call_ids.remove(item.call_id)
            elif pending_call_ids and self.wire != "responses" and item.kind != "assistant":
                return f"a {item.kind} message is between calls {sorted(pending_call_ids)} and their results"
        if pending_call_ids:
            return f"calls {sorted(pending_call_ids)} have no result"
        if self.wire == "messages":
            if "max_tokens" not in self.body:
                return "max_tokens is required"
            if any(item.kind in ("user", "assistant") and not item.text.strip() for item in self.items):
                return "text blocks must not be empty"
            if msgspec.json.encode(self.body).count(b'"cache_control":') > 4:
                return "more than four cache_control marks"
        return None


def _get_text_parts(content: Any) -> list[str]:
    if content is None or isinstance(content, str):
        return [content] if content else []
    return [part.get("text") or part.get("encrypted_content") or "" for part in content]


def _get_role(message: Json) -> str:
    return "system" if message["role"] == "developer" else str(message["role"])


def _parse_responses_items(body: Json) -> Iterator[WireItem]:
    if body.get("instructions"):
        yield WireItem("system", body["instructions"])
    items = body["input"]
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        match item.get("type", "message"):
            case "message":
                yield from (WireItem(_get_role(item), text) for text in _get_text_parts(item["content"]))
            case "agent_message":
                yield WireItem("agent_message", "".join(_get_text_parts(item["content"])))
            case "function_call" | "custom_tool_call":
                yield WireItem("call", f"{item['name']} {item.get('arguments') or item.get('input')}", item["call_id"])
            case "function_call_output" | "custom_tool_call_output":
                yield WireItem("result", "".join(_get_text_parts(item["output"])), item["call_id"])


def _parse_chat_items(body: Json) -> Iterator[WireItem]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield WireItem("result", "".join(_get_text_parts(message["content"])), message["tool_call_id"])
            continue
        yield from (WireItem(_get_role(message), text) for text in _get_text_parts(message.get("content")))
        for call in message.get("tool_calls") or []:
            yield WireItem("call", f"{call['function']['name']} {call['function']['arguments']}", call["id"])


def _parse_messages_items(body: Json) -> Iterator[WireItem]:
    yield from (WireItem("system", text) for text in _get_text_parts(body.get("system")))
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            match block["type"]:
                case "text":
                    yield WireItem(message["role"], block["text"])
                case "tool_use":
                    yield WireItem(
                        "call", f"{block['name']} {msgspec.json.encode(block['input']).decode()}", block["id"]
                    )
                case "tool_result":
                    yield WireItem("result", "".join(_get_text_parts(block.get("content"))), block["tool_use_id"])


def render_response(request: WireRequest, reply: str | list[ToolCall]) -> list[bytes]:
    """Return `reply` as server-sent events, or as one JSON body if `request` does not ask for a stream."""
    renderers = {
        "responses": _render_responses_events,
        "chat": _render_chat_events,
        "messages": _render_messages_events,
    }
    events = list(renderers[request.wire](request, reply))
    if not request.body.get("stream"):
        assert request.wire == "responses", "only the Responses API is served without streaming"
        return [msgspec.json.encode(events[-1]["response"])]
    if request.wire == "chat":
        return [b"data: %b\n\n" % msgspec.json.encode(event) for event in events] + [b"data: [DONE]\n\n"]
    return [b"event: %b\ndata: %b\n\n" % (event["type"].encode(), msgspec.json.encode(event)) for event in events]


def _split_in_half(text: str) -> tuple[str, str]:
    return text[: len(text) // 2], text[len(text) // 2 :]


def _render_responses_events(request: WireRequest, reply: str | list[ToolCall]) -> Iterator[Json]:
    common_fields = {"id": f"resp_{next(_ids)}", "object": "response", "created_at": 0, "model": request.body["model"]}
    common_fields |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    yield {"type": "response.created", "response": common_fields | {"status": "in_progress", "output": []}}
    output = []
    for index, part in enumerate([reply] if isinstance(reply, str) else reply):
        item: Json
        if isinstance(part, str):
            item = {"type": "message", "id": f"msg_{next(_ids)}", "role": "assistant", "content": []}
            delta_type = "response.output_text.delta"
            text = part
            final_fields: Json = {"content": [{"type": "output_text", "text": part, "annotations": []}]}
        else:
            item = {
                "type": "function_call",
                "id": f"fc_{part.id}",
                "call_id": part.id,
                "name": part.name,
                "arguments": "",
            }
            namespace = request.tools.get(part.name, {}).get("namespace")
            if namespace:
                item["namespace"] = namespace
            delta_type = "response.function_call_arguments.delta"
            text = part.arguments
            final_fields = {"arguments": part.arguments}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | {"status": "in_progress"}}
        location = {"item_id": item["id"], "output_index": index, "content_index": 0}
        if isinstance(part, str):
            yield {"type": "response.content_part.added", "part": final_fields["content"][0] | {"text": ""}} | location
        yield from ({"type": delta_type, "delta": delta} | location for delta in _split_in_half(text))
        output.append(item | final_fields | {"status": "completed"})
        yield {"type": "response.output_item.done", "output_index": index, "item": output[-1]}
    usage = {
        "input_tokens": request.tokens,
        "input_tokens_details": {"cached_tokens": request.cached_tokens, "cache_write_tokens": 0},
        "output_tokens": 10,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": request.tokens + 10,
    }
    yield {
        "type": "response.completed",
        "response": common_fields | {"status": "completed", "output": output, "usage": usage},
    }


def _render_chat_events(request: WireRequest, reply: str | list[ToolCall]) -> Iterator[Json]:
    common_fields = {
        "id": f"chat_{next(_ids)}",
        "object": "chat.completion.chunk",
        "created": 0,
        "model": request.body["model"],
    }

    def make_chunk(delta: Json, finish_reason: str | None = None) -> Json:
        return common_fields | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

    yield make_chunk({"role": "assistant"})
    if isinstance(reply, str):
        yield from (make_chunk({"content": half}) for half in _split_in_half(reply))
    else:
        for index, call in enumerate(reply):
            start = {
                "index": index,
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": ""},
            }
            yield make_chunk({"tool_calls": [start]})
            for half in _split_in_half(call.arguments):
                yield make_chunk({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    yield make_chunk({}, "stop" if isinstance(reply, str) else "tool_calls")
    usage = {"prompt_tokens": request.tokens, "completion_tokens": 10, "total_tokens": request.tokens + 10}
    yield common_fields | {
        "choices": [],
        "usage": usage | {"prompt_tokens_details": {"cached_tokens": request.cached_tokens}},
    }


def _render_messages_events(request: WireRequest, reply: str | list[ToolCall]) -> Iterator[Json]:
    usage = {"input_tokens": request.tokens - request.cached_tokens, "cache_read_input_tokens": request.cached_tokens}
    message = {"id": f"msg_{next(_ids)}", "type": "message", "role": "assistant", "model": request.body["model"]}
    yield {"type": "message_start", "message": message | {"content": [], "usage": usage | {"output_tokens": 1}}}
    for index, part in enumerate([reply] if isinstance(reply, str) else reply):
        block: Json
        if isinstance(part, str):
            block = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": half} for half in _split_in_half(part)]
        else:
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": {}}
            deltas = [{"type": "input_json_delta", "partial_json": half} for half in _split_in_half(part.arguments)]
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    stop = "end_turn" if isinstance(reply, str) else "tool_use"
    yield {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": 10}}
    yield {"type": "message_stop"}
