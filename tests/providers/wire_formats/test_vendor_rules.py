"""Request shapes that one vendor requires or recommends."""

import json

import pytest

from ramet.conversation.items import PromptPrefix, Reply, ToolResult, Usage, UserMessage
from ramet.tools.editing import APPLY_PATCH_TOOL, EDIT_FILE_TOOL, WRITE_FILE_TOOL
from tests.providers.stream_events import make_reasoning_item, make_reply_events, make_responses_events
from tests.providers.wire_formats.request_bodies import CACHING_MODEL_BY_WIRE, assert_matches_sdk_types, find_values

PATCH = '*** Begin Patch\n*** Add File: f\n+"é"\n*** End Patch'
GPT = "openai:gpt-6.2-sol"
CLAUDE = "anthropic:claude-sonnet-5-6"


def make_edit_prefix():
    return PromptPrefix("System.", (APPLY_PATCH_TOOL.spec, EDIT_FILE_TOOL.spec, WRITE_FILE_TOOL.spec))


@pytest.mark.slow
@pytest.mark.parametrize("has_reasoning", [False, True])
async def test_freeform_patch_is_declared_decoded_and_replayed(server, has_reasoning):
    item = {"type": "custom_tool_call", "id": "ctc_1", "call_id": "call_1", "name": "apply_patch", "input": PATCH}
    reasoning_items = [make_reasoning_item("Plan.", "secret")] if has_reasoning else []
    server.responses.append(make_responses_events([*reasoning_items, (item, [])]))
    reply = (await server.request_completion(GPT)).reply
    assert [json.loads(call.arguments) for call in reply.calls] == [{"input": PATCH}]

    history = [UserMessage("Hi"), reply, ToolResult("call_1", "ok"), Reply("Done."), UserMessage("More.")]
    body = await server.capture_body(GPT, history, prompt_prefix=make_edit_prefix(), shared=3)
    assert_matches_sdk_types("responses", body)
    assert [tool["type"] for tool in body["tools"]] == ["custom", "function", "function"]
    call, result = [element for element in body["input"] if "call_id" in element]
    assert (call["type"], call["input"], result["type"]) == ("custom_tool_call", PATCH, "custom_tool_call_output")

    for wire, model in {**CACHING_MODEL_BY_WIRE, "responses": "openai:gpt-4.1"}.items():
        body = await server.capture_body(model, history, prompt_prefix=make_edit_prefix())
        assert_matches_sdk_types(wire, body)
        assert "custom" not in json.dumps(body)


@pytest.mark.slow
async def test_waiting_agent_has_one_hour_cache_on_every_mark(server):
    router = server.open_router(None)
    history = [UserMessage("Hi"), Reply("Hello."), UserMessage("More.")]
    for needs_long_cache, expected_ttl in [(False, None), (True, "1h"), (False, None)]:
        body = await server.capture_body(CLAUDE, history, router=router, needs_long_cache=needs_long_cache)
        assert_matches_sdk_types("messages", body)
        assert [mark.get("ttl") for mark in find_values(body, "cache_control")] == [expected_ttl] * 3
    body = await server.capture_body(
        "minimax:MiniMax-M3", history, needs_long_cache=True, environ={"MINIMAX_API_KEY": "k"}
    )
    assert not find_values(body, "ttl")


async def test_one_hour_cache_write_costs_twice_the_input_price(server):
    events = make_reply_events("messages")
    events[0]["message"]["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": 20, "ephemeral_5m_input_tokens": 10}
    server.responses.append(events)
    router = server.open_router(None)
    usage = (await server.request_completion(CLAUDE, router=router)).usage
    assert (usage + usage).long_cache_write_tokens == 40
    surcharge = router.compute_cost(CLAUDE, usage) - router.compute_cost(CLAUDE, Usage(100, 60, 30, 20, 5))
    assert surcharge == pytest.approx(router.compute_cost(CLAUDE, Usage(input_tokens=20)) * (2 - 1.25))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "effort", "expected_options"),
    [
        (CLAUDE, None, {"max_tokens": 128_000, "thinking": {"type": "adaptive", "display": "summarized"}}),
        ("anthropic:claude-opus-4-8", None, {"max_tokens": 64_000}),
        ("minimax:MiniMax-M3", None, {"max_tokens": 32_000, "thinking": {"type": "adaptive"}}),
        ("minimax:MiniMax-M3", "low", {"max_tokens": 32_000, "thinking": {"type": "adaptive"}}),
        ("minimax:MiniMax-M3", "none", {"max_tokens": 32_000}),
    ],
)
async def test_thinking_options_follow_the_model(server, model, effort, expected_options):
    body = await server.capture_body(model, effort=effort, environ={"MINIMAX_API_KEY": "k"})
    assert_matches_sdk_types("messages", body)
    assert {key: body[key] for key in ("max_tokens", "thinking", "output_config") if key in body} == expected_options


@pytest.mark.slow
async def test_history_that_starts_with_a_reply_gets_a_user_message_first(server, wire):
    body = await server.capture_body(CACHING_MODEL_BY_WIRE[wire], [Reply("Earlier."), UserMessage("Go.")], shared=1)
    assert_matches_sdk_types(wire, body)
    assert find_values(body, "role")[-3:] == ["user", "assistant", "user"]


@pytest.mark.parametrize(
    ("model", "settings", "expected_window"),
    [
        (GPT, {}, 500_000),
        ("openai:gpt-6-sol", {}, 272_000),
        ("anthropic:claude-haiku-5-5", {}, 100_000),
        (CLAUDE, {}, 1_000_000),
        (GPT, {"max_context_tokens": 900_000}, 900_000),
    ],
)
async def test_context_window_is_limited_for_tiered_prices(server, model, settings, expected_window):
    assert server.open_router(None, **settings).get_model_info(model).context_window == expected_window
