import asyncio
import json

from tests.support.cli_assertions import (
    CONTROL_SEQUENCES,
    assert_command_fails,
    assert_command_succeeds,
    has_no_control_characters,
)
from tests.support.cli_runner import RAMET_COMMAND
from tests.support.script_steps import RequestBarrier, make_reply_script, spawn_agent, wait_agent


async def load_json_log(harness, *arguments):
    output = await assert_command_succeeds(harness, "log", "--last", *arguments, "--json")
    return [json.loads(line) for line in output.splitlines()]


async def test_log_shows_every_message_with_queue_and_read_times(harness, team_with_unread_message):
    records = await load_json_log(harness)
    assert [(record["type"], record["sender"], record["recipient"], bool(record["read_at"])) for record in records] == [
        ("USER", "user", "/root", True),
        ("NEW_TASK", "/root", "/root/a", True),
        ("FINAL_ANSWER", "/root/a", "/root", True),
        ("MESSAGE", "/root", "/root/a", False),
        ("ANSWER", "/root", "user", False),
    ]
    assert records[3]["text"] == CONTROL_SEQUENCES
    assert records[1]["queued_at"] <= records[1]["read_at"]

    output = await assert_command_succeeds(harness, "log", team_with_unread_message.id[:6].upper())
    headings = [line for line in output.splitlines() if "#" in line and not line.startswith(" ")]
    assert has_no_control_characters(output)
    assert [heading.split()[2] for heading in headings] == [record["type"] for record in records]
    assert " read " in headings[1]
    assert headings[3].endswith("unread")


async def test_log_with_agent_shows_only_its_transcript(harness, team_with_unread_message):
    output = await assert_command_succeeds(harness, "log", "--last", "a")
    offsets = [output.index(text) for text in ("NEW_TASK", "calls list_agents", "list_agents returns", "    found")]
    assert offsets == sorted(offsets)
    assert "spawn_agent" not in output
    assert {event["agent"] for event in await load_json_log(harness, "/root/a")} == {"/root/a"}
    await assert_command_fails(harness, "log", "--last", "b/a", exit_code=2, expected_message="Did you mean /root/a?")


async def test_follow_prints_each_message_once_and_exits_with_team(harness):
    barrier = RequestBarrier()
    child_script = make_reply_script("1st", "2nd", after=barrier.block_request)
    await harness.start_exec({"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": child_script})
    await barrier.reached.wait()
    await assert_command_succeeds(harness, "followup", "--last", "a", "late task", "--no-wait")
    command = (*RAMET_COMMAND, "log", "--last", "-f")
    log_process = await asyncio.create_subprocess_exec(
        *command, cwd=harness.workspace, env=harness.cli.environ, stdout=asyncio.subprocess.PIPE
    )
    initial_output = (await log_process.stdout.readuntil(b"late task")).decode()
    barrier.released.set()
    later_output = (await log_process.communicate())[0].decode()
    await harness.wait_for_exit()

    task_heading = initial_output.splitlines()[-2]
    assert log_process.returncode == 0
    assert task_heading.endswith("unread")
    assert f"{task_heading.split()[1]} to /root/a  read" in later_output
    assert "late task" not in later_output
    assert later_output.count("    done\n") == 1
