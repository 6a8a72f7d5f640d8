"""The approval panel."""

from pathlib import Path

import pytest

from ramet.control.server import serve
from ramet.control.switchboard import Switchboard
from tests.support.script_steps import exec_command
from tests.tui.scripts import make_waiting_parent_script

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("require_sandbox")]


def make_escalated_call(command):
    return exec_command(command, sandbox_permissions="require_escalated", justification="It is needed.")


async def test_each_request_needs_its_own_key_press_after_the_delay(open_tui, tmp_path):
    first_path = tmp_path / "first"
    second_path = tmp_path / "second"
    scripts = {
        "/root": make_waiting_parent_script("a"),
        "/root/a": make_waiting_parent_script("b"),
        "/root/a/b": [
            make_escalated_call(f"touch {first_path} #\r\n#\x1b[2K\u200b"),
            make_escalated_call(f"touch {second_path}"),
            "Asked twice.",
        ],
    }
    async with open_tui(scripts, "Go.") as tui:
        await tui.wait_for_text("Run outside the sandbox? /root/a/b", "It is needed.", "#\\r↵", "#\\x1b[2K\\u200b")
        for _ in range(4):  # The auto-repeat of a held key.
            await tui.press_keys("ctrl+y")
            tui.now += 0.5
        tui.now += 5
        await tui.press_keys("y", "a", "1", "space")
        assert tui.prompt_input.text == "ya1 "
        assert not first_path.exists()
        assert tui.session.approval_request

        await tui.press_keys("ctrl+y")
        await tui.wait_for_text(f"touch {second_path}"[:100], "Run outside")
        await tui.wait_until(lambda: str(second_path) in getattr(tui.layout.approval_panel.request, "command", ""))
        await tui.press_keys("ctrl+y", "ctrl+n")
        await tui.wait_for_text("Asked twice.")
    assert first_path.exists()
    assert not second_path.exists()


async def test_long_command_cannot_be_approved_before_its_last_page(open_tui, tmp_path):
    output_path = tmp_path / "created"
    command = "true" + "\n" * 12 + f"touch {output_path}\n# the end"
    async with open_tui({"/root": [make_escalated_call(command), "Ran."]}, "Go.", size=(80, 24)) as tui:
        await tui.wait_for_text("show the rest")
        while "show the rest" in tui.screen_text:
            assert not output_path.exists()
            tui.now += 5
            await tui.press_keys("ctrl+y")
            await tui.pilot.pause()
        await tui.wait_for_text("allow once", "# the end")
        assert tui.session.approval_request
        tui.now += 5
        await tui.press_keys("ctrl+y")
        await tui.wait_for_text("Ran.")
    assert output_path.exists()


async def test_attached_ui_answers_request(open_tui, open_team, tmp_path):
    output_path = tmp_path / "created"
    scripts = {"/root": [make_escalated_call(f"touch {output_path}"), "Ran."]}
    switchboard = Switchboard(waits_for_client=True)
    async with open_team(scripts, approve=switchboard.approve) as team, serve(team, switchboard):
        await team.start("Go.")
        async with open_tui({}, team_directory=team.team_directory) as tui:
            await tui.wait_for_text("attached", "Run outside the sandbox?")
            tui.now += 5
            await tui.press_keys("ctrl+y")
            await tui.wait_for_text("Allowed to leave the sandbox.", "Ran.")
    assert output_path.exists()


async def test_request_is_removed_when_its_agent_is_interrupted(open_tui):
    async with open_tui({"/root": [make_escalated_call("true")]}, "Go.") as tui:
        await tui.wait_for_text("Run outside the sandbox?")
        await tui.press_keys("escape")
        await tui.wait_for_text_removed("Run outside the sandbox?")
        await tui.wait_for_text("Interrupted.")


@pytest.mark.parametrize(("key", "scope_text"), [("ctrl+g", "for this team"), ("ctrl+l", "always")])
async def test_remembered_approval_covers_later_requests(open_tui, environ, key, scope_text):
    scripts = {"/root": [make_escalated_call("git version"), make_escalated_call("git version -h"), "Asked once."]}
    async with open_tui(scripts, "Go.") as tui:
        await tui.wait_for_text("ctrl+g for this team, ctrl+l always: allow git version …")
        tui.now += 5
        await tui.press_keys(key)
        await tui.wait_for_text(f"Allowed to leave the sandbox, {scope_text}.", "Asked once.")
    assert Path(environ["RAMET_HOME"], "rules/default.rules").exists() == (key == "ctrl+l")
