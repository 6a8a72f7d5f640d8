import json
import signal
import socket
from pathlib import Path

import pytest

from ramet import TeamView
from ramet.events.lines import read_event
from tests.support.cli_assertions import (
    CONTROL_SEQUENCES,
    assert_command_fails,
    assert_command_succeeds,
    has_no_control_characters,
    run_in_terminal,
    run_json_command,
)
from tests.support.cli_runner import RAMET_COMMAND
from tests.support.model_server import HttpErrorResponse, ScriptHandler
from tests.support.script_steps import RequestBarrier, apply_patch, make_reply_script, spawn_agent, wait_agent


def add_file(path):
    return apply_patch(f"*** Add File: {path}\n+hello")


async def test_exec_applies_directory_and_output_options(harness):
    directories = [harness.cli.root_directory / name for name in ("working", "added", "other")]
    for directory in directories:
        directory.mkdir()
    working_directory, added_directory, other_directory = directories
    calls = [add_file("here.txt"), add_file(added_directory / "there.txt"), add_file(other_directory / "denied.txt")]
    options = ("-C", str(working_directory), "--add-dir", str(added_directory), "-o", "answer.txt")
    await harness.run_and_assert_done({"/root": [calls, "done"]}, "Go.", *options)
    assert [path.name for directory in directories for path in directory.iterdir()] == ["here.txt", "there.txt"]
    assert (harness.workspace / "answer.txt").read_text() == "done"


async def test_exec_appends_piped_input_to_prompt(harness):
    async def root_script(view):
        assert "Explain.\n\n<stdin>\nthe log\n</stdin>" in view.text
        yield "done"

    harness.server.handler = ScriptHandler({"/root": root_script})
    assert await assert_command_succeeds(harness, "exec", "Explain.", stdin="\ufeffthe log") == "done\n"


async def test_output_schema_still_applies_after_followup(harness):
    (harness.workspace / "schema.json").write_text('\ufeff{"type": "object", "required": ["n"]}')
    barrier = RequestBarrier()
    root_script = make_reply_script("prose", "more prose", '{"n": 1}', after=barrier.block_request)
    await harness.start_exec({"/root": root_script}, "Go.", "--output-schema", "schema.json")
    await barrier.reached.wait()
    await assert_command_succeeds(harness, "followup", "--last", "/root", "Hurry.", "--no-wait")
    barrier.released.set()
    result = await harness.wait_for_exit()
    assert result.exit_code == 0
    assert json.loads(result.stdout) == {"n": 1}


async def test_json_output_of_resumed_run_rebuilds_complete_tree(harness):
    await harness.run_and_assert_done(
        {
            "/root": [[spawn_agent("a"), spawn_agent("b")], wait_agent(until="all"), "done"],
            "/root/a": [spawn_agent("deep"), wait_agent(), CONTROL_SEQUENCES],
            "/root/a/deep": ["found"],
            "/root/b": [HttpErrorResponse(400)],
        }
    )
    result = await harness.run_exec({"/root": ["again"]}, "More.", "--json", resume=True)
    assert has_no_control_characters(result.stdout.replace("\u202e", ""))
    agents = list(TeamView(map(read_event, result.stdout.splitlines())).walk())
    records = (await run_json_command(harness, "tree", "--last"))["agents"]
    assert [(agent.spec.path, agent.phase, agent.detail, agent.totals.usage.input_tokens) for agent in agents] == [
        (record["path"], record["phase"], record["detail"], record["usage"]["input_tokens"]) for record in records
    ]
    assert [agent.phase for agent in agents] == ["done", "done", "done", "failed"]


async def test_answer_is_escaped_on_terminal(harness):
    harness.server.handler = ScriptHandler({"/root": [CONTROL_SEQUENCES]})
    harness.cli.write_config()
    exit_code, output = await run_in_terminal(harness, "exec", "Go.")
    assert exit_code == 0
    assert has_no_control_characters(output)
    assert "\\x1b[2J" in output


async def test_signal_suspends_run(harness):
    barrier = RequestBarrier()
    process = await harness.start_exec({"/root": make_reply_script("never", after=barrier.block_request)})
    await barrier.reached.wait()
    process.process.send_signal(signal.SIGTERM)
    result = await harness.wait_for_exit()
    assert result.exit_code == 143
    assert "ramet exec resume" in result.stderr
    await harness.run_and_assert_done({"/root": ["done"]}, None, resume=True)


async def test_missing_api_key_prints_one_line(harness):
    del harness.cli.environ["OPENAI_API_KEY"]
    await assert_command_fails(harness, "exec", "Go.", exit_code=1, expected_message="OPENAI_API_KEY is not set")


async def test_error_names_address_of_unreachable_server(harness):
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{non_listening_socket.getsockname()[1]}"
        harness.cli.environ["OPENAI_BASE_URL"] = f"http://{address}/v1"
        result = await harness.cli.run("exec", "-c", "providers.openai.max_retries=0", "Go.")
    error_lines = [line for line in result.stderr.splitlines() if not line.endswith("started")]
    assert (result.exit_code, result.stdout, len(error_lines)) == (1, "", 1)
    assert address in error_lines[0]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="/dev/full does not exist")
async def test_exec_fails_when_events_cannot_be_written(harness):
    harness.server.handler = ScriptHandler({"/root": ["done"]})
    command = ("sh", "-c", 'exec "$@" > /dev/full', "sh", *RAMET_COMMAND)
    result = await harness.cli.run("exec", "--json", "Go.", command=command)
    assert result.exit_code == 1
    assert "Cannot write the events: No space left" in result.error_line


async def test_resume_reports_project_directory_and_refuses_moved_one(harness):
    project_directory = harness.cli.root_directory / "old"
    project_directory.mkdir()
    await harness.run_and_assert_done({"/root": [add_file("a.txt"), "done"]}, "Go.", "-C", str(project_directory))
    team_id = (await run_json_command(harness, "teams", "--all"))[0]["id"]
    harness.server.handler = ScriptHandler({"/root": ["done"]})
    result = await harness.cli.run("exec", "resume", team_id, "More.")
    assert f"This team works in {project_directory}." in result.stderr
    project_directory.rename(project_directory.with_name("new"))
    for arguments in (["exec", "resume", team_id, "More."], ["diff", team_id], ["revert", team_id]):
        assert "Move it back" in (await harness.cli.run(*arguments)).error_line
    assert not project_directory.exists()
