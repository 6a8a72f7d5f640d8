"""The scripted workloads: the user's prompt, and the model server's reply to each request."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from ramet.conversation.items import ToolCall
from ramet.testing import call
from tests.support.model_server import ResponseHandler, WireStep
from tests.support.script_steps import exec_command, followup_task, spawn_agent, wait_agent
from tests.support.wire_formats import WireRequest

MODEL_LATENCY_SECONDS = 0.2
WAIT_TIMEOUT_MS = 600_000
"""Explicit, because a wait that times out would add requests, and Codex's default timeout is short."""
DELEGATION_PROMPT = "Use sub-agents."


class Workload(NamedTuple):
    handler: ResponseHandler
    prompt: str = DELEGATION_PROMPT


def make_sequence_handler(*root_steps: WireStep) -> ResponseHandler:
    """The root replies with `root_steps` and then answers "done". Children answer "ok" immediately."""
    remaining_steps = iter(root_steps)

    async def handle_request(request: WireRequest) -> WireStep:
        return next(remaining_steps, "done") if request.agent == "/root" else "ok"

    return handle_request


def make_fanout_calls(child_count: int, **spawn_arguments: object) -> list[ToolCall]:
    """Return calls that spawn `child_count` children with no history, and wait for all of them."""
    spawn_calls = [spawn_agent(f"w{index}", fork_turns="none", **spawn_arguments) for index in range(child_count)]
    return [*spawn_calls, wait_agent(WAIT_TIMEOUT_MS, until="all")]


def get_received_answers(request: WireRequest) -> list[str]:
    return [mail.text for mail in request.mail if mail.type == "FINAL_ANSWER" and mail.recipient == request.agent]


def make_cheapest_wait_call(request: WireRequest) -> ToolCall:
    """Return the cheapest wait that the program offers, which a model that read the tool's schema would choose."""
    if "until" in request.tools["wait_agent"]["parameters"]:
        return wait_agent(WAIT_TIMEOUT_MS, until="all")
    return wait_agent(WAIT_TIMEOUT_MS)


def make_no_op_call(step_index: int) -> ToolCall:
    return call("list_agents", path_prefix="/root/nobody")


def make_echo_call(step_index: int) -> ToolCall:
    return exec_command(f"echo {step_index}")


def make_team_handler(
    child_count: int,
    *,
    fork_turns: str = "none",
    make_call: Callable[[int], ToolCall] = make_no_op_call,
    step_count: int = 3,
    stagger_seconds: float = 0,
) -> ResponseHandler:
    """The root spawns `child_count` children. Each makes `step_count` tool calls and answers with its path."""
    request_counts = Counter[str]()

    async def handle_request(request: WireRequest) -> WireStep:
        step_index = request_counts[request.agent]
        request_counts[request.agent] += 1
        await asyncio.sleep(MODEL_LATENCY_SECONDS)
        if request.agent == "/root":
            if step_index == 0:
                return [spawn_agent(f"w{index}", fork_turns=fork_turns) for index in range(child_count)]
            answers = get_received_answers(request)
            if len(answers) < child_count:
                return make_cheapest_wait_call(request)
            assert sorted(answers) == sorted(f"/root/w{index}" for index in range(child_count))
            return "done"
        if step_index < step_count:
            return make_call(step_index)
        await asyncio.sleep(stagger_seconds * int(request.agent.removeprefix("/root/w")))
        return request.agent

    return handle_request


def make_pingpong_handler(round_count: int) -> ResponseHandler:
    """The root gives one child `round_count` tasks in sequence. The model has no latency, so all time is overhead."""
    task_count = 0

    async def handle_request(request: WireRequest) -> WireStep:
        nonlocal task_count
        if request.agent != "/root":
            return "pong"
        answer_count = len(get_received_answers(request))
        if answer_count == round_count:
            return "done"
        if answer_count < task_count:
            return wait_agent(WAIT_TIMEOUT_MS)
        task_count += 1
        return followup_task("echo", "ping") if answer_count else spawn_agent("echo", "ping", fork_turns="none")

    return handle_request


def make_file_review_handler(file_count: int, *, uses_script: bool) -> ResponseHandler:
    """One child reviews each file and gives a 200-token answer. The root needs only the number of faulty files."""
    task_template = "Review src/module_{}.py, and report each fault with its line. Start with CLEAN or FAULTY."
    code = f"""const numbers = Array.from({{length: {file_count}}}, (_, n) => n);
    const review = n => agent({json.dumps(task_template)}.replace("{{}}", n), {{fork_turns: "none"}});
    const reviews = await Promise.all(numbers.map(review));
    text(reviews.filter(review => review.startsWith("FAULTY")).length, "faulty of", reviews.length);"""

    async def handle_request(request: WireRequest) -> WireStep:
        await asyncio.sleep(MODEL_LATENCY_SECONDS)
        if request.agent != "/root":
            return "FAULTY " + "Line 12 compares before it checks for None. " * 18
        if request.results:
            if uses_script:
                assert f"{file_count} faulty" in request.text
            else:
                assert len(get_received_answers(request)) == file_count
            return "done"
        if uses_script:
            return call("exec", code=code)
        spawn_calls = [
            spawn_agent(f"w{index}", task_template.format(index), fork_turns="none") for index in range(file_count)
        ]
        return [*spawn_calls, make_cheapest_wait_call(request)]

    return handle_request


def build_long_prompt(token_count: int = 50_000) -> str:
    return "".join(f"Requirement {index:06}: keep the login API.\n" for index in range(token_count // 10))


WORKLOADS: dict[str, Callable[[int], Workload]] = {
    "hello": lambda _: Workload(make_sequence_handler(), "Say done."),
    "fanout": lambda size: Workload(make_team_handler(size)),
    "fork": lambda size: Workload(make_team_handler(size, fork_turns="all"), build_long_prompt()),
    "shell": lambda size: Workload(make_team_handler(size, make_call=make_echo_call, step_count=10)),
    "review": lambda size: Workload(make_team_handler(size, step_count=5, stagger_seconds=0.5), build_long_prompt()),
    "script": lambda size: Workload(make_file_review_handler(size, uses_script=True)),
    "spawns": lambda size: Workload(make_file_review_handler(size, uses_script=False)),
    "pingpong": lambda size: Workload(make_pingpong_handler(size)),
}
"""For each kind of workload, a function that creates it from its size."""
