"""Writes hook files and scripts, and reads what the hooks received."""

import json
import shlex
from pathlib import Path

from ramet.events.types import Notice
from tests.support.waiting import filter_events


def build_table(event, command, matcher="", **handler):
    return {event: [{"matcher": matcher, "hooks": [{"type": "command", "command": command, **handler}]}]}


def write_hook_file(directory, table, name=".claude/settings.json", **other_keys):
    path = Path(directory, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"hooks": table, **other_keys}))
    return path


def print_json(**output):
    """Return a command that prints `output`."""
    return f"echo {shlex.quote(json.dumps(output))}"


def read_inputs(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def list_notices(events):
    return [event.text for event in filter_events(events, Notice)]
