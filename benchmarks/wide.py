"""Runs each feature as users do, at a size and at a tenth of it. Time should grow at most linearly with the size.

python -m benchmarks.wide [CASE...]
"""

import asyncio
import itertools
import json
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web

from benchmarks.measure import TABLE_HEADER, create_run_directory, measure_command, raise_open_file_limit
from benchmarks.peers import format_ramet_limits
from benchmarks.workloads import WAIT_TIMEOUT_MS, make_fanout_calls, make_sequence_handler
from ramet.conversation.items import ToolCall
from ramet.testing import call
from tests.support.cli_runner import CliRunner
from tests.support.files import run_git, write_file
from tests.support.model_server import ResponseHandler
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent
from tests.support.tls import create_tls_context
from tests.tracing.receiver import run_receiver


async def measure_exec(cli: CliRunner, label: str, *root_steps) -> None:
    await measure_command(cli, label, "exec", "Go.", handler=make_sequence_handler(*root_steps))


@asynccontextmanager
async def serve_chat_completions(cli: CliRunner, handle_request) -> AsyncIterator[None]:
    """A minimal HTTPS server, for cases that `ModelServer` cannot serve or would slow down."""
    tls_context, trust_variables = create_tls_context(cli.root_directory)
    app = web.Application(client_max_size=1 << 30)
    app.router.add_post("/v1/chat/completions", handle_request)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=4096, ssl_context=tls_context).start()
    cli.environ |= {"OPENAI_BASE_URL": f"https://127.0.0.1:{runner.addresses[0][1]}/v1", **trust_variables}
    cli.wire = "chat"
    try:
        yield
    finally:
        await runner.cleanup()


def encode_chunk(delta: dict, finish_reason: str | None = None) -> bytes:
    payload = json.dumps({"choices": [{"delta": delta, "finish_reason": finish_reason}]})
    terminator = "data: [DONE]\n\n" if finish_reason else ""
    return f"data: {payload}\n\n{terminator}".encode()


def encode_tool_calls(tool_calls: list[ToolCall]) -> bytes:
    entries = [
        {"index": index, "id": tool_call.id, "function": {"name": tool_call.name, "arguments": tool_call.arguments}}
        for index, tool_call in enumerate(tool_calls)
    ]
    return encode_chunk({"tool_calls": entries}, "tool_calls")


DONE_CHUNK = encode_chunk({"content": "done"}, "stop")


async def measure_streaming(cli: CliRunner, agent_count: int) -> None:
    request_indexes = itertools.count()

    async def handle_request(request):
        request_index = next(request_indexes)
        await request.read()
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        is_child_request = 0 < request_index <= agent_count
        if is_child_request:
            for _ in range(500):
                await response.write(encode_chunk({"content": "word "}))
                await asyncio.sleep(0.01)
        await response.write(DONE_CHUNK if request_index else encode_tool_calls(make_fanout_calls(agent_count)))
        return response

    async with serve_chat_completions(cli, handle_request):
        await measure_command(cli, f"{agent_count} agents each stream 500 tokens, one at a time", "exec", "Go.")


async def measure_long_turn(cli: CliRunner, step_count: int) -> None:
    request_indexes = itertools.count()

    async def handle_request(request):
        await request.read()
        index = next(request_indexes)
        step_call = call("list_agents", path_prefix=f"/root/w{index}")
        body = encode_tool_calls([step_call]) if index < step_count else DONE_CHUNK
        return web.Response(body=body, content_type="text/event-stream")

    async with serve_chat_completions(cli, handle_request):
        label = f"one agent takes {step_count:,} steps, in a 128k window"
        await measure_command(cli, label, "exec", "-c", "context_window=128000", "Go.")


async def measure_large_team(cli: CliRunner, child_count: int) -> None:
    cli.settings = format_ramet_limits(64)
    await measure_exec(cli, f"{child_count:,} children answer and go idle, 64 at once", make_fanout_calls(child_count))
    handler = make_sequence_handler()
    await measure_command(cli, "`exec resume` of that team", "exec", "resume", "--last", "More.", handler=handler)
    for command, *arguments in (["tree"], ["log"], ["report", "-o", "report.html"], ["send", "w1", "hello"]):
        await measure_command(cli, f"`{command}` of that team", command, "--last", *arguments)


async def measure_deep_tree(cli: CliRunner, depth: int) -> None:
    async def handle_request(request):
        if request.results or request.agent.count("/") > depth:
            return "done"
        return [spawn_agent("x"), wait_agent(WAIT_TIMEOUT_MS)]

    await measure_command(cli, f"a tree {depth} deep", "exec", "Go.", handler=handle_request)


async def measure_patches(cli: CliRunner, size_mb: int) -> None:
    line_count = size_mb * 25_000
    line_template = "line {:09} of a very large text file\n"
    path = cli.workspace / "big.txt"
    path.write_text("".join(map(line_template.format, range(line_count))))
    old_lines = [line_template.format(line_count * index // 10) for index in range(10)]
    patch_calls = [apply_patch(f"*** Update File: big.txt\n@@\n-{old_line}+changed") for old_line in old_lines]
    await measure_exec(cli, f"10 patches to a {size_mb} MB file", *patch_calls)
    assert path.read_text().count("changed") == 10


async def measure_large_repository(cli: CliRunner, file_count: int) -> None:
    for index in range(file_count):
        write_file(cli.workspace / f"d{index // 100}/f{index}.txt", f"{index}\n")
    run_git(cli.workspace, "init", "-q")
    run_git(cli.workspace, "add", ".")
    run_git(cli.workspace, "-c", "gc.auto=0", "commit", "-qm", "Start")  # A background gc would affect the timing.
    commands = [exec_command(f"cat d0/f{index}.txt") for index in range(100)]
    await measure_exec(cli, f"100 commands in a repository of {file_count:,} files", *commands)
    worktree_calls = make_fanout_calls(1, isolation="worktree", check="echo edit > d0/f0.txt")
    await measure_exec(cli, "a worktree of it is made, merged and removed", worktree_calls)


async def measure_new_files(cli: CliRunner, file_count: int) -> None:
    run_git(cli.workspace, "init", "-q")
    worktree_calls = make_fanout_calls(1, isolation="worktree", check=f"seq {file_count} | split -l 1 -a 4")
    await measure_exec(cli, f"a child adds {file_count:,} files, which are merged", worktree_calls)
    assert len(list(cli.workspace.glob("x*"))) == file_count
    for command in ("diff", "revert"):
        await measure_command(cli, f"`{command}` of those", command, "--last")
    assert not list(cli.workspace.glob("x*"))


async def measure_tracing(cli: CliRunner, child_count: int) -> None:
    await measure_exec(cli, f"{child_count:,} children", make_fanout_calls(child_count))
    async with run_receiver() as receiver:
        cli.environ["OTEL_EXPORTER_OTLP_ENDPOINT"] = receiver.url
        await measure_exec(cli, "the same, traced", make_fanout_calls(child_count))
    assert len(receiver.spans) > child_count


async def measure_roles_and_skills(cli: CliRunner, file_count: int) -> None:
    for index in range(file_count):
        text = f"---\nname: name-{index}\ndescription: Does job {index} with care.\n---\nDo it well.\n"
        write_file(cli.workspace / f".claude/agents/role-{index}.md", text)
        write_file(cli.workspace / f".agents/skills/skill-{index}/SKILL.md", text)
    await measure_exec(cli, f"one request, with {file_count:,} roles and {file_count:,} skills")


async def measure_scripts(cli: CliRunner, call_count: int) -> None:
    calls = [call("exec", code=f"text({index}, await tools.list_agents())") for index in range(call_count)]
    await measure_exec(cli, f"{call_count} code-mode calls", *calls)


async def measure_python_api(cli: CliRunner, size: int) -> None:
    ask_count = size // 10
    blocked_agent_count = size // 100

    async def measure_program(label: str, function_name: str, handler: ResponseHandler, size: int = size) -> None:
        command = (sys.executable, str(Path(__file__).with_name("programs.py")))
        await measure_command(cli, f"Python: {label}", function_name, str(size), handler=handler, command=command)

    async def answer_with_verdict(_request):
        return '{"clean": true}'

    async def call_blocking_tool(request):
        if request.agent == "/root":
            return "done" if request.results else make_fanout_calls(blocked_agent_count)
        return "ok" if request.results else call("look_up", number=1, seconds=1)

    cli.settings = format_ramet_limits(128)
    answer_immediately = make_sequence_handler()
    spawn_children = make_sequence_handler(make_fanout_calls(size))
    call_tools = make_sequence_handler([call("look_up", number=number) for number in range(size)])
    await measure_program("one request", "run_prompt", answer_immediately)
    await measure_program(f"`run` with {size:,} children, every event read", "read_all_events", spawn_children)
    await measure_program(f"`map` over {size:,} inputs, with typed answers", "map_inputs", answer_with_verdict)
    await measure_program(f"{size:,} `spawn_agent`s, then wait, list and read mail", "act_as_root", answer_immediately)
    await measure_program(f"{ask_count:,} `ask`s, one after another", "ask_sequentially", answer_immediately, ask_count)
    await measure_program(f"{size:,} calls of a function tool", "run_prompt", call_tools)
    label = f"{blocked_agent_count} agents each call a tool that blocks for 1 s"
    await measure_program(label, "run_prompt", call_blocking_tool)


CASES: dict[str, tuple[Callable[[CliRunner, int], Awaitable[None]], int]] = {
    "streaming": (measure_streaming, 200),
    "steps": (measure_long_turn, 5000),
    "large_team": (measure_large_team, 10_000),
    "depth": (measure_deep_tree, 50),
    "patches": (measure_patches, 10),
    "repository": (measure_large_repository, 50_000),
    "new_files": (measure_new_files, 5000),
    "tracing": (measure_tracing, 1000),
    "roles": (measure_roles_and_skills, 1000),
    "scripts": (measure_scripts, 100),
    "python": (measure_python_api, 10_000),
}
"""The function and the full size of each case."""


async def main(case_names: list[str]) -> None:
    print(TABLE_HEADER)
    for case_name in case_names or CASES:
        measure_case, full_size = CASES[case_name]
        for size in (full_size // 10, full_size):
            with create_run_directory() as directory:
                await measure_case(CliRunner(directory, "", settings=format_ramet_limits(256)), size)


if __name__ == "__main__":
    raise_open_file_limit()
    asyncio.run(main(sys.argv[1:]))
