"""The structure and the content of the spans that an in-process team exports."""

import asyncio
import json

import pytest

from ramet.errors import SettingsError
from ramet.events import types as events
from ramet.providers.protocol import ContextOverflowError
from ramet.testing import call
from tests.support.script_steps import (
    block_until_cancelled,
    followup_task,
    interrupt_agent,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import filter_events, wait_for_event

pytestmark = pytest.mark.slow


@pytest.fixture
def tracing_settings(receiver):
    return {"tracing": {"endpoint": receiver.url}}


async def test_spans_have_the_timestamps_of_their_events(run_team, receiver, tracing_settings):
    async def sleep_briefly() -> str:
        """Sleep."""
        await asyncio.sleep(0.02)
        return "rested"

    team_events = await run_team(
        {"/root": [call("sleep_briefly"), "done"]}, settings=tracing_settings, tools=[sleep_briefly]
    )
    for name, start_type, end_type in [
        ("execute_tool sleep_briefly", events.ToolStarted, events.ToolFinished),
        ("invoke_agent /root", events.TurnQueued, events.TurnEnded),
    ]:
        span = receiver.get_span(name)
        assert (span.start_ns // 10**6, span.end_ns // 10**6) == tuple(
            round(filter_events(team_events, event_type)[0].at * 1000) for event_type in (start_type, end_type)
        )


async def test_turn_links_to_its_trigger(open_team, receiver, tracing_settings):
    child_released = asyncio.Event()

    async def child_script(view):
        yield "first"
        await child_released.wait()
        yield "second"

    scripts = {
        "/root": [spawn_agent("a"), wait_agent(), followup_task("a", "again"), "early", "done"],
        "/root/a": child_script,
    }
    async with open_team(scripts, settings=tracing_settings) as team:
        await team.start("Go.")
        await wait_for_event(team, events.TurnEnded, "/root")
        child_released.set()
        assert await team.join() == "done"
    first_turn, second_turn = receiver.find_spans("invoke_agent /root/a")
    prompted_turn, woken_turn = receiver.find_spans("invoke_agent /root")
    assert first_turn.links == [first_turn.parent_id] == [receiver.get_span("execute_tool spawn_agent").id]
    assert second_turn.links == [second_turn.parent_id] == [receiver.get_span("execute_tool followup_task").id]
    assert (prompted_turn.links, woken_turn.links, woken_turn.parent_id) == (
        [],
        [second_turn.id],
        prompted_turn.parent_id,
    )


async def test_running_turn_links_to_a_later_task(run_team, receiver, tracing_settings):
    request_started = asyncio.Event()
    task_sent = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        await request_started.wait()
        yield followup_task("a", "and this")
        task_sent.set()
        yield wait_agent()
        yield "done"

    async def child_script(view):
        request_started.set()
        await task_sent.wait()
        yield call("list_agents")
        yield "both"

    await run_team({"/root": root_script, "/root/a": child_script}, settings=tracing_settings)
    call_span_ids = [receiver.get_span(f"execute_tool {tool}").id for tool in ("spawn_agent", "followup_task")]
    assert receiver.get_span("invoke_agent /root/a").links == call_span_ids


async def test_interrupted_turn_has_no_error_status(run_team, receiver, tracing_settings):
    request_started = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        await request_started.wait()
        yield interrupt_agent("a")
        yield "done"

    def child_script(view):
        request_started.set()
        return block_until_cancelled(view)

    await run_team({"/root": root_script, "/root/a": child_script}, settings=tracing_settings)
    turn = receiver.get_span("invoke_agent /root/a")
    assert (turn.has_error, turn.attributes["ramet.turn.status"]) == (False, "interrupted")
    assert receiver.get_span("chat model", "/root/a").attributes["error.type"] == "interrupted"


async def test_every_request_has_a_span(open_team, receiver, tracing_settings):
    root_steps = [call("list_agents"), ContextOverflowError("too long"), "a summary", "not JSON", '{"value": 1}']
    async with open_team({"/root": root_steps}, settings=tracing_settings) as team:
        await team.start("Go.", output_schema={"type": "object"})
        await team.join()
    chats = [span.attributes for span in receiver.spans if span.name == "chat model"]
    assert [(chat.get("error.type"), chat.get("ramet.compaction")) for chat in chats] == [
        (None, None),
        ("context_overflow", None),
        (None, True),
        (None, None),
        (None, None),
    ]


async def test_long_content_is_truncated_to_valid_json(run_team, receiver):
    await run_team(
        {"/root": ["done"]}, "x" * 500_000, settings={"tracing": {"endpoint": receiver.url, "content": True}}
    )
    messages_json = receiver.get_span("chat model").attributes["gen_ai.input.messages"]
    assert len(messages_json) < 20_000
    assert "characters left out" in json.loads(messages_json)[0]["parts"][0]["content"]


@pytest.mark.slow
async def test_burst_of_spans_is_fully_delivered(open_team, receiver, tracing_settings):
    async with open_team({"/root/*": ["ok"]}, settings=tracing_settings, max_total=1200) as team:
        await team.map(str, range(1200))
    assert len(receiver.spans) == 1 + 2 * 1200


@pytest.mark.parametrize(
    ("key", "url_suffix", "expected_path"),
    [
        ("tracing.endpoint", "/", "/v1/traces"),
        ("tracing.endpoint", "/otel/v1/traces", "/otel/v1/traces"),
        ("OTEL_EXPORTER_OTLP_ENDPOINT", "/otel", "/otel/v1/traces"),
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", "/as/given", "/as/given"),
    ],
)
async def test_endpoint_determines_request_path(run_team, receiver, environ, key, url_suffix, expected_path):
    settings = {}
    destination = environ if key.isupper() else settings
    destination[key] = receiver.url + url_suffix
    await run_team({"/root": ["done"]}, settings=settings)
    assert [request.path for request in receiver.requests] == [expected_path]


@pytest.mark.parametrize(
    ("variable", "value", "notice_count"),
    [("OTEL_SDK_DISABLED", "True", 0), ("OTEL_TRACES_EXPORTER", "none", 0), ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", 1)],
)
async def test_otel_variables_disable_tracing(open_team, receiver, environ, variable, value, notice_count):
    environ |= {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url, variable: value}
    async with open_team({"/root": ["done"]}) as team:
        await team.run("Go.")
        assert sum("Tracing is off" in notice for notice in team.take_notices()) == notice_count
    assert not receiver.requests


@pytest.mark.parametrize("endpoint", ["localhost:4318", "http://", "http://localhost:port", "http://[::1"])
async def test_invalid_endpoint_raises_settings_error(run_team, endpoint):
    with pytest.raises(SettingsError, match=r"\[tracing\] endpoint must be a URL"):
        await run_team({}, settings={"tracing.endpoint": endpoint})


async def test_nested_calls_are_children_of_their_script(run_team, receiver, tracing_settings, require_sandbox):
    code = 'await Promise.all(["a", "b"].map((task_name) => agent("work", {task_name})))'
    await run_team({"/root": [call("exec", code=code), "done"], "/root/*": ["ok"]}, settings=tracing_settings)
    script_span = receiver.get_span("execute_tool exec")
    spans_by_id = {span.id: span for span in receiver.spans}
    spawn_spans = [spans_by_id[receiver.get_span(f"invoke_agent /root/{name}").parent_id] for name in "ab"]
    assert not script_span.has_error
    assert [span.parent_id for span in spawn_spans] == [script_span.id] * 2
    assert spawn_spans[0].id != spawn_spans[1].id
