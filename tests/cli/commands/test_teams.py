import os

from tests.support.cli_assertions import (
    CONTROL_SEQUENCES,
    assert_command_fails,
    assert_command_succeeds,
    has_no_control_characters,
    run_json_command,
)
from tests.support.script_steps import RequestBarrier, make_reply_script, spawn_agent, wait_agent


async def test_teams_lists_most_recent_first_including_damaged_team(harness, store_team):
    other_directory = harness.cli.root_directory / "other"
    other_directory.mkdir()
    other_team = await store_team({"/root": ["done"]}, "elsewhere", other_directory)
    delegating_scripts = {"/root": [spawn_agent("a"), wait_agent(), "done"], "/root/a": ["ok"]}
    completed_team = await store_team(delegating_scripts, f"first {CONTROL_SEQUENCES}")
    damaged_team = await store_team({"/root": ["done"]}, "broken")
    damaged_team.database_path.write_bytes(b"not a database" * 100)
    for used_at, team_directory in enumerate([other_team, completed_team, damaged_team], 1):
        os.utime(team_directory.path / "used", (used_at, used_at))
    barrier = RequestBarrier()
    process = await harness.start_exec({"/root": make_reply_script("never", after=barrier.block_request)}, "live")
    await barrier.reached.wait()

    records = await run_json_command(harness, "teams")
    assert [(record["status"], record["live"], record["agents"]) for record in records] == [
        ("running", True, 1),
        ("damaged", False, 0),
        ("completed", False, 2),
    ]

    process.kill()
    await harness.wait_for_exit()
    output = await assert_command_succeeds(harness, "teams", "--all")
    _, killed_row, _, completed_row, other_row = output.splitlines()
    assert has_no_control_characters(output)
    assert "suspended" in killed_row
    assert completed_row.startswith(completed_team.id[:8])
    assert other_row.split()[-2:] == [str(other_directory), "elsewhere"]
    await assert_command_fails(harness, "tree", damaged_team.id[:8], exit_code=1, expected_message="damaged")
