"""Two teams in one directory."""

import asyncio

import pytest

from ramet.errors import Refused
from ramet.workspace.revert_request import RevertOptions
from ramet.workspace.team_revert import revert_team_changes
from tests.support.project import ProjectFixture, format_update, read_tree


@pytest.fixture
async def other_team(project):
    other_team = ProjectFixture(project.path.parent, team_id="two")
    yield other_team
    await other_team.close()


async def test_patch_is_refused_until_other_teams_file_is_read(project, other_team):
    await other_team.apply_patch("a", "*** Add File: f\n+theirs")
    with pytest.raises(Refused, match="changed by /root/a of team two"):
        await project.apply_patch("a", "*** Add File: f\n+ours")
    await project.run_command("a", "cat f")
    await project.apply_patch("a", "*** Add File: f\n+ours")


async def test_only_one_of_two_concurrent_creations_succeeds(project, other_team):
    patches = [team.apply_patch("a", f"*** Add File: f\n+{team.team_directory.name}") for team in (project, other_team)]
    results = await asyncio.gather(*patches, return_exceptions=True)
    assert sum(isinstance(result, Refused) for result in results) == 1


async def test_note_names_agent_of_other_team(project, other_team):
    await project.apply_patch("a", "*** Add File: f\n+1")
    await other_team.apply_patch("b", format_update("f", 1, 2))
    await other_team.database.wait_for_commit()
    assert "f: changed by /root/b of team two" in project.take_notification("a")


async def test_command_overwrite_warns_both_teams(project, other_team):
    await other_team.apply_patch("a", "*** Add File: f\n+theirs")
    await project.run_command("b", "echo ours > f")
    assert "work by /root/a of team two was lost" in project.take_notification("b")
    assert "Lost lines: 'theirs'" in other_team.take_notification("a")


async def test_revert_preserves_other_teams_changes(project, other_team):
    project.write_files({"f": "1\n2\n"})
    await project.apply_patch("a", format_update("f", 1, "ours"))
    await other_team.apply_patch("a", format_update("f", 2, "theirs"))
    await revert_team_changes(project.workspace.tracker, project.path, project.team_directory, RevertOptions())
    assert read_tree(project.path) == {"f": b"1\ntheirs\n"}
