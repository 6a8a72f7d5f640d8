"""Upgrading databases from older format versions."""

import json
from contextlib import closing

import pytest

from ramet import StoredTeam
from ramet.api.stored_team import load_team_summary
from ramet.errors import NewerFormatError, StoreError
from ramet.events import types as events
from ramet.events.details import CommandDetails
from ramet.store.migrations import FORMAT_VERSION
from ramet.store.schema import create_database, open_database
from ramet.store.team_store import TeamStore
from tests.store import sample_teams
from tests.store.sample_teams import execute_sql, query_database
from tests.support.waiting import filter_events

OLD_VERSIONS = range(1, FORMAT_VERSION)


def read_schema(database_path):
    rows = query_database(database_path, "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
    return {" ".join(sql.split()).replace(" ,", ",").replace(" )", ")") for (sql,) in rows}


def read_format_version(database_path):
    return query_database(database_path, "PRAGMA user_version")[0][0]


def load_migrated_events(team_directory):
    with closing(open_database(team_directory.database_path, write=True)) as database:
        return list(TeamStore(database).load_events())


def collect_structured_fields(team_events):
    """Return the fields that version 2 added, by agent, without the ids and paths that differ between recordings."""
    tool_names = {
        (event.agent, event.call.id): event.call.name for event in filter_events(team_events, events.ToolStarted)
    }
    fields_by_agent = {}
    for event in team_events:
        match event:
            case events.ToolFinished(details=CommandDetails(session_id=int(session_id)) as details):
                header = event.item.text[: details.output_offset]
                fields = (event.tool, details.exit_code, details.notes, header.replace(str(session_id), "SESSION_ID"))
            case events.ToolFinished():
                fields = (event.tool, event.details, len(event.item.overflow_files))
            case events.MessageQueued(call_id=str()):
                fields = tool_names[event.item.sender, event.call_id]
            case events.ApprovalRequested():
                fields = event.subject
            case _:
                continue
        fields_by_agent.setdefault(event.agent, []).append(fields)
    return fields_by_agent


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_migrated_schema_equals_new_schema(install_sample, version, tmp_path):
    """If this fails, the schema has changed. `ramet.store.migrations` describes how to add a format version."""
    database_path = install_sample("v1_tools", version).database_path
    open_database(database_path, write=True).close()
    create_database(tmp_path / "new.db").close()
    assert read_schema(database_path) == read_schema(tmp_path / "new.db")
    assert read_format_version(database_path) == read_format_version(tmp_path / "new.db") == FORMAT_VERSION


@pytest.mark.parametrize("name", sample_teams.SAMPLE_NAMES)
def test_version_2_migration_derives_the_fields_that_version_2_records(install_sample, name):
    migrated_fields = collect_structured_fields(load_migrated_events(install_sample(name, 1)))
    recorded_fields = collect_structured_fields(load_migrated_events(install_sample(name, 2)))
    assert migrated_fields
    assert migrated_fields == recorded_fields


@pytest.mark.parametrize(
    ("text", "expected_details", "expected_output"),
    [
        ("Process exited with code -9\nOutput:\n", {"exit_code": -9}, ""),
        ("Process running with session ID 4\nOutput:\na\nOutput:\nb", {"session_id": 4}, "a\nOutput:\nb"),
        ("Process exited with code 1\nOne.\nTwo.\nOutput:\nx", {"exit_code": 1, "notes": ("One.", "Two.")}, "x"),
        ("Error: Process exited with code 1\nOutput:\n", None, None),
    ],
)
def test_version_2_migration_parses_command_results(install_sample, text, expected_details, expected_output):
    team_directory = install_sample("v1_tools", 1)
    item = {"kind": "result", "call_id": "id", "text": text}
    body = {"type": "tool_finished", "agent": "/root", "item": item, "tool": "write_stdin", "nested": False}
    execute_sql(team_directory, f"INSERT INTO events VALUES (9999, '/root', '{json.dumps(body)}')")
    details = load_migrated_events(team_directory)[-1].details
    if expected_details is None:
        assert details is None
    else:
        assert details == CommandDetails(**expected_details, output_offset=len(text) - len(expected_output))


def test_version_2_migration_finds_overflow_files_in_checkpoints(install_sample):
    team_directory = install_sample("v1_tools", 1)
    footer = "\n[Clipped to fit the context window. The whole text is in {} ]"
    notes = [{"kind": "note", "text": f"a{footer.format(path)}"} for path in ("/a b/1.txt", "$RAMET_SHARED/2.txt")]
    body = {"type": "compacted", "agent": "/root", "item": {"kind": "checkpoint", "items": notes}, "model": "m"}
    execute_sql(team_directory, f"INSERT INTO events VALUES (9999, '/root', '{json.dumps(body | {'usage': None})}')")
    items = load_migrated_events(team_directory)[-1].item.items
    assert [item.overflow_files for item in items] == [("/a b/1.txt",), ("$RAMET_SHARED/2.txt",)]


@pytest.mark.parametrize("version", OLD_VERSIONS)
def test_read_only_open_returns_migrated_events_without_modifying_the_file(install_sample, version, environ):
    team_directory = install_sample("crash", version)
    original_bytes = team_directory.database_path.read_bytes()
    with StoredTeam(team_directory, environ) as stored_team:
        read_events = list(stored_team.events())
    assert load_team_summary(team_directory).status == "suspended"
    assert team_directory.database_path.read_bytes() == original_bytes
    assert read_events == load_migrated_events(team_directory)


def test_read_only_open_reads_the_file_itself_when_min_version_allows(install_sample):
    team_directory = install_sample("v1_tools", 1)
    with closing(open_database(team_directory.database_path, write=False, min_version=1)) as database:
        execute_sql(team_directory, "INSERT INTO script_values VALUES (0, 'key', '1')")
        assert TeamStore(database).load_script_values(0) == {"key": "1"}
        assert database.read("PRAGMA user_version") == [(1,)]


@pytest.mark.parametrize("write", [True, False])
@pytest.mark.parametrize("body", ["{", "[]", '{"type": "tool_finished", "agent": "/root"}'])
def test_failed_migration_leaves_the_database_unchanged(install_sample, write, body):
    team_directory = install_sample("crash", 1)
    execute_sql(team_directory, f"INSERT INTO events VALUES (9999, '/root', '{body}')")
    original_bytes = team_directory.database_path.read_bytes()
    with pytest.raises(StoreError, match=r"Cannot migrate .*damaged"):
        open_database(team_directory.database_path, write=write)
    assert team_directory.database_path.read_bytes() == original_bytes


@pytest.mark.parametrize("write", [True, False])
def test_newer_format_error_names_both_versions(install_sample, write):
    team_directory = install_sample("v1_tools", FORMAT_VERSION)
    execute_sql(team_directory, "PRAGMA user_version = 99")
    with pytest.raises(NewerFormatError, match=f"version 99.* up to {FORMAT_VERSION}. Upgrade ramet"):
        open_database(team_directory.database_path, write=write)


def test_migration_preserves_writer_directories(install_sample):
    team_directory = install_sample("crash", 1)
    expected_rows = query_database(team_directory.database_path, "SELECT agent, directory FROM file_workers")
    load_migrated_events(team_directory)
    assert expected_rows and query_database(team_directory.database_path, "SELECT * FROM file_workers") == expected_rows
