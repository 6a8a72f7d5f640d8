"""Child agents on workers, with a real Temporal server."""

import asyncio
import os
import re

import pytest

from ramet import Team
from ramet.events.types import Notice
from ramet.testing import call
from tests.support.cli_assertions import run_json_command
from tests.support.files import run_git
from tests.support.model_server import ScriptHandler
from tests.support.script_steps import (
    apply_patch,
    exec_command,
    followup_task,
    interrupt_agent,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import wait_for_event, wait_until

pytestmark = pytest.mark.xdist_group("cluster")


def create_coordinator_team(harness, **options):
    """Return a `Team` for this process, with the harness's cluster settings."""
    harness.cli.write_config()
    return Team(directory=harness.workspace, environ=harness.cli.environ, **options)


def replace_value(old_value, new_value):
    return apply_patch(f"*** Update File: app.py\n@@\n-value = {old_value}\n+value = {new_value}")


async def test_edits_of_nested_remote_agents_are_merged_into_project(cluster, harness):
    await cluster.add_worker()
    await cluster.add_worker()
    workspace = harness.workspace
    (workspace / "local").write_text("unpushed\n")
    run_git(workspace, "add", "local")
    run_git(workspace, "commit", "-qm", "Local")
    (workspace / "note").write_text("untracked\n")
    large_content = os.urandom(3_000_000)
    (workspace / "large").write_bytes(large_content)

    async def root_script(view):
        yield [spawn_agent("a", check="test -e from_b"), wait_agent()]
        assert view.answers == ["merged"]
        assert "its check passed" in view.text
        yield [replace_value(2, 3), followup_task("a", "more"), wait_agent()]
        assert view.answers[1] == "value = 3"
        yield "done"

    async def child_script(view):
        yield exec_command("cat local note; git log --format=%s -n 3; echo worker $WORKER; cat large large > doubled")
        assert "unpushed\nuntracked\n" in view.output
        assert "Local\nAdd files" in view.output
        assert re.search(r"worker \d", view.output)
        yield [replace_value(1, 2), spawn_agent("b", "x" * 900_000), wait_agent()]
        yield exec_command("cat from_b; rm note")
        assert "value = 2" in view.output
        yield "merged"
        yield exec_command("cat app.py")
        yield view.output.splitlines()[-1]

    grandchild_steps = [exec_command("cp app.py from_b; head -c 3000000 /dev/urandom > random"), "ok"]
    scripts = {"/root": root_script, "/root/a": child_script, "/root/a/b": grandchild_steps}
    await harness.run_and_assert_done(scripts, "Go.", "-c", "agents.max_concurrent=1")
    assert (workspace / "doubled").read_bytes() == large_content * 2
    assert (workspace / "random").stat().st_size == 3_000_000
    assert not (workspace / "note").exists()


async def test_remote_agent_receives_mail_and_interrupt_ends_its_command(cluster, harness):
    await cluster.add_worker()
    child_started = asyncio.Event()
    messages_sent = asyncio.Event()

    def find_marker_files():
        return list(harness.cli.root_directory.glob("worker0/home/workers/*/*/worktrees/*/marker"))

    async def root_script(view):
        yield spawn_agent("a")
        await child_started.wait()
        yield [send_message("a", "first"), send_message("a", "second")]
        messages_sent.set()
        await wait_until(find_marker_files)
        yield interrupt_agent("a")
        await wait_until(lambda: not find_marker_files())  # The worker removes its checkout after the command ends.
        yield "done"

    async def child_script(view):
        child_started.set()
        await messages_sent.wait()
        yield call("list_agents")
        assert [mail.text for mail in view.get_mail("MESSAGE")] == ["first", "second"]
        yield exec_command("while :; do touch marker; sleep 0.05; done", yield_time_ms=100_000)

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_script})


async def test_remote_command_wait_ends_on_task_and_on_exit(cluster, harness):
    await cluster.add_worker()
    first_wait_ended = asyncio.Event()

    async def root_script(view):
        yield spawn_agent("a")
        await first_wait_ended.wait()
        yield followup_task("a", "stop waiting")
        yield wait_agent()
        assert view.answers == ["ok"]
        yield "done"

    async def child_script(view):
        yield [exec_command("sleep 2; exit 73", yield_time_ms=0), exec_command("sleep 600", yield_time_ms=0)]
        short_id, long_id = (int(re.search(r"session ID (\d+)", output)[1]) for output in view.outputs)
        yield call("write_stdin", session_id=short_id)
        assert "exited with code 73" in view.output
        first_wait_ended.set()
        yield call("write_stdin", session_id=long_id)
        assert "stop waiting" in view.text
        yield "ok"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_script})


async def test_exit_of_remote_background_command_wakes_wait_agent(cluster, harness):
    await cluster.add_worker()

    async def child_script(view):
        yield [exec_command("sleep 3; exit 73", yield_time_ms=0), wait_agent()]
        assert "Nobody can wake you" not in view.text
        assert "exited with code 73.\nwrite_stdin" in view.text
        yield "ok"

    await harness.run_and_assert_done({"/root": [[spawn_agent("a"), wait_agent()], "done"], "/root/a": child_script})


async def test_remote_agent_handles_script_overflow_file_and_merge_conflict(cluster, harness):
    await cluster.add_worker()
    root_edited = asyncio.Event()

    async def root_script(view):
        yield [spawn_agent("a"), exec_command("echo value = 2 > app.py")]
        root_edited.set()
        yield wait_agent()
        assert view.answers == ["resolved"]
        yield "done"

    async def child_script(view):
        code = 'store("k", 1); text(await agent("work", {task_name: "b"}), (await tools.exec_command("ls")).output)'
        yield call("exec", code=code)
        assert "short app.py\nfrom_b" in view.output
        yield [spawn_agent("c"), wait_agent()]
        overflow_path = re.search(r"text is in (\S+)", view.answers[0])[1]
        yield exec_command(f"grep -c finding {overflow_path}")
        assert "20000" in view.output
        await root_edited.wait()
        yield exec_command("echo value = 3 > app.py")
        yield "first answer"
        yield exec_command("cat app.py; echo value = 5 > app.py")
        assert "<<<<<<<" in view.output
        yield "resolved"

    scripts = {
        "/root": root_script,
        "/root/a": child_script,
        "/root/a/b": [exec_command("touch from_b"), "short"],
        "/root/a/c": ["a finding\n" * 20_000],
    }
    await harness.run_and_assert_done(scripts, "Go.", "-c", "context_window=30000")
    assert (harness.workspace / "app.py").read_text() == "value = 5\n"


async def test_next_turn_is_notified_of_commands_that_ended_with_previous_turn(cluster, harness):
    await cluster.add_worker()

    async def root_script(view):
        yield [spawn_agent("a"), wait_agent()]
        yield [followup_task("a", "more"), wait_agent()]
        assert view.answers == ["ok", "notified"]
        yield "done"

    async def child_script(view):
        yield [exec_command("sleep 600", yield_time_ms=250), exec_command("echo brief")]
        yield "ok"
        assert "outcome unknown: `sleep 600`" in view.text
        assert "`echo brief`" not in view.text
        yield "notified"

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_script})


async def test_worker_removes_directory_of_killed_worker_only(cluster, harness):
    shared_home = harness.cli.root_directory / "shared_home"

    def find_lock_files():
        return set(shared_home.glob("workers/*/lock"))

    async def start_worker(known_locks):
        worker = await cluster.add_worker(RAMET_HOME=str(shared_home))
        return worker, await wait_until(lambda: find_lock_files() - known_locks)

    _, live_locks = await start_worker(set())
    killed_worker, stale_locks = await start_worker(live_locks)
    killed_worker.kill()
    await killed_worker.wait_for_exit()
    _, newest_locks = await start_worker(live_locks | stale_locks)
    assert find_lock_files() == live_locks | newest_locks


async def test_sandbox_limit_of_worker_overrides_team_settings_and_approvals(cluster, harness):
    await cluster.add_worker(OPENAI_API_KEY="sk-worker-key")
    outside_path = harness.cli.root_directory / "outside"
    requesting_agents = []

    def approve_request(request):
        requesting_agents.append(request.agent)
        return True

    async def child_script(view):
        yield [
            exec_command(f"touch {outside_path}", sandbox_permissions="require_escalated"),
            exec_command(f"touch {outside_path}; env"),
        ]
        assert "lets no command leave" in view.outputs[0]
        assert "PATH=" in view.output
        assert "sk-" not in view.output
        yield "ok"

    harness.server.handler = ScriptHandler({"/root/agent_1": child_script, "/root/agent_2": child_script})
    async with create_coordinator_team(harness, approve=approve_request) as team:
        assert await team.ask("work") == "ok"
    harness.cli.settings += '\nsandbox_mode = "danger-full-access"'
    async with create_coordinator_team(harness) as team:
        await team.spawn_agent("agent_2", "work")
        await team.wait_agent()
    assert not harness.server.failures
    assert requesting_agents == ["/root/agent_1"]
    assert not outside_path.exists()


async def test_request_limit_applies_to_remote_turns_and_team_resumes(cluster, harness):
    await cluster.add_worker()

    async def handle_request(request):
        if request.agent == "/root":
            return "done" if request.results else [spawn_agent("a"), spawn_agent("b"), wait_agent(until="all")]
        return "ok" if len(request.results) == 4 else call("list_agents")

    result = await harness.run_exec(handle_request, "Go.", "-c", "agents.max_requests=6")
    assert (result.exit_code, harness.server.request_count) == (3, 6)
    assert "max_requests" in result.stderr
    await harness.run_and_assert_done(handle_request, None, "-c", "agents.max_requests=100", resume=True)
    tree = await run_json_command(harness, "tree", "--last")
    assert tree["requests"] == harness.server.request_count == 12


async def test_team_notifies_user_and_waits_when_no_worker_is_available(cluster, harness):
    harness.server.handler = ScriptHandler({"/root/agent_1": ["ok"]})
    async with create_coordinator_team(harness) as team:
        answer_task = asyncio.create_task(team.ask("work"))
        assert "ramet worker --temporal" in (await wait_for_event(team, Notice)).text
        await cluster.add_worker()
        assert await answer_task == "ok"


async def test_unreachable_remote_fails_child_and_missing_remote_is_refused(cluster, harness):
    await cluster.add_worker()

    async def root_script(view):
        yield [spawn_agent("a"), wait_agent()]
        assert "cannot fetch" in view.answers[0]
        assert "missing.git" in view.answers[0]
        yield "done"

    run_git(harness.workspace, "remote", "set-url", "origin", "../missing.git")
    await harness.run_and_assert_done({"/root": root_script})
    run_git(harness.workspace, "remote", "remove", "origin")
    result = await harness.run_exec({})
    assert result.exit_code == 2
    assert "no git remote" in result.stderr
    assert len(result.stderr.splitlines()) == 1


async def test_setup_command_runs_on_worker_and_its_failure_reaches_the_agent(cluster, harness):
    await cluster.add_worker()
    (harness.workspace / ".gitignore").write_text("built\n")

    async def child_script(view):
        yield exec_command("cat built")
        assert "4711" in view.text and "failed with exit code 3" in view.text
        yield "ok"

    scripts = {"/root": [[spawn_agent("a"), wait_agent()], "done"], "/root/a": child_script}
    await harness.run_and_assert_done(scripts, "Go.", "-c", 'worktree_setup="expr 4000 + 711 > built; exit 3"')
    assert not (harness.workspace / "built").exists()


async def test_ignored_files_of_remote_agent_are_preserved_or_reported(cluster, harness):
    await cluster.add_worker()
    (harness.workspace / ".gitignore").write_text("output/\nhuge\n")

    async def root_script(view):
        yield [spawn_agent("a"), wait_agent(until="all")]
        assert "git ignores output: not merged" in view.text and "too large to keep: huge" in view.text
        yield "done"

    child_script = [exec_command("mkdir output; echo 42 > output/result; truncate -s 40M huge"), "ok"]
    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_script})
    (preserved_path,) = harness.cli.home.glob("teams/*/*/shared/ignored/*/output/result")
    assert preserved_path.read_text() == "42\n"
    assert not (harness.workspace / "output").exists()
