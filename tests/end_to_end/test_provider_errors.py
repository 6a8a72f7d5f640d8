"""Provider failures, and the accuracy of the results that parents receive."""

import asyncio
from collections import Counter

import pytest

from ramet.events.types import AgentCreated
from ramet.testing import call
from tests.support import error_responses
from tests.support.cli_runner import API_KEY, PROVIDERS
from tests.support.harness import parametrize_wire_formats
from tests.support.model_server import HttpErrorResponse, TruncatedResponse
from tests.support.script_steps import (
    apply_patch,
    exec_command,
    followup_task,
    get_agent_statuses,
    make_reply_script,
    spawn_agent,
    wait_agent,
)

RETRY_IMMEDIATELY = {"Retry-After": "0"}


@parametrize_wire_formats
async def test_transient_errors_are_retried_and_partial_reply_runs_no_tool(harness, wire):
    harness.cli.settings = f"[providers.{PROVIDERS[wire]}]\nidle_timeout_ms = 2000"
    failure_factories = {
        "cut": lambda _: TruncatedResponse([spawn_agent("never")]),
        "unfinished": lambda request: error_responses.make_unfinished_stream(request, [spawn_agent("never")]),
        "silent": lambda request: error_responses.make_unfinished_stream(request, [spawn_agent("never")], hangs=True),
        "error": lambda request: error_responses.make_error_stream(request, [spawn_agent("never")]),
        "garbled": lambda request: error_responses.make_rewritten_stream(
            request, [spawn_agent("never")], rb'"spawn_agent"', b'"spawn'
        ),
        "500": lambda _: HttpErrorResponse(500),
        "529": lambda _: HttpErrorResponse(529, RETRY_IMMEDIATELY),
    }

    async def child_script(view):
        first = view.request.items
        yield failure_factories[view.path.removeprefix("/root/")](view.request)
        assert view.request.items == first
        yield "ok"

    root = [list(map(spawn_agent, failure_factories)), wait_agent(until="all"), "done"]
    await harness.run_and_assert_done({"/root": root} | {f"/root/{name}": child_script for name in failure_factories})
    assert len(harness.load_events(AgentCreated)) == 1 + len(failure_factories)


@parametrize_wire_formats
async def test_rate_limited_child_honors_retry_after(harness):
    async def child_a_script(view):
        rejected_at = asyncio.get_running_loop().time()
        yield HttpErrorResponse(429, {"Retry-After": "0.5"})
        assert asyncio.get_running_loop().time() - rejected_at > 0.49
        yield "ok"

    await harness.run_and_assert_done({"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": child_a_script})


@pytest.mark.parametrize("limit", ["concurrency", "rate"])
async def test_rate_limited_children_finish_with_few_rejections(harness, limit):
    harness.cli.settings = "[agents]\nmax_concurrent = 32"
    names = [f"w{index}" for index in range(30)]
    counts = Counter()
    accept_times = []

    async def handle_request(request):
        now = asyncio.get_running_loop().time()
        is_over_limit = {
            "concurrency": counts["open"] >= 3,
            "rate": len(accept_times) >= 10 and now - accept_times[-10] < 0.25,
        }
        if is_over_limit[limit]:
            counts["refused"] += 1
            return HttpErrorResponse(429)
        accept_times.append(now)
        counts["open"] += 1
        await asyncio.sleep(0.02)
        counts["open"] -= 1
        if request.agent != "/root":
            return call("list_agents", path_prefix=request.agent) if len(request.results) < 2 else "ok"
        if not request.results:
            return [*map(spawn_agent, names), wait_agent(until="all")]
        assert [mail.text for mail in request.mail] == ["ok"] * len(names)
        return "done"

    await harness.run_and_assert_done(handle_request)
    assert 0 < counts["refused"] < 2 * len(names), "Only the first burst and a few probes are rejected."


@pytest.mark.parametrize(
    ("wire", "refusal"),
    [
        ("responses", HttpErrorResponse(401, error={"code": "invalid_api_key", "message": f"No use: {API_KEY}"})),
        (
            "chat",
            HttpErrorResponse(429, error={"code": "insufficient_quota", "message": "No use: you exceeded your quota"}),
        ),
        ("messages", HttpErrorResponse(400, error={"message": "No use: your credit balance is too low"})),
    ],
)
async def test_account_error_gives_one_notice_and_suspends_team(harness, refusal):
    names = list("abcdef")
    request_barrier = asyncio.Barrier(6)
    root = [[*map(spawn_agent, names), wait_agent(until="all")]]
    children = {f"/root/{name}": make_reply_script(refusal, after=request_barrier.wait) for name in names}
    result = await harness.run_exec({"/root": root} | children, "Go.", "--json")
    assert result.exit_code == 3 and "_API_KEY" in result.error_line and "ramet exec resume" in result.error_line
    assert result.stderr.count("No use") == 1 and API_KEY not in result.stderr + result.stdout
    assert not [event for event in result.events if event["type"] == "turn_ended"]

    async def resumed_root_script(view):
        assert sorted(view.answers) == names
        yield "done"

    await harness.run_and_assert_done(
        {"/root": resumed_root_script} | {f"/root/{name}": [name] for name in names}, None, resume=True
    )


@parametrize_wire_formats
async def test_child_failure_is_reported_as_error_and_spares_siblings(harness, wire):
    harness.cli.settings = f"[providers.{PROVIDERS[wire]}]\nmax_retries = 1"
    expected_errors = {
        "bad": "failure 400",
        "down": "failure 503",
        "cut": "cut off",
        "cut_call": "cut off",
        "empty": "empty",
    }

    def make_output_limit_script(reply):
        async def run_script(view):
            yield error_responses.make_output_limit_stream(view.request, reply)

        return run_script

    async def root_script(view):
        yield [*map(spawn_agent, [*expected_errors, "good"]), wait_agent(until="all")]
        text_by_sender = {mail.sender.removeprefix("/root/"): mail.text for mail in view.request.mail}
        assert text_by_sender.pop("good") == "ok" and text_by_sender.keys() == expected_errors.keys()
        assert all(
            text.startswith("Agent errored: ") and expected_errors[name] in text
            for name, text in text_by_sender.items()
        ), text_by_sender
        yield call("list_agents")
        assert (
            all("errored" in get_agent_statuses(view)[f"/root/{name}"] for name in expected_errors)
            and len(get_agent_statuses(view)) == 7
        )
        yield [followup_task("bad", "try again"), wait_agent()]
        assert view.answers[-1] == "recovered"
        yield "done"

    children = {
        "bad": [HttpErrorResponse(400), "recovered"],
        "down": [HttpErrorResponse(503, RETRY_IMMEDIATELY), HttpErrorResponse(503, RETRY_IMMEDIATELY)],
        "cut": make_output_limit_script("The tests all"),
        "cut_call": make_output_limit_script([spawn_agent("never")]),
        "empty": [" \n"],
        "good": ["ok"],
    }
    result = await harness.run_exec(
        {"/root": root_script} | {f"/root/{name}": children[name] for name in children}, "Go.", "--json"
    )
    assert result.exit_code == 0, result.stderr
    for name in expected_errors:
        agent_events = [event for event in result.events if event["agent"] == f"/root/{name}"]
        end_index = next(index for index, event in enumerate(agent_events) if event["type"] == "turn_ended")
        assert (agent_events[end_index]["status"], agent_events[end_index + 1]["kind"]) == ("errored", "failed")


@pytest.mark.parametrize("failure", ["error", "cut off", "empty"])
async def test_root_without_answer_fails_and_writes_no_output_file(harness, failure):
    async def root_script(view):
        yield {
            "error": HttpErrorResponse(400),
            "cut off": error_responses.make_output_limit_stream(view.request, "The tests all"),
            "empty": "",
        }[failure]

    result = await harness.run_exec({"/root": root_script}, "Go.", "-o", "answer.txt")
    assert (result.exit_code, result.stdout) == (1, "") and "Traceback" not in result.stderr
    assert not (harness.workspace / "answer.txt").exists()
    if failure == "error":
        await harness.run_and_assert_done({"/root": ["done"]}, None, resume=True)


async def test_work_summary_reports_actual_tool_calls_and_changes(harness, require_sandbox):
    async def worker_script(view):
        yield [
            apply_patch("*** Add File: patched.txt\n+x"),
            exec_command("echo x > written.txt"),
            exec_command("exit 1"),
        ]
        yield "I changed nothing."

    async def root_script(view):
        yield [spawn_agent("worker"), spawn_agent("inactive"), wait_agent(until="all")]
        assert all(report in view.text for report in reports), view.text
        yield "done"

    reports = {
        "/root/worker: 3 tool calls (1 failed); changed patched.txt, written.txt",
        "/root/inactive: no tool calls; no file changes seen",
    }
    scripts = {
        "/root": root_script,
        "/root/worker": worker_script,
        "/root/inactive": ["I fixed it all, and the tests pass."],
    }
    result = await harness.run_exec(scripts, "Go.", "--json")
    assert result.exit_code == 0 and {event["report"] for event in result.events if event.get("report")} == reports
