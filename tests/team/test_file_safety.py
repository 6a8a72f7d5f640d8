"""How a team reports lost work, syncs its store, and reacts when its directory moves."""

import pytest

from ramet import Suspended
from ramet.events.types import Notice
from ramet.store.wal_sync import WalSyncer
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent
from tests.support.waiting import filter_events


async def test_parent_and_user_are_warned_when_owner_has_finished(run_team, require_sandbox):
    async def root_script(view):
        yield [spawn_agent("owner"), wait_agent()]
        yield [spawn_agent("writer"), wait_agent()]
        assert "work by /root/owner was lost" in view.text
        yield "done"

    scripts = {
        "/root": root_script,
        "/root/owner": [apply_patch("*** Add File: f\n+feature"), "ok"],
        "/root/writer": [exec_command("echo other > f"), "ok"],
    }
    (notice,) = filter_events(await run_team(scripts), Notice)
    assert "f: work by /root/owner was lost" in notice.text


async def test_store_is_synced_before_command_starts(open_team, project, monkeypatch, require_sandbox):
    marker_states = []
    monkeypatch.setattr(WalSyncer, "sync_commits", lambda self: marker_states.append((project / "marker").exists()))
    async with open_team({"/root": [exec_command("touch marker"), "done"]}) as team:
        await team.run("Go.")
    assert marker_states[0] is False and (project / "marker").exists()


async def test_renamed_directory_suspends_team_until_it_is_moved_back(open_team, project, tmp_path):
    async def root_script(view):
        project.rename(tmp_path / "renamed")
        yield apply_patch("*** Add File: src/f\n+x")
        yield "done"

    async with open_team({"/root": root_script}) as team:
        with pytest.raises(Suspended, match="was renamed or deleted"):
            await team.run("Go.")
        assert not project.exists()
        (tmp_path / "renamed").rename(project)
        assert await team.run() == "done"
    assert (project / "src/f").read_text() == "x\n"
