"""The request bodies of each wire format."""

import json
import random
from itertools import pairwise

import pytest

from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import Mail, Note, PromptPrefix, ProviderPayload, Reply, ToolCall, ToolResult, UserMessage
from ramet.providers.presets import build_profile
from ramet.providers.wire_formats.chat import ChatEncoder
from ramet.providers.wire_formats.messages import MessagesEncoder
from ramet.providers.wire_formats.responses import ResponsesEncoder
from tests.providers.fake_http_provider import make_request
from tests.providers.wire_formats.request_bodies import (
    CACHING_MODEL_BY_WIRE,
    assert_matches_sdk_types,
    find_marked_objects,
    find_values,
)

ENCODER_CLASS_BY_WIRE = {"responses": ResponsesEncoder, "chat": ChatEncoder, "messages": MessagesEncoder}


def make_history():
    return [
        Note("Use tabs.", "instructions"),
        UserMessage("Count the files."),
        Reply("I will look.", (ToolCall("a", "run", '{"cmd": "ls"}'), ToolCall("b", "run", ""))),
        ToolResult("a", "one\ntwo"),
        ToolResult("b", "", is_error=True),
        Mail("MESSAGE", "/root/x", "/root", "Hurry."),
        Reply("Two."),
        UserMessage("Thanks."),
    ]


def make_tool_step(step):
    return [Reply("", (ToolCall(f"c{step}", "run", "{}"),)), ToolResult(f"c{step}", f"output {step}")]


def make_encoder(wire):
    model = CACHING_MODEL_BY_WIRE[wire]
    return ENCODER_CLASS_BY_WIRE[wire](model, build_profile(model, {}))


@pytest.mark.slow
@pytest.mark.parametrize("effort", [None, "none", "minimal", "high", "ultra"])
async def test_body_matches_sdk_types(server, wire, effort):
    settings = {"max_output_tokens": 4096, "reasoning_summary": True}
    for model in (wire, CACHING_MODEL_BY_WIRE[wire]):
        body = await server.capture_body(
            model, make_history(), effort=effort, shared=4, cache_key="k", settings=settings
        )
        assert_matches_sdk_types(wire, body)


@pytest.mark.slow
async def test_body_omits_empty_prompt_prefix(server, wire):
    body = await server.capture_body(wire, prompt_prefix=PromptPrefix("", ()))
    assert_matches_sdk_types(wire, body)
    assert not {"tools", "system", "instructions"} & body.keys()


@pytest.mark.slow
@pytest.mark.parametrize("invalid_fields", [{"color": 1}, {"role": "boss"}, {"content": [{"type": "text"}]}])
async def test_sdk_type_check_rejects_unknown_wrong_and_missing_nested_fields(server, wire, invalid_fields):
    body = await server.capture_body(wire)
    history_key = "input" if wire == "responses" else "messages"
    invalid_message = body[history_key][-1] | invalid_fields
    with pytest.raises(AssertionError):
        assert_matches_sdk_types(wire, body | {history_key: [invalid_message]})


async def test_messages_wire_groups_inputs_and_results_into_alternating_messages(server):
    items = make_history()
    messages = (await server.capture_body("messages", items, settings={"cache_marks": "none"}))["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant", "user", "assistant", "user"]
    assert messages[0]["content"] == [{"type": "text", "text": render_input_item(item)} for item in items[:2]]
    assert messages[2]["content"] == [
        {"type": "tool_result", "tool_use_id": "a", "content": "one\ntwo"},
        {"type": "tool_result", "tool_use_id": "b", "is_error": True, "content": "The call failed."},
        {"type": "text", "text": render_input_item(items[5])},
    ]


async def test_chat_wire_sends_one_message_per_item(server):
    roles = find_values(await server.capture_body("chat", make_history()), "role")
    assert roles == ["system", "user", "user", "assistant", "tool", "tool", "user", "assistant", "user"]


async def test_responses_wire_is_stateless_and_sends_plain_outputs(server):
    body = await server.capture_body("responses", make_history())
    assert find_values(body, "output") == ["one\ntwo", ""]
    assert body["store"] is False
    assert body["instructions"] == "Be brief."


async def test_cache_marks_end_prompt_prefix_fork_point_and_last_two_requests(server, wire):
    items = make_history()
    body = await server.capture_body(CACHING_MODEL_BY_WIRE[wire], items, shared=4, cache_key="team")
    expected_texts = ["Be brief.", "one\ntwo", render_input_item(items[5])]
    if wire == "messages":
        expected_texts.append("Thanks.")
    assert find_values(find_marked_objects(body), "text", "content") == expected_texts
    assert body.get("prompt_cache_key") == (None if wire == "messages" else "team")


def test_cache_marks_move_with_each_request(wire):
    encoder = make_encoder(wire)
    items = [UserMessage("Go."), *make_tool_step(0)]
    for step in range(1, 6):
        items = items + make_tool_step(step)
        body = json.loads(b"".join(encoder.encode_request(make_request(encoder.model, items, shared=1))))
        expected_texts = ["Be brief.", "Go.", f"output {step - 1}"]
        if wire == "messages":
            expected_texts.append(f"output {step}")
        assert find_values(find_marked_objects(body), "text", "content") == expected_texts


@pytest.mark.parametrize("model", ["openai:gpt-5.5", "openai-chat:qwen3", "ollama:gpt-oss:20b"])
async def test_cache_marks_are_omitted_when_model_does_not_support_them(server, model):
    assert not find_marked_objects(await server.capture_body(model, make_history(), shared=2))


async def test_long_cache_key_is_hashed(server):
    bodies = [await server.capture_body("responses", cache_key="k" * 99 + suffix) for suffix in "aab"]
    cache_keys = {body["prompt_cache_key"] for body in bodies}
    assert len(cache_keys) == 2
    assert max(map(len, cache_keys)) <= 64


@pytest.mark.parametrize(
    ("model", "effort", "expected_values"),
    [
        ("openai:gpt-6.2-sol", "ultra", ["max"]),
        ("openai:gpt-6.2-sol", "minimal", ["low"]),
        ("openai:gpt-6.2-sol", None, []),
        ("openai:gpt-6-astra", "none", ["low"]),
        ("openai:gpt-5.4", "max", ["xhigh"]),
        ("openai:gpt-4.1", "high", []),
        ("openai-chat:o3", "ultra", ["high"]),
        ("openai-chat:unknown", "none", ["none"]),
        ("anthropic:claude-opus-5-6", "none", ["low"]),
        ("anthropic:claude-opus-4-6", "xhigh", ["max"]),
        ("anthropic:claude-haiku-4-5", "medium", [8192]),
        ("anthropic:claude-haiku-4-5", "none", []),
        ("deepseek:deepseek-v4-pro", "medium", ["high"]),
        ("openai:gpt-6.2-sol", "none", ["low"]),
        ("openai:gpt-5.4-pro", "low", ["medium"]),
        ("openai-chat:gpt-6-sol", "max", ["xhigh"]),
        ("moonshot:kimi-k3", "medium", ["high"]),
    ],
)
async def test_effort_is_mapped_to_supported_level(server, model, effort, expected_values):
    body = await server.capture_body(model, effort=effort)
    assert find_values(body, "effort", "reasoning_effort", "budget_tokens") == expected_values


@pytest.mark.slow
async def test_thinking_budget_reserves_tokens_for_answer(server):
    body = await server.capture_body("anthropic:claude-haiku-4-5", effort="max", settings={"max_output_tokens": 4000})
    assert_matches_sdk_types("messages", body)
    assert body["thinking"]["budget_tokens"] == 3000
    assert body["max_tokens"] == 4000


async def test_extra_body_overrides_generated_fields(server):
    body = await server.capture_body("messages", settings={"extra_body": {"max_tokens": 7}})
    assert body["max_tokens"] == 7


async def test_model_id_keeps_its_tag(server):
    assert (await server.capture_body("ollama:qwen3:8b"))["model"] == "qwen3:8b"


@pytest.mark.slow
async def test_invalid_call_ids_names_and_arguments_are_sanitized(server, wire):
    invalid_arguments = ['{"cmd": "l', "[1]", " ", '{"a": "\\ud83d"}', "[" * 5000]
    calls = [ToolCall(f"fc|{'x' * 80}{index}", "multi.tool", text) for index, text in enumerate(invalid_arguments)]
    items = [UserMessage("Go."), Reply("", tuple(calls)), *(ToolResult(call.id, "bad") for call in calls)]
    body = await server.capture_body(wire, items)
    assert_matches_sdk_types(wire, body)

    call_ids = find_values(body, "id", "call_id", "tool_call_id", "tool_use_id")
    assert call_ids[:5] == call_ids[5:]
    assert len(set(call_ids)) == 5
    assert all(call_id.isidentifier() and len(call_id) <= 40 for call_id in call_ids)
    assert find_values(body, "name").count("multi_tool") == 5
    if wire == "messages":
        sent_arguments = find_values(body["messages"], "input")
    else:
        sent_arguments = [json.loads(text) for text in find_values(body, "arguments")]
    assert sent_arguments == [{"invalid_json": text} if text.strip() else {} for text in invalid_arguments]


@pytest.mark.slow
async def test_empty_reply_is_omitted(server, wire):
    items = [UserMessage("a"), Reply(" \n"), UserMessage("b"), Reply(stop="cut_off"), UserMessage("c")]
    body = await server.capture_body(wire, items)
    assert_matches_sdk_types(wire, body)
    assert "assistant" not in find_values(body, "role")


async def test_lone_surrogate_is_replaced_and_other_text_is_preserved(server, wire):
    items = [UserMessage('a\ud83d \x00 \u2028 😀 "content":')]
    for model in (wire, CACHING_MODEL_BY_WIRE[wire]):
        body = await server.capture_body(model, items, shared=1)
        assert 'a\ufffd \x00 \u2028 😀 "content":' in find_values(body, "text", "content")


@pytest.mark.slow
async def test_payload_of_another_wire_is_not_replayed(server):
    reply = Reply("Yes.", replay=ProviderPayload("openai:any", '{"messages":[{"type":"thinking"}]}'))
    body = await server.capture_body("responses", [UserMessage("a"), reply, UserMessage("b")])
    assert_matches_sdk_types("responses", body)


def test_each_item_is_converted_once_although_its_cache_mark_changes(wire):
    converted_texts = []

    class RecordingEncoder(ENCODER_CLASS_BY_WIRE[wire]):
        def build_input(self, parts):
            converted_texts.append(parts[0].text)
            return super().build_input(parts)

        def build_result(self, result, parts):
            converted_texts.append(parts[0].text)
            return super().build_result(result, parts)

    model = CACHING_MODEL_BY_WIRE[wire]
    encoder = RecordingEncoder(model, build_profile(model, {}))
    items = [*make_history(), *make_tool_step(0), *make_tool_step(1), *make_tool_step(2)]
    for length in (2, 6, 8, 8, 10, 12, 14):
        encoder.encode_request(make_request(model, items[:length], shared=2))
    assert len(converted_texts) == len(set(converted_texts)) == sum(not isinstance(item, Reply) for item in items)


def test_marked_encoding_is_released_when_mark_has_moved_on(wire):
    encoder = make_encoder(wire)
    items = [UserMessage("Go.")]
    for step in range(10):
        items = items + make_tool_step(step)
        encoder.encode_request(make_request(encoder.model, items, shared=1))
    assert [index for index, item in enumerate(items) if len(item.encodings) > 1] == [0, 18, 20]


@pytest.mark.slow
def test_incremental_encoding_of_long_history_equals_full_encoding(wire):
    incremental_encoder = make_encoder(wire)
    rng = random.Random(1)
    items = make_history() * 30
    shared_count = 4
    for step in range(200):
        candidates = [make_tool_step(step)] * 3 + [[], [Reply(" "), Note("Go on.")], make_history()]
        items = items + rng.choice(candidates)
        if step % 20 == 0:
            items[rng.choice([0, 1, 5, 7]) + 8 * rng.randrange(20)] = Note(f"Changed {step}.")
        if step % 30 == 0:
            shared_count = rng.randrange(len(items) + 1)
        sent_items = items[:-2] if step % 7 == 0 else items
        request = make_request(incremental_encoder.model, tuple(sent_items), shared=shared_count)
        body = b"".join(incremental_encoder.encode_request(request))
        assert body == b"".join(make_encoder(wire).encode_request(request))
        assert sum(map(bool, find_values(json.loads(body), "content", "output"))) > len(items) // 2
    if wire == "messages":
        assert all(first["role"] != second["role"] for first, second in pairwise(json.loads(body)["messages"]))
