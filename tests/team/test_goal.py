"""The root's goal: a command that must pass before its answer is accepted."""

import pytest

from ramet.errors import Refused, Suspended
from tests.support.script_steps import exec_command

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


async def test_goal_returns_failures_until_it_passes_and_then_ends(open_team, project):
    async def root_script(view):
        assert "cat proof" in view.text
        for _ in range(2):
            yield "premature"
            assert "No such file" in view.request.items[-1].text
        yield exec_command("touch proof")
        yield "done"
        yield "unchecked"

    async with open_team({"/root": root_script}, max_fix_attempts=1) as team:
        assert await team.run("Go.", check="cat proof") == "done"
        (project / "proof").unlink()
        assert await team.run("Next.") == "unchecked"


async def test_goal_survives_suspension_and_reopening(open_team):
    async with open_team({"/root": ["premature"] * 2}, max_requests=2) as team:
        with pytest.raises(Suspended):
            await team.run(check="cat proof")
    async with open_team(
        {"/root": ["premature", exec_command("touch proof"), "done"]}, resume="last", max_requests=9
    ) as team:
        assert await team.run("Continue.") == "done"


async def test_goal_set_during_a_turn_applies_to_that_turn(open_team):
    async def root_script(view):
        await team.start(check="cat proof")
        yield exec_command("true")
        yield "premature"
        yield exec_command("touch proof")
        yield "done"

    async with open_team({"/root": root_script}) as team:
        assert await team.run("Go.") == "done"


async def test_goal_cleared_during_a_turn_is_not_run(open_team, project):
    async def root_script(view):
        await team.clear_goal()
        yield "done"

    async with open_team({"/root": root_script}) as team:
        assert await team.run("Go.", check="touch ran; false") == "done"
    assert not (project / "ran").exists()


async def test_goal_rejects_a_blank_command(open_team):
    async with open_team({}) as team:
        with pytest.raises(Refused, match="check must be a shell command"):
            await team.run("Go.", check=" ")
