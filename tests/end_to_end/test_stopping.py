"""Signals and interrupts. Everything that is stopped here would otherwise outlast the timeout of the test."""

import os
import signal
from contextlib import suppress

import psutil
import pytest

from ramet.events.types import AgentCreated, Notice, Replied, TurnEnded
from ramet.testing import call
from tests.support import error_responses
from tests.support.cli_runner import RAMET_COMMAND
from tests.support.files import run_git
from tests.support.harness import parametrize_wire_formats
from tests.support.model_server import HttpErrorResponse, ScriptHandler
from tests.support.sandbox import skip_unless_backend_works
from tests.support.script_steps import (
    exec_command,
    followup_task,
    get_agent_statuses,
    interrupt_agent,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import wait_until

LONG_TIMEOUT_MS = 300_000


def make_stalled_stream_script(streams):
    async def run_script(view):
        stream = error_responses.make_unfinished_stream(view.request, [spawn_agent("never")], hangs=True)
        streams.append(stream)
        yield stream

    return run_script


async def use_backend(harness, backend):
    await skip_unless_backend_works(harness.cli.home, backend)
    harness.cli.settings = f'sandbox_backend = "{backend}"'


@pytest.mark.parametrize(
    ("signal_number", "backend"),
    [(signal.SIGINT, "auto"), (signal.SIGTERM, "auto"), (signal.SIGHUP, "auto"), (signal.SIGINT, "landlock")],
)
async def test_signal_stops_all_work_and_leaves_team_resumable(harness, process_probe, signal_number, backend):
    await use_backend(harness, backend)
    if signal.getsignal(signal_number) == signal.SIG_IGN:  # Under nohup, ramet would inherit the ignored signal.
        signal.signal(signal_number, lambda *_: None)
    streams = []
    names = ["command", "background", "silent", "retrying"]

    async def background_script(view):
        yield exec_command(process_probe.command, yield_time_ms=250)
        yield "left it running"

    scripts = {
        "/root": [[spawn_agent(name) for name in names], wait_agent(LONG_TIMEOUT_MS, until="all")],
        "/root/command": [exec_command(process_probe.command, yield_time_ms=LONG_TIMEOUT_MS)],
        "/root/background": background_script,
        "/root/silent": make_stalled_stream_script(streams),
        "/root/retrying": [HttpErrorResponse(503, {"Retry-After": "300"})],
    }
    process = await harness.start_exec(scripts)
    await process_probe.wait_until_started(2)
    await wait_until(
        lambda: streams and harness.load_events(TurnEnded, "/root/background") and harness.load_events(Notice)
    )
    for _ in range(2):  # A terminal signals the whole group, and people press twice.
        os.killpg(process.pid, signal_number)
    result = await harness.wait_for_exit(20)
    assert (result.exit_code, result.stdout) == (128 + signal_number, "") and "ramet exec resume" in result.error_line
    assert not process_probe.is_running

    async def root_script(view):
        assert sorted(view.answers) == ["left it running", "ok", "ok", "ok"]
        yield "done"

    async def command_script(view):
        assert "outcome unknown" in view.text
        yield "ok"

    scripts = {
        "/root": root_script,
        "/root/command": command_script,
        "/root/silent": ["ok"],
        "/root/retrying": ["ok"],
    }
    await harness.run_and_assert_done(scripts, None, resume=True)


async def test_signal_stops_team_when_stdout_is_blocked(harness):
    pipe = harness.cli.root_directory / "unread"
    os.mkfifo(pipe)
    read_fd = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    try:
        harness.server.handler = ScriptHandler({"/root": [send_message("/root", "x" * 500_000), wait_agent(), "done"]})
        command = ("sh", "-c", 'exec "$@" > "$0"', str(pipe), *RAMET_COMMAND)
        process = await harness.cli.start("exec", "--json", "-", stdin="Go.", command=command)
        await wait_until(lambda: harness.server.request_count)
        await harness.wait_for_event(Replied)
        os.kill(process.pid, signal.SIGTERM)
        assert (await process.wait_for_exit(10)).exit_code == 128 + signal.SIGTERM
    finally:
        os.close(read_fd)


@pytest.mark.parametrize("sandbox", ["workspace-write", "danger-full-access"])
async def test_commands_end_with_run(harness, process_probe, sandbox):
    async def root_script(view):
        yield exec_command(f"nohup {process_probe.command} > /dev/null 2>&1 &")
        await process_probe.wait_until_started()
        yield "done"

    await harness.run_and_assert_done({"/root": root_script}, "Go.", "-s", sandbox)
    assert not process_probe.is_running


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
async def test_commands_end_when_ramet_is_killed(harness, process_probe, backend):
    await use_backend(harness, backend)
    process = await harness.start_exec({"/root": [exec_command(process_probe.command, yield_time_ms=LONG_TIMEOUT_MS)]})
    await process_probe.wait_until_started()
    os.kill(process.pid, signal.SIGKILL)
    await process_probe.wait_until_exited()


@parametrize_wire_formats
async def test_interrupt_ends_command_and_stalled_stream_and_retains_agents(harness, process_probe):
    streams = []

    async def root_script(view):
        yield [spawn_agent("hung", "first task"), spawn_agent("silent")]
        await process_probe.wait_until_started()
        await (await wait_until(lambda: streams))[0].sent.wait()
        yield [interrupt_agent("hung"), interrupt_agent("silent")]
        assert view.outputs == ['{"previous_status":"running"}'] * 2
        await process_probe.wait_until_exited()
        await streams[0].dropped.wait()
        yield call("list_agents")
        assert get_agent_statuses(view) == {
            "/root": "running",
            "/root/hung": "interrupted",
            "/root/silent": "interrupted",
        }
        yield followup_task("hung", "second task")
        while not view.answers:
            yield wait_agent()
        assert view.answers == ["ok"]
        yield "done"

    async def hung_script(view):
        yield [exec_command(process_probe.command, yield_time_ms=LONG_TIMEOUT_MS), exec_command("touch too_late")]
        assert [mail.text for mail in view.get_mail("NEW_TASK")] == ["first task", "second task"]
        yield "ok"

    await harness.run_and_assert_done(
        {"/root": root_script, "/root/hung": hung_script, "/root/silent": make_stalled_stream_script(streams)}
    )
    assert not (harness.workspace / "too_late").exists()


async def test_parent_is_told_of_background_command_and_can_end_it(harness, process_probe):
    async def root_script(view):
        yield spawn_agent("a")
        while not view.answers:
            yield wait_agent()
        assert "left running" in view.text and process_probe.command[:40] in view.text and process_probe.is_running
        yield interrupt_agent("a")
        await process_probe.wait_until_exited()
        yield "done"

    async def child_a_script(view):
        yield exec_command(f"{process_probe.command} &")
        await process_probe.wait_until_started()
        yield "All result."

    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script})


async def test_subtree_interrupt_stops_descendants_and_spawn_in_progress(harness, process_probe):
    run_git(harness.workspace, "init", "-q")
    # git reads this setting's file each time that it lists untracked files, so a named pipe blocks the spawn.
    excludes_fifo = harness.cli.root_directory / "excludes"
    os.mkfifo(excludes_fifo)
    run_git(harness.workspace, "config", "core.excludesFile", excludes_fifo)

    def find_blocked_git_process():
        with suppress(psutil.Error):
            return next(
                (git for git in psutil.Process(harness.process.pid).children() if "ls-files" in git.cmdline()), None
            )

    async def root_script(view):
        yield spawn_agent("a")
        git = await wait_until(find_blocked_git_process)
        yield interrupt_agent("a", subtree=True)
        await wait_until(lambda: not git.is_running())
        await process_probe.wait_until_exited()
        yield call("list_agents")
        assert get_agent_statuses(view) == {"/root": "running", "/root/a": "interrupted", "/root/a/b": "interrupted"}
        yield "done"

    async def child_a_script(view):
        yield spawn_agent("b")
        await process_probe.wait_until_started()
        yield [spawn_agent("c", isolation="worktree"), spawn_agent("d")]

    b = [exec_command(process_probe.command, yield_time_ms=LONG_TIMEOUT_MS)]
    await harness.run_and_assert_done({"/root": root_script, "/root/a": child_a_script, "/root/a/b": b})
    assert [event.agent for event in harness.load_events(AgentCreated)] == ["/root", "/root/a", "/root/a/b"]
    assert len(run_git(harness.workspace, "worktree", "list").splitlines()) == 1
