"""Tracing through the `ramet` command, configured with the examples in the manual."""

import asyncio
import json
import re
import signal
import socket
import sys
from pathlib import Path

import pytest

from ramet.testing import call
from tests.support.model_server import HttpErrorResponse
from tests.support.script_steps import spawn_agent, wait_agent

MANUAL = (Path(__file__).parents[2] / "docs" / "tracing.md").read_text()
ROOT_ONLY_SCRIPTS = {"/root": ["done"]}


def get_manual_example(language, index=0):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)[index]


def make_tracing_settings(url):
    return get_manual_example("toml").replace("http://localhost:4318", url)


def make_private_scripts():
    async def root_script(view):
        yield call("no_such_tool", text="private arguments")
        yield [spawn_agent("good", "private task"), spawn_agent("bad")]
        yield wait_agent(until="all")
        yield "done"

    return {"/root": root_script, "/root/good": ["private answer"], "/root/bad": [HttpErrorResponse(400)]}


async def test_run_is_one_trace_without_content(harness, receiver):
    harness.cli.settings = make_tracing_settings(receiver.url)
    await harness.run_and_assert_done(make_private_scripts(), "private prompt")

    run_span = receiver.get_span("invoke_workflow ramet")
    root_span = receiver.get_span("invoke_agent /root")
    assert (receiver.service_name, receiver.requests[0].path) == ("ramet", "/v1/traces")
    assert {span.trace_id for span in receiver.spans} == {run_span.trace_id}
    assert (run_span.parent_id, root_span.parent_id) == (b"", run_span.id)
    spawn_spans = receiver.find_spans("execute_tool spawn_agent")
    child_spans = [receiver.get_span("invoke_agent /root/good"), receiver.get_span("invoke_agent /root/bad")]
    assert [(child.parent_id, child.links) for child in child_spans] == [(span.id, [span.id]) for span in spawn_spans]

    chat_spans = receiver.find_spans("chat scripted")
    assert len(chat_spans) == harness.server.request_count
    assert {chat.attributes["gen_ai.provider.name"] for chat in chat_spans} == {"openai"}
    root_chat_spans = [chat for chat in chat_spans if chat.parent_id == root_span.id]
    assert [chat.attributes["gen_ai.response.finish_reasons"] for chat in root_chat_spans] == [["tool_call"]] * 3 + [
        ["stop"]
    ]
    for key in ("gen_ai.usage.input_tokens", "gen_ai.usage.cache_read.input_tokens", "gen_ai.usage.output_tokens"):
        assert root_span.attributes[key] == sum(chat.attributes[key] for chat in root_chat_spans) > 0
    assert {span.name: span.attributes["error.type"] for span in receiver.spans if span.has_error} == {
        "execute_tool no_such_tool": "tool_error",
        "chat scripted": "provider_error",
        "invoke_agent /root/bad": "turn_failed",
    }
    assert not re.search(rb"private|scripted failure|does not exist|done", receiver.raw_bodies)


async def test_content_is_exported_when_enabled(harness, receiver):
    harness.cli.settings = make_tracing_settings(receiver.url).replace("content = false", "content = true")
    await harness.run_and_assert_done(make_private_scripts(), "private prompt")

    chat_attributes = receiver.get_span("chat scripted", "/root/good").attributes
    assert "private task" in chat_attributes["gen_ai.input.messages"]
    assert json.loads(chat_attributes["gen_ai.output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "private answer"}], "finish_reason": "stop"}
    ]
    tool_attributes = receiver.get_span("execute_tool no_such_tool").attributes
    assert json.loads(tool_attributes["gen_ai.tool.call.arguments"]) == {"text": "private arguments"}
    assert "does not exist" in tool_attributes["gen_ai.tool.call.result"]
    assert "scripted failure 400" in receiver.get_span("invoke_agent /root/bad").status_message


async def test_sigint_ends_open_spans_and_resumed_turn_gets_new_ones(harness, receiver):
    request_started = asyncio.Event()

    async def block_request(request):
        request_started.set()
        await asyncio.Event().wait()

    harness.cli.settings = make_tracing_settings(receiver.url)
    process = await harness.start_exec(block_request)
    await asyncio.wait_for(request_started.wait(), 60)
    process.process.send_signal(signal.SIGINT)
    assert (await harness.wait_for_exit()).exit_code == 130
    assert receiver.get_span("invoke_agent /root").attributes["ramet.turn.status"] == "suspended"
    assert receiver.get_span("chat scripted").attributes["error.type"] == "suspended"

    receiver.spans.clear()
    await harness.run_and_assert_done(ROOT_ONLY_SCRIPTS, None, resume=True)
    turn_span = receiver.get_span("invoke_agent /root")
    assert (turn_span.attributes["ramet.turn.resumed"], turn_span.attributes["ramet.turn.status"]) == (
        True,
        "completed",
    )
    assert receiver.get_span("chat scripted").parent_id == turn_span.id


async def test_otel_variables_enable_tracing(harness, receiver):
    variables = dict(
        re.findall(r"export (\w+)=(.*)", get_manual_example("sh", 1).replace("http://localhost:4318", receiver.url))
    )
    harness.cli.environ |= variables
    await harness.run_and_assert_done(ROOT_ONLY_SCRIPTS)
    assert receiver.get_span("invoke_agent /root")
    assert (receiver.service_name, receiver.requests[0].headers["x-api-key"]) == (variables["OTEL_SERVICE_NAME"], "KEY")


@pytest.mark.parametrize("failure_mode", ["unreachable", "unresponsive", "rejecting"])
async def test_failing_receiver_causes_one_warning_line(harness, receiver, failure_mode):
    receiver.status = None if failure_mode == "unresponsive" else 503
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        url = (
            f"http://127.0.0.1:{unlistening_socket.getsockname()[1]}" if failure_mode == "unreachable" else receiver.url
        )
        harness.cli.settings = make_tracing_settings(url.replace("//", "//user:password@"))
        harness.cli.environ["OTEL_EXPORTER_OTLP_TIMEOUT"] = "600"
        result = await harness.run_and_assert_done(ROOT_ONLY_SCRIPTS, timeout=25)
    unexpected_lines = [line for line in result.stderr.splitlines() if not re.match(r" *[\d.]+s /root|team ", line)]
    assert unexpected_lines == [
        f"ramet: The trace receiver at {url.removeprefix('http://')} did not accept 3 of 3 spans."
    ]


async def run_exec_with_prelude(harness, prelude):
    harness.server.handler = lambda request: asyncio.sleep(0, "done")
    code = f"import atexit, sys; {prelude}; from ramet.cli import main; main()"
    return await (await harness.cli.start("exec", "Go.", command=(sys.executable, "-c", code))).wait_for_exit()


async def test_opentelemetry_is_not_imported_when_tracing_is_disabled(harness):
    result = await run_exec_with_prelude(
        harness, "atexit.register(lambda: print([m for m in sys.modules if 'telemetry' in m]))"
    )
    assert result.stdout == "done\n[]\n"


async def test_missing_extra_is_reported(harness, receiver):
    prelude = "sys.modules['opentelemetry'] = None"
    harness.cli.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
    result = await run_exec_with_prelude(harness, prelude)
    assert result.exit_code == 0
    assert "ramet: Tracing is off. OTEL_EXPORTER_OTLP_ENDPOINT needs an extra" in result.stderr

    harness.cli.settings = make_tracing_settings(receiver.url)
    result = await run_exec_with_prelude(harness, prelude)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert ".[tracing]" in result.stderr


async def test_spans_are_children_of_the_embedding_programs_span(harness):
    harness.server.handler = lambda request: asyncio.sleep(0, "done")
    result = await (
        await harness.cli.start(command=(sys.executable, "-c", get_manual_example("python")))
    ).wait_for_exit()
    assert result.exit_code == 0, result.stderr
    spans = {span["name"]: span for span in json.loads("[" + result.stdout.replace("}\n{", "},{") + "]")}
    chain = ["nightly job", "invoke_workflow ramet", "invoke_agent /root", "chat scripted"]
    assert [spans[name]["parent_id"] for name in chain[1:]] == [spans[name]["context"]["span_id"] for name in chain[:3]]
