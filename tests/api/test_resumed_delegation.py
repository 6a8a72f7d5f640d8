"""`ask` and `map` take over what an unfinished call has left."""

import asyncio
import os
import signal
import sys
from contextlib import suppress

import pydantic
import pytest

from ramet import AgentFailed, SettingsError, Suspended, Team
from ramet.conversation.items import Mail, Reply, Usage
from ramet.providers.protocol import Completion, ProviderError
from tests.support.waiting import wait_until


class EchoModel:
    """Answers a task with its text in upper case. A request for one of `blocked_tasks` never completes."""

    def __init__(self, *blocked_tasks):
        self.tasks = []
        self.blocked_tasks = blocked_tasks

    async def stream(self, request, listener):
        task = [item.text for item in request.items if isinstance(item, Mail)][-1]
        self.tasks.append(task)
        listener("began", "")
        if task in self.blocked_tasks:
            await asyncio.Event().wait()
        if task == "fail":
            raise ProviderError("Rejected.")
        return Completion(Reply(task.upper()), Usage(input_tokens=1))


@pytest.fixture
def create_team(project, environ):
    return lambda model, **options: Team(model, id="batch", directory=project, environ=environ, **options)


async def start_call(team, model, call, request_count):
    """Return the task of `call` once every request has been sent, and only the blocked ones are unfinished."""
    task = asyncio.create_task(call)
    await wait_until(lambda: len(model.tasks) == request_count)
    blocked_count = sum(text in model.blocked_tasks for text in model.tasks)
    await wait_until(lambda: sum(view.status == "running" for view in team.view.walk()) == blocked_count)
    return task


async def leave_unfinished(create_team, model, make_call, request_count):
    async with create_team(model) as team:
        task = await start_call(team, model, make_call(team), request_count)
    with pytest.raises(Suspended):
        await task


async def test_resumed_map_requests_only_unfinished_and_new_inputs(create_team):
    await leave_unfinished(create_team, EchoModel("b"), lambda team: team.map(str, "aabc"), 4)
    model = EchoModel()
    reported = []
    async with create_team(model, settings={"agents.max_total": 2}) as team:
        answers = await team.map(str, "dcbaaa", on_result=lambda *result: reported.append(result))
        assert len(list(team.view.walk())) == 1 + 6
    assert answers == list("DCBAAA")
    assert sorted(model.tasks) == ["a", "b", "d"]
    assert sorted(reported) == sorted(zip("dcbaaa", answers, strict=True))


async def test_resumed_ask_joins_its_child_once(create_team):
    await leave_unfinished(create_team, EchoModel("a"), lambda team: team.ask("a"), 1)
    model = EchoModel()
    async with create_team(model) as team:
        assert await team.ask("a") == "A"
        assert model.tasks == ["a"]
        assert await team.ask("a") == "A"
        assert model.tasks == ["a", "a"]


async def test_finished_calls_run_again_in_a_resumed_team(create_team):
    model = EchoModel()
    for _ in range(2):
        async with create_team(model) as team:
            await team.ask("a")
            with pytest.raises(AgentFailed):
                await team.map(str, ["b", "fail"])
    assert sorted(model.tasks) == ["a", "a", "b", "b", "fail", "fail"]


@pytest.mark.parametrize("options", [{"output_type": int}, {"agent_type": "explorer"}, {"key": "1"}])
async def test_call_with_other_options_takes_no_stored_answer(create_team, options):
    await leave_unfinished(create_team, EchoModel("2"), lambda team: team.map(str, "12"), 2)
    model = EchoModel()
    async with create_team(model) as team:
        await team.ask("1", **options)
    assert "1" in model.tasks


async def test_map_continues_in_the_same_process_after_a_suspension(create_team):
    model = EchoModel("b")
    async with create_team(model) as team:
        task = await start_call(team, model, team.map(str, "ab"), 2)
        await team.stop()
        with pytest.raises(Suspended):
            await task
        model.blocked_tasks = ()
        await team.act_as_root()
        assert await team.map(str, "ab") == ["A", "B"]
    assert model.tasks == ["a", "b", "b"]


async def test_key_identifies_an_unfinished_input_whose_prompt_changed(create_team):
    await leave_unfinished(create_team, EchoModel("b1"), lambda team: team.map("{}1".format, "ab", key=str), 2)
    model = EchoModel()
    async with create_team(model) as team:
        assert await team.map("{}2".format, "ab", key=str) == ["A1", "B1"]
    assert model.tasks == ["b1"]


async def test_keyed_stages_each_keep_their_own_answers(create_team):
    async def run_stages(team):
        return [await team.map(f"{{}}{stage}".format, "ab", key=str) for stage in "12"]

    await leave_unfinished(create_team, EchoModel("b2"), run_stages, 4)
    model = EchoModel()
    async with create_team(model) as team:
        assert await team.ask("b3", key="b") == "B3"
        assert await run_stages(team) == [["A1", "B1"], ["A2", "B2"]]
    assert sorted(model.tasks) == ["b2", "b3"]


async def test_key_keeps_neither_a_failure_nor_the_answer_to_a_followup(create_team):
    model = EchoModel()
    async with create_team(model) as team:
        await team.ask("a", key=1)
        await team.followup_task("agent_1", "b")
        await team.wait_agent()
        assert await team.ask("a", key=1) == "A"
        for _ in range(2):
            with pytest.raises(AgentFailed):
                await team.ask("fail", key=2)
    assert model.tasks == ["a", "b", "a", "fail", "fail"]


async def test_stored_answer_that_a_validator_rejects_is_requested_again(create_team):
    errors = []

    class Count(pydantic.RootModel[int]):
        @pydantic.model_validator(mode="after")
        def reject_once(self):
            if errors:
                raise errors.pop()
            return self

    model = EchoModel()
    async with create_team(model) as team:
        await team.ask("1", output_type=Count, key="count")
        errors.append(ValueError("stale"))
        assert (await team.ask("1", output_type=Count, key="count")).root == 1
    assert model.tasks == ["1", "1"]


@pytest.mark.parametrize(
    ("key", "message"), [(len, "2 have 1"), (list, "a str or an int for each input"), ("a", "a function")]
)
async def test_map_refuses_invalid_keys_before_it_spawns(create_team, key, message):
    async with create_team(EchoModel()) as team:
        with pytest.raises(SettingsError, match=message):
            await team.map(str, "ab", key=key)
        assert len(list(team.view.walk())) == 1


async def test_map_reports_an_answer_while_others_run(create_team):
    reported = asyncio.Queue()
    async with create_team(EchoModel("a")) as team:
        task = asyncio.create_task(team.map(str, "ab", on_result=lambda *result: reported.put(result)))
        assert await reported.get() == ("b", "B")
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        assert [view.status for view in team.view.walk()][1:] == ["interrupted", "completed"]


async def test_failed_callback_loses_no_answer(create_team):
    model = EchoModel()
    async with create_team(model) as team:
        with pytest.raises(ZeroDivisionError):
            await team.map(str, "ab", on_result=lambda *_: 1 / 0)
        assert await team.map(str, "ab") == ["A", "B"]
    assert model.tasks == ["a", "b"]


async def test_progress_bar_counts_inputs_and_leaves_stdout_alone(create_team, capsys):
    async with create_team(EchoModel()) as team:
        with pytest.raises(AgentFailed):
            await team.map(str, ["a", "fail"], progress=True, on_result=print)
    output = capsys.readouterr()
    assert output.out == "a A\n"
    assert "2/2" in output.err and "1 failed" in output.err


@pytest.mark.slow
@pytest.mark.usefixtures("require_sandbox")
async def test_map_runs_each_inputs_own_check(create_team, project):
    (project / "a").touch()
    async with create_team(EchoModel(), settings={"agents.max_fix_attempts": 1}) as team:
        with pytest.raises(AgentFailed) as failure:
            await team.map(str, "abc", check=lambda name: None if name == "c" else f"test -e {name}")
    assert [type(result) for result in failure.value.results] == [str, AgentFailed, str]


async def test_calls_restore_the_signal_handlers(create_team):
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    async with create_team(EchoModel()) as team:
        await asyncio.gather(team.ask("a"), team.map(str, "bc"))
        assert [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)] == handlers


BATCH_PROGRAM = """
import asyncio, signal, sys
from ramet import Team

async def main():
    async with Team(id="batch", settings={"agents.max_concurrent": 8}) as team:
        task = asyncio.create_task(team.map(str, range(200), on_result=lambda _, answer: print(answer, flush=True)))
        if sys.argv[1] == "handled":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        assert await task == [f"answer {number}" for number in range(200)]

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
asyncio.run(main())
"""


@pytest.mark.parametrize(
    ("signal_name", "mode"),
    [("SIGKILL", "default"), ("SIGINT", "default"), ("SIGTERM", "default"), ("SIGTERM", "handled")],
)
async def test_map_of_200_inputs_repeats_only_requests_in_flight(harness, signal_name, mode):
    tasks = []

    async def handle_request(request):
        task = request.mail[-1].text
        tasks.append(task)
        if 100 < len(tasks) <= 108:
            await asyncio.Event().wait()
        return f"answer {task}"

    harness.server.handler = handle_request
    command = (sys.executable, "-c", BATCH_PROGRAM)
    harness.process = await harness.cli.start(mode, command=command)
    await wait_until(lambda: len(tasks) == 108)  # Each slot has a blocked request, so 100 answers are stored.
    os.kill(harness.process.pid, signal.Signals[signal_name])
    assert (await harness.wait_for_exit()).exit_code != 0
    harness.process = await harness.cli.start(mode, command=command)
    result = await harness.wait_for_exit()
    assert result.exit_code == 0, result.stderr
    assert len(result.stdout.splitlines()) == 200
    assert sorted(tasks) == sorted([*map(str, range(200)), *tasks[100:108]])
