"""The MCP client, connected to stdio servers."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from ramet.errors import SettingsError
from ramet.settings.config import load_config
from ramet.testing import call
from ramet.tools.mcp.startup import start_mcp_servers
from tests.support.files import commit_files
from tests.support.script_steps import interrupt_agent, spawn_agent, wait_agent
from tests.support.waiting import wait_until
from tests.tools.mcp.server_config import (
    has_live_server_process,
    make_server_settings,
    read_server_log,
    read_server_pids,
)

pytestmark = pytest.mark.slow


class RunningServers:
    def __init__(self, tools, notices):
        self.tools = {tool.name: tool for tool in tools}
        self.notices = notices

    async def call_tool(self, name, /, **arguments):
        return await self.tools[f"mcp__sample__{name}"](None, json.dumps(arguments))


@pytest.fixture
def start_servers(project, environ):
    @asynccontextmanager
    async def run_servers(**settings_by_name):
        config = load_config(project, {"mcp_servers": settings_by_name}, environ)
        async with start_mcp_servers(config) as tools:
            yield RunningServers(tools, config.notices)

    yield run_servers
    assert not has_live_server_process(project)


async def test_all_tool_pages_are_listed_with_sanitized_names(start_servers, project):
    async with start_servers(
        sample=make_server_settings(disabled_tools=["reject"]), off=make_server_settings(enabled=False)
    ) as servers:
        names = [name.removeprefix("mcp__sample__") for name in servers.tools]
        dotted_name = names[2]
        long_name = names[7]
        assert names == [
            "barrier",
            "exit",
            dotted_name,
            "files_find",
            "freeze",
            "hang",
            "inspect",
            long_name,
            "reply",
            "surrogate",
        ]
        assert len(f"mcp__sample__{long_name}") == 64
        assert [name for name, tool in servers.tools.items() if tool.is_allowed_when_read_only] == [
            "mcp__sample__inspect"
        ]
        assert servers.tools[f"mcp__sample__{dotted_name}"].spec.parameters == {
            "type": "object",
            "properties": {"_filter": {"type": "array", "items": {}}},
            "required": ["_filter"],
        }
        call_info = (await servers.call_tool(dotted_name, _filter=[1, None])).value
        assert call_info["name"] == "files.find"
        assert call_info["arguments"] == {"$filter": [1, None]}
        assert (await servers.call_tool(long_name)).value["name"] == "long" * 30
        assert servers.notices == []
    assert len(read_server_pids(project)) == 1
    assert read_server_log(project)[-1] == "stdin closed"


async def test_enabled_tools_filters_list_and_reports_unknown_name(start_servers):
    async with start_servers(sample=make_server_settings(enabled_tools=["inspect", "insspect"])) as servers:
        assert list(servers.tools) == ["mcp__sample__inspect"]
        assert servers.notices == ["The MCP server sample has no tool named insspect."]


async def test_client_falls_back_to_discover_when_initialize_is_rejected(start_servers):
    async with start_servers(sample=make_server_settings("modern")) as servers:
        assert (
            await servers.call_tool("reply", content=[{"type": "text", "text": "hi"}], resultType="complete")
        ).text == "hi"


async def test_servers_start_concurrently_and_calls_run_concurrently(start_servers):
    async with start_servers(
        sample=make_server_settings("wait-for-peer"), other=make_server_settings("wait-for-peer")
    ) as servers:
        assert {"mcp__sample__inspect", "mcp__other__inspect"} <= servers.tools.keys()
        first, second = await asyncio.gather(servers.call_tool("barrier"), servers.call_tool("barrier"))
        assert first.value["pid"] == second.value["pid"]


async def test_server_receives_only_configured_variables(start_servers, environ, monkeypatch):
    monkeypatch.setenv("USER", "not from the team's environment")
    environ |= {"OPENAI_API_KEY": "sk-provider", "PASSED": "on", "OTHER": "withheld"}
    async with start_servers(sample=make_server_settings(env={"SET": "here"}, env_vars=["PASSED", "UNSET"])) as servers:
        server_environ = (await servers.call_tool("inspect")).value["environ"]
    server_environ.pop("__CF_USER_TEXT_ENCODING", None)
    server_environ.pop("RAMET_SUBREAPER", None)
    assert server_environ == {name: environ[name] for name in ("HOME", "LANG", "PATH", "PASSED")} | {"SET": "here"}


async def test_content_blocks_are_converted_to_text(start_servers):
    content = [
        {"type": "text", "text": "Found \u2028 it"},
        {"type": "image", "data": "AAAA" * 500, "mimeType": "image/png"},
        {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "inside"}},
        {"type": "resource", "resource": {"uri": "file:///a.zip", "blob": "AA=="}},
        {"type": "resource_link", "uri": "file:///b.txt", "name": "b"},
    ]
    async with start_servers(sample=make_server_settings()) as servers:
        output = await servers.call_tool("reply", content=content, structuredContent={"count": 2})
        assert output.text.split("\n") == [
            "Found \u2028 it",
            "[Image: image/png, 1,500 bytes]",
            "[Resource file:///a.txt]",
            "inside",
            "[Resource file:///a.zip: binary, 1 bytes, which cannot be shown]",
            "[Link to b: file:///b.txt]",
            '{"count":2}',
        ]
        assert [image.data for image in output.images] == [bytes(1500)]
        assert output.value == {"count": 2}
        assert output.is_error is False
        assert (await servers.call_tool("reply", content=[], structuredContent={"count": 2})).text == '{"count":2}'
        assert (await servers.call_tool("reply", content=[])).text == "The tool returned nothing."
        assert (await servers.call_tool("surrogate")).text == "half \ufffd"
        error_output = await servers.call_tool("reply", content=content[:1], isError=True)
        assert error_output.text == "Error: Found \u2028 it"
        assert error_output.is_error is True
        assert "not valid MCP (content" in (await servers.call_tool("reply", content="text")).text
        truncated_output = await servers.call_tool("reply", content=[{"type": "text", "text": "x" * 3_000_000}])
        assert "2,000,000 characters left out" in truncated_output.text


@pytest.mark.parametrize(
    ("server", "expected_reason"),
    [
        ({"command": "no-such-server"}, "there is no command 'no-such-server' on the PATH"),
        ({"command": "./missing"}, "No such file"),
        (make_server_settings(cwd="nowhere"), "is not a directory"),
        (
            make_server_settings("crash"),
            'it exited with code 1. Its stderr ends: "Log line on stderr. Cannot log in with',
        ),
        (
            make_server_settings("mute", "ignore-shutdown", startup_timeout_sec=0.2),
            "it was not ready in 0.2 s (startup_timeout_sec)",
        ),
    ],
)
async def test_startup_failure_adds_notice(start_servers, server, expected_reason, capfd):
    async with start_servers(bad=server, sample=make_server_settings()) as servers:
        (notice,) = servers.notices
        assert notice.startswith("The MCP server bad did not start: ")
        assert expected_reason in notice
        assert not (await servers.call_tool("inspect")).is_error
    assert capfd.readouterr() == ("", "")


async def test_startup_failure_of_required_server_raises_and_stops_others(start_servers):
    with pytest.raises(SettingsError, match=r"bad did not start.*It is required"):
        async with start_servers(
            bad=make_server_settings("crash", required=True),
            slow=make_server_settings("mute", startup_timeout_sec=600),
            sample=make_server_settings(),
        ):
            pass


async def test_errors_contain_no_secret(start_servers, environ):
    environ |= {"CI_TOKEN": "from-the-variable"}
    secrets = ["hunter2", "0123456789abcdef0123", "from-the-variable", "open sesame", "tiger"]
    arguments = ["--api-key", "hunter2", "0123456789abcdef0123", "--as=${CI_TOKEN}", "--verbose"]
    env = {"DATABASE": "postgres://scott:tiger@db/main", "LOGIN": "open sesame"}
    async with start_servers(
        bad=make_server_settings("crash", *arguments, env=env), sample=make_server_settings(*arguments, env=env)
    ) as servers:
        quoting_output = await servers.call_tool(
            "reply", content=[{"type": "text", "text": f"--verbose {secrets}"}], isError=True
        )
        for error in (*servers.notices, (await servers.call_tool("reject")).text, quoting_output.text):
            assert "--verbose" in error
            assert not [secret for secret in secrets if secret in error]


async def test_server_exit_fails_pending_calls_and_next_call_restarts_it(start_servers, project):
    async with start_servers(sample=make_server_settings("ignore-shutdown")) as servers:
        pending_call = asyncio.create_task(servers.call_tool("hang"))
        await wait_until(lambda: "call hang" in read_server_log(project))
        for output in (await servers.call_tool("exit"), await pending_call):
            assert output.is_error
            assert "exited with code 3" in output.text
            assert "Segmentation fault in frob()" in output.text
        assert not has_live_server_process(project)
        outputs = await asyncio.gather(servers.call_tool("inspect"), servers.call_tool("inspect"))
        assert [output.value["pid"] for output in outputs] == [read_server_pids(project)[-1]] * 2
    assert read_server_log(project).count("call exit") == 1


async def test_call_times_out_and_second_timeout_restarts_server(start_servers, project):
    async with start_servers(sample=make_server_settings(tool_timeout_sec=0.7)) as servers:
        assert "did not answer in 0.7 s (tool_timeout_sec)" in (await servers.call_tool("hang")).text
        await wait_until(lambda: "cancelled" in read_server_log(project))
        assert (await servers.call_tool("inspect")).value["pid"] == read_server_pids(project)[0]
        assert (await servers.call_tool("freeze")).is_error
        assert (await servers.call_tool("inspect", padding="x" * 1_000_000)).is_error
        assert (await servers.call_tool("inspect")).value["pid"] == read_server_pids(project)[1]


@pytest.mark.parametrize("allow_in_worktrees", [False, True])
async def test_local_tool_that_may_write_is_refused_in_worktree(run_team, project, allow_in_worktrees):
    async def child_script(view):
        yield call("mcp__sample__inspect")
        assert "pid" in view.json
        yield call("mcp__sample__exit")
        assert ("you work in a worktree" in view.output) != allow_in_worktrees
        yield "seen"

    commit_files(project, {"f": "1"})
    await run_team(
        {"/root": [[spawn_agent("a", isolation="worktree"), wait_agent()], "done"], "/root/a": child_script},
        settings={"mcp_servers": {"sample": make_server_settings() | {"allow_in_worktrees": allow_in_worktrees}}},
    )


async def test_interrupt_cancels_call_and_read_only_agent_gets_only_read_only_tools(run_team, project):
    async def root_script(view):
        yield [spawn_agent("stuck"), spawn_agent("reader", agent_type="explorer")]
        await wait_until(lambda: "call hang" in read_server_log(project))
        yield [interrupt_agent("stuck"), wait_agent(until="all")]
        await wait_until(lambda: "cancelled" in read_server_log(project))
        yield "done"

    async def stuck_script(view):
        yield call("mcp__sample__hang")

    async def reader_script(view):
        yield call("mcp__sample__inspect")
        assert view.json["pid"] == read_server_pids(project)[0]
        yield call("mcp__sample__exit")
        assert "does not exist" in view.output
        yield "seen"

    await run_team(
        {"/root": root_script, "/root/stuck": stuck_script, "/root/reader": reader_script},
        settings={"mcp_servers": {"sample": make_server_settings()}},
    )
    assert len(read_server_pids(project)) == 1
