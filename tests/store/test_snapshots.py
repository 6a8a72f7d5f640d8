"""The snapshots that a rewind restores, and those that the migration derives for version 1 teams."""

import json
import sqlite3
from contextlib import closing

import pytest

from ramet.store.schema import create_memory_database
from ramet.store.snapshot_store import SnapshotStore
from ramet.store.version_1_snapshots import add_snapshots
from tests.store import sample_teams
from tests.store.sample_teams import execute_sql, format_request, query_database
from tests.support.script_steps import followup_task, send_message, spawn_agent, wait_agent


async def test_new_table_is_rewound_and_unchanged_rows_are_stored_once():
    with closing(create_memory_database()) as database:
        database.write("CREATE TABLE notes (text TEXT)")
        snapshots = SnapshotStore(database)
        for seq, text in enumerate("abc", 1):
            database.write("INSERT INTO notes VALUES (?)", text)
            snapshots.save_snapshot(seq, snapshots.capture_team())
            database.write("INSERT INTO events VALUES (?, '/root', '{}')", seq)
        snapshots.restore_snapshot(snapshots.load_snapshots()[1], 4)
        assert database.read("SELECT text FROM notes") == [("a",), ("b",)]
        assert database.read("SELECT count(*) FROM snapshot_rows") == [(3,)]


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("name", sample_teams.SAMPLE_NAMES)
async def test_sample_team_is_rewound_to_its_first_prompt(install_sample, name, version, open_team):
    install_sample(name, version)
    async with open_team({"/root": ["done"]}, resume="last") as team:
        first_prompt = team.list_prompts()[0]
        expected_paths = ["/root", "/root/agent_1"] if name == "crash" else ["/root"]
        await team.rewind(1)
        assert list(team.view.agents) == expected_paths  # A program had spawned agent_1 before the prompt.
        assert await team.run("Again.") == "done"
        assert first_prompt.text not in format_request(team.model.requests[0])


async def test_derived_snapshot_gives_the_same_requests_as_a_recorded_one(open_team):
    first_turn = [[spawn_agent("old"), wait_agent()], send_message("old", "Unread mail."), "first"]
    second_turn = [[followup_task("old", "Again."), wait_agent()], "second"]
    async with open_team({"/root": first_turn + second_turn, "/root/old": ["old 1", "old 2"]}) as team:
        await team.run("One.")
        first_request_count = len(team.model.requests)
        await team.run("Two.")
    expected_requests = list(map(format_request, team.model.requests[first_request_count:]))
    database_path = team.team_directory.database_path
    execute_sql(team.team_directory, "DROP TABLE snapshots; DROP TABLE snapshot_rows; DROP TABLE rewound_events")
    with closing(sqlite3.connect(database_path)) as connection, connection:
        rows = query_database(database_path, "SELECT seq, body FROM events")
        add_snapshots(connection, [(seq, json.loads(body)) for seq, body in rows])
    async with open_team({"/root": second_turn, "/root/old": ["old 2"]}, resume="last") as team:
        await team.rewind(2)
        await team.run("Two.")
    assert list(map(format_request, team.model.requests)) == expected_requests
