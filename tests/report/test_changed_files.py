"""The data of the Files panel."""

import asyncio

from ramet import StoredTeam
from ramet.report.changed_files import load_page_changes
from tests.support.files import run_git
from tests.support.script_steps import apply_patch

SCRIPTS = {"/root": [apply_patch("*** Add File: new.txt\n+new"), "done"]}


async def load_changes(team, environ):
    def load_in_thread():
        with StoredTeam(team.team_directory, environ) as stored_team:
            return load_page_changes(stored_team)

    return await asyncio.to_thread(load_in_thread)


async def test_file_has_author_when_team_runs_in_subdirectory_of_repository(open_team, project, environ):
    run_git(project.parent, "init", "-q")
    async with open_team(SCRIPTS) as team:
        await team.run("Go.")
    changes = await load_changes(team, environ)
    (file,) = changes.files
    assert (file.name, file.authors) == ("project/new.txt", ["/root"])
    assert (file.added_line_count, file.removed_line_count) == (1, 0)
