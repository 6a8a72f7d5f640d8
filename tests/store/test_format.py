"""Teams that were stored in any released format version can be read, resumed, diffed and reverted."""

import re
from pathlib import Path

import pytest

from ramet import StoredTeam
from ramet.api.stored_team import RevertOptions, load_team_summary, revert_team
from ramet.events.types import ApprovalAnswered
from ramet.store.migrations import FORMAT_VERSION
from ramet.testing import call
from tests.store import sample_teams
from tests.support.files import run_git
from tests.support.script_steps import exec_command, followup_task, wait_agent
from tests.support.waiting import filter_events

pytestmark = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


def assert_histories_preserved(team, name, version, project):
    """Assert that each agent's first request after the resume starts with its last request in the sample."""
    recorded_requests = sample_teams.load_last_requests(name, version, project, team.team_directory)
    first_requests = {request.agent: sample_teams.format_request(request) for request in reversed(team.model.requests)}
    for agent, lines in first_requests.items():
        assert lines[: len(recorded_requests[agent])] == recorded_requests[agent]


def test_stored_team_reads_every_event_and_record(install_sample, version, environ):
    team_directory = install_sample("delegation", version)
    with StoredTeam(team_directory, environ) as stored_team:
        assert [event.seq for event in stored_team.events()] == list(range(1, stored_team.last_seq + 1))
        view = stored_team.view()
        usage = stored_team.store.load_team_state().usage
        paths = stored_team.load_agent_paths()
    assert {path: agent.status for path, agent in view.agents.items()} == {
        "/root": "running",
        "/root/before": "completed",
        "/root/editor": "completed",
        "/root/reader": "completed",
        "/root/busy": "running",
    }
    assert usage.total_tokens
    assert view.totals.usage == usage
    edges = sample_teams.query_database(team_directory.database_path, "SELECT * FROM thread_spawn_edges")
    assert sorted((paths[parent], paths[child], status) for parent, child, status in edges) == [
        ("/root", f"/root/{name}", "open") for name in ("before", "busy", "editor", "reader")
    ]
    summary = load_team_summary(team_directory)
    assert (summary.title, summary.status, summary.agents) == ("First question.", "suspended", 5)


def test_optional_state_fields_are_loaded(install_sample, version, environ):
    with StoredTeam(install_sample("crash", version), environ) as stored_team:
        team_state = stored_team.store.load_team_state()
        states = {spec.path.removeprefix("/root/"): state for _, spec, state in stored_team.store.load_agents()}
    assert (team_state.proactive, team_state.spawn_count, team_state.limits) == (True, 7, {"max_requests": 500})
    root_state = states["/root"]
    assert (root_state.requesters, root_state.running_commands) == (["user"], ["sleep 600"])
    assert root_state.has_identity_note
    assert root_state.notified_proactive_mode
    assert root_state.instructions_seq == team_state.instructions_seq > 0
    assert (root_state.turn.has_started, root_state.turn.has_read_mail) == (True, True)
    assert (root_state.turn.call_count, root_state.turn.failed_call_count) == (19, 1)
    assert (states["agent_1"].answer, states["agent_1"].output_schema) == ("42", {"type": "integer"})
    assert states["agent_1"].collected_task_seq
    assert states["interrupted"].wake_after_seq
    assert states["deadlocked"].turn.deadlocked_wait_count == 1
    assert states["conflicted"].turn.had_conflict
    assert states["rejected"].turn.fix_attempt_count == 1
    assert states["running"].turn.running_call_id
    assert len(states["thinking"].turn.unacknowledged_message_seqs) == 1


async def test_stopped_team_resumes_with_its_histories_and_unread_mail(install_sample, version, project, open_team):
    team_directory = install_sample("delegation", version)

    async def root_script(view):
        assert sorted(view.answers) == ["Edited.", "Looked.", "Read it.", "unread 1, unread 2"]
        yield [*(followup_task(name, "Again.") for name in ("before", "editor", "reader")), wait_agent(until="all")]
        assert "unread 3" in view.answers
        yield "done"

    async def child_script(view):
        yield ", ".join(mail.text for mail in view.get_mail("MESSAGE")) or "No mail."

    async with open_team({"/root": root_script, "/root/*": child_script}, resume="last") as team:
        assert await team.run() == "done"
        assert_histories_preserved(team, "delegation", version, project)
    recorded_requests = sample_teams.load_last_requests("delegation", version, project, team_directory)
    assert {request.agent for request in team.model.requests} == set(recorded_requests)
    assert "Summary 4410." in "".join(recorded_requests["/root/editor"])
    assert "First answer." in recorded_requests["/root/before"]


@pytest.mark.slow
async def test_crashed_team_resumes_every_turn(install_sample, version, project, open_team, require_sandbox):
    install_sample("crash", version)
    approved_commands = []

    def approve(request):
        approved_commands.append(request.command)
        return True

    async def root_script(view):
        assert "outcome unknown: `sleep 600`" in view.text
        while "Resolved." not in view.answers or len(view.answers) < 7:
            yield wait_agent(until="all")
        yield [followup_task("merged", "Again."), wait_agent(until="all")]
        assert {"7", "unread message", "unread task", "Unknown.", "Escalated.", "3000"} <= set(view.answers)
        yield "done"

    async def deadlocked_script(view):
        yield view.get_mail("MESSAGE")[0].text

    async def thinking_script(view):
        yield view.task

    async def running_script(view):
        assert "outcome unknown" in view.output
        yield "Unknown."

    async def escalating_script(view):
        assert view.output.endswith("escalated\n")
        yield "Escalated."

    async def conflicted_script(view):
        yield exec_command("grep -c ramet-child app.py && echo 'value = 5' > app.py")
        assert view.output.endswith("1\n")
        yield "Resolved."

    async def merged_script(view):
        (overflow_file,) = (path for item in view.request.items for path in getattr(item, "overflow_files", ()))
        yield Path(overflow_file).read_text().split()[-1]

    scripts = {
        "/root": root_script,
        "/root/deadlocked": deadlocked_script,
        "/root/thinking": thinking_script,
        "/root/running": running_script,
        "/root/escalating": escalating_script,
        "/root/conflicted": conflicted_script,
        "/root/merged": merged_script,
        "/root/rejected": ["7"],
    }
    async with open_team(scripts, resume="last", approve=approve) as team:
        assert await team.run() == "done"
        assert_histories_preserved(team, "crash", version, project)
        assert team.view.agents["/root/interrupted"].status == "interrupted"
        assert len(filter_events([event async for event in team.events()], ApprovalAnswered)) == 2
    assert approved_commands == ["echo escalated"]
    assert (project / "app.py").read_text() == "value = 5\n"


@pytest.mark.slow
async def test_crashed_team_can_be_diffed_and_reverted(install_sample, version, project, environ):
    team_directory = install_sample("crash", version)
    with StoredTeam(team_directory, environ) as stored_team:
        changed_files = (await stored_team.list_changed_files()).files
    diffs = {changed_file.name: changed_file.diff for changed_file in changed_files}
    assert "+merged" in diffs["merged.txt"]
    assert re.search(r"-value = 1\n\+value = 2", diffs["app.py"])
    await revert_team(team_directory, RevertOptions())
    assert run_git(project, "status", "--porcelain") == ""


async def test_closed_v1_agent_is_resumed_with_its_previous_status(install_sample, version, project, open_team):
    install_sample("v1_tools", version)

    async def root_script(view):
        thread_id = team.view.agents["/root/agent_1"].spec.thread_id
        yield call("resume_agent", id=thread_id)
        assert view.json == {"status": {"completed": "Worked."}}
        yield "done"

    async with open_team({"/root": root_script}, resume="last") as team:
        assert team.view.agents["/root/agent_1"].status == "shutdown"
        assert await team.run("Resume it.") == "done"
        assert_histories_preserved(team, "v1_tools", version, project)


@pytest.mark.slow
async def test_script_values_are_loaded(install_sample, version, open_team, require_sandbox):
    install_sample("delegation", version)

    async def root_script(view):
        yield call("exec", code='text(load("plan").steps.join("+"))')
        assert "1+2" in view.output
        yield "done"

    async with open_team({"/root": root_script, "/root/busy": ["ok"]}, resume="last") as team:
        assert await team.run() == "done"


async def test_one_agents_patch_can_be_reverted(install_sample, version, project):
    await revert_team(install_sample("delegation", version), RevertOptions(agent="/root/editor"))
    contents = {path.name: path.read_text() for path in project.iterdir()}
    assert contents == {"AGENTS.md": "House rule 7731.", "app.py": "a = 1\nb = 2\n"}
