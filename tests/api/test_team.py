"""The public `Team` API."""

import asyncio
import contextvars
import threading
from dataclasses import dataclass

import pydantic
import pytest

import ramet
from ramet import AgentFailed, RametError, Refused, SettingsError, Team, TeamView, read_only
from ramet.events.lines import encode_event_line, read_event
from ramet.events.types import ActivityChanged, RunEnded, ToolFinished, TurnEnded
from ramet.providers.protocol import ProviderError
from ramet.testing import ScriptedModel, call
from tests.support.script_steps import block_until_cancelled, send_message, spawn_agent, wait_agent
from tests.support.waiting import filter_events, wait_for_event, wait_until


@dataclass
class Finding:
    file: str
    line: int


class Verdict(pydantic.BaseModel):
    findings: list[Finding]


def test_every_exported_name_can_be_imported():
    assert all(getattr(ramet, name) for name in ramet.__all__)
    with pytest.raises(AttributeError):
        ramet.Unknown  # noqa: B018


async def test_python_functions_are_tools_for_every_agent(open_team):
    def add_numbers(a: int, b: int = 2, tags: list[str] = []) -> int:  # noqa: B006
        """Add two numbers."""
        assert threading.current_thread() is not threading.main_thread()
        return a + b

    async def locate_finding(finding: Finding) -> Finding:
        return Finding(finding.file, 1 // finding.line)

    async def child_script(view):
        spec = next(spec for spec in view.request.prompt_prefix.tools if spec.name == "add_numbers")
        assert (spec.description, spec.parameters["required"]) == ("Add two numbers.", ["a"])
        yield [
            call("add_numbers", a="40"),
            call("add_numbers", a="x"),
            *(call("locate_finding", finding={"file": "f", "line": line}) for line in (1, 0)),
        ]
        total, type_error, finding_json, exception_message = view.outputs
        assert (total, finding_json) == ("42", '{"file":"f","line":1}')
        assert "a (integer, required)" in type_error
        assert "ZeroDivisionError" in exception_message
        yield "ok"

    async with open_team(
        {"/root": [[spawn_agent("a"), wait_agent()], "done"], "/root/a": child_script},
        tools=[add_numbers, locate_finding],
    ) as team:
        assert await team.run("Go.") == "done"


async def test_blocking_tools_run_concurrently_in_the_callers_context(run_team):
    barrier = threading.Barrier(40, timeout=30)
    tenant = contextvars.ContextVar("tenant")

    def wait_for_all_calls() -> str:
        barrier.wait()
        return tenant.get()

    async def child_script(view):
        yield call("wait_for_all_calls")
        assert view.output == "acme"
        yield "ok"

    tenant.set("acme")
    root_steps = [[*(spawn_agent(f"w{index}") for index in range(40)), wait_agent(until="all")], "done"]
    await run_team({"/root": root_steps, "/root/*": child_script}, tools=[wait_for_all_calls], max_concurrent=41)


async def test_read_only_team_gets_only_read_only_tools(open_team):
    @read_only
    def read_data() -> str: ...

    def write_data() -> str: ...

    async with open_team(
        {"/root": ["done"]}, tools=[read_data, write_data], settings={"sandbox_mode": "read-only"}
    ) as team:
        await team.run("Go.")
    tool_names = {spec.name for spec in team.model.requests[0].prompt_prefix.tools}
    assert "read_data" in tool_names
    assert "write_data" not in tool_names


def variadic_function(*words: str): ...


def list_agents(): ...


@pytest.mark.parametrize("function", [lambda: 1, variadic_function, list_agents])
async def test_unsupported_tool_function_raises_settings_error(open_team, function):
    with pytest.raises(SettingsError):
        async with open_team({}, tools=[function]):
            pass


async def test_program_acts_as_root_with_the_six_operations(open_team):
    async def child_script(view):
        yield [send_message("/root", "which?"), wait_agent()]
        yield view.get_mail("MESSAGE")[0].text
        yield "again"

    async with open_team({"/root/a": child_script, "/root/b": block_until_cancelled}) as team:
        assert (await team.spawn_agent("a", "work", fork_turns=3)).task_name == "/root/a"
        await team.wait_agent()
        assert [mail.text for mail in await team.read_mail()] == ["which?"]
        assert "Nobody can wake you" in (await team.wait_agent()).message
        await team.send_message("a", "the left")
        await team.wait_agent()
        await team.followup_task("a", "more")
        await team.wait_agent(until="all")
        assert [mail.text for mail in await team.read_mail()][:2] == ["the left", "again"]
        await team.spawn_agent("b", "work")
        await wait_until(lambda: team.model.requests[-1].agent == "/root/b")
        assert (await team.interrupt_agent("b")).previous_status == "running"
        assert [agent.agent_status for agent in (await team.list_agents()).agents[1:]] == [
            {"completed": "again"},
            "interrupted",
        ]
        with pytest.raises(Refused, match="already exists"):
            await team.spawn_agent("a", "work")


@pytest.mark.parametrize(
    ("output_type", "answer", "expected"),
    [
        (Finding, '```json\n{"file": "a.py", "line": 3}\n```', Finding("a.py", 3)),
        (list[int], "[1, 2]", [1, 2]),
        (Verdict, '{"findings": [{"file": "a.py", "line": 3}]}', Verdict(findings=[Finding("a.py", 3)])),
    ],
)
async def test_output_type_returns_an_instance_after_rejected_answers(open_team, output_type, answer, expected):
    async def retrying_script(view):
        assert "JSON Schema" in view.text
        yield "Here you are!"
        yield '{"file": 5}'
        assert "does not match" in view.text
        yield answer

    async with open_team({"/root": retrying_script, "/root/*": retrying_script}) as team:
        assert (
            await team.run("Go.", output_type=output_type) == await team.ask("Go.", output_type=output_type) == expected
        )


async def test_answer_that_never_matches_output_type_raises_agent_failed(open_team):
    async with open_team({"/root/*": ["no", "NaN"]}, max_fix_attempts=1) as team:
        with pytest.raises(AgentFailed, match="JSON Schema"):
            await team.ask("Go.", output_type=float)


async def test_map_preserves_order_sends_no_mail_and_keeps_partial_results(open_team):
    async def square_script(view):
        if view.task == "13":
            yield ProviderError("Rejected input.")
        else:
            yield str(int(view.task) ** 2)

    async with open_team({"/root/*": square_script}, max_concurrent=3, max_total=30) as team:
        assert await team.map(str, range(10), output_type=int) == [number**2 for number in range(10)]
        with pytest.raises(AgentFailed, match="1 of 3 failed") as error_info:
            await team.map(str, [12, 13, 14], output_type=int)
        assert error_info.value.results[::2] == [144, 196]
        with pytest.raises(Refused, match="max_total"):
            await team.map(str, range(18))
        assert not await team.read_mail()
        assert len(team.view.agents) == 14


async def test_ask_waits_for_the_final_answer_when_descendants_are_active(open_team):
    async def grandchild_script(view):
        await wait_for_event(team, ActivityChanged, "/root/agent_1", activity="waiting")
        yield "ok"

    async with open_team(
        {"/root/agent_1": [spawn_agent("b"), "They are on it.", "all in"], "/root/agent_1/b": grandchild_script}
    ) as team:
        assert await team.ask("Go.") == "all in"


async def test_events_end_with_the_run_and_rebuild_the_view_from_json(open_team):
    async def collect_events():
        return [event async for event in team.events()]

    async with open_team({"/root": [[spawn_agent("a"), wait_agent()], "done"], "/root/a": ["line\u2028break"]}) as team:
        deltas = []
        team.subscribe(lambda event: None, deltas.append)
        collector_task = asyncio.create_task(collect_events())
        await team.run("Go.")
        events = await collector_task
        assert events == await collect_events()
        assert isinstance(events[-1], RunEnded)
        lines = "\n".join(map(encode_event_line, events)).splitlines()
        assert TeamView(map(read_event, lines)).agents == team.view.agents
    assert [(delta.agent, delta.text) for delta in deltas] == [("/root/a", "line\u2028break"), ("/root", "done")]


async def test_failing_subscriber_does_not_stop_the_team(open_team, caplog):
    async with open_team({"/root": ["done"]}) as team:
        team.subscribe(lambda event: 1 / 0)
        assert await team.run("Go.") == "done"
    assert caplog.text.count("A listener failed") == 1


async def test_tell_reaches_any_agent_without_waking_its_parent(open_team):
    async def child_script(view):
        yield "one"
        assert view.text.endswith("An aside.\nNow this.")
        yield "two"

    async with open_team({"/root": [[spawn_agent("a"), wait_agent()], "done"], "/root/a": child_script}) as team:
        await team.run("Go.")
        await team.tell("a", "An aside.")
        await team.tell("/root/a", "Now this.", wake=True)
        await wait_for_event(team, TurnEnded, "/root/a", text="two")
        assert await team.join() == "done"


async def test_run_raises_when_team_is_not_open():
    with pytest.raises(RametError, match="async with"):
        await Team("openai:any").run("Go.")


@pytest.mark.parametrize("error_class", [asyncio.CancelledError, SystemExit])
async def test_tool_base_exception_does_not_end_turn(run_team, error_class):
    async def raise_error():
        raise error_class

    events = await run_team({"/root": [call("raise_error"), "done"]}, tools=[raise_error])
    assert [event.item.is_error for event in filter_events(events, ToolFinished)] == [True]


async def test_cancelled_ask_interrupts_its_child(open_team):
    async with open_team({"/root/*": block_until_cancelled}) as team:
        ask_task = asyncio.create_task(team.ask("work"))
        await wait_until(lambda: team.model.requests)
        ask_task.cancel()
        await wait_for_event(team, TurnEnded, status="interrupted")


async def test_events_follow_a_later_run(open_team):
    async with open_team({"/root": ["one", "two"]}) as team:
        await team.run("Go.")
        for prompt in ("Again.", None):
            run_task = asyncio.create_task(team.run(prompt))
            answers = [event.text async for event in team.events() if isinstance(event, TurnEnded)]
            assert answers == ["one", "two"]
            assert await run_task == "two"


async def test_closed_team_keeps_id_and_usage_and_explains_how_to_resume(open_team):
    async with open_team({"/root": ["done"]}) as team:
        await team.run("Go.")
        values_before_close = team.id, team.usage
    assert (team.id, team.usage) == values_before_close
    assert team.usage.total_tokens
    with pytest.raises(RametError, match=f"resume='{team.id}'"):
        await team.__aenter__()
    with pytest.raises(RametError, match="not open"):
        await team.run("Again.")


@pytest.mark.slow
async def test_long_agent_list_keeps_active_agents_and_counts_omitted_ones(open_team):
    scripts = {"/root/z_busy": block_until_cancelled, "/root/*": ["ok"]}
    async with open_team(scripts, max_total=300) as team:
        await team.map(str, range(210))
        await team.spawn_agent("z_busy", "Work.")
        await wait_for_event(team, ActivityChanged, "/root/z_busy")
        agent_list = await team.list_agents()
        names = [agent.agent_name for agent in agent_list.agents]
        assert names == sorted(set(names))
        assert (len(names), names[-1]) == (200, "/root/z_busy")
        assert agent_list.note.startswith("12 more")
        assert (await team.list_agents("z_busy")).note is None


@pytest.mark.parametrize("arguments", [{"model": object()}, {"tools": print}, {"resume": True}, {"approve": True}])
def test_constructor_names_an_invalid_argument(arguments):
    with pytest.raises(SettingsError, match=f"^{next(iter(arguments))} must be"):
        Team(**arguments)


async def test_invalid_method_arguments_raise_descriptive_errors(open_team):
    class Plain: ...

    async def async_listener(event): ...

    async with open_team({"/root": ["done"]}) as team:
        for expected_message, invalid_call in [
            ("must be a string, not list", team.run(["Go."])),
            ("must be a dict", team.start("Go.", output_schema=Finding)),
            ("Plain has no JSON form", team.run("Go.", output_type=Plain)),
        ]:
            with pytest.raises(RametError, match=expected_message):
                await invalid_call
        with pytest.raises(SettingsError, match="plain function"):
            team.subscribe(async_listener)
        await team.tell("root", "Go.", wake=True)
        assert await team.join() == "done"


async def test_directory_must_exist_and_expands_tilde(project, environ, monkeypatch):
    monkeypatch.setenv("HOME", str(project.parent))
    async with Team(ScriptedModel({}), directory="~/project", environ=environ) as team:
        assert team.view.opened_event.directory == str(project)
    with pytest.raises(SettingsError, match="typo is not a directory"):
        await Team(ScriptedModel({}), directory=project / "typo", environ=environ).__aenter__()


async def test_resumed_team_reports_tools_that_it_cannot_add(open_team):
    def new_tool() -> str: ...

    async with open_team({"/root": ["done"]}) as team:
        await team.run("Go.")
    async with open_team({}, resume="last") as team:
        assert not team.take_notices()
    async with open_team({}, resume="last", tools=[new_tool]) as team:
        assert team.take_notices() == ["A team keeps the tools that it began with. Start a new one to use new_tool."]
