import pytest

from ramet import Team
from ramet.testing import ScriptedModel, call


@pytest.mark.parametrize(
    ("scripts", "expected_message"),
    [
        ({"/root": ["done", "unused"]}, "before the end"),
        ({"/root": ["done"], "/root/a": ["ok"]}, "never ran"),
        ({"/root": [call("list_agents")]}, "after the end"),
        ({}, "no script"),
    ],
)
async def test_scripted_model_fails_when_scripts_and_requests_do_not_match(project, environ, scripts, expected_message):
    with pytest.raises(AssertionError, match=expected_message):
        async with ScriptedModel(scripts) as model, Team(model, directory=project, environ=environ) as team:
            await team.run("Go.")
