"""The decoding of each wire format's stream, and the replay of the decoded reply."""

import json

import msgspec
import pytest

from ramet.conversation.items import Reply, ToolCall, ToolResult, Usage, UserMessage
from ramet.providers.protocol import ContextOverflowError, TransientError
from tests.providers.fake_http_provider import NO_RETRIES, make_error_response
from tests.providers.stream_events import (
    DONE,
    encode_sse,
    make_chat_events,
    make_function_call_item,
    make_message_item,
    make_messages_events,
    make_reasoning_item,
    make_reply_events,
    make_responses_events,
    make_text_block,
    make_thinking_block,
    make_tool_use_block,
)
from tests.providers.wire_formats.request_bodies import assert_matches_sdk_types

CALL = ("call_1", "run", '{"cmd":"ls"}')


def make_next_history(reply):
    """Return the history of the request after `reply`, which is serialized and loaded as by the store."""
    stored_reply = msgspec.json.decode(msgspec.json.encode(reply), type=Reply)
    results = [ToolResult(call.id, "ok") for call in reply.calls]
    return [UserMessage("Hi"), stored_reply, *results, UserMessage("Go on.")]


async def decode_reply(server, model, events, **options):
    server.responses.append(events)
    return (await server.request_completion(model, **options)).reply


async def test_decoder_returns_text_calls_and_usage(server, wire):
    calls = [CALL, ("call_2", "run", '{"cmd": "l')]
    server.responses.append(make_reply_events(wire, calls=calls))
    completion = await server.request_completion(wire)
    assert completion.reply == Reply("Hello", tuple(ToolCall(*call) for call in calls))
    assert completion.usage == Usage(100, 60, 30, 20, 5)
    assert server.progress_events == [("began", ""), ("text", "Hel"), ("text", "lo")]


@pytest.mark.slow
@pytest.mark.parametrize("stop", ["cut_off", "refused"])
@pytest.mark.parametrize("text_deltas", [(), ("So far",)])
async def test_unfinished_reply_has_no_calls_and_can_be_replayed(server, wire, stop, text_deltas):
    events = make_reply_events(wire, text_deltas, [CALL, ("call_2", "run", '{"c')], stop)
    reply = await decode_reply(server, wire, events)
    assert reply == Reply("".join(text_deltas), stop=stop)
    assert_matches_sdk_types(wire, await server.capture_body(wire, make_next_history(reply)))


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        ("chat", make_chat_events([{"content": "a"}], "unknown_reason")),
        ("messages", make_messages_events([make_text_block("a")], "unknown_reason")),
    ],
)
async def test_unknown_stop_reason_is_cut_off(server, wire, events):
    assert (await decode_reply(server, wire, events)).stop == "cut_off"


async def test_reply_that_fills_context_window_is_an_overflow(server):
    events = make_messages_events([make_text_block("a")], "model_context_window_exceeded")
    with pytest.raises(ContextOverflowError):
        await decode_reply(server, "messages", events)


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        ("chat", make_chat_events([{"refusal": "No."}])),
        ("responses", make_responses_events([make_message_item((), content=[{"type": "refusal", "refusal": "No."}])])),
    ],
)
async def test_refusal_content_marks_reply_as_refused(server, wire, events):
    assert await decode_reply(server, wire, events) == Reply("No.", stop="refused")


async def test_completed_reply_is_cut_off_when_it_reaches_max_output_tokens(server):
    reply = await decode_reply(server, "responses", make_reply_events("responses"), settings={"max_output_tokens": 20})
    assert reply.stop == "cut_off"


async def test_responses_items_are_read_from_final_event_when_not_streamed(server):
    events = make_reply_events("responses", calls=[CALL])
    events = [event for event in events if event["type"] != "response.output_item.done"]
    assert await decode_reply(server, "responses", events) == Reply("Hello", (ToolCall(*CALL),))


async def test_call_ids_are_unique_in_reply_and_history(server, wire):
    calls = [(call_id, "run", "{}") for call_id in ("", "", "x", "x", "call_1")]
    history = make_next_history(Reply("", (ToolCall(*CALL),)))
    reply = await decode_reply(server, wire, make_reply_events(wire, (), calls), items=history)
    call_ids = [call.id for call in reply.calls]
    assert len({*call_ids, "", "call_1"}) == 7
    assert call_ids[2] == "x"


async def test_lone_surrogates_and_invalid_bytes_are_replaced(server, wire):
    text_deltas = ("a\ud83d", "\ude00b\u2028", "\udc00 BAD \x00", "\ud83d")
    stream = encode_sse(make_reply_events(wire, text_deltas, [("c", "run", '["\ud83d\ude00\ud800"]')]))
    reply = await decode_reply(server, wire, stream.replace(b"BAD", b"\xff"))
    assert reply == Reply("a😀b\u2028\ufffd \ufffd \x00\ufffd", (ToolCall("c", "run", '["😀\ufffd"]'),))
    assert "".join(text for _, text in server.progress_events) == reply.text[:-1]


@pytest.mark.slow
async def test_responses_reasoning_and_phase_are_replayed(server):
    items = [
        make_reasoning_item("Think.", "encrypted"),
        make_message_item(["On it."], phase="commentary"),
        make_function_call_item(*CALL),
    ]
    reply = await decode_reply(
        server, "responses", make_responses_events([*items, make_reasoning_item("", "trailing")])
    )
    assert reply.text == "On it."
    assert reply.reasoning == "Think."
    body = await server.capture_body("responses", make_next_history(reply))
    assert_matches_sdk_types("responses", body)
    assert body["input"][1:-2] == [item for item, _ in items]


@pytest.mark.slow
async def test_responses_reasoning_and_item_ids_are_omitted_when_reasoning_has_no_content(server):
    items = [make_reasoning_item("Think.", None), make_message_item("a"), make_function_call_item(*CALL)]
    reply = await decode_reply(server, "responses", make_responses_events(items))
    body = await server.capture_body("responses", make_next_history(reply))
    assert_matches_sdk_types("responses", body)
    assert not any("id" in item or item["type"] == "reasoning" for item in body["input"])


async def test_responses_commentary_is_excluded_from_final_answer(server):
    items = [make_message_item(["Let me see."], phase="commentary"), make_message_item(["42"], phase="final_answer")]
    assert (await decode_reply(server, "responses", make_responses_events(items))).text == "42"


@pytest.mark.slow
async def test_thinking_blocks_are_replayed_unchanged_and_in_order(server):
    redacted_block = {"type": "redacted_thinking", "data": "opaque"}
    blocks = [
        make_thinking_block("Think.", "s1"),
        make_text_block(["\n"]),
        (redacted_block, []),
        make_thinking_block("", "s2"),
        make_tool_use_block("t", "run", '{"a'),
    ]
    reply = await decode_reply(server, "messages", make_messages_events(blocks))
    assert reply.reasoning.strip() == "Think."
    body = await server.capture_body("messages", make_next_history(reply))
    assert_matches_sdk_types("messages", body)
    assert body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "Think.", "signature": "s1"},
        redacted_block,
        {"type": "thinking", "thinking": "", "signature": "s2"},
        {"type": "tool_use", "id": "t", "name": "run", "input": {"invalid_json": '{"a'}},
    ]


async def test_reasoning_is_replayed_only_to_model_that_generated_it(server):
    events = make_messages_events([make_thinking_block("Secret.", "signed"), make_tool_use_block(*CALL)])
    history = make_next_history(await decode_reply(server, "anthropic:a", events))
    for model in ("anthropic:a", "anthropic:b", "minimax:a", "openai:a", "openai-chat:a", "anthropic:a"):
        body_text = json.dumps(await server.capture_body(model, history))
        assert ("Secret." in body_text) == ("signed" in body_text) == (model == "anthropic:a")
        assert body_text.count("call_1") == 2


async def test_cut_off_reply_has_no_replay_payload(server):
    events = make_messages_events([make_thinking_block("Hm", ""), make_text_block("a")], "max_tokens")
    assert await decode_reply(server, "messages", events) == Reply("a", stop="cut_off", reasoning="Hm")


async def test_reasoning_is_dropped_when_provider_rejects_it(server):
    events = make_messages_events([make_thinking_block("a", "s"), make_tool_use_block(*CALL)])
    history = make_next_history(await decode_reply(server, "messages", events))
    message = "messages.1.content.0: The block is bound to a different conversation."
    server.responses.append(make_error_response(400, message))
    body = await server.capture_body("messages", history)
    assert [block["type"] for block in body["messages"][1]["content"]] == ["tool_use"]
    assert await server.capture_body("messages", history) == body


@pytest.mark.parametrize("field_names", [["reasoning_content"], ["reasoning_text"], ["reasoning", "reasoning_text"]])
async def test_chat_reasoning_is_replayed_in_one_field(server, field_names):
    deltas = [dict.fromkeys(field_names, "Thi"), dict.fromkeys(field_names, "nk."), {"content": "Yes."}]
    reply = await decode_reply(server, "chat", make_chat_events(deltas))
    body = await server.capture_body("chat", make_next_history(reply))
    assert body["messages"][2] == {"role": "assistant", "content": "Yes.", field_names[0]: "Think."}


async def test_deepseek_reply_always_has_reasoning_content(server):
    body = await server.capture_body("deepseek:any", make_next_history(Reply("", (ToolCall(*CALL),))))
    assert body["messages"][2]["reasoning_content"] == ""


async def test_reasoning_details_are_replayed_as_merged_blocks(server):
    text_detail = {"type": "reasoning.text", "index": 0}
    encrypted_detail = {"type": "reasoning.encrypted", "data": "x", "index": 1}
    details = [
        text_detail | {"text": "Thi", "signature": None},
        text_detail | {"text": "nk."},
        text_detail | {"signature": "s"},
        encrypted_detail,
    ]
    events = make_chat_events([*({"reasoning_details": [detail]} for detail in details), {"content": "Yes."}])
    reply = await decode_reply(server, "openrouter:a", events)
    body = await server.capture_body("openrouter:a", make_next_history(reply))
    expected_details = [text_detail | {"text": "Think.", "signature": "s"}, encrypted_detail]
    assert body["messages"][2]["reasoning_details"] == expected_details


@pytest.mark.parametrize(
    ("first_identity", "second_identity"), [({}, {}), ({"index": 0, "id": "a"}, {"index": 0, "id": "b"})]
)
async def test_chat_calls_without_distinct_indexes_stay_separate_and_keep_signature(
    server, first_identity, second_identity
):
    signature = {"google": {"thought_signature": "s"}}
    first_call = first_identity | {"function": {"name": "run", "arguments": '{"n":1}'}, "extra_content": signature}
    second_call = second_identity | {"function": {"name": "run", "arguments": {"n": 2}}}
    reply = await decode_reply(server, "gemini:a", make_chat_events([{"tool_calls": [first_call, second_call]}]))
    assert [call.arguments for call in reply.calls] == ['{"n":1}', '{"n":2}']
    body = await server.capture_body("gemini:a", make_next_history(reply))
    assert [call.get("extra_content") for call in body["messages"][2]["tool_calls"]] == [signature, None]


async def test_interleaved_chat_call_deltas_are_joined_by_index(server):
    call_deltas = [(0, "a", "run", "{"), (1, "b", "run", "["), (0, "a", "run", "}"), (1, None, None, "]")]
    deltas = [
        {"tool_calls": [{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}]}
        for index, call_id, name, arguments in call_deltas
    ]
    reply = await decode_reply(server, "chat", make_chat_events(deltas, "tool_calls"))
    assert reply.calls == (ToolCall("a", "run", "{}"), ToolCall("b", "run", "[]"))


@pytest.mark.parametrize(
    ("usage_fields", "expected_usage"),
    [
        ({"prompt_cache_hit_tokens": 7}, Usage(9, 7, 0, 2)),
        ({"cached_tokens": 7, "prompt_tokens_details": None}, Usage(9, 7, 0, 2)),
        ({"total_tokens": 15}, Usage(9, 0, 0, 6, 4)),
    ],
)
async def test_chat_usage_variants_of_compatible_servers_are_decoded(server, usage_fields, expected_usage):
    events = make_chat_events([], usage={"prompt_tokens": 9, "completion_tokens": 2} | usage_fields)
    server.responses.append(events[:-1])
    assert (await server.request_completion("chat")).usage == expected_usage


@pytest.mark.parametrize("second_tool", ["poll", "pause"])
@pytest.mark.parametrize(("ends_after", "expected_call_count"), [("pause", 2), (None, 5)])
async def test_ends_after_terminates_reply_at_duplicate_call_or_named_tool(
    server, wire, second_tool, ends_after, expected_call_count
):
    calls = [CALL, ("call_2", second_tool, "{}"), *((f"call_{index}", "poll", "{}") for index in range(3, 6))]
    # llama.cpp's Responses API completes no item before the end of the reply.
    events = [event for event in make_reply_events(wire, calls=calls) if "response.output_item.done" not in str(event)]
    reply = await decode_reply(server, wire, events, ends_after=ends_after)
    assert reply == Reply("Hello", tuple(ToolCall(*call) for call in calls[:expected_call_count]))


@pytest.mark.parametrize(
    ("wire", "events"),
    [
        ("messages", make_messages_events([make_thinking_block("Hm.", "s"), *[make_tool_use_block(*CALL)] * 3])),
        ("responses", make_responses_events([make_reasoning_item("Hm.", "s"), *[make_function_call_item(*CALL)] * 3])),
        ("chat", [*make_chat_events([{"reasoning": "Hm."}])[:2], *make_reply_events("chat", (), [CALL] * 3)]),
    ],
)
async def test_early_terminated_reply_can_be_replayed(server, wire, events):
    reply = await decode_reply(server, wire, events[:-3], ends_after="pause")
    assert reply.calls == (ToolCall(*CALL),)
    assert reply.reasoning == "Hm."
    assert json.dumps(await server.capture_body(wire, make_next_history(reply))).count("call_1") == 2


async def test_chat_content_list_is_decoded(server):
    thinking_part = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    deltas = [{"content": [thinking_part]}, {"content": [{"type": "text", "text": "Ye"}]}, {"content": "s."}]
    assert await decode_reply(server, "chat", make_chat_events(deltas)) == Reply("Yes.", reasoning="Hm.")


async def test_gemini_gets_placeholder_signature_for_calls_of_another_model(server):
    history = make_next_history(Reply("", (ToolCall(*CALL), ToolCall("call_2", "run", "{}"))))[:-1]
    first_call, second_call = (await server.capture_body("gemini:a", history))["messages"][2]["tool_calls"]
    assert first_call["extra_content"] == {"google": {"thought_signature": "skip_thought_signature_validator"}}
    assert "extra_content" not in second_call


@pytest.mark.parametrize(
    ("wire", "error_event"),
    [
        ("responses", {"type": "error", "code": "server_error", "message": "Oops."}),
        ("responses", {"type": "error", "error": {"message": "Oops."}}),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oops."}}}),
        ("chat", {"error": {"code": 502, "message": "Oops."}}),
        ("chat", {"error": "Oops."}),
        ("messages", {"type": "error", "error": {"type": "overloaded_error", "message": "Oops."}}),
    ],
)
async def test_error_event_raises_transient_error(server, wire, error_event):
    events = make_reply_events(wire)
    events.insert(4, error_event)
    with pytest.raises(TransientError, match="Oops"):
        await decode_reply(server, wire, events, settings=NO_RETRIES)


@pytest.mark.parametrize(
    "events",
    [
        b'data: {"choices": [\n\n',
        b"data: 7\n\n",
        [{"choices": [{"delta": {"content": "Half"}}]}, DONE],
        make_chat_events([{"content": "Half"}], "error"),
        make_chat_events([], "MALFORMED_FUNCTION_CALL"),
        make_chat_events([], "function_call_filter: MALFORMED_FUNCTION_CALL"),
    ],
)
async def test_malformed_or_failed_chat_stream_raises_transient_error(server, events):
    with pytest.raises(TransientError):
        await decode_reply(server, "chat", events, settings=NO_RETRIES)
