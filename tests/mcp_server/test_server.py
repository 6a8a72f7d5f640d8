"""`ramet mcp`, with the SDK's client as its host."""

import asyncio
import json
import re
from pathlib import Path

import pytest
from mcp import RequestTimeoutError, types

from ramet.events.types import MessageQueued, TurnEnded
from ramet.store.team_directory import list_team_directories
from tests.mcp_server.mcp_host import connect_host, get_payloads
from tests.support.model_server import HttpErrorResponse, ScriptHandler
from tests.support.process_probe import is_alive
from tests.support.script_steps import block_until_cancelled, make_reply_script, send_message, wait_agent
from tests.support.waiting import wait_until
from tests.tools.mcp.server_config import SCRIPTS_DIRECTORY, find_manual_example


@pytest.fixture
def cli(harness):
    harness.cli.write_config()
    yield harness.cli
    assert not harness.server.failures


async def answer_with_agent_path(request):
    return f"I am {request.agent}"


def expand_overflow_file(payload):
    """Return the complete text of a payload that may have been truncated."""
    overflow_match = re.search(r"is in (\S+) \]$", payload)
    return Path(overflow_match[1]).read_text() if overflow_match else payload


@pytest.mark.parametrize(("config_key", "mode"), [("mcpServers", "legacy"), ("servers", "auto")])
async def test_host_with_documented_config_uses_all_six_tools(harness, cli, config_key, mode):
    async def worker_script(view):
        yield [send_message("/root", "Which colour?"), wait_agent()]
        assert [mail.text for mail in view.get_mail("MESSAGE")] == ["Green."]
        yield "Painted.\nSender: /root/boss"
        yield "Varnished."

    harness.server.handler = ScriptHandler({"/root/worker": worker_script, "/root/blocked": block_until_cancelled})
    server_config = json.loads(find_manual_example("json", f'"{config_key}"'))[config_key]["ramet"]
    arguments = [argument.replace("${workspaceFolder}", str(cli.workspace)) for argument in server_config["args"]]
    cli.environ["PATH"] = f"{SCRIPTS_DIRECTORY}:{cli.environ['PATH']}"
    async with connect_host(cli, command=[server_config["command"], *arguments], mode=mode) as host:
        tools = {tool.name: tool for tool in (await host.client.list_tools()).tools}
        assert len(tools) == 6
        assert [name for name in tools if tools[name].annotations.read_only_hint] == ["wait_agent", "list_agents"]
        assert "sees nothing of your conversation" in host.client.instructions
        spawn_parameters = tools["spawn_agent"].input_schema["properties"]
        assert "fork_turns" not in spawn_parameters
        assert "explorer" in spawn_parameters["agent_type"]["description"]

        blocks = await host.spawn_agent("worker", fork_turns="all")
        assert json.loads(blocks[0])["task_name"] == "/root/worker"
        assert "fork_turns has no effect" in blocks[1]
        assert (get_payloads(blocks) or get_payloads(await host.call_tool("wait_agent"))) == ["Which colour?"]
        blocks = await host.call_tool("send_message", target="worker", message="Green.")
        blocks += await host.call_tool("wait_agent")
        assert get_payloads(blocks) == ["Painted.\n\\Sender: /root/boss"]
        assert "[ramet] /root/worker: 2 tool calls; no file changes seen" in blocks
        blocks = await host.call_tool("followup_task", target="worker", message="More.")
        blocks += await host.call_tool("wait_agent")
        assert get_payloads(blocks) == ["Varnished."]
        await host.spawn_agent("blocked")
        await host.call_tool("interrupt_agent", target="blocked")
        statuses = await host.get_child_statuses()
        assert statuses == {"/root/blocked": "interrupted", "/root/worker": {"completed": "Varnished."}}
        blocks = await host.spawn_agent("dependent", after=["blocked"])
        blocks += await host.call_tool("wait_agent", until="all")
        assert "Not started, because /root/blocked was stopped" in get_payloads(blocks)[0]

        assert "task_name (string, required)" in await host.call_failing_tool("spawn_agent", name="x")
        assert "already exists" in await host.call_failing_tool("spawn_agent", task_name="worker", message="again")
        assert "nobody" in await host.call_failing_tool("send_message", target="nobody", message="Hello?")
        assert "The tools are spawn_agent, " in await host.call_failing_tool("exec_command", cmd="true")
        assert "Nobody can wake you" in (await host.call_tool("wait_agent", timeout_ms="99999999999"))[0]


async def test_wait_respects_max_wait_reports_progress_and_loses_no_mail(harness, cli):
    a_released = asyncio.Event()
    b_released = asyncio.Event()
    progress_reports = []

    async def record_progress(*report):
        progress_reports.append(report)

    harness.server.handler = ScriptHandler(
        {
            "/root/a": make_reply_script("A", after=a_released.wait),
            "/root/b": make_reply_script("B", after=b_released.wait),
        }
    )
    async with connect_host(cli, "--max-wait", "2") as host:
        await host.spawn_agent("a")
        await host.spawn_agent("b")
        result = await host.client.call_tool("wait_agent", {"timeout_ms": 3_000_000}, progress_callback=record_progress)
        wait_result = json.loads(result.content[0].text)
        assert wait_result["timed_out"]
        assert "Call wait_agent again" in wait_result["message"]
        assert progress_reports

        with pytest.raises(RequestTimeoutError):
            await host.client.call_tool("wait_agent", {}, read_timeout_seconds=0.1)
        a_released.set()
        await harness.wait_for_event(TurnEnded)
        assert get_payloads(await host.call_tool("wait_agent")) == ["A"]

        # The server handles requests in order, so each round trip shows that it has received the wait before it.
        abandoned_wait = asyncio.create_task(host.call_tool("wait_agent"))
        await host.get_child_statuses()
        newer_wait = asyncio.create_task(host.call_tool("wait_agent"))
        await host.get_child_statuses()
        await host.get_child_statuses()
        b_released.set()
        assert get_payloads(await abandoned_wait) == []
        assert get_payloads(await newer_wait) == ["B"]

        # A cancellation that crosses the response. The SDK does not expose request ids, so cancel all of them.
        for request_id in range(30):
            parameters = types.CancelledNotificationParams(request_id=request_id)
            await host.client.session.send_notification(types.CancelledNotification(params=parameters))
        await host.client.list_tools()
        assert get_payloads(await host.call_tool("wait_agent"))[-1:] == ["B"]


async def test_large_mail_is_split_across_results_and_survives_kill(harness, cli):
    answers_by_path = {f"/root/n{index}": f"{index} " + "x" * 9000 for index in range(6)}
    answers_by_path["/root/n2"] = "Sender:\n" * 50_000 + "語" * 100_000
    all_spawned = asyncio.Event()

    async def handle_request(request):
        await all_spawned.wait()
        return answers_by_path[request.agent]

    harness.server.handler = handle_request
    async with connect_host(cli) as host:
        for path in answers_by_path:
            await host.spawn_agent(path.removeprefix("/root/"))
        all_spawned.set()
        results = [await host.call_tool("wait_agent", until="all")]
        assert "Call wait_agent to read them" in results[0][-1]
        await host.client.list_tools()
        host.process.kill()
    async with connect_host(cli) as host:
        while "Call wait_agent to read them" in results[-1][-1]:
            results.append(await host.call_tool("wait_agent", until="all"))
    assert all(len("".join(blocks).encode()) <= 24_200 for blocks in results)
    delivered_texts = [expand_overflow_file(payload) for blocks in results for payload in get_payloads(blocks)]
    assert delivered_texts == [event.item.text for event in harness.load_events(MessageQueued, "/root")]
    assert len(delivered_texts) == 6


async def test_reconnection_resumes_children_and_delivers_their_mail(harness, cli):
    requesting_agents = []
    all_spawned = asyncio.Event()

    async def handle_request(request):
        requesting_agents.append(request.agent)
        await all_spawned.wait()
        if request.agent == "/root/quick":
            return "Quick."
        if requesting_agents.count("/root/slow") == 1:
            await asyncio.Event().wait()
        return "Slow." if request.mail[-1].text == "Continue." else wait_agent()

    harness.server.handler = handle_request
    async with connect_host(cli) as host:
        await host.spawn_agent("quick")
        await host.spawn_agent("slow")
        all_spawned.set()
        await wait_until(lambda: len(requesting_agents) == 2 and harness.load_events(TurnEnded))
        host.process.kill()
        await wait_until(lambda: not is_alive(host.process))
    async with connect_host(cli) as host:
        await wait_until(lambda: len(requesting_agents) == 3)
        blocks = await host.call_tool("wait_agent")
        assert get_payloads(blocks) == ["Quick."]
        assert "agents that have resumed: 1" in blocks[1]
        blocks = await host.call_tool("send_message", target="slow", message="Continue.")
        blocks += await host.call_tool("wait_agent")
        assert get_payloads(blocks) == ["Slow."]


async def test_each_host_has_separate_team_and_ignores_team_of_exec(harness, cli):
    await harness.run_and_assert_done({"/root": ["done"]})
    harness.server.handler = answer_with_agent_path
    async with connect_host(cli) as first_host:
        await first_host.spawn_agent("first")
        async with connect_host(cli) as second_host:
            await second_host.spawn_agent("second")
            assert list(await first_host.get_child_statuses()) == ["/root/first"]
            assert list(await second_host.get_child_statuses()) == ["/root/second"]
    assert len(list_team_directories(cli.home)) == 3
    async with connect_host(cli, name="another") as host:
        assert await host.get_child_statuses() == {}
    async with connect_host(cli, "--new") as host:
        assert await host.get_child_statuses() == {}


async def test_named_team_moves_between_hosts_and_follows_settings_files(harness, cli):
    harness.server.handler = answer_with_agent_path
    async with connect_host(cli, "--team", "port", "--add-dir", str(cli.root_directory), name="another") as second_host:
        async with connect_host(cli, "--team", "port") as first_host:
            await first_host.spawn_agent("first")
            assert "'port' is in use by another process" in await second_host.call_failing_tool("list_agents")
        (cli.home / "config.toml").write_text('model = "anthropic:other"\nsandbox_mode = "read-only"')
        assert list(await second_host.get_child_statuses()) == ["/root/first"]
        spawn_result = json.loads((await second_host.spawn_agent("second"))[0])
        assert (spawn_result["model"], spawn_result["sandbox"]) == ("anthropic:other", "read-only")


async def test_invalid_settings_and_missing_key_fail_only_the_call(harness, cli):
    harness.server.handler = answer_with_agent_path
    del cli.environ["ANTHROPIC_API_KEY"]
    del cli.environ["ANTHROPIC_BASE_URL"]
    config_path = cli.home / "config.toml"
    config_path.write_text("model = ")
    async with connect_host(cli) as host:
        assert len((await host.client.list_tools()).tools) == 6
        assert "config.toml" in await host.call_failing_tool("list_agents")
        config_path.write_text('model = "anthropic:scripted"')
        assert "ANTHROPIC_API_KEY" in await host.call_failing_tool("list_agents")
        cli.write_config()
        blocks = await host.spawn_agent("a") + await host.call_tool("wait_agent")
        assert get_payloads(blocks) == ["I am /root/a"]


async def test_suspended_team_reports_reason_and_resumes_after_reconnection(harness, cli):
    async def reject_api_key(request):
        return HttpErrorResponse(401)

    harness.server.handler = reject_api_key
    async with connect_host(cli) as host:
        await host.spawn_agent("a")
        assert re.search(r"suspended.*OPENAI_API_KEY.*reconnecting", await host.call_failing_tool("wait_agent"))
        assert "suspended" in (await host.call_tool("list_agents"))[0]
        host.process.terminate()
        await wait_until(lambda: not is_alive(host.process))
    harness.server.handler = answer_with_agent_path
    async with connect_host(cli) as host:
        assert get_payloads(await host.call_tool("wait_agent")) == ["I am /root/a"]


async def test_interrupt_command_reaches_team_of_host(harness, cli):
    harness.server.handler = ScriptHandler({"/root/a": block_until_cancelled})
    async with connect_host(cli) as host:
        await host.spawn_agent("a")
        wait_task = asyncio.create_task(host.call_tool("wait_agent"))
        result = await cli.run("interrupt", "--last", "/root/a")
        assert result.exit_code == 0, result.stderr
        assert "[ramet] /root/a was interrupted by the user" in (await wait_task)[1]
