"""No secret reaches an event, and no redaction mark reaches a file. All secrets are fake."""

from pathlib import Path

import pytest

from ramet import StoredTeam
from ramet.events.types import ToolFinished
from ramet.testing import call
from tests.support.files import write_file
from tests.support.script_steps import apply_patch, exec_command
from tests.support.waiting import filter_events

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]

DOTENV = "API_KEY=FAKE-key-0123\nDATABASE_URL=postgres://app:FAKE-password@db/app\nDEBUG=0\n"
MARK = "[redacted:API_KEY]"


def list_results(events):
    return [event.item.text for event in filter_events(events, ToolFinished)]


async def test_dotenv_secrets_are_usable_and_redacted(run_team, project):
    def read_configuration():
        """Return the configuration."""
        return {"text": DOTENV}

    write_file(project / "service/.env", DOTENV)
    calls = [call("read_configuration"), exec_command('. service/.e*; echo "${#API_KEY} $API_KEY"; grep -r URL .')]
    events = await run_team({"/root": [*calls, "done"]}, tools=[read_configuration])
    assert "FAKE" not in repr(events)
    assert f"13 {MARK}" in list_results(events)[1]


async def test_patch_preserves_secrets_and_its_diffs_are_redacted(open_team, project, environ):
    write_file(project / ".env", DOTENV)
    update = apply_patch(f"*** Update File: .env\n@@\n-API_KEY={MARK}\n+export API_KEY={MARK}")
    events = []
    async with open_team({"/root": [exec_command("cat .env"), update, "done"]}) as team:
        team.subscribe(events.append)
        await team.run("Go.")
    assert (project / ".env").read_text() == f"export {DOTENV}"
    (project / ".env").unlink()
    with StoredTeam.find(team.id, project, environ) as stored_team:
        (changed_file,) = (await stored_team.list_changed_files()).files
    assert MARK in changed_file.diff
    assert "FAKE" not in repr(events) + changed_file.diff


async def test_mark_is_never_written(run_team, project):
    write_file(project / ".env", DOTENV)
    calls = [exec_command(f"echo 'API_KEY={MARK}' > .env"), apply_patch(f"*** Add File: copy\n+{MARK}")]
    results = list_results(await run_team({"/root": [*calls, "done"]}))
    assert all("stands for a secret" in result for result in results)
    assert (project / ".env").read_text() == DOTENV
    assert not (project / "copy").exists()


async def test_change_note_is_redacted(run_team, project):
    async def root_script(view):
        yield exec_command("cat notes.txt")
        write_file(project / "notes.txt", "The key is FAKE-key-0123.\n")
        yield call("list_agents")
        yield "done"

    write_file(project / ".env", DOTENV)
    write_file(project / "notes.txt", "There is no key.\n")
    text = repr(await run_team({"/root": root_script}))
    assert f"The key is {MARK}." in text
    assert "FAKE" not in text


async def test_naming_a_secret_file_does_not_store_it(run_team, project, environ):
    write_file(project / "prod.env", DOTENV)
    write_file(project / "private.txt", "FAKE")
    await run_team({"/root": [exec_command("cat prod.env private.txt"), "done"]}, settings={"deny_read": ["*.txt"]})
    stored_paths = [path for path in Path(environ["RAMET_HOME"]).rglob("*") if path.is_file()]
    assert stored_paths
    assert [path for path in stored_paths if b"FAKE" in path.read_bytes()] == []


async def test_approved_command_gets_secret_variables_except_provider_keys(run_team, environ):
    environ.update(GH_TOKEN="FAKE-token-0123", OPENAI_API_KEY="FAKE-provider-0123")
    command = 'echo "<$GH_TOKEN|$OPENAI_API_KEY>"'
    calls = [exec_command(command), exec_command(command, sandbox_permissions="require_escalated")]
    confined, approved = list_results(await run_team({"/root": [*calls, "done"]}, approve=lambda _: True))
    assert "<|>" in confined
    assert "<[redacted:GH_TOKEN]|>" in approved


async def test_overflow_files_are_redacted(run_team, project, environ):
    def read_log():
        """Return the log."""
        return "line FAKE-key-0123\n" * 30_000

    write_file(project / ".env", DOTENV)
    calls = [exec_command("cat .env; seq 30000; cat .env; seq 30000", yield_time_ms=60_000), call("read_log")]
    await run_team({"/root": [*calls, "done"]}, tools=[read_log])
    texts = [path.read_text() for path in Path(environ["RAMET_HOME"]).glob("teams/*/*/shared/*.txt")]
    assert len(texts) == 2
    assert all(MARK in text and "FAKE" not in text for text in texts)


async def test_dotenv_files_beyond_the_repeated_search_are_redacted(run_team, project, monkeypatch):
    monkeypatch.setattr("ramet.sandbox.dotenv_search._MAX_SEARCHED_DIRECTORIES", 1)
    write_file(project / "services/api/.env", DOTENV)
    create_file = exec_command("printf 'TOKEN=%s-new-0123' $(echo fake | tr a-z A-Z) | tee services/.env.local")
    events = await run_team({"/root": [exec_command("grep -rh API_KEY ."), create_file, "done"]})
    existing_result, created_result = list_results(events)
    assert MARK in existing_result
    assert "[redacted:TOKEN]" in created_result
