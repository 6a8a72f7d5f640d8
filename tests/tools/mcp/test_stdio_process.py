"""The server processes that `ramet exec` starts, and their termination."""

import json
import os
import signal
import sys

import pytest

from ramet.settings.trust import trust_project
from ramet.testing import call
from tests.support.waiting import wait_until
from tests.tools.mcp.server_config import (
    SCRIPTS_DIRECTORY,
    find_manual_example,
    format_server_table,
    has_live_server_process,
    make_server_settings,
    read_server_log,
    read_server_pids,
)


async def no_mcp_tools_script(view):
    assert not [name for name in view.request.tools if name.startswith("mcp__")]
    yield "done"


@pytest.mark.parametrize(
    ("behaviour", "signal_number"),
    [("ignore-shutdown", signal.SIGINT), ("mute", signal.SIGINT), ("ignore-shutdown", signal.SIGKILL)],
)
async def test_no_server_process_outlives_ramet(harness, behaviour, signal_number):
    async def root_script(view):
        yield call("mcp__sample__freeze")

    harness.cli.settings = format_server_table(
        "sample", make_server_settings("ignore-shutdown", behaviour, startup_timeout_sec=600)
    )
    process = await harness.start_exec({"/root": root_script})
    await wait_until(
        lambda: (
            len(read_server_pids(harness.workspace)) == 2
            and (behaviour == "mute" or "call freeze" in read_server_log(harness.workspace))
        )
    )
    os.killpg(process.pid, signal_number)
    result = await harness.wait_for_exit()
    assert "Log line" not in result.stderr
    assert "Traceback" not in result.stderr
    if signal_number == signal.SIGINT:
        assert result.exit_code == 130
        assert not has_live_server_process(harness.workspace)
    await wait_until(lambda: not has_live_server_process(harness.workspace))


async def test_project_servers_start_only_when_trusted(harness):
    async def root_script(view):
        yield call("mcp__sample__inspect")
        assert view.json["pid"] == read_server_pids(harness.workspace)[0]
        yield "done"

    servers = json.loads(find_manual_example("json", "mcpServers"))
    servers["mcpServers"]["sample"] = make_server_settings()
    (harness.workspace / ".mcp.json").write_text(json.dumps(servers))
    await harness.run_and_assert_done({"/root": no_mcp_tools_script})
    assert read_server_pids(harness.workspace) == []
    trust_project(harness.cli.home, harness.workspace)
    assert "MCP server" not in (await harness.run_and_assert_done({"/root": root_script})).stderr
    assert not has_live_server_process(harness.workspace)


async def test_nested_ramet_server_offers_no_tools(harness):
    wrapper_settings = {"command": "sh", "args": ["-c", f"exec {SCRIPTS_DIRECTORY}/ramet mcp"], "required": True}
    harness.cli.settings = format_server_table("again", wrapper_settings)
    await harness.run_and_assert_done({"/root": no_mcp_tools_script})


async def test_missing_sdk_is_reported_in_one_line(harness):
    command_without_sdk = (
        sys.executable,
        "-c",
        "import sys; sys.modules['mcp'] = None; from ramet.cli import main; main()",
    )
    result = await (await harness.cli.start("mcp", command=command_without_sdk)).wait_for_exit()
    install_hint = 'MCP needs an extra. In ramet\'s checkout, run: pip install ".[mcp]"\n'
    assert result.exit_code == 2
    assert result.stderr == f"ramet: {install_hint}"
    harness.cli.settings = format_server_table("sample", make_server_settings(required=True))
    result = await (await harness.cli.start("exec", "Go.", command=command_without_sdk)).wait_for_exit()
    assert result.exit_code == 2
    assert result.stderr.endswith(f"(sample) cannot be used. {install_hint}")
