"""Builds the settings of the test servers, and reads what they log."""

import json
import re
import sys
from pathlib import Path

import psutil

from tests.support.process_probe import is_alive

SERVERS_DIRECTORY = Path(__file__).parent
SCRIPTS_DIRECTORY = Path(sys.executable).parent
"""Contains the `python` and `ramet` executables of the environment that runs the tests."""


def make_server_settings(*arguments, **settings):
    """Return the settings that start `nonconforming_server.py` with `arguments`."""
    script = SERVERS_DIRECTORY / "nonconforming_server.py"
    return {"command": sys.executable, "args": ["-I", "-S", str(script), *arguments], **settings}


def format_server_table(name, settings):
    """Return the `[mcp_servers.NAME]` table for `settings`."""
    return f"[mcp_servers.{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())


def find_manual_example(language, substring):
    """Return the only code block in docs/mcp.md that is in `language` and contains `substring`."""
    page = (SERVERS_DIRECTORY.parents[2] / "docs" / "mcp.md").read_text("utf-8")
    (block,) = (block for block in re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL) if substring in block)
    return block


def read_server_log(directory):
    log_path = directory / "log.txt"
    return log_path.read_text().splitlines() if log_path.exists() else []


def read_server_pids(directory):
    return [int(line.split()[1]) for line in read_server_log(directory) if line.startswith("pid ")]


def has_live_server_process(directory):
    for pid in read_server_pids(directory):
        try:
            if is_alive(psutil.Process(pid)):
                return True
        except psutil.NoSuchProcess:
            continue
    return False
