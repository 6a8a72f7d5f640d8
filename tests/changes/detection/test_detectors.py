"""What both detectors record, under both Linux sandbox backends."""

import asyncio
import os
import shlex
import sqlite3
import stat
import sys
from contextlib import closing

import pytest

from ramet.changes import capture
from ramet.sandbox.policy import PathDenial
from ramet.settings.permissions import Permissions
from ramet.store.content_store import WriteIntent
from ramet.system import tree_watcher
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

FILES = {"a.txt": "3\n1\n2\n", "b.txt": "b\n", "notes/plan.md": "draft\n", "notes/deep/todo.md": "todo\n"}


def run_python(source):
    return f"{sys.executable} -SB -c {shlex.quote(f'import ctypes, mmap, os; {source}')}"


COMMANDS = [
    "sort -o a.txt a.txt; echo more >> b.txt; : > empty",
    "sed -i s/draft/final/ notes/*.md",
    "mv notes docs && sed -i s/draft/final/ docs/plan.md",
    "chmod 700 a.txt docs; mkdir -p one/two; ln -s ../a.txt one/link; ln b.txt hard",
    "rm hard; echo through > one/link; truncate -s 1 b.txt",
    "gzip docs/plan.md; rmdir one/two; rm b.txt; mkdir b.txt; echo inner > b.txt/inner",
    'mkdir "$TMPDIR/out"; echo new > "$TMPDIR/out/new"; mv "$TMPDIR/out" out',
    "tar cf - docs | tar xf - -C out; printf x > $'odd\\n\\xff'",
    run_python("os.fchmod(os.open('a.txt', os.O_RDONLY), 0o640); os.truncate('out/new', 2)"),
    run_python("file = open('a.txt', 'r+b'); mmap.mmap(file.fileno(), 0)[:1] = b'm'"),
    run_python("os.rename('new', 'moved', src_dir_fd=os.open('out', 0), dst_dir_fd=os.open('docs', 0))"),
    run_python("assert ctypes.CDLL(None).renameat2(-100, b'a.txt', -100, b'docs', 2) == 0"),
    run_python("os.write(ctypes.CDLL(None).syscall(437, -100, b'empty', (ctypes.c_uint64 * 3)(1), 24), b'2')"),
    "exec 3< empty; echo descriptor > /dev/fd/3; echo ignored > /dev/stdout",
    "exec 3> open; mv open still-open; sleep 0.1; echo late >&3",
    "rm -rf ./*",
]


def read_state(directory):
    """Return the mode and the content of each entry, by path."""
    state = {}
    for path in directory.rglob("*"):
        mode = path.lstat().st_mode
        if stat.S_ISLNK(mode):
            state[path] = (stat.S_IFLNK, os.fsencode(path.readlink()))
        else:
            state[path] = (mode, None if stat.S_ISDIR(mode) else path.read_bytes())
    return state


def list_changes(project, after_id=0):
    change_log = project.workspace.tracker.change_log
    changes = [*change_log.get_changes(after_id), *change_log.get_directory_changes(after_id)]
    return sorted(changes, key=lambda change: change.id)


def load_version(project, version):
    if not version:
        return None
    return int(version.partition("-")[0], 8), project.workspace.tracker.store.load_content(version)


def replay_changes(project, state, changes):
    state = dict(state)
    for change in changes:
        assert state.pop(change.path, None) == load_version(project, change.old_version), change
        if change.new_version:
            state[change.path] = load_version(project, change.new_version)
    return state


def read_stored_bytes(project):
    with closing(sqlite3.connect(project.team_directory / "contents.db")) as connection:
        return b"".join(data for (data,) in connection.execute("SELECT data FROM chunks"))


def list_changed_names(project):
    changes = project.workspace.tracker.change_log.get_changes()
    return {str(change.path.relative_to(project.path)) for change in changes}


async def test_change_log_reproduces_every_command(project, expected_source):
    await assert_change_log_reproduces_commands(project, expected_source)


async def test_watched_scans_reproduce_every_command(project, use_scanner, monkeypatch):
    monkeypatch.setattr(tree_watcher, "MIN_WATCHED_ENTRIES", 0)
    await assert_change_log_reproduces_commands(project, "guess")


async def assert_change_log_reproduces_commands(project, expected_source):
    project.write_files(FILES)
    for command in COMMANDS:
        old_state = read_state(project.path)
        last_id = project.workspace.tracker.change_log.last_id
        result = await project.run_command("a", f"set -e; {command}")
        assert result.exit_code == 0, result.text
        changes = list_changes(project, last_id)
        assert replay_changes(project, old_state, changes) == read_state(project.path), command
        assert {(change.source, change.agents) for change in changes} == {(expected_source, ("/root/a",))}, command


@pytest.mark.parametrize("is_approved", [False, True])
async def test_unconfined_command_is_recorded(project, expected_source, is_approved):
    project.write_files(FILES)
    old_state = read_state(project.path)
    permissions = Permissions("read-only" if is_approved else "danger-full-access")
    shell = project.get_agent_workspace("a", permissions).shell
    await shell.run_command("rm -r notes; echo 1 > a.txt", unconfined=is_approved, yield_seconds=None)
    assert replay_changes(project, old_state, list_changes(project)) == read_state(project.path) != old_state
    assert {change.source for change in list_changes(project)} == {expected_source}


async def test_rename_records_origin(project, expected_source):
    project.write_files(FILES)
    await wait_until(lambda: capture.is_signature_reliable((project.path / "notes/deep/todo.md").stat()))
    await project.run_command("a", "mv notes docs; sed -i s/b/c/ b.txt")
    origins = {change.path: change.renamed_from for change in list_changes(project) if change.renamed_from}
    assert origins == {
        project.path / "docs" / name: project.path / "notes" / name for name in ("plan.md", "deep/todo.md")
    }


async def test_generated_directories_are_excluded_and_ignored_files_are_not(project, expected_source):
    project.write_files({".gitignore": "/build/\n*.local\n", "env/pyvenv.cfg": "", "cache/CACHEDIR.TAG": ""})
    names = ["build/f", "env/f", "cache/f", "web/node_modules/x/f", "__pycache__/f", "src/build/f", "dist/f", "f.local"]
    project.write_files(dict.fromkeys(names, "1"))
    await project.run_command("a", f"rm {' '.join(names)}; mkdir new; touch new/pyvenv.cfg new/f")
    assert list_changed_names(project) == {"src/build/f", "dist/f", "f.local"}


async def test_killed_command_is_recorded(project, expected_source):
    project.write_files({"f": "1\n"})
    await project.run_command("a", "exec 3> f; echo 2 >&3; sleep 600", yield_seconds=0)
    await wait_until(lambda: project.read_text("f") == "2\n")
    project.workspace.kill_commands("/root/a")
    await project.workspace.wait_for_recording()
    changes = list_changes(project)
    assert load_version(project, changes[0].old_version)[1] == b"1\n"
    assert load_version(project, changes[-1].new_version)[1] == b"2\n"


async def test_write_is_recorded_after_crash(project, expected_source):
    project.write_files({"f": "1\n"})
    script = "sleep 0.01; exec 3> $(echo f); echo 2 >&3; sleep 600"
    command_task = asyncio.create_task(project.run_command("a", script))
    await wait_until(lambda: project.read_text("f") == "2\n")
    project.database.close()  # As after a crash, nothing more is stored.
    await project.sandbox.close()
    await command_task
    project.open_workspace()
    for _ in range(2):
        (change,) = list_changes(project)
        assert [load_version(project, version)[1] for version in (change.old_version, change.new_version)] == [
            b"1\n",
            b"2\n",
        ]
        assert change.agents == ("/root/a",)
        await project.reopen_workspace()


async def test_patch_during_command_is_recorded_once(project, expected_source):
    await project.run_command("a", "sleep 600", yield_seconds=0)
    await project.apply_patch("b", "*** Add File: f\n+1")
    project.workspace.kill_commands("/root/a")
    await project.workspace.wait_for_recording()
    assert [(change.source, change.agents) for change in list_changes(project)] == [("patch", ("/root/b",))]


async def test_large_file_is_recoverable_and_not_reported_as_external_change(project, expected_source):
    data = os.urandom(capture.LARGE_FILE_BYTES + 1)
    project.write_files({"large": data})
    await project.run_command("a", "echo 1 >> large")
    await project.reopen_workspace()
    await project.run_command("a", "ls large")
    (change,) = list_changes(project)
    assert load_version(project, change.old_version)[1] == data


async def test_user_is_notified_when_file_exceeds_limit(project, expected_source):
    notices = []
    project.workspace.notify_user = lambda agent, text: notices.append(text)
    project.write_files({"huge": ""})
    os.truncate(project.path / "huge", capture.MAX_STORED_FILE_BYTES + 1)
    await project.run_command("a", "rm huge")
    (notice,) = notices
    assert "huge" in notice and "2 GiB" in notice


async def test_secrets_are_stored_only_when_changed(project, expected_source):
    project.write_files({".env": "KEY=project-secret\n"})
    project.write_files({"config.toml": "home-secret"}, project.home)
    (project.path / "link").symlink_to(project.home / "config.toml")
    (project.path / "home").symlink_to(project.home)
    await project.run_command("a", "ls .env; touch f; echo 1 >> link; rm home/config.toml")
    assert b"-secret" not in read_stored_bytes(project).replace(os.fsencode(project.home), b"")
    await project.run_command("a", "rm .env", unconfined=True)
    assert b"project-secret" in read_stored_bytes(project)


async def test_scanner_does_not_store_unchanged_denied_files(project, use_scanner):
    denials = [PathDenial(f"{project.path}/{pattern}", "denied") for pattern in ("private", "**/*.pem")]
    await project.configure_sandbox(change_detection="scan", path_denials=denials)
    project.write_files({"private/small": "secret", "private/large": "secret" * 2**18, "a/key.pem": "secret"})
    await project.run_command("a", "echo 1 > f")
    await project.run_command("a", "sleep 600", yield_seconds=0)
    project.database.close()  # The recovery after a crash scans again.
    await project.sandbox.close()
    project.open_workspace()
    assert list_changed_names(project) == {"f"}
    assert b"secret" not in read_stored_bytes(project)


@pytest.mark.parametrize("detection", ["auto", "scan"])
async def test_deleted_denied_file_is_recoverable_and_not_copied_for_agents(project, detection):
    denials = [PathDenial(f"{project.path}/key", "denied")]
    await project.configure_sandbox(change_detection=detection, path_denials=denials)
    project.commit_files({"f": ""})
    project.write_files({"key": "secret\n"})
    await project.run_command("a", "rm key", unconfined=True)
    note = project.take_notification("a")
    assert "work by the user was lost" in note
    assert "saved at" not in note
    assert load_version(project, list_changes(project)[0].old_version)[1] == b"secret\n"


async def test_tracer_names_exact_authors_of_concurrent_writes(project, use_tracer):
    script = "until test -e go; do sleep 0.01; done; for n in $(seq 20); do echo {0} > {0}-$n; echo {0} > shared; done"
    tasks = [asyncio.create_task(project.run_command(agent, script.format(agent))) for agent in "abc"]
    project.write_files({"go": "", "user": "user\n"})
    await asyncio.gather(*tasks)
    changes = list_changes(project)
    assert len({change.path for change in changes}) == 61
    for change in changes:
        author = load_version(project, change.new_version)[1].decode().strip()
        assert (change.source, change.agents) == ("command", (f"/root/{author}",))


async def test_tracer_separates_user_edit_from_earlier_write_of_running_command(project, use_tracer):
    await project.run_command("a", "echo 1 > f; until test -e go; do sleep 0.01; done; echo 3 >> f", yield_seconds=0)
    await wait_until(lambda: list_changes(project))
    project.write_files({"f": "2\n", "go": ""})
    await wait_until(lambda: len(list_changes(project)) == 3)
    assert [change.source for change in list_changes(project)] == ["command", "outside", "command"]


async def test_tracer_is_uncertain_when_user_replaces_open_file(project, use_tracer):
    project.write_files({"log": "", "saved": "the user's\n"})
    await project.run_command("a", "exec >> log; echo 1; sleep 600", yield_seconds=0)
    await wait_until(lambda: project.read_text("log"))
    (project.path / "saved").rename(project.path / "log")
    await wait_until(lambda: list_changes(project))
    assert [change.source for change in list_changes(project)] == ["guess"]


async def test_tracer_fails_write_when_old_content_cannot_be_stored(project, use_tracer):
    project.write_files({"f": "1\n"})
    (project.team_directory / "contents.db").symlink_to(project.team_directory / "missing" / "file")
    result = await project.run_command("a", "echo 2 > f")
    assert result.exit_code and project.read_text("f") == "1\n"
    assert "contents.db" in str(project.database.failure)


async def test_scanner_lists_every_running_command_as_candidate(project, use_scanner):
    await project.run_command("server", "sleep 600", yield_seconds=0)
    await project.get_agent_workspace("auditor", Permissions("read-only")).shell.run_command(
        "sleep 600", yield_seconds=0
    )
    await project.run_command("a", "echo 1 > f")
    assert [(change.source, change.agents) for change in list_changes(project)] == [
        ("guess", ("/root/a", "/root/server"))
    ]


async def test_scanner_saves_user_edit_made_between_commands(project, use_scanner):
    await project.run_command("a", "echo 1 > f")
    project.write_files({"f": "the user's\n"})
    await project.run_command("a", "rm -r ./*")
    assert [change.source for change in list_changes(project)] == ["guess", "outside", "guess"]
    assert load_version(project, list_changes(project)[-1].old_version)[1] == b"the user's\n"


@pytest.mark.parametrize("prefix", ["", "cd source; "])
async def test_tracer_records_files_created_while_directory_is_renamed(project, use_tracer, prefix):
    project.write_files({f"source/old-{index}": "" for index in range(50)})
    old_state = read_state(project.path)
    directory = "." if prefix else "source"
    await asyncio.gather(
        project.run_command("a", f"{prefix}for index in $(seq 100); do echo 1 > {directory}/new-$index; done"),
        project.run_command("b", "until test -e source/new-5; do :; done; mv source destination"),
    )
    assert replay_changes(project, old_state, list_changes(project)) == read_state(project.path)


async def test_recovery_uses_intent_that_is_older_than_last_recorded_change(project):
    await project.apply_patch("a", "*** Add File: f\n+1")
    (creation,) = list_changes(project)
    intent = WriteIntent("command", creation.path, creation.new_version, ("/root/b",), creation.timestamp - 0.1)
    project.database.contents.add_intent(intent)
    project.database.close()
    creation.path.unlink()
    project.open_workspace()
    assert [change.agents for change in list_changes(project)] == [("/root/a",), ("/root/b",)]
