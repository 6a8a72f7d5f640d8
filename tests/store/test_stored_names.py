"""msgspec ignores unknown keys, so a renamed optional field would lose its stored value without any error."""

import asyncio

from tests.store.sample_teams import query_database
from tests.store.stored_names import list_stored_names, load_pinned_names
from tests.support.script_steps import block_until_cancelled
from tests.support.waiting import wait_until


def test_no_stored_name_is_renamed_or_removed():
    """To rename a field in Python only, declare it with `msgspec.field(name=STORED_KEY)`."""
    assert sorted(load_pinned_names() - list_stored_names()) == []


def test_every_stored_name_is_pinned():
    """After extending the format, run `python -m tests.store.stored_names`."""
    assert sorted(list_stored_names() - load_pinned_names()) == []


async def test_requesters_that_are_not_agents_have_their_stored_values(open_team):
    async with open_team({"/root/*": block_until_cancelled}) as team:
        await team.spawn_agent("a", "work")
        ask_task = asyncio.create_task(team.ask("work"))
        await team.tell("a", "more", wake=True)
        await wait_until(lambda: len(team.model.requests) == 2)
        query = "SELECT value FROM agents, json_each(state, '$.askers') UNION SELECT asker FROM mail"
        assert sorted(query_database(team.team_directory.database_path, query)) == [
            ("collector",),
            ("host",),
            ("user",),
        ]
        ask_task.cancel()
