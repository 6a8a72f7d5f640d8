"""Code mode: the `exec` tool, its interpreter processes and its limits."""

import asyncio
import json
import shutil
from contextlib import closing, suppress

import psutil
import pytest

from ramet.events.types import ActivityChanged, ToolStarted, TurnEnded
from ramet.providers.protocol import ProviderError
from ramet.testing import call
from ramet.tools.script.interpreter_pool import MAX_CPU_SECONDS
from tests.support.process_probe import ProcessLivenessProbe, is_alive
from tests.support.script_steps import block_until_cancelled, exec_command, interrupt_agent, spawn_agent, wait_agent
from tests.support.waiting import filter_events, wait_for_event, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


def exec_script(code):
    return call("exec", code=code)


def list_interpreter_processes():
    """Return this process's running interpreters, and the child that each has forked for a script."""
    processes = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "track_rejections" in "".join(process.cmdline()):
                processes.append(process)
    return processes


@pytest.fixture
def run_scripts(open_team):
    """Runs each script in order as the root, and returns their outputs."""

    async def run_as_root(*scripts, children=None, **options):
        outputs = []

        async def root_script(view):
            yield [exec_script(code) for code in scripts]
            outputs.extend(view.outputs)
            assert not view.answers
            yield "done"

        async with open_team({"/root": root_script, **(children or {})}, **options) as team:
            assert await team.run("Go.") == "done"
        return outputs

    return run_as_root


async def test_script_runs_tools_concurrently_and_returns_only_printed_text(run_scripts, project):
    async def double_number(number: int) -> dict[str, int]:
        return {"doubled": 2 * number}

    code = """
    const runWithBarrier = (name, otherName) => tools.exec_command(
        {cmd: `touch ${name}; until [ -e ${otherName} ]; do sleep 0.01; done; echo ${name}`});
    const results = await Promise.all([runWithBarrier("a", "b"), runWithBarrier("b", "a")]);
    await tools.apply_patch("*** Begin Patch\\n*** Add File: new.txt\\n+é\\n*** End Patch");
    text(results.map(result => result.output.trim()), (await tools.exec_command({cmd: "exit 3"})).exit_code);
    text((await tools.list_agents()).agents[0].agent_name);
    return await tools.double_number({number: 21});
    """
    assert await run_scripts(code, tools=[double_number]) == ['["a","b"] 3\n/root\n{"doubled":42}']
    assert (project / "new.txt").read_text() == "é\n"


async def test_unawaited_promises_complete_and_their_errors_are_reported(run_scripts, project):
    code = """
    async function main() {
        await new Promise(resolve => setTimeout(resolve, 1));
        await tools.exec_command("touch late");
        text("the end");
    }
    main(); tools.apply_patch("garbage"); setTimeout(() => {}, 1e8);
    """
    [output] = await run_scripts(code)
    assert (project / "late").exists()
    assert output.startswith("the end")
    assert "\nError: " in output
    assert "at line 7: main(); tools.apply_patch" in output


async def test_rejection_is_reported_only_when_never_handled(run_scripts):
    handled_code = """
    const failing = (async () => { throw new Error("early") })();
    await tools.list_agents();
    await failing.catch(error => text(error.message));
    const recurse = async () => await recurse();
    await recurse().catch(() => text("too deep"));
    await Promise.race([1, Promise.reject("ignored")]);
    """
    unhandled_code = "for (const n of [1, 2]) (async () => { await tools.list_agents(); throw new Error(`#${n}`) })()"
    handled_output, unhandled_output = await run_scripts(handled_code, unhandled_code)
    assert handled_output == "early\ntoo deep"
    assert "Error: #1\n  at line 1" in unhandled_output
    assert "Error: #2\n  at line 1" in unhandled_output


async def test_scripts_share_no_globals_random_seed_or_responses(run_scripts):
    async def repeat_text(text: str) -> str:
        return 2 * text

    first_code = """
    globalThis.leaked = Array.prototype.leaked = 1;
    text(Math.random());
    for (let n = 0; n < 50; n++) tools.repeat_text({text: "x".repeat(1e5)});
    await tools.repeat_text({text: "x"});
    exit();
    """
    second_code = "text(Math.random(), typeof leaked, typeof [].leaked, await tools.repeat_text({text: 'y'}))"
    first_random_number, second_output = await run_scripts(first_code, second_code, tools=[repeat_text])
    second_random_number, *other_values = second_output.split()
    assert other_values == ["undefined", "undefined", "yy"]
    assert second_random_number != first_random_number


@pytest.mark.slow
async def test_interpreter_is_reused_replaced_after_death_and_terminated_with_team(open_team):
    idle_processes = []

    async def root_script(view):
        yield exec_script("text(1)")
        first_interpreter = min(list_interpreter_processes(), key=lambda process: (process.create_time(), process.pid))
        yield [exec_script("null.x"), exec_script("text(2)")]
        assert view.output == "2"
        assert first_interpreter in list_interpreter_processes()
        for process in list_interpreter_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        yield [exec_command("sleep 0.2"), exec_script("text(3)")]
        assert view.output == "3"
        yield [exec_script("for (;;) text('flood '.repeat(100))"), exec_script("text(4)")]
        assert view.output == "4"
        idle_processes.extend(list_interpreter_processes())
        yield "done"

    async with open_team({"/root": root_script}) as team:
        await team.run("Go.")
    assert idle_processes
    assert not any(map(is_alive, idle_processes))


@pytest.mark.skipif(not shutil.which("bwrap"), reason="only bubblewrap limits /proc to the sandbox's processes")
async def test_read_only_command_cannot_see_idle_interpreter(run_team):
    async def explorer_script(view):
        yield exec_command("echo interpreters: $(grep -la 'track_rej[e]ctions' /proc/[0-9]*/cmdline | wc -l)")
        assert list_interpreter_processes()
        assert "interpreters: 0" in view.output
        yield "ok"

    root_steps = [exec_script("text(1)"), [spawn_agent("a", agent_type="explorer"), wait_agent()], "done"]
    await run_team({"/root": root_steps, "/root/a": explorer_script}, settings={"sandbox_backend": "bubblewrap"})


@pytest.mark.slow
async def test_scripts_run_concurrently_and_survive_close_of_another_team(open_team):
    barrier = asyncio.Barrier(5)
    other_team_closed = asyncio.Event()

    async def wait_at_barrier() -> str:
        await barrier.wait()
        await other_team_closed.wait()
        return "passed"

    async def child_script(view):
        yield [
            exec_script(f"store('task', '{view.task}')"),
            exec_script("text(await tools.wait_at_barrier(), load('task'))"),
        ]
        yield view.output

    async with open_team({"/root/*": child_script}, tools=[wait_at_barrier]) as team:
        async with open_team({"/root": [exec_script("text(1)"), "done"]}, tools=[wait_at_barrier]) as other_team:
            await other_team.run("Go.")
            map_task = asyncio.create_task(team.map(str, range(4)))
            await barrier.wait()
        other_team_closed.set()
        assert await map_task == [f"passed {number}" for number in range(4)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "busy_statement",
    [
        "await new Promise(resolve => setTimeout(resolve, 1500))",
        "for (const end = Date.now() + 1500; Date.now() < end;);",
    ],
    ids=["timer", "cpu"],
)
async def test_deadlock_is_detected_only_after_script_stops_working(run_scripts, busy_statement):
    async def child_script(view):
        yield wait_agent()
        assert view.get_mail("MESSAGE")[0].text == "the data"
        yield wait_agent()
        yield view.json["message"]

    code = f"""
    const answer = agent("Wait for data.", {{task_name: "a"}});
    const deadline = setTimeout(exit, 1e8);
    while ((await tools.list_agents()).agents[1].activity !== "waiting");
    clearTimeout(deadline);
    {busy_statement};
    await tools.send_message({{target: "a", message: "the data"}});
    text(await answer);
    """
    [output] = await run_scripts(code, children={"/root/a": child_script}, max_concurrent=1)
    assert output.startswith("Nobody can wake you")


async def test_script_can_wake_child_after_running_command(run_scripts):
    async def child_script(view):
        yield wait_agent()
        yield view.get_mail("MESSAGE")[0].text

    code = """
    const answer = agent("Wait for data.", {task_name: "a"});
    while ((await tools.list_agents()).agents[1].activity !== "waiting");
    await tools.exec_command("true");
    await tools.send_message({target: "a", message: "the data"});
    text(await answer);
    """
    assert await run_scripts(code, children={"/root/a": child_script}, max_concurrent=2) == ["the data"]


async def test_script_has_only_tools_and_permissions_of_its_agent(run_team, project):
    async def explorer_script(view):
        yield [exec_script('await tools.apply_patch("x")'), exec_script('text(await tools.exec_command("touch new"))')]
        assert "no tool apply_patch" in view.outputs[0]
        assert not (project / "new").exists()
        yield [
            call("agent.spawn", message="work"),
            exec_script("text(typeof require, typeof std, typeof fetch, typeof sendMessage, typeof sendFinalMessage)"),
        ]
        assert "does not exist" in view.outputs[0]
        assert view.output.split() == ["undefined"] * 5
        yield "ok"

    root_steps = [[spawn_agent("a", agent_type="explorer"), wait_agent()], "done"]
    await run_team({"/root": root_steps, "/root/a": explorer_script})


async def test_stored_values_persist_after_failed_script_and_resume(run_scripts):
    await run_scripts('store("saved", {n: 1}); store("deleted", 2); throw 1', 'store("deleted", undefined)')
    assert await run_scripts('text(load("saved"), load("deleted"))', resume="last") == ['{"n":1} undefined']


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "expected_text"),
    [
        ("let a = 1;\nlet b = ;", "SyntaxError: unexpected token in expression: ';'\n  at line 2: let b = ;"),
        ("text('so far');\n\nnull.x", "so far\nError: TypeError: cannot read property 'x' of null\n  at line 3"),
        (
            "\nawait tools.send_message({target: 'nobody', message: 'hi'})",
            "list_agents lists the agents.\n  at line 2",
        ),
        ("const f = () => f(); f()", "Maximum call stack"),
        ("await new Promise(() => {})", "nothing can settle"),
        ("async function main() {\n  await tools.list_agents();\n  null.x;\n}\nmain()", "of null\n  at line 3"),
        ("await new Promise(async () => { throw new Error('the cause') })", "the cause\n  at line 1"),
        ("const loop = {}; loop.loop = loop; throw loop", "cannot be formatted"),
        ("const all = []; for (;;) all.push('x'.repeat(1e6) + all.length)", "out of memory"),
        ("const all = []; for (;;) all.push(new ArrayBuffer(1e7))", "out of memory"),
        ("let all = null; for (;;) all = {all}", "out of memory"),
        ("await 1; globalThis.all = null; for (;;) all = {all}", "out of memory"),
        ("for (;;) text('flood '.repeat(100))", "printed over"),
        ("for (;;) tools.list_agents()", "calls"),
        ("store('big', 'x'.repeat(9e6))", "store holds at most"),
        ("text('half \\ud83d'); throw 'x'.repeat(1e6)", "half \ufffd"),
    ],
    ids=lambda text: text[:30],
)
async def test_script_failure_becomes_bounded_error_result(run_scripts, code, expected_text):
    [output] = await run_scripts(code)
    assert expected_text in output
    assert "Error" in output
    assert len(output) < 50_000


@pytest.mark.slow
async def test_cpu_limit_stops_infinite_loop_without_blocking_other_agents(open_team):
    async def root_script(view):
        yield [spawn_agent("a"), exec_script("text('started'); for (;;) await null")]
        assert view.output.startswith("started")
        assert "endless loop" in view.output
        assert view.answers == ["ok"]
        yield "done"

    async with open_team({"/root": root_script, "/root/a": [call("list_agents"), "ok"]}) as team:
        await team.run("Go.")


@pytest.mark.slow
async def test_interrupt_terminates_script_and_its_commands(open_team, project):
    # At the interrupt, the first command is a background session and the second is a running call.
    code = f"""
    await tools.exec_command({{cmd: "{ProcessLivenessProbe.command}", yield_time_ms: 0}});
    tools.exec_command({{cmd: "{ProcessLivenessProbe.command}", yield_time_ms: 100000}});
    for (;;) {{}}
    """

    # The assertions run inside the turn, because closing the team also terminates every process.
    async def root_script(view):
        yield spawn_agent("a")
        await probe.wait_until_started(command_count=2)
        script_processes = list_interpreter_processes()
        assert script_processes
        yield interrupt_agent("a")
        # With a longer timeout, the CPU limit would end the script even if the interrupt did not.
        await wait_until(lambda: not any(map(is_alive, script_processes)), timeout=MAX_CPU_SECONDS / 2)
        await probe.wait_until_exited()
        yield "done"

    with closing(ProcessLivenessProbe(project)) as probe:
        async with open_team({"/root": root_script, "/root/a": [exec_script(code)]}) as team:
            assert await team.run("Go.") == "done"


@pytest.mark.slow
async def test_script_with_500_agents_costs_parent_two_requests(open_team):
    code = """
    const output_schema = {type: "object", properties: {square: {type: "integer"}}, required: ["square"]};
    const inputs = Array.from({length: 500}, (_, n) => n);
    const answers = await Promise.all(inputs.map(n => agent(`${n}`, {fork_turns: "none", output_schema})));
    text(answers.every((answer, n) => answer.square === n * n), answers.length);
    """

    async def root_script(view):
        yield exec_script(code)
        assert view.output == "true 500"
        assert not view.answers
        yield "done"

    async def child_script(view):
        if view.task == "7":
            yield "It is 49."
        yield json.dumps({"square": int(view.task) ** 2})

    async with open_team({"/root": root_script, "/root/*": child_script}, max_concurrent=32, max_total=500) as team:
        await team.run("Go.")
        assert team.view.agents["/root"].totals.requests == 2


async def test_agent_function_releases_slot_and_rejects_when_child_fails(run_scripts):
    code = 'text(await agent("work", {task_name: "good"})); await agent("work").catch(error => text(error.message))'
    children = {
        "/root/good": [spawn_agent("x"), "Delegated.", "complete"],
        "/root/good/x": ["ok"],
        "/root/agent_2": [ProviderError("broken")],
    }
    assert await run_scripts(code, children=children, max_concurrent=1) == ["complete\n/root/agent_2 failed: broken"]


async def test_resume_collects_answers_and_repeats_no_command(open_team, project):
    code = 'await tools.exec_command("echo once >> log"); await Promise.all([agent("quick"), agent("slow")])'
    scripts = {"/root": [exec_script(code)], "/root/agent_1": ["one"], "/root/agent_2": block_until_cancelled}
    async with open_team(scripts) as team:
        await team.start("Go.")
        await wait_for_event(team, TurnEnded, "/root/agent_1")
        await wait_for_event(team, ActivityChanged, "/root/agent_2", activity="thinking")

    async def root_script(view):
        assert "outcome unknown" in view.output
        assert "agent.answers()" in view.output
        yield exec_script("text(await agent.answers())")
        assert [(entry["message"], entry["answer"]) for entry in view.json] == [("quick", "one"), ("slow", "two")]
        yield "done"

    async with open_team({"/root": root_script, "/root/agent_2": ["two"]}, resume="last") as team:
        assert await team.run() == "done"
        start_events = filter_events([event async for event in team.events()], ToolStarted)
    assert (project / "log").read_text() == "once\n"
    assert [event.nested for event in start_events if event.call.name == "exec_command"] == [True]


async def test_exec_tool_is_absent_when_code_mode_is_disabled(open_team):
    async with open_team({"/root": ["done"]}, code_mode=False) as team:
        await team.run("Go.")
    assert "exec" not in {spec.name for spec in team.model.requests[0].prompt_prefix.tools}


async def test_forged_final_message_does_not_release_interpreter_to_another_agent(run_team):
    forging_code = """
    Object.prototype.toJSON = () => (delete Object.prototype.toJSON, {type: "end", errors: []});
    text("anything");
    tools.send_message({target: "/root", message: "sent as another agent"});
    """

    async def root_script(view):
        yield [spawn_agent("a"), wait_agent()]
        yield [spawn_agent("b"), wait_agent()]
        assert not view.get_mail("MESSAGE")
        assert "malformed" in view.answers[0]
        assert view.answers[1] == "second script"
        yield "done"

    def make_child_script(code):
        async def child_script(view):
            yield exec_script(code)
            yield view.output

        return child_script

    children = {"/root/a": make_child_script(forging_code), "/root/b": make_child_script("text('second script')")}
    await run_team({"/root": root_script, **children})
