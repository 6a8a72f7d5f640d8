"""A team survives its process, also when the process is killed at a chosen moment."""

import asyncio

import pytest

from ramet.testing import call
from tests.support.harness import parametrize_wire_formats
from tests.support.script_steps import (
    exec_command,
    followup_task,
    make_delegating_script,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import wait_until


@parametrize_wire_formats
async def test_agents_and_acknowledged_message_survive_sigkill(harness):
    async def root_script(view):
        yield spawn_agent("a", "first task")
        while not view.answers:
            yield wait_agent()
        yield send_message("a", "remember 8841")
        harness.process.kill()
        yield "never read"

    assert (await harness.run_exec({"/root": root_script, "/root/a": ["one"]})).exit_code == -9

    async def resumed_root_script(view):
        assert "Go on." in view.text
        yield followup_task("a", "second task")
        while len(view.answers) < 2:
            yield wait_agent()
        assert view.answers == ["one", "two"]
        yield "done"

    async def resumed_child_script(view):
        assert [mail.text for mail in view.request.mail] == ["first task", "remember 8841", "second task"]
        yield "two"

    await harness.run_and_assert_done(
        {"/root": resumed_root_script, "/root/a": resumed_child_script}, "Go on.", resume=True
    )


@parametrize_wire_formats
async def test_resume_continues_every_unfinished_turn(harness, require_sandbox):
    names = ["a", "b", "c"]
    mid_turn = asyncio.Barrier(3)

    async def child_script(view):
        yield exec_command(f"echo {view.path[-1]} >> log")
        await mid_turn.wait()
        harness.process.kill()
        yield "never read"

    await harness.run_exec(
        {"/root": make_delegating_script(*map(spawn_agent, names))} | {f"/root/{name}": child_script for name in names}
    )

    async def root_script(view):
        while len(view.answers) < 3:
            yield wait_agent()
        assert sorted(view.answers) == names
        yield "done"

    await harness.run_and_assert_done(
        {"/root": root_script} | {f"/root/{name}": [name] for name in names}, None, resume=True
    )
    assert sorted((harness.workspace / "log").read_text().split()) == names


async def test_resume_skips_running_command_and_runs_later_calls(harness, require_sandbox):
    log = harness.workspace / "log"
    calls = [
        exec_command("echo 1 >> log"),
        exec_command("echo 2 >> log; sleep 100", yield_time_ms=100_000),
        exec_command("echo 3 >> log"),
    ]
    process = await harness.start_exec({"/root": [calls]})
    await wait_until(lambda: log.exists() and "2" in log.read_text())
    process.kill()
    await harness.wait_for_exit()

    async def root_script(view):
        assert ["outcome unknown" in view.request.results[tool_call.id] for tool_call in calls] == [False, True, False]
        yield "done"

    await harness.run_and_assert_done({"/root": root_script}, None, resume=True)
    assert log.read_text() == "1\n2\n3\n"


async def test_resume_reports_lost_background_command(harness, require_sandbox):
    session_ids = []
    item_counts = []

    async def root_script(view):
        yield exec_command("sleep 100", yield_time_ms=250)
        session_ids.append(int(view.output.split("\n")[0].split()[-1]))
        item_counts.append(len(view.request.items))
        harness.process.kill()
        yield "never read"

    await harness.run_exec({"/root": root_script})

    async def resumed_root_script(view):
        new_text = "\n".join(item.text for item in view.request.items[item_counts[0] :])
        yield exec_command("sleep 101", yield_time_ms=250)
        assert int(view.output.split("\n")[0].split()[-1]) != session_ids[0], "The session id was reused."
        yield call("write_stdin", session_id=session_ids[0])
        assert view.output.startswith("Error: ")
        assert "outcome unknown" in new_text + view.output
        yield "done"

    await harness.run_and_assert_done({"/root": resumed_root_script}, None, resume=True)


async def test_second_process_is_refused_while_first_continues(harness):
    async def root_script(view):
        for prompt in ([], ["-"]):
            second = await harness.cli.run("exec", "resume", "--last", *prompt, stdin="Take over.")
            assert second.exit_code == 1 and "already running" in second.error_line
        yield call("list_agents")
        assert "Take over." not in view.text
        yield "done"

    await harness.run_and_assert_done({"/root": root_script})


async def test_resume_of_finished_team_prints_answer_without_request(harness):
    await harness.run_and_assert_done({"/root": ["done"]})
    await harness.run_and_assert_done({}, None, resume=True)
    assert harness.server.request_count == 1


@pytest.mark.parametrize("name", ["--last", "0123abcd"])
async def test_resume_of_unknown_team_gives_one_line_error(harness, name):
    result = await harness.cli.run("exec", "resume", name)
    assert result.exit_code == 1 and result.stderr == f"{result.error_line}\n" and "ramet teams" in result.stderr
