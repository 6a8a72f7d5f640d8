import pytest

from ramet import SettingsError, StoredTeam, Team
from ramet.testing import ScriptedModel


def get_order(): ...


async def test_id_creates_a_team_or_resumes_exactly_that_one(project, environ):
    request_lengths = []
    for team_id in ("ticket-42", "ticket-4", "ticket-42"):
        async with (
            ScriptedModel({"/root": ["done"]}) as model,
            Team(model, id=team_id, directory=project, environ=environ) as team,
        ):
            await team.run("Go.")
        assert team.id == team_id
        request_lengths.append(len(model.requests[0].items))
    assert request_lengths[0] == request_lengths[1] < request_lengths[2]
    with StoredTeam.find("ticket-4", project, environ) as stored_team:
        assert stored_team.id == "ticket-4"


@pytest.mark.parametrize("team_id", ["", "../x", "last", "Ticket", 42])
def test_invalid_id_is_refused(team_id):
    with pytest.raises(SettingsError, match="id must be"):
        Team(id=team_id)


async def test_resuming_without_tools_names_them_before_any_turn(project, environ):
    model = ScriptedModel({})
    async with Team(model, id="a", tools=[get_order], directory=project, environ=environ):
        pass
    with pytest.raises(SettingsError, match="missing: get_order"):
        async with Team(model, id="a", directory=project, environ=environ):
            pass
    assert model.requests == []
