"""Approval requests of `ramet mcp`, answered by the host's user."""

import pytest
from mcp import types

from tests.mcp_server.mcp_host import connect_host, get_payloads
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import exec_command

pytestmark = pytest.mark.usefixtures("require_sandbox")


@pytest.mark.parametrize("mode", ["legacy", "auto"])
async def test_only_an_explicit_decision_approves_a_request(harness, mode):
    log_path = harness.cli.root_directory / "log"
    responses = {
        "declined": types.ElicitResult(action="decline", content={"decision": "Allow once"}),
        "empty": types.ElicitResult(action="accept", content={}),
        "allowed": types.ElicitResult(action="accept", content={"decision": "Allow once"}),
    }
    messages = []

    async def answer_form(context, form):
        messages.append(form.message)
        return next(response for name, response in responses.items() if f"> echo {name} " in form.message)

    calls = [exec_command(f"echo {name} >> {log_path}", sandbox_permissions="require_escalated") for name in responses]
    harness.server.handler = ScriptHandler({"/root/a": [calls, "ok"]})
    harness.cli.write_config()
    async with connect_host(harness.cli, mode=mode, elicitation_callback=answer_form) as host:
        await host.spawn_agent("a")
        payloads = []
        while not payloads:
            payloads = get_payloads(await host.call_tool("wait_agent"))
    assert payloads == ["ok"]
    assert [message.partition(",")[0] for message in messages] == ["/root/a asks to leave the sandbox"] * 3
    assert log_path.read_text() == "allowed\n"
