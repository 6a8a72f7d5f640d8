"""Spawning and forks, as a model receives them."""

from ramet import Mail
from ramet.events.types import ActivityChanged, AgentCreated
from ramet.testing import call
from tests.support.cli_runner import PROVIDERS
from tests.support.harness import parametrize_wire_formats
from tests.support.script_steps import (
    exec_command,
    followup_task,
    get_agent_statuses,
    interrupt_agent,
    make_delegating_script,
    make_raw_call,
    send_message,
    spawn_agent,
    wait_agent,
)

pytestmark = parametrize_wire_formats

COLLABORATION_TOOLS = {"spawn_agent", "send_message", "followup_task", "wait_agent", "interrupt_agent", "list_agents"}


async def test_default_first_request_is_under_2500_tokens(harness):
    async def root_script(view):
        assert {*COLLABORATION_TOOLS, "exec_command", "write_stdin", "apply_patch", "exec"} <= set(view.request.tools)
        assert view.request.tokens < 2500
        yield "done"

    await harness.run_and_assert_done({"/root": root_script}, "Hi.")


async def test_parent_receives_only_final_answer(harness, require_sandbox):
    async def root_script(view):
        yield spawn_agent("check_tests", "检查登录模块")
        assert view.json["task_name"] == "/root/check_tests"
        while not view.answers:
            yield wait_agent()
        assert view.get_mail("FINAL_ANSWER") == [Mail("FINAL_ANSWER", "/root/check_tests", "/root", "发现两项")]
        assert "scratch-42" not in view.text
        yield "done"

    async def child_script(view):
        assert set(view.request.tools) >= COLLABORATION_TOOLS
        assert view.get_mail("NEW_TASK") == [Mail("NEW_TASK", "/root", "/root/check_tests", "检查登录模块")]
        yield exec_command("echo scratch-$((40+2))")
        assert "scratch-42" in view.output
        yield "发现两项"

    await harness.run_and_assert_done({"/root": root_script, "/root/check_tests": child_script})


async def test_grandchild_answers_its_parent_and_prefix_matches_path_segments(harness):
    async def root_script(view):
        yield [spawn_agent("a"), spawn_agent("ab")]
        while len(view.answers) < 2:
            yield wait_agent()
        assert sorted(view.answers) == ["from a", "from ab"]
        yield call("list_agents", path_prefix="/root/a")
        assert get_agent_statuses(view) == {"/root/a": {"completed": "from a"}, "/root/a/b": {"completed": "from b"}}
        yield "done"

    async def child_a_script(view):
        yield spawn_agent("b")
        assert view.json["task_name"] == "/root/a/b"
        while not view.answers:
            yield wait_agent()
        assert view.answers == ["from b"]
        yield "from a"

    await harness.run_and_assert_done(
        {
            "/root": root_script,
            "/root/a": child_a_script,
            "/root/ab": ["from ab"],
            "/root/a/b": ["from b"],
        }
    )


async def test_forks_inherit_instructions_and_selected_turns_without_tool_calls(harness, require_sandbox):
    (harness.workspace / "AGENTS.md").write_text("House rule 7731.")
    await harness.run_and_assert_done({"/root": ["done"]}, "question-0")
    await harness.run_and_assert_done(
        {"/root": [exec_command("echo noise-$((3+4))"), "done"]}, "question-1", resume=True
    )

    def make_fork_script(*turns):
        async def run_script(view):
            text = view.text
            assert tuple(turn for turn in range(3) if f"question-{turn}" in text) == turns
            assert "House rule 7731." in text and str(harness.workspace) in text and "noise-" not in text
            yield "ok"

        return run_script

    root = make_delegating_script(
        spawn_agent("default"), *(spawn_agent(turns, fork_turns=turns) for turns in ("all", "2", "none"))
    )
    children = {
        "default": make_fork_script(0, 1, 2),
        "all": make_fork_script(0, 1, 2),
        "2": make_fork_script(1, 2),
        "none": make_fork_script(),
    }
    scripts = {"/root": root} | {f"/root/{name}": run_script for name, run_script in children.items()}
    await harness.run_and_assert_done(scripts, "question-2", resume=True)


async def test_full_fork_reuses_cached_prompt_of_parent(harness, require_sandbox):
    (harness.workspace / "big.txt").write_text("".join(f"line {index} of the design\n" for index in range(1200)))
    parent_tokens = []

    async def root_script(view):
        yield exec_command("cat big.txt")
        parent_tokens.append(view.request.tokens)
        yield spawn_agent("a", fork_turns="full")
        while not view.answers:
            yield wait_agent()
        yield "done"

    async def child_a_script(view):
        assert view.request.cached_tokens >= parent_tokens[0] > 7000
        yield "ok"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script})


async def test_siblings_share_cache_for_inherited_history(harness):
    names = ["a", "b", "c", "d"]
    uncached = []

    async def child_script(view):
        assert "Requirement 9999" in view.text
        uncached.append(view.request.tokens - view.request.cached_tokens)
        await harness.wait_for_event(ActivityChanged, "/root", activity="waiting")
        yield "ok"

    await harness.run_and_assert_done({"/root": ["done"]}, "An earlier question.")
    brief = "".join(f"Requirement {index}.\n" for index in range(10_000))
    root = make_delegating_script(*(spawn_agent(name, fork_turns="1") for name in names))
    await harness.run_and_assert_done(
        {"/root": root} | {f"/root/{name}": child_script for name in names}, brief, resume=True
    )
    assert sorted(uncached)[-2] < 2000 < max(uncached), uncached


async def test_child_can_use_another_model_or_provider(harness, wire):
    other_wires = [other for other in PROVIDERS if other != wire]
    harness.cli.settings = "".join(f"[providers.{PROVIDERS[other]}]\n" for other in other_wires)

    def make_model_check_script(expected_wire, model):
        async def run_script(view):
            assert (view.request.wire, view.request.body["model"]) == (expected_wire, model)
            assert "user-words" in view.text
            yield send_message("/root", f"from {model}")
            yield "ok"

        return run_script

    async def root_script(view):
        yield [
            spawn_agent("small", model="small"),
            *(spawn_agent(other_wire, model=f"{PROVIDERS[other_wire]}:{other_wire}") for other_wire in other_wires),
        ]
        while len(view.answers) < 3:
            yield wait_agent()
        assert {mail.text for mail in view.get_mail("MESSAGE")} == {f"from {name}" for name in ("small", *other_wires)}
        assert (view.request.wire, view.request.body["model"]) == (wire, "scripted")
        yield "done"

    scripts = {"/root": root_script, "/root/small": make_model_check_script(wire, "small")}
    await harness.run_and_assert_done(
        scripts
        | {f"/root/{other_wire}": make_model_check_script(other_wire, other_wire) for other_wire in other_wires},
        "user-words",
    )


async def test_invalid_call_returns_error_and_changes_nothing(harness, wire):
    unconfigured_provider = PROVIDERS["chat" if wire == "messages" else "messages"]

    async def root_script(view):
        yield spawn_agent("a")
        while not view.answers:
            yield wait_agent()
        for invalid_call in [
            spawn_agent("Has-Caps"),
            spawn_agent("x/y"),
            spawn_agent(""),
            spawn_agent(".."),
            spawn_agent("root"),
            spawn_agent("a"),
            spawn_agent("b", " "),
            spawn_agent("b", fork_turns="0"),
            spawn_agent("b", fork_turns="some"),
            spawn_agent("b", model=f"{unconfigured_provider}:other"),
            call("spawn_agent", message="no name"),
            send_message("nobody", "hi"),
            send_message("a", ""),
            followup_task("nobody", "hi"),
            followup_task("/root", "hi"),
            interrupt_agent("/root"),
            interrupt_agent("nobody"),
            call("no_such_tool"),
            make_raw_call("spawn_agent", '{"task_name": "b'),
        ]:
            yield invalid_call
            assert view.output.startswith("Error: "), invalid_call
        yield call("list_agents")
        assert get_agent_statuses(view) == {"/root": "running", "/root/a": {"completed": "ok"}}
        yield "done"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": ["ok"]})
    assert len(harness.load_events(AgentCreated)) == 2
