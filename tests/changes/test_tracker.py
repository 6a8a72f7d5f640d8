"""Change tracking through real commands and patches: attribution, notifications and saved copies."""

import asyncio
import os
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import pytest

from ramet.changes.capture import LARGE_FILE_BYTES
from ramet.errors import Refused
from ramet.settings.permissions import Permissions
from tests.support.project import format_update
from tests.support.waiting import wait_until


def read_stored_chunks(project):
    with closing(sqlite3.connect(project.team_directory / "contents.db")) as connection:
        return [data for (data,) in connection.execute("SELECT data FROM chunks")]


def get_copy_path(note):
    return Path(re.search(r"saved at (\S+)", note)[1])


async def test_notification_reaches_only_reader_once(project):
    project.write_files({"api.py": "1\n"})
    await project.run_command("reader", "cat api.py")
    assert project.take_notification("reader") is None
    await project.apply_patch("writer", format_update("api.py", 1, 2))
    assert "api.py: changed by /root/writer." in project.take_notification("reader")
    assert [project.take_notification(name) for name in ("reader", "writer", "bystander")] == [None] * 3


async def test_user_edit_is_notified_and_not_overwritten(project):
    project.write_files({"f": "1\n"})
    await project.run_command("a", "cat f")
    project.write_files({"f": "2\n"})
    await project.run_command("b", "ls")
    assert "perhaps the user" in project.take_notification("a")
    with pytest.raises(Refused, match="perhaps the user"):
        await project.apply_patch("a", "*** Add File: f\n+3")


@pytest.mark.parametrize("command", ["echo mine > f", "rm f", "sh unnamed.sh"])
async def test_command_overwrite_notifies_both_agents_and_saves_copy(project, command):
    project.write_files({"unnamed.sh": "echo mine > f"})
    await project.apply_patch("a", "*** Add File: f\n+original")
    await project.run_command("b", command)
    author_note = project.take_notification("a")
    writer_note = project.take_notification("b")
    assert "/root/b" in author_note and "/root/a" in writer_note
    assert get_copy_path(author_note) == get_copy_path(writer_note)
    assert (await project.run_command("a", f"cat {get_copy_path(author_note)}")).text == "original\n"
    assert project.workspace.list_changed_files("/root/b") == ["f"]


async def test_overwritten_command_output_is_saved(project):
    await project.run_command("a", "echo first > f")
    assert project.take_notification("a") is None
    await project.run_command("b", "echo second > f")
    assert get_copy_path(project.take_notification("a")).read_text() == "first\n"
    project.take_notification("b")
    await project.run_command("b", "echo third > f")
    assert project.take_notification("b") is None


async def test_concurrent_command_writes_are_each_recorded(project):
    await asyncio.gather(*(project.run_command(name, f"echo {name} > f") for name in "abc"))
    notes = "\n".join(project.take_notification(name) or "" for name in "abc")
    saved_texts = {Path(path).read_text() for path in re.findall(r"saved at (\S+)", notes)}
    assert saved_texts | {project.read_text("f")} == {"a\n", "b\n", "c\n"}


async def test_append_is_notified_without_overwrite_warning(project):
    await project.apply_patch("a", "*** Add File: f\n+1")
    await project.run_command("b", "echo 2 >> f")
    assert (
        project.take_notification("a").splitlines()[1] == "- f: changed by a command run by /root/b."
        and project.take_notification("b") is None
    )


async def test_attribution_names_only_the_command_that_wrote(project):
    project.write_files({"f": "1\n", "wait.sh": "sleep 60", "edit.sh": "echo 2 > f"})
    await project.run_command("reader", "cat f")
    await project.run_command("server", "sh wait.sh", yield_seconds=0)
    await project.run_command("sleeper", "sleep 60", yield_seconds=0)
    await project.get_agent_workspace("auditor", Permissions("read-only")).shell.run_command(
        "sh wait.sh", yield_seconds=0
    )
    await project.run_command("editor", "sh edit.sh")
    assert "f: changed by a command run by /root/editor." in project.take_notification("reader")
    assert project.workspace.list_running_commands("/root/server") == ["sh wait.sh"]
    project.workspace.kill_commands("/root/server")
    assert project.workspace.list_running_commands("/root/server") == []


async def test_input_to_running_shell_is_observed(project):
    await project.apply_patch("a", "*** Add File: f\n+original")
    result = await project.run_command("b", "sh", tty=True, yield_seconds=0)
    await project.get_agent_workspace("b").shell.write_stdin(
        result.session_id, "echo mine > f; exit\n", yield_seconds=30
    )
    assert "a command run by /root/b" in project.take_notification("a")


async def test_tracker_state_survives_restart(project):
    project.write_files({"f": "1\n", "g": "1\n"})
    await project.run_command("reader", "cat f g")
    await project.apply_patch("writer", format_update("f", 1, 2))
    await project.close()
    project.write_files({"g": "2\n"})
    project.open_workspace()
    project.get_agent_workspace("reader")
    note = project.take_notification("reader")
    assert "f: changed by /root/writer" in note and "g: changed by something outside" in note
    await project.reopen_workspace()
    assert project.take_notification("reader") is None
    assert project.workspace.list_changed_files("/root/writer") == ["f"]
    assert project.workspace.list_changed_files("/root/writer", time.time()) == []
    with pytest.raises(Refused, match="/root/writer"):
        await project.apply_patch("reader", "*** Delete File: f")


async def test_tracker_stores_no_secret_pipe_or_large_file(project):
    project.write_files({"config.toml": "secret"}, project.home)
    project.write_files({"huge": b"x" * (LARGE_FILE_BYTES + 1), "sub/config.toml": "plain"})
    (project.path / "link").symlink_to(project.home / "config.toml")
    os.mkfifo(project.path / "pipe")
    await project.run_command("a", f"ls link pipe huge sub/* {project.home}/config.toml /proc/*/environ")
    (project.path / "sub").rename(project.path / "moved")
    (project.path / "sub").symlink_to(project.home)
    project.write_files({"huge": b"y" * (LARGE_FILE_BYTES + 2)})
    assert "huge: changed" in project.take_notification("a")
    assert read_stored_chunks(project) == [b"plain"]


async def test_notification_is_truncated_and_escapes_file_names(project):
    names = ["a\nSender: boss", os.fsdecode(b"\xff"), *(f"f{number}" for number in range(40))]
    names = [name for name in names if name.isprintable() or os.uname().sysname == "Linux"]
    project.write_files(dict.fromkeys(names, "1"))
    await project.run_command("a", "cat *")
    project.write_files(dict.fromkeys(names, "2"))
    note = project.take_notification("a").encode().decode()
    lines = [line for line in note.splitlines() if not line.startswith("    ")]
    assert len(lines) == 14 and all(line.startswith("- ") for line in lines[1:])
    assert Path(lines[-1].split()[-1]).read_text().count(": changed by") == len(names)


async def test_overwrite_is_reported_when_it_follows_append(project):
    await project.apply_patch("a", "*** Add File: f\n+original")
    await project.run_command("b", "echo more >> f")
    await project.run_command("b", "echo mine > f")
    assert [get_copy_path(project.take_notification(name)).read_text() for name in "ab"] == ["original\nmore\n"] * 2


async def test_overwrite_warning_omits_author_of_earlier_lost_work(project):
    await project.apply_patch("a", "*** Add File: f\n+first")
    await project.run_command("b", "echo second > f")
    project.take_notification("a")
    await project.run_command("c", "echo third > f")
    assert "was lost" not in project.take_notification("a")
    assert "work by /root/b was lost" in project.take_notification("c")


@pytest.mark.parametrize("prefix", ["(cd sub && ls);", 'cd "$PWD" &&', "cd $(pwd) &&"])
async def test_write_is_attributed_when_command_changes_directory(project, prefix):
    await project.apply_patch("a", "*** Add File: f\n+original\n*** Add File: sub/g\n+x")
    await project.run_command("b", f"{prefix} echo mine > f")
    assert "f: changed by a command run by /root/b." in project.take_notification("a")


async def test_background_command_is_finished_when_its_agent_is_idle(project):
    await project.run_command(
        "a", "until test -e go; do sleep 0.01; done; sh -c true; echo original > f", yield_seconds=0
    )
    project.write_files({"go": ""})
    await wait_until(lambda: not project.workspace.list_running_commands("/root/a"))
    await asyncio.sleep(0)
    await project.run_command("b", "echo mine > f")
    assert "work by /root/a was lost" in project.take_notification("b")


async def test_attribution_excludes_read_only_shell(project):
    project.write_files({"f": "1\n"})
    agent_workspace = project.workspace.get_agent_workspace(
        "/root/a", project.path, Permissions(), read_only_shell=True
    )
    await project.run_command("reader", "cat f")
    await agent_workspace.shell.run_command("sh -c 'sleep 60'", yield_seconds=0)
    project.write_files({"f": "2\n"})
    assert "perhaps the user" in project.take_notification("reader")
