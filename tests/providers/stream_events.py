"""Builders for the stream events of each wire format.

A Responses output item and a Messages content block are both represented as `(object, deltas)`.
"""

import json

DONE = "[DONE]"

_CHAT_FINISH_REASONS = {"finished": "stop", "cut_off": "length", "refused": "content_filter"}
_MESSAGES_STOP_REASONS = {"finished": "end_turn", "cut_off": "max_tokens", "refused": "refusal"}
_RESPONSES_INCOMPLETE_REASONS = {"cut_off": "max_output_tokens", "refused": "content_filter"}


def encode_sse(events):
    return b"".join(b"data: %b\n\n" % (event if event == DONE else json.dumps(event)).encode() for event in events)


def make_reply_events(wire, text_deltas=("Hel", "lo"), calls=(), stop="finished"):
    """Stream `text_deltas`, then `calls` as `(id, name, arguments)`. The usage is `Usage(100, 60, 30, 20, 5)`."""
    if wire == "responses":
        message_items = [make_message_item(text_deltas)] if text_deltas else []
        return make_responses_events([*message_items, *(make_function_call_item(*call) for call in calls)], stop)
    if wire == "messages":
        text_blocks = [make_text_block(text_deltas)] if text_deltas else []
        blocks = [*text_blocks, *(make_tool_use_block(*call) for call in calls)]
        return make_messages_events(blocks, _MESSAGES_STOP_REASONS[stop])
    deltas = [{"content": text} for text in text_deltas]
    for index, (call_id, name, arguments) in enumerate(calls):
        deltas.append({"tool_calls": [{"index": index, "id": call_id, "type": "function", "function": {"name": name}}]})
        for half in _split_in_half(arguments):
            deltas.append({"tool_calls": [{"index": index, "function": {"arguments": half}}]})
    return make_chat_events(deltas, _CHAT_FINISH_REASONS[stop])


def _split_in_half(text):
    middle = len(text) // 2
    return text[:middle], text[middle:]


def make_message_item(text_deltas, **fields):
    content = [{"type": "output_text", "text": "".join(text_deltas), "annotations": []}]
    item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
    return item | fields, [{"type": "response.output_text.delta", "delta": text} for text in text_deltas]


def make_function_call_item(call_id, name, arguments):
    item = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name, "arguments": arguments}
    deltas = [{"type": "response.function_call_arguments.delta", "delta": half} for half in _split_in_half(arguments)]
    return item, deltas


def make_reasoning_item(summary, encrypted_content):
    item = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": summary}],
        "encrypted_content": encrypted_content,
    }
    return item, [{"type": "response.reasoning_summary_text.delta", "delta": summary}]


def make_responses_events(items, stop="finished"):
    events = [{"type": "response.created", "response": {"status": "in_progress", "output": [], "usage": None}}]
    for item, deltas in items:
        partial_fields = {"encrypted_content": "partial"} if item["type"] == "reasoning" else {}
        events.append({"type": "response.output_item.added", "item": item | partial_fields})
        events += [*deltas, {"type": "response.unknown_event"}, {"type": "response.output_item.done", "item": item}]
    incomplete_reason = _RESPONSES_INCOMPLETE_REASONS.get(stop)
    status = "incomplete" if incomplete_reason else "completed"
    response = {
        "status": status,
        "usage": {
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
            "output_tokens": 20,
            "output_tokens_details": {"reasoning_tokens": 5},
        },
        "output": [item for item, _ in items],
        "error": None,
        "incomplete_details": {"reason": incomplete_reason},
    }
    return [*events, {"type": f"response.{status}", "response": response}]


def make_chat_events(deltas, finish_reason="stop", usage=None):
    usage = usage or {
        "prompt_tokens": 100,
        "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30},
        "completion_tokens": 20,
        "completion_tokens_details": {"reasoning_tokens": 5},
        "total_tokens": 120,
    }
    return [
        *({"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in [{"content": ""}, *deltas]),
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish_reason}], "usage": None},
        {"choices": [], "usage": usage},
        DONE,
    ]


def make_text_block(text_deltas):
    return {"type": "text", "text": ""}, [{"type": "text_delta", "text": text} for text in text_deltas]


def make_tool_use_block(call_id, name, arguments):
    deltas = [{"type": "input_json_delta", "partial_json": half} for half in _split_in_half(arguments)]
    return {"type": "tool_use", "id": call_id, "name": name, "input": {}}, deltas


def make_thinking_block(text, signature):
    deltas = [{"type": "thinking_delta", "thinking": half} for half in _split_in_half(text)]
    return {"type": "thinking", "thinking": ""}, [*deltas, {"type": "signature_delta", "signature": signature}]


def make_messages_events(blocks, stop_reason="end_turn"):
    initial_usage = {
        "input_tokens": 10,
        "cache_read_input_tokens": 60,
        "cache_creation_input_tokens": 30,
        "output_tokens": 1,
    }
    events = [{"type": "message_start", "message": {"content": [], "usage": initial_usage}}, {"type": "ping"}]
    for index, (block, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    final_usage = {"input_tokens": None, "output_tokens": 20, "output_tokens_details": {"thinking_tokens": 5}}
    events.append({"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": final_usage})
    return [*events, {"type": "message_stop"}]
