"""`python -m tests.store.record_samples` records the sample teams in the current format version.

The samples of a released version represent the teams that users have, and must never be recorded again. Those of
version 1 were written by commit ee5a2b8, running these scenarios.
"""

import asyncio
import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import asynccontextmanager, closing
from pathlib import Path

from ramet import Team
from ramet.conversation.items import Mail, ProviderPayload, Reply
from ramet.events import types as events
from ramet.providers.protocol import ContextOverflowError, TransientError
from ramet.store.migrations import FORMAT_VERSION
from ramet.testing import ScriptedModel, call
from tests.store import sample_teams
from tests.support.files import commit_files
from tests.support.script_steps import (
    apply_patch,
    block_until_cancelled,
    exec_command,
    followup_task,
    interrupt_agent,
    make_reply_script,
    send_message,
    spawn_agent,
    wait_agent,
)
from tests.support.waiting import wait_for_event

SHORT_PROMPTS = {"system": "Sample system prompt.", "team": "Sample team prompt.", "explicit": "Explicit."}

UNRECORDED_NAMES = ("team.db", "team.db-wal", "team.db-shm", "lock", "used", "git")
"""`git` holds private indexes that are keyed by absolute path, so an installed sample would not use them."""


class SampleRecorder:
    """Opens teams in a temporary project, and writes the state of one of them as the sample `name`."""

    def __init__(self, name, temporary_directory):
        self.project = temporary_directory / "project"
        self.project.mkdir()
        self._name = name
        self._home = temporary_directory / "home"
        self._models = []

    @asynccontextmanager
    async def open_team(self, scripts, settings=None, **options):
        model = ScriptedModel(scripts)
        self._models.append(model)
        environ = {"PATH": os.environ["PATH"], "HOME": str(self._home), "RAMET_HOME": str(self._home)}
        settings = {"prompts": SHORT_PROMPTS, **(settings or {})}
        async with model, Team(model, directory=self.project, environ=environ, settings=settings, **options) as team:
            yield team

    def write_sample(self, team):
        """Write what is committed now. For an open team, that is what a crash at this point would leave."""
        team_path = team.team_directory.path
        replacements = {
            str(team_path): sample_teams.TEAM_PLACEHOLDER,
            str(self.project): sample_teams.PROJECT_PLACEHOLDER,
        }
        requests = [request for model in self._models for request in model.requests]
        manifest = {
            "team_id": team.id,
            "last_requests": {request.agent: sample_teams.format_request(request) for request in requests},
            "files": _read_files(self.project) | _read_files(team_path),
        }
        contents = {
            "sql": _dump_database(team_path / "team.db", replacements),
            "json": json.dumps(sample_teams.replace_paths(manifest, replacements), indent=1),
        }
        output_directory = sample_teams.SAMPLES_DIRECTORY / f"version_{FORMAT_VERSION}"
        output_directory.mkdir(parents=True, exist_ok=True)
        for suffix, text in contents.items():
            temporary_path = str(self.project.parent)
            assert temporary_path not in text and temporary_path.encode().hex().upper() not in text
            (output_directory / f"{self._name}.{suffix}").write_text(f"{text}\n", "utf-8")


async def record_delegation(recorder):
    """A cleanly stopped team with forks, a checkpoint, a provider payload, a patch, a script value and unread mail."""
    (recorder.project / "AGENTS.md").write_text("House rule 7731.")
    (recorder.project / "app.py").write_text("a = 1\nb = 2\n")
    mail_sent = asyncio.Event()

    async def root_script(view):
        yield Reply("First answer.", reasoning="Hm.", replay=ProviderPayload("custom:model", '{"signature":"s"}'))
        yield call("exec", code='store("plan", {steps: [1, 2]})')
        yield [spawn_agent("before", fork_turns="all"), wait_agent()]
        yield ContextOverflowError("too long", None)
        yield "Summary 4410."
        yield [spawn_agent("editor", fork_turns="full"), wait_agent()]
        yield [spawn_agent("reader", fork_turns="1", agent_type="explorer"), spawn_agent("busy", fork_turns="none")]
        await wait_for_event(team, events.ActivityChanged, "/root/busy", activity="thinking")
        yield [
            send_message("busy", "unread 1"),
            send_message("busy", "unread 2"),
            send_message("before", "unread 3"),
            wait_agent(until="all"),
        ]

    patch = apply_patch("*** Update File: app.py\n@@\n a = 1\n-b = 2\n+b = 3\n*** Add File: notes.md\n+Notes.")
    scripts = {
        "/root": root_script,
        "/root/before": ["Looked."],
        "/root/editor": [patch, "Edited."],
        "/root/reader": make_reply_script("Read it.", after=mail_sent.wait),
        "/root/busy": block_until_cancelled,
    }
    async with recorder.open_team(scripts) as team:
        await team.run("First question.")
        await team.start("Second question.")
        await wait_for_event(team, events.MessageQueued, item=Mail("MESSAGE", "/root", "/root/before", "unread 3"))
        mail_sent.set()
        await wait_for_event(team, events.TurnEnded, "/root/reader")
    recorder.write_sample(team)


async def record_crash(recorder):
    """A running team with a child in every resumable state, after commands, approvals, a retry and a merge."""
    commit_files(recorder.project, {"app.py": "value = 1\n", "AGENTS.md": "House rule 7731.\n"})
    shutil.rmtree(recorder.project / ".git" / "hooks", ignore_errors=True)
    async with recorder.open_team({"/root/*": ["42"]}) as team:
        await team.set_proactive(True)
        await team.ask("Compute.", output_type=int)

    blocked_agents = asyncio.Queue()
    parent_edited = asyncio.Event()

    def make_blocking_script(*steps, after=None):
        async def run_script(view):
            async for step in make_reply_script(*steps, after=after)(view):
                yield step
            blocked_agents.put_nowait(view.path)
            await asyncio.Event().wait()

        return run_script

    async def approve(request):
        if request.agent != "/root":
            blocked_agents.put_nowait(request.agent)
            await asyncio.Event().wait()
        return True

    async def root_script(view):
        yield [_spawn_without_fork("deadlocked"), wait_agent()]
        yield TransientError("The server is busy.", retry_after=0)
        yield [
            exec_command("echo hello"),
            exec_command("echo failure; exit 3"),
            exec_command("sleep 600", yield_time_ms=250),
            _escalate_command("echo approved"),
            wait_agent(timeout_ms=10),
        ]
        yield [_spawn_without_fork("merged", isolation="worktree", check="test -e merged.txt"), wait_agent()]
        yield [_spawn_without_fork("conflicted", isolation="worktree"), _patch_value(2)]
        parent_edited.set()
        yield [
            _spawn_without_fork("rejected", output_schema={"type": "integer"}),
            *map(_spawn_without_fork, ["running", "escalating", "thinking", "interrupted"]),
        ]
        for _ in range(5):  # All of the children that were just spawned, except `running`.
            await blocked_agents.get()
        await wait_for_event(team, events.ToolStarted, "/root/running")
        yield [
            interrupt_agent("interrupted"),
            send_message("deadlocked", "unread message"),
            followup_task("thinking", "unread task"),
            wait_agent(until="all"),
        ]

    merged_steps = [exec_command("seq 3000"), apply_patch("*** Add File: merged.txt\n+merged"), "Merged."]
    scripts = {
        "/root": root_script,
        "/root/deadlocked": make_blocking_script(wait_agent()),
        "/root/merged": merged_steps,
        "/root/conflicted": make_blocking_script(_patch_value(3), "Set to 3.", after=parent_edited.wait),
        "/root/rejected": make_blocking_script("not JSON"),
        "/root/running": [exec_command("sleep 601", yield_time_ms=300_000)],
        "/root/escalating": [_escalate_command("echo escalated")],
        "/root/*": make_blocking_script(),
    }
    settings = {
        "reasoning_effort": "high",
        "context_window": 16_000,
        "agents": {"max_concurrent": 16, "max_requests": 500, "min_wait_timeout_ms": 10},
    }
    async with recorder.open_team(scripts, settings, resume="last", approve=approve) as team:
        await team.start("First question.")
        await blocked_agents.get()
        await team.start("Second question.")
        task_event = await wait_for_event(
            team, events.MessageQueued, item=Mail("NEW_TASK", "/root", "/root/thinking", "unread task")
        )
        async for event in team.events(task_event.seq, follow=True):
            if isinstance(event, events.ActivityChanged) and (event.agent, event.activity) == ("/root", "waiting"):
                break
        recorder.write_sample(team)


async def record_v1_tools(recorder):
    """An idle team that uses Codex's v1 tools, with a closed child."""

    async def root_script(view):
        yield call("spawn_agent", message="work")
        thread_id = view.json["agent_id"]
        yield call("wait_agent", targets=[thread_id])
        yield call("close_agent", target=thread_id)
        yield "Closed it."

    async with recorder.open_team({"/root": root_script, "/root/*": ["Worked."]}, {"agents.tools": "v1"}) as team:
        await team.run("First question.")
    recorder.write_sample(team)


def _spawn_without_fork(task_name, **arguments):
    return spawn_agent(task_name, fork_turns="none", **arguments)


def _escalate_command(command):
    return exec_command(command, sandbox_permissions="require_escalated", justification="It is needed.")


def _patch_value(value):
    return apply_patch(f"*** Update File: app.py\n@@\n-value = 1\n+value = {value}")


def _read_files(directory):
    """Return the content of each file by path, and None for each directory."""
    return {
        str(path): None if path.is_dir() else path.read_bytes().decode(sample_teams.FILE_ENCODING)
        for path in sorted(directory.rglob("*"))
        if path.relative_to(directory).parts[0] not in UNRECORDED_NAMES
    }


def _dump_database(path, replacements):
    with closing(sqlite3.connect(path)) as source, closing(sqlite3.connect(":memory:")) as copy:
        pragmas = []
        for name in ("application_id", "user_version", "journal_mode"):
            (value,) = source.execute(f"PRAGMA {name}").fetchone()
            pragmas.append(f"PRAGMA {name} = {value};")
        source.backup(copy)
        sample_teams.replace_database_paths(copy, replacements)
        return "\n".join([*pragmas, *copy.iterdump()])


def main():
    scenarios = (record_delegation, record_crash, record_v1_tools)
    for name, record_scenario in zip(sample_teams.SAMPLE_NAMES, scenarios, strict=True):
        with tempfile.TemporaryDirectory() as temporary_directory:
            recorder = SampleRecorder(name, Path(temporary_directory).resolve())
            asyncio.run(asyncio.wait_for(record_scenario(recorder), 60))


if __name__ == "__main__":
    main()
