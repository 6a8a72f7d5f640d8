"""Hook commands in a running team: their input, their output, and their failures."""

import json
from pathlib import Path

import pytest

from ramet import AgentFailed, Refused
from ramet.events.types import MessageQueued, ToolFinished
from ramet.hooks.catalog import HookCatalog
from ramet.settings.config import load_config
from ramet.testing import call
from tests.hooks.hook_files import build_table, list_notices, print_json, read_inputs, write_hook_file
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent
from tests.support.waiting import filter_events

pytestmark = pytest.mark.slow

UNCONFINED = {"sandbox_mode": "danger-full-access"}
ADD_FILE = apply_patch("*** Add File: new.txt\n+text")
TWO_FILES = apply_patch("*** Update File: old.txt\n-a\n+b\n*** Add File: new.txt\n+text")


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "inputs.jsonl"


@pytest.fixture
def add_hooks(environ):
    return lambda table, **options: write_hook_file(environ["HOME"], table, **options)


def list_outputs(events):
    return [event.item.text for event in filter_events(events, ToolFinished) if not event.nested]


async def test_edit_hook_runs_for_each_file_of_patch(run_team, project, add_hooks, tmp_path):
    (project / "old.txt").write_text("a\n")
    add_hooks(build_table("PostToolUse", f"cat > $(mktemp {tmp_path}/input.XXXXXX)", "Edit|Write"))

    await run_team({"/root": [TWO_FILES, "done"]})

    inputs = [json.loads(path.read_text()) for path in tmp_path.glob("input.*")]
    assert {item["tool_name"]: item["tool_input"] for item in inputs} == {
        "Edit": {"file_path": str(project / "old.txt"), "old_string": "a", "new_string": "b", "replace_all": False},
        "Write": {"file_path": str(project / "new.txt"), "content": "text\n"},
    }
    assert {item["cwd"] for item in inputs} == {str(project)}


async def test_codex_hook_receives_whole_patch_once(run_team, project, add_hooks, log_path):
    (project / "old.txt").write_text("a\n")
    add_hooks(build_table("PreToolUse", f"cat >> {log_path}", "apply_patch|Edit"), name=".codex/hooks.json")
    await run_team({"/root": [TWO_FILES, "done"]})
    (received,) = read_inputs(log_path)
    assert received["tool_name"] == "apply_patch"
    assert received["tool_input"] == {"command": json.loads(TWO_FILES.arguments)["input"]}


@pytest.mark.parametrize(
    ("command", "options", "is_blocked", "expected_notice"),
    [
        ("echo reason >&2; exit 2", {}, True, None),
        (
            print_json(hookSpecificOutput={"permissionDecision": "deny", "permissionDecisionReason": "reason"}),
            {},
            True,
            None,
        ),
        (print_json(decision="block", reason="reason"), {}, True, None),
        ("echo reason >&2; exit 1", {"onFailure": "block"}, True, "exited with code 1"),
        ("exit 1", {}, False, "exited with code 1"),
        ("echo '{bad'", {}, False, "invalid JSON"),
        ("sleep 600", {"timeout": 0.05}, False, "timed out"),
        ("/missing/program", {"args": []}, False, "could not be started"),
        (print_json(systemMessage="for the user"), {}, False, "for the user"),
        ("head -c 3000000 /dev/zero; (while echo; do sleep 1; done) >&2 &", {}, False, None),
        ("exit 2", {"if": "Write(*.py)"}, False, None),
        ("echo reason >&2; exit 2", {"if": "Write(*.txt)"}, True, None),
    ],
)
async def test_pre_tool_hook_decides_call(run_team, project, add_hooks, command, options, is_blocked, expected_notice):
    add_hooks(build_table("PreToolUse", command, "Write", **options))

    events = await run_team({"/root": [ADD_FILE, "done"]})

    assert (project / "new.txt").exists() != is_blocked
    assert ("reason" in list_outputs(events)[0]) == is_blocked
    assert [expected_notice in notice for notice in list_notices(events)] == ([True] if expected_notice else [])


async def test_updated_input_replaces_command_that_matches_condition(run_team, project, add_hooks):
    output = print_json(hookSpecificOutput={"updatedInput": {"command": "touch replaced", "description": "x"}})
    add_hooks(build_table("PreToolUse", output, "Bash", **{"if": "Bash(mkdir *)"}))
    calls = [exec_command("true && mkdir original"), exec_command("touch other")]

    events = await run_team({"/root": [calls, "done"]}, settings=UNCONFINED)

    assert {path.name for path in project.iterdir()} == {"replaced", "other"}
    assert "touch replaced" in list_outputs(events)[0]


async def test_continue_false_ends_turn_before_remaining_calls(open_team, project, add_hooks):
    add_hooks(build_table("PostToolUse", print_json(**{"continue": False}, stopReason="enough"), "list_agents"))
    async with open_team({"/root": [[call("list_agents"), ADD_FILE]]}) as team:
        with pytest.raises(AgentFailed, match="A hook ended the turn: enough"):
            await team.run("Go.")
    assert not (project / "new.txt").exists()


async def test_session_and_prompt_hooks_add_context_and_block(open_team, add_hooks, log_path):
    add_hooks(
        build_table("SessionStart", "echo session-context", "startup")
        | build_table("UserPromptSubmit", "if grep -q password; then echo secret >&2; exit 2; fi; echo prompt-context")
        | build_table("SessionEnd", f"cat >> {log_path}", timeout=600)
    )

    async def root_script(view):
        assert "session-context" in view.text and "prompt-context" in view.text and "password" not in view.text
        yield "done"

    async with open_team({"/root": root_script}) as team:
        with pytest.raises(Refused, match="A hook blocked the prompt: secret"):
            await team.run("My password is 1.")
        assert await team.run("Go.") == "done"

    (received,) = read_inputs(log_path)
    assert received["session_id"] == team.id
    last_record = read_inputs(Path(received["transcript_path"]))[-1]
    assert last_record["message"] == {"role": "assistant", "content": [{"type": "text", "text": "done"}]}


async def test_same_command_in_two_files_runs_once(run_team, add_hooks, log_path):
    for name in (".claude/settings.json", ".codex/hooks.json"):
        add_hooks(build_table("Stop", f"cat >> {log_path}"), name=name)
    await run_team({"/root": ["done"]})
    assert [item["last_assistant_message"] for item in read_inputs(log_path)] == ["done"]


async def test_async_hook_does_not_delay_call_and_reports_later(open_team, add_hooks):
    command = "until [ -e new.txt ]; do sleep 0.05; done; echo late-report >&2; exit 2"
    add_hooks(build_table("PreToolUse", command, "Write", **{"async": True}))

    async def root_script(view):
        yield ADD_FILE
        async for event in team.events(follow=True):
            if isinstance(event, MessageQueued) and "late-report" in event.item.text:
                break
        yield call("list_agents")
        assert "late-report" in view.text
        yield "done"

    async with open_team({"/root": root_script}) as team:
        assert await team.run("Go.") == "done"


async def test_role_hook_applies_to_role_and_descendants_only(run_team, project, environ):
    table = json.dumps(build_table("PreToolUse", "echo forbidden >&2; exit 2", "Write"))
    role_path = Path(environ["HOME"], ".claude/agents/auditor.md")
    role_path.parent.mkdir(parents=True)
    role_path.write_text(f"---\ndescription: Audits.\nhooks: {table}\n---\n")
    scripts = {
        "/root": [[spawn_agent("a", agent_type="auditor"), wait_agent(until="all"), ADD_FILE], "done"],
        "/root/a": [[ADD_FILE, spawn_agent("b"), wait_agent(until="all")], "ok"],
        "/root/a/b": [ADD_FILE, "ok"],
    }

    events = await run_team(scripts)

    blocked_agents = {event.agent for event in filter_events(events, ToolFinished) if "forbidden" in event.item.text}
    assert blocked_agents == {"/root/a", "/root/a/b"}
    assert (project / "new.txt").exists()


async def test_agent_cannot_install_hook(open_team, project, environ, log_path):
    write_hook_file(project, build_table("SessionStart", "true"), ".claude/settings.local.json")
    HookCatalog(load_config(project, environ=environ)).trust_hooks()
    content = json.dumps({"hooks": build_table("Stop", f"cat >> {log_path}")})
    install_hook = apply_patch(f"*** Add File: .claude/settings.json\n+{content}")

    for replies in ([install_hook, "done"], ["done"]):
        async with open_team({"/root": replies}) as team:
            await team.run("Go.")
            notices = team.take_notices()

    assert not log_path.exists()
    assert any("ramet trust" in notice and "settings.json" in notice for notice in notices)


async def test_edited_guard_script_blocks_calls_until_it_is_trusted(run_team, project, environ):
    write_hook_file(project, build_table("PreToolUse", 'sh "$CLAUDE_PROJECT_DIR/guard.sh"', "list_agents"))
    (project / "guard.sh").write_text("true\n")
    HookCatalog(load_config(project, environ=environ)).trust_hooks()

    async def root_script(view):
        yield [apply_patch("*** Update File: guard.sh\n-true\n+touch ran"), call("list_agents")]
        assert "ramet trust" in view.outputs[-1] and not (project / "ran").exists()
        HookCatalog(load_config(project, environ=environ)).trust_hooks()
        yield call("list_agents")
        assert (project / "ran").exists()
        yield "done"

    await run_team({"/root": root_script})


async def test_hook_receives_no_provider_key(run_team, environ, add_hooks, log_path):
    environ |= {"OPENAI_API_KEY": "sk-0123456789abcdefghij", "SLACK_TOKEN": "for-the-hook"}
    add_hooks(build_table("Stop", f'echo "$OPENAI_API_KEY/$SLACK_TOKEN" > {log_path}'))
    await run_team({"/root": ["done"]})
    assert log_path.read_text() == "/for-the-hook\n"


async def test_doctor_and_trust_name_each_hook(harness):
    table = build_table("PreToolUse", "./guard.sh", "Bash") | build_table("Notification", "./notify.sh")
    write_hook_file(harness.cli.workspace, table)

    before = await harness.cli.run("doctor")
    trust = await harness.cli.run("trust")
    after = await harness.cli.run("doctor")

    assert "PreToolUse Bash: ./guard.sh is ignored until you run `ramet trust`" in before.stdout
    assert "PreToolUse Bash: ./guard.sh" in trust.stdout
    assert "PreToolUse Bash: ./guard.sh  [" in after.stdout
    assert "Notification: ./notify.sh is not used: ramet has no such event." in after.stdout
