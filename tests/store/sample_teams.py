"""Installs sample teams, as each released format version stored them.

`samples/version_N/NAME.sql` is a dump of the database. `NAME.json` holds the files of the project and of the team
directory, and the last request of each agent. `record_samples.py` describes the scenarios, and writes both files.
"""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec

from ramet.conversation.envelope import render_input_item
from ramet.conversation.items import InputItem, Reply
from ramet.store.team_directory import create_team_directory

SAMPLES_DIRECTORY = Path(__file__).with_name("samples")
SAMPLE_NAMES = ("delegation", "crash", "v1_tools")

# In a sample, these replace the two absolute paths that a team stores.
PROJECT_PLACEHOLDER = "/sample-project"
TEAM_PLACEHOLDER = "/sample-team"

FILE_ENCODING = "latin-1"
"""Maps each byte to one character, so that JSON can hold git objects while text files stay readable."""


def install_sample(name, version, home, project):
    """Install the sample as the last team of `project`, and return its `TeamDirectory`."""
    manifest = _load_manifest(name, version)
    team_directory = create_team_directory(home, project, manifest["team_id"])
    replacements = _get_replacements(project, team_directory)
    for sample_path, content in manifest["files"].items():
        path = Path(replace_paths(sample_path, replacements))
        if content is None:
            path.mkdir(parents=True, exist_ok=True)
        else:
            path.write_bytes(replace_paths(content.encode(FILE_ENCODING), replacements))
    with closing(sqlite3.connect(team_directory.database_path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.executescript((SAMPLES_DIRECTORY / f"version_{version}" / f"{name}.sql").read_text("utf-8"))
        replace_database_paths(connection, replacements)
    team_directory.mark_used()
    return team_directory


def load_last_requests(name, version, project, team_directory):
    """Return the lines of each agent's last request, as the release that recorded the sample sent it."""
    return replace_paths(_load_manifest(name, version)["last_requests"], _get_replacements(project, team_directory))


def execute_sql(team_directory, script):
    """Modify the database directly, bypassing ramet."""
    with closing(sqlite3.connect(team_directory.database_path)) as connection:
        connection.executescript(script)


def query_database(database_path, query):
    """Read the database directly, in whichever format it has."""
    with closing(sqlite3.connect(database_path)) as connection:
        return connection.execute(query).fetchall()


def format_request(request):
    """Return the system prompt, the tool names and each item of `request` as a list of strings."""
    tool_names = " ".join(tool.name for tool in request.prompt_prefix.tools)
    return [request.prompt_prefix.system, tool_names, *map(_format_item, request.items)]


def replace_paths(value, replacements):
    """Apply `replacements`, a mapping from old to new text, to every string and bytes object in `value`."""
    if isinstance(value, dict):
        return {replace_paths(key, replacements): replace_paths(member, replacements) for key, member in value.items()}
    if isinstance(value, list):
        return [replace_paths(member, replacements) for member in value]
    for old, new in replacements.items():
        if isinstance(value, str):
            value = value.replace(old, new)
        elif isinstance(value, bytes):
            value = value.replace(old.encode(), new.encode())
    return value


def replace_database_paths(connection, replacements):
    def replace_in_value(value):
        return replace_paths(value, replacements)

    def replace_in_record(record):
        """MessagePack prefixes each path with its length, so the record must be encoded again."""
        return msgspec.msgpack.encode(replace_in_value(msgspec.msgpack.decode(record)))

    def replace_in_row(table, data):
        row = msgspec.msgpack.decode(data)
        is_record = table == "worktrees"
        return msgspec.msgpack.encode([row[0], replace_in_record(row[1])] if is_record else replace_in_value(row))

    expressions = {
        ("worktrees", "record"): "replace_in_record(record)",
        ("snapshot_rows", "data"): "replace_in_row(table_name, data)",
    }
    connection.create_function("replace_in_row", 2, replace_in_row)
    connection.create_function("replace_in_value", 1, replace_in_value)
    connection.create_function("replace_in_record", 1, replace_in_record)
    query = """SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
               WHERE tables.type = 'table' AND columns.type IN ('TEXT', 'BLOB')"""
    with connection:
        for table, column in connection.execute(query).fetchall():
            expression = expressions.get((table, column), f"replace_in_value({column})")
            connection.execute(f"UPDATE {table} SET {column} = {expression}")


def _load_manifest(name, version):
    return json.loads((SAMPLES_DIRECTORY / f"version_{version}" / f"{name}.json").read_text())


def _get_replacements(project, team_directory):
    return {PROJECT_PLACEHOLDER: str(project), TEAM_PLACEHOLDER: str(team_directory.path)}


def _format_item(item):
    if isinstance(item, InputItem):
        return render_input_item(item)
    if not isinstance(item, Reply):
        return f"{item.call_id} {item.text}"
    calls = [f"{call.id} {call.name} {call.arguments}" for call in item.calls]
    payload = item.replay.payload if item.replay else ""
    return " ".join(filter(None, [item.text, *calls, payload]))
