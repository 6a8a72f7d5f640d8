"""What front ends read from a stored team."""

from ramet import StoredTeam
from ramet.api.changed_files import ChangedFile
from ramet.api.team_lookup import LAST_TEAM, find_team, list_teams
from tests.support.script_steps import (
    RequestBarrier,
    apply_patch,
    make_delegating_script,
    make_reply_script,
    spawn_agent,
)


async def test_stored_team_follows_live_team(open_team, project, environ):
    barrier = RequestBarrier()
    async with open_team({"/root": make_reply_script("done", after=barrier.block_request)}) as team:
        await team.start("Go.")
        await barrier.reached.wait()
        with StoredTeam.find(LAST_TEAM, project, environ) as stored:
            assert (stored.id, stored.directory) == (team.id, project)
            assert stored.is_live and stored.has_active_turn("/root")
            seq_during_turn = stored.last_seq

            barrier.released.set()
            await team.join()

            assert not stored.has_active_turn("/root")
            assert seq_during_turn < stored.last_seq == team.view.last_seq


async def test_events_filters_by_seq_range_and_agent(run_team, project, environ):
    events = await run_team({"/root": make_delegating_script(spawn_agent("child")), "/root/child": ["ok"]})

    with StoredTeam.find(LAST_TEAM, project, environ) as stored:
        assert not stored.is_live
        assert [event.seq for event in stored.events(2, 5)] == [3, 4, 5]
        assert list(stored.events(0, 0)) == []
        assert list(stored.events(agent="/root/child")) == [event for event in events if event.agent == "/root/child"]


async def test_list_changed_files_returns_authors_and_line_counts(run_team, project, environ):
    (project / "b.txt").write_text("one\n-- two\n")
    scripts = {
        "/root": make_delegating_script(spawn_agent("child")),
        "/root/child": [
            apply_patch("*** Update File: b.txt\n@@\n one\n--- two\n+++ three\n+four"),
            apply_patch("*** Add File: a.txt\n+text"),
            "ok",
        ],
    }
    await run_team(scripts)

    with StoredTeam.find(LAST_TEAM, project, environ) as stored:
        added_file, updated_file = (await stored.list_changed_files()).files

    assert (added_file.name, added_file.added_line_count, added_file.removed_line_count) == ("a.txt", 1, 0)
    assert updated_file == ChangedFile(
        "b.txt", ["/root/child"], 2, 1, "@@ -1,2 +1,3 @@\n one\n--- two\n+++ three\n+four\n"
    )


async def test_lookup_finds_team_by_directory_and_id_prefix(open_team, project, tmp_path, environ):
    async with open_team({"/root": ["done"]}) as team:
        await team.run("Go.")

    assert list_teams(project, environ) == list_teams(None, environ) == [team.team_directory]
    assert list_teams(tmp_path, environ) == []
    assert find_team(team.id[:8], tmp_path, environ) == team.team_directory
