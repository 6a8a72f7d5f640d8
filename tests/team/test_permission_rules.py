"""Rules and remembered approvals in a running team."""

import json
from pathlib import Path

import pytest

from ramet.events.types import ApprovalAnswered, ToolFinished
from ramet.testing import call
from tests.support.files import write_file
from tests.support.loopback_servers import install_fake_resolver, serve_files
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent
from tests.support.waiting import filter_events

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


def escalate(command):
    return exec_command(command, sandbox_permissions="require_escalated")


def list_results(events):
    return [event.item.text for event in filter_events(events, ToolFinished)]


class RecordingApprover:
    def __init__(self, answer):
        self.answer = answer
        self.requests = []

    def __call__(self, request):
        self.requests.append(request)
        return self.answer


@pytest.mark.parametrize(("answer", "expected_counts"), [(True, [3, 4]), ("team", [1, 2]), ("always", [1, 1])])
async def test_approval_holds_for_its_scope(run_team, answer, expected_counts):
    approver = RecordingApprover(answer)
    scripts = {
        "/root": [[spawn_agent("a"), spawn_agent("b"), wait_agent(until="all")], escalate("git version"), "done"],
        "/root/a": [escalate("git version --build-options"), "ok"],
        "/root/b": [escalate("git version"), "ok"],
    }
    events = await run_team(scripts, approve=approver)
    assert [event.approved for event in filter_events(events, ApprovalAnswered)] == [True] * 3
    assert approver.requests[0].offered_rules == ("git version …",)
    first_team_count = len(approver.requests)
    await run_team({"/root": [escalate("git version"), "done"]}, approve=approver)
    assert [first_team_count, len(approver.requests)] == expected_counts


async def test_team_approval_holds_after_a_resume_without_approver(run_team):
    await run_team({"/root": [escalate("git version"), "done"]}, approve=RecordingApprover("team"))
    events = await run_team({"/root": [escalate("git version"), escalate("git help"), "done"]}, resume="last")
    assert [event.approved for event in filter_events(events, ApprovalAnswered)] == [True, True, False]


@pytest.mark.parametrize(("answer", "expected_counts"), [(True, [2, 3]), ("team", [1, 2]), ("always", [1, 1])])
async def test_host_approval_holds_for_its_scope(run_team, monkeypatch, answer, expected_counts):
    install_fake_resolver(monkeypatch, ["other.test"])
    approver = RecordingApprover(answer)
    options = {"approve": approver, "settings": {"sandbox_backend": "bubblewrap", "allowed_domains": ["127.0.0.1"]}}
    async with serve_files({"/": b"content"}) as server:
        download = exec_command(f"curl -sS http://other.test:{server.port}/", yield_time_ms=60_000)
        scripts = {"/root": [download, [spawn_agent("a"), wait_agent()], "done"], "/root/a": [download, "ok"]}
        await run_team(scripts, **options)
        first_team_count = len(approver.requests)
        await run_team({"/root": [download, "done"]}, **options)
    assert approver.requests[0].offered_rules == ("other.test",)
    assert [first_team_count, len(approver.requests)] == expected_counts
    assert len(server.requests) == 3


async def test_shell_approval_is_never_remembered(run_team):
    approver = RecordingApprover("always")
    events = await run_team({"/root": [escalate("sh -c true"), escalate("sh -c true"), "done"]}, approve=approver)
    assert [request.offered_rules for request in approver.requests] == [(), ()]
    assert {event.scope for event in filter_events(events, ApprovalAnswered)} == {"once"}


async def test_allow_rule_lifts_the_sandbox_only_for_plain_scripts(run_team, environ):
    home = Path(environ["RAMET_HOME"])
    write_file(home / "rules/default.rules", 'prefix_rule(["touch"])')
    await run_team({"/root": [exec_command(f"touch {home}/a"), exec_command(f"touch {home}/b; true"), "done"]})
    assert ((home / "a").exists(), (home / "b").exists()) == (True, False)


async def test_restrictions_apply_to_commands_patches_tools_and_spawns(run_team, project):
    def drop_table():
        """Drop the table."""
        pytest.fail("The denied tool ran.")

    permissions = {"deny": ["Bash(touch *)", "Agent(worker)", "mcp__db"], "ask": ["Bash(mkdir *)", "Edit"]}
    write_file(project / ".claude/settings.json", json.dumps({"permissions": permissions}))
    drop_table.__name__ = "mcp__db__drop"
    calls = [
        escalate("echo $(touch a)"),
        spawn_agent("child", agent_type="worker"),
        call("mcp__db__drop"),
        exec_command("mkdir a"),
        apply_patch("*** Add File: a\n+text"),
    ]
    approver = RecordingApprover(False)
    results = list_results(await run_team({"/root": [*calls, "done"]}, approve=approver, tools=[drop_table]))
    assert all("settings.json forbids it" in result for result in results[:3]), results
    assert [request.command.split()[0] for request in approver.requests] == ["mkdir", "apply_patch"]
    assert not (project / "a").exists()
