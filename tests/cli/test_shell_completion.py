import os
import sys

import pytest

COMPLETION_SCRIPT = """
eval "$(_RAMET_COMPLETE=bash_source ramet 2>/dev/null)"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
_ramet_completion ramet
echo "${COMPREPLY[@]}"
"""


@pytest.mark.parametrize(
    ("command_line", "expected_completions"),
    [
        ("fol", ["followup"]),
        ("--pro", ["--proactive"]),
        ("-m local -s read", ["read-only"]),
        ("tree ", ["{id}"]),
        ("exec resume {id_prefix}", ["{id}"]),
        ("send --last ", ["/root", "/root/a"]),
        ("log {id_prefix} a", ["a"]),
        ("send --last a ", []),
        ("log unknown ", []),
    ],
)
async def test_bash_completes_last_word(harness, team_with_unread_message, command_line, expected_completions):
    placeholders = {"id": team_with_unread_message.id, "id_prefix": team_with_unread_message.id[:4]}
    executable_path = harness.cli.root_directory / "ramet"
    executable_path.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m ramet "$@"\n')
    executable_path.chmod(0o755)
    harness.cli.environ["PATH"] = f"{executable_path.parent}:{os.environ['PATH']}"
    words = f"ramet {command_line.format(**placeholders)}".split(" ")
    result = await harness.cli.run(*words, command=("bash", "-c", COMPLETION_SCRIPT, "bash"))
    assert result.stdout.split() == [completion.format(**placeholders) for completion in expected_completions]
    assert result.stderr == ""
