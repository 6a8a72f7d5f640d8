"""A program's functions as hooks: every kind of call reaches them, and they cannot repeat a call or stall a team."""

import asyncio
import json
from contextlib import asynccontextmanager

import pytest

from ramet import Hook, Refused, SettingsError, Team, read_only, tool
from ramet.events.types import AgentCreated, ApprovalAnswered, Compacted, ToolFinished, ToolStarted
from ramet.team.turn.turn_hooks import MAX_CONSECUTIVE_STOP_BLOCKS, MAX_STOP_BLOCKS
from ramet.testing import ScriptedModel, call
from tests.hooks.hook_files import list_notices, write_hook_file
from tests.support.script_steps import apply_patch, exec_command, make_reply_script, spawn_agent, wait_agent
from tests.support.waiting import filter_events

ADD_FILE = apply_patch("*** Add File: new.txt\n+text")
UNCONFINED = {"sandbox_mode": "danger-full-access"}


@pytest.fixture
def open_hooked_team(project, environ):
    @asynccontextmanager
    async def open_team_with_hooks(scripts, *hooks, **options):
        async with (
            ScriptedModel(scripts) as model,
            Team(model, directory=project, environ=environ, hooks=hooks, **options) as team,
        ):
            yield team

    return open_team_with_hooks


@pytest.fixture
def run_hooked_team(open_hooked_team):
    async def run_team_with_hooks(scripts, *hooks, **options):
        async with open_hooked_team(scripts, *hooks, **options) as team:
            assert await team.run("Go.") == "done"
            return [event async for event in team.events()]

    return run_team_with_hooks


def get_answer() -> int:
    return 42


def block_action(hook_input):
    raise Refused("not today")


@pytest.mark.parametrize(
    ("tool_call", "expected_name"),
    [(ADD_FILE, "Write"), (call("list_agents"), "list_agents"), (call("get_answer"), "get_answer")],
)
async def test_hooks_surround_call_and_add_to_its_result(run_hooked_team, tool_call, expected_name):
    hooks = [
        Hook(event, lambda data: f"{data['hook_event_name']} {data['tool_name']}")
        for event in ("PostToolUse", "PreToolUse")
    ]

    events = await run_hooked_team({"/root": [tool_call, "done"]}, *hooks, tools=[get_answer])

    (finished,) = filter_events(events, ToolFinished)
    assert finished.item.text.endswith(f"From a hook: PreToolUse {expected_name}\nPostToolUse {expected_name}")


@pytest.mark.parametrize(
    ("tool_call", "matcher"),
    [
        (ADD_FILE, "Write"),
        (ADD_FILE, "write"),
        (ADD_FILE, "apply_patch"),
        (call("write_file", file_path="new.txt", content="text"), "Write"),
        (call("edit_file", file_path="new.txt", old_string="", new_string="text"), "Edit"),
        (exec_command(f"apply_patch <<'EOF'\n{json.loads(ADD_FILE.arguments)['input']}\nEOF"), "Write"),
        (spawn_agent("child"), "Task"),
        (call("write_stdin", session_id=1, chars="touch new.txt\n"), "Bash"),
        pytest.param(call("exec", code="await agent('work')"), "Agent", marks=pytest.mark.slow),
        pytest.param(
            call("exec", code="await tools.exec_command({cmd: 'touch new.txt'})"), "Bash", marks=pytest.mark.slow
        ),
    ],
)
async def test_blocked_call_has_no_effect(run_hooked_team, project, tool_call, matcher):
    hook = Hook("PreToolUse", block_action, matcher)

    events = await run_hooked_team({"/root": [tool_call, "done"]}, hook, settings=UNCONFINED)

    assert "A hook blocked this call: not today" in filter_events(events, ToolFinished)[0].item.text
    assert not (project / "new.txt").exists()
    assert len(filter_events(events, AgentCreated)) == 1


async def test_change_by_formatter_is_reported_to_agent_and_can_be_reverted(open_hooked_team, project):
    def format_file(data):
        (project / "new.txt").write_text("formatted\n")

    async def root_script(view):
        yield ADD_FILE
        assert "+formatted" in view.text
        yield "done"

    async with open_hooked_team({"/root": root_script}, Hook("PostToolUse", format_file, "Write")) as team:
        await team.run("Go.")
        await team.revert("/root", include_uncertain=True)

    assert not (project / "new.txt").exists()


async def test_guard_that_raises_blocks_call(run_hooked_team, project):
    events = await run_hooked_team({"/root": [ADD_FILE, "done"]}, Hook("PreToolUse", lambda data: data["missing"]))
    assert "raised KeyError" in list_notices(events)[0]
    assert not (project / "new.txt").exists()


async def test_rewritten_file_of_patch_is_returned_to_model(run_hooked_team, project):
    hook = Hook("PreToolUse", lambda data: {"hookSpecificOutput": {"updatedInput": {"content": "better"}}})
    events = await run_hooked_team({"/root": [ADD_FILE, "done"]}, hook)
    assert "better" in filter_events(events, ToolFinished)[0].item.text
    assert not (project / "new.txt").exists()


@pytest.mark.slow
async def test_check_command_is_a_bash_call(run_hooked_team):
    inputs = []
    scripts = {"/root": [spawn_agent("child", check="true"), wait_agent(), "done"], "/root/child": ["ok"]}
    await run_hooked_team(scripts, Hook("PostToolUse", inputs.append, "Bash"), settings=UNCONFINED)
    assert [(data["agent_path"], data["tool_input"]) for data in inputs] == [("/root/child", {"command": "true"})]


@pytest.mark.parametrize("is_approved", [True, False])
async def test_ask_decision_requests_approval(run_hooked_team, project, is_approved):
    output = {"hookSpecificOutput": {"permissionDecision": "ask", "permissionDecisionReason": "It is new."}}
    requests = []

    def approve(request):
        requests.append(request)
        return is_approved

    await run_hooked_team({"/root": [ADD_FILE, "done"]}, Hook("PreToolUse", lambda data: output), approve=approve)

    assert ["It is new." in request.justification for request in requests] == [True]
    assert (project / "new.txt").exists() == is_approved


@pytest.mark.slow
@pytest.mark.parametrize(
    ("behavior", "policy", "is_approved"),
    [("allow", "on-request", True), ("deny", "allow", False), ("allow", "never", False)],
)
async def test_permission_hook_answers_for_user(run_hooked_team, project, behavior, policy, is_approved):
    hook = Hook("PermissionRequest", lambda data: {"hookSpecificOutput": {"decision": {"behavior": behavior}}}, "Bash")
    command = exec_command("touch new.txt", sandbox_permissions="require_escalated")

    events = await run_hooked_team({"/root": [command, "done"]}, hook, settings={"approval_policy": policy})

    assert (project / "new.txt").exists() == is_approved
    assert [event.approved for event in filter_events(events, ApprovalAnswered)] == [is_approved]


@pytest.mark.parametrize("tool_call", [ADD_FILE, call("write_file", file_path="new.txt", content="text\n")])
async def test_permission_hook_receives_file_of_edit(run_hooked_team, project, tool_call):
    write_hook_file(project, {}, permissions={"ask": ["Edit"]})
    inputs = []
    await run_hooked_team({"/root": [tool_call, "done"]}, Hook("PermissionRequest", inputs.append, "Write"))
    assert [data["tool_input"] for data in inputs] == [{"file_path": str(project / "new.txt"), "content": "text\n"}]


async def test_subagent_hooks_give_context_and_continue_child(run_hooked_team):
    def require_tests(data):
        return None if data["stop_hook_active"] else {"decision": "block", "reason": "Run the tests."}

    async def child_script(view):
        assert "You are default." in view.text
        yield "first"
        assert "Run the tests." in view.text
        yield "second"

    async def root_script(view):
        yield [spawn_agent("child"), wait_agent()]
        assert view.answers == ["second"]
        yield "done"

    hooks = [Hook("SubagentStart", lambda data: f"You are {data['agent_type']}."), Hook("SubagentStop", require_tests)]
    await run_hooked_team({"/root": root_script, "/root/child": child_script}, *hooks)


@pytest.mark.parametrize(("makes_calls", "limit"), [(False, MAX_CONSECUTIVE_STOP_BLOCKS), (True, MAX_STOP_BLOCKS)])
async def test_stop_hook_cannot_continue_turn_forever(run_hooked_team, makes_calls, limit):
    async def root_script(view):
        for index in range(limit + 1):
            if makes_calls:
                yield call("list_agents", path_prefix=f"/root/a{index}")
            yield "done"

    events = await run_hooked_team({"/root": root_script}, Hook("Stop", block_action))

    assert list_notices(events) == [f"Hooks blocked the end of this turn {limit} times, so it ends regardless."]


@pytest.mark.slow
async def test_slow_hook_delays_only_its_own_agent(run_hooked_team):
    has_other_agent_run = asyncio.Event()

    async def wait_for_other_agent(data):
        await has_other_agent_run.wait()

    async def child_script(view):
        has_other_agent_run.set()
        yield "ok"

    scripts = {"/root": [[spawn_agent("child"), ADD_FILE, wait_agent()], "done"], "/root/child": child_script}
    hook = Hook("PreToolUse", wait_for_other_agent, "Write")
    await run_hooked_team(scripts, hook, settings={"agents.max_concurrent": 1})


async def test_compaction_runs_its_hooks_in_order(run_hooked_team):
    def read_document() -> str:
        return "word " * 1500

    async def root_script(view):
        while "From a hook: restored" not in view.text:
            yield "summary" if inputs[-1]["hook_event_name"] == "PreCompact" else call("read_document")
        yield "done"

    inputs = []
    hooks = [Hook(event, inputs.append) for event in ("PreCompact", "PostCompact", "SessionStart")]
    hooks.append(Hook("SessionStart", lambda data: "restored", "compact"))

    events = await run_hooked_team(
        {"/root": root_script}, *hooks, tools=[read_document], settings={"context_window": 6000}
    )

    assert len(filter_events(events, Compacted)) == 1
    assert [data["hook_event_name"] for data in inputs] == ["SessionStart", "PreCompact", "PostCompact", "SessionStart"]


async def test_interrupt_cancels_running_hook_and_runs_its_own(open_hooked_team):
    is_hook_running = asyncio.Event()
    inputs = asyncio.Queue()

    async def wait_forever(data):
        is_hook_running.set()
        await asyncio.Event().wait()

    async with open_hooked_team({"/root": ["done"]}, Hook("Stop", wait_forever), Hook("Interrupt", inputs.put)) as team:
        await team.start("Go.")
        await is_hook_running.wait()
        await team.interrupt("/root")
        assert (await inputs.get())["agent_path"] == "/root"


async def test_atomic_call_is_not_repeated_when_team_stops_during_post_hook(open_hooked_team):
    is_hook_running = asyncio.Event()

    async def wait_forever(data):
        is_hook_running.set()
        await asyncio.Event().wait()

    send_to_self = call("send_message", target="/root", message="only once")
    async with open_hooked_team({"/root": [send_to_self]}, Hook("PostToolUse", wait_forever)) as team:
        await team.start("Go.")
        await is_hook_running.wait()

    async with open_hooked_team({"/root": make_reply_script("done")}, resume="last") as team:
        assert await team.run() == "done"
        events = [event async for event in team.events()]

    assert len(filter_events(events, ToolStarted)) == 1
    (finished,) = filter_events(events, ToolFinished)
    assert "outcome unknown" in finished.item.text


@pytest.mark.parametrize("arguments", [("BeforeTool", print), ("Stop", "print"), ("PreToolUse", print, "(")])
def test_invalid_hook_is_rejected(arguments):
    with pytest.raises(SettingsError):
        Hook(*arguments)


async def test_hook_can_rewrite_a_read_only_call(run_hooked_team):
    @read_only
    def search(query: str) -> str:
        return query

    async def root_script(view):
        yield call("search", query="old")
        assert view.output.startswith("new\n")
        yield "done"

    hook = Hook("PreToolUse", lambda hook_input: {"hookSpecificOutput": {"updatedInput": {"query": "new"}}})
    await run_hooked_team({"/root": root_script}, hook, tools=[search])


async def test_hook_cannot_approve_a_tool_that_requires_approval(run_hooked_team):
    @tool(requires_approval=True)
    def issue_refund() -> str:
        return "refunded"

    hook = Hook("PermissionRequest", lambda hook_input: {"hookSpecificOutput": {"decision": {"behavior": "allow"}}})
    scripts = {"/root": [call("issue_refund"), "done"]}
    events = await run_hooked_team(scripts, hook, tools=[issue_refund], approve=lambda request: False)
    assert [event.item.is_error for event in filter_events(events, ToolFinished)] == [True]
