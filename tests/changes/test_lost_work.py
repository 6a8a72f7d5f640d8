"""Warnings of lost work, and the diffs and line ranges in change notes."""

import asyncio
import os
import re
from pathlib import Path

import pytest

from tests.support.project import format_update

BASE = "def first():\n    return None\n\n\ndef old_name():\n    pass\n"
ADDITION = """*** Update File: app.py
@@
     pass
+def feature(a, b):
+    old_name('x', a, b)
+    a + b
+    return None"""


@pytest.fixture
async def user_warnings(project):
    """`/root/writer` has read `app.py`, and `/root/owner` has then added a function to it."""
    project.write_files({"app.py": BASE, "base": BASE})
    await project.run_command("writer", "cat app.py")
    await project.apply_patch("owner", ADDITION)
    warnings = []
    project.workspace.notify_user = lambda agent, text: warnings.append(text)
    return warnings


async def overwrite_file(project, agent, text):
    project.write_files({"replacement": text})
    await project.run_command(agent, "cat replacement > app.py")


@pytest.mark.parametrize("command", ["cat base > app.py", "rm app.py", "sed -i.bak '$d' app.py; rm app.py.bak"])
async def test_warning_reaches_writer_owner_and_user_once(project, user_warnings, command):
    replaced_text = project.read_text("app.py")
    await project.run_command("writer", command)
    writer_note = project.take_notification("writer")
    assert "app.py: work by /root/owner was lost" in writer_note and "return None" in writer_note
    assert "app.py: work by you was lost" in project.take_notification("owner")
    assert Path(re.search(r"saved at (\S+)", writer_note)[1]).read_text() == replaced_text
    assert len(user_warnings) == 1
    assert [project.take_notification(agent) for agent in ("writer", "owner")] == [None, None]


@pytest.mark.parametrize(
    ("first_command", "second_command", "warning_count"),
    [
        pytest.param("mv app.py app.bak", "rm app.bak", 1, id="deleted_after_rename"),
        pytest.param("cp app.py $TMPDIR; cat base > app.py", "cp $TMPDIR/app.py .", 0, id="restored"),
    ],
)
async def test_warning_depends_only_on_net_effect_of_command(
    project, user_warnings, first_command, second_command, warning_count
):
    os.mkfifo(project.path / "pipe")
    command = asyncio.create_task(project.run_command("writer", f"{first_command}; cat pipe; {second_command}"))
    with await asyncio.to_thread((project.path / "pipe").open, "w"):
        await project.run_command("owner", "cat app.py")  # This records the intermediate state.
        assert "by a command run by /root/writer" in project.take_notification("owner")
        assert user_warnings == []
    await command
    project.take_notification("writer")
    assert len(user_warnings) == warning_count


@pytest.mark.parametrize(
    ("old_text", "new_text"),
    [
        pytest.param("'x'", '"x"', id="quotes"),
        pytest.param("    ", "\t", id="indentation"),
        pytest.param("('x', a, b)", "(\n        'x',\n        a,\n        b,\n    )", id="wrapping"),
        pytest.param("a + b", "(a\n        + b)", id="wrapped_operator"),
        pytest.param("old_name", "new_name", id="renamed_identifier"),
        pytest.param("    pass\n", "", id="other_line"),
        pytest.param("first():\n    return None\n", "first():\n", id="duplicate_of_added_line"),
    ],
)
async def test_no_warning_when_unread_lines_survive(project, user_warnings, old_text, new_text):
    await overwrite_file(project, "writer", project.read_text("app.py").replace(old_text, new_text))
    assert "was lost" not in project.take_notification("owner")
    assert user_warnings == []


@pytest.mark.parametrize("command", ["mv app.py moved.py", "cat app.py >> base; rm app.py"])
async def test_no_warning_when_lines_move_to_another_file(project, user_warnings, command):
    await project.run_command("writer", command)
    project.take_notification("writer")
    assert user_warnings == []


async def test_no_warning_when_writer_has_read_lines(project, user_warnings):
    await project.run_command("writer", "cat app.py")
    await overwrite_file(project, "writer", BASE)
    project.take_notification("writer")
    assert user_warnings == []


async def test_owner_is_not_changed_by_formatter(project, user_warnings):
    await overwrite_file(project, "formatter", project.read_text("app.py").replace("('x', a, b)", '(\n"x",\na, b)'))
    await overwrite_file(project, "writer", BASE)
    assert "work by /root/owner was lost" in project.take_notification("writer")


async def test_warning_of_lost_user_lines_does_not_quote_them(project, user_warnings):
    await project.run_command("writer", "cat app.py")
    read_text = project.read_text("app.py")
    project.write_files({"app.py": read_text + "password = 'hunter2'\n"})
    await overwrite_file(project, "writer", read_text)
    project.take_notification("writer")
    assert "work by the user was lost" in user_warnings[0] and "hunter2" not in user_warnings[0]


@pytest.mark.parametrize(
    ("command", "lost_names"),
    [
        ("git checkout -q .", ["edited"]),
        ("git clean -fdxq", ["untracked"]),
        ("rm clean", []),
        ("sed -i s/value/renamed/ edited untracked", []),
    ],
)
async def test_warning_covers_only_uncommitted_work_of_user(project, user_warnings, command, lost_names):
    project.commit_files({"clean": "value = 1\n", "edited": "value = 1\n", ".gitignore": "ignored\n"})
    project.write_files({"edited": "value = 2\n", "untracked": "value = 3\n", "ignored": "value = 4\n"})
    await project.run_command("a", command)
    project.take_notification("a")
    assert [warning.partition(": work by the user was lost")[0] for warning in user_warnings] == lost_names


async def test_note_contains_small_diff(project):
    project.write_files({"f": "1\n2\n3\n4\n"})
    await project.run_command("reader", "cat f")
    await project.apply_patch("writer", format_update("f", 2, "\x1b[2J"))
    assert project.take_notification("reader").splitlines()[1:] == [
        "- f: changed by /root/writer.",
        *(f"    {line}" for line in ["@@ -1,3 +1,3 @@", " 1", "-2", "+\\x1b[2J", " 3"]),
    ]


async def test_note_lists_line_ranges_of_large_diff(project):
    lines = [f"line {number}\n" for number in range(1, 1001)]
    project.write_files({"f": "".join(lines)})
    await project.run_command("reader", "cat f")
    lines[99:400] = ["changed\n"] * 301
    del lines[900]
    project.write_files({"f": "".join(lines)})
    assert project.take_notification("reader").endswith("Lines: 100-400, a deletion after 900.")


async def test_note_omits_lines_of_file_that_agent_only_named(project):
    project.write_files({"settings": "KEY=1\n"})
    await project.run_command("a", ". ./settings")
    project.write_files({"settings": "KEY=hunter2\n"})
    assert "hunter2" not in (project.take_notification("a") or "")
