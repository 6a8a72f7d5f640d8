"""`/diff`, `/undo`, `/rewind` and `/redo`."""

import pytest

from tests.support.script_steps import apply_patch, spawn_agent, wait_agent

pytestmark = pytest.mark.slow

SCRIPTS = {
    "/root": [apply_patch("*** Add File: a.txt\n+alpha"), "First answer.", [spawn_agent("b"), wait_agent()], "Second."],
    "/root/b": [apply_patch("*** Add File: b.txt\n+beta"), "Written."],
}


async def send_second_prompt(tui):
    await tui.wait_for_text("First answer.")
    await tui.submit_text("Add b.")
    await tui.wait_for_text("Second.")
    await tui.wait_until(lambda: not tui.get_agent("/root").activity)


async def test_undo_removes_the_last_prompt_and_redo_returns_it(open_tui, project):
    async with open_tui(SCRIPTS, "Add a.") as tui:
        await send_second_prompt(tui)
        await tui.submit_text("/agent b")
        await tui.submit_text("/undo")
        await tui.wait_for_text("Rewound to before prompt 2.", "1 file restored, 1 agent removed.", "First answer.")
        assert "Second." not in tui.screen_text
        assert (tui.prompt_input.text, list(tui.session.view.agents)) == ("Add b.", ["/root"])
        assert [path.name for path in project.iterdir()] == ["a.txt"]
        await tui.press_keys("ctrl+c")
        await tui.submit_text("/redo")
        await tui.wait_for_text("Second.", "1 agent returned.")
        assert (project / "b.txt").read_text() == "beta\n"


@pytest.mark.parametrize(("key", "expected_names"), [("enter", []), ("ctrl+k", ["a.txt", "b.txt"])])
async def test_rewind_lists_the_prompts(open_tui, project, key, expected_names):
    async with open_tui(SCRIPTS, "Add a.") as tui:
        await send_second_prompt(tui)
        await tui.submit_text("/diff")
        await tui.wait_for_text("a.txt  +1 -0  /root", "+ beta")
        await tui.press_keys("escape")
        await tui.submit_text("/rewind")
        await tui.wait_for_text("2  Add b.", "1  Add a.")
        await tui.press_keys("down", key)
        await tui.wait_for_text("Rewound to before prompt 1.", "/redo takes this back.")
        assert sorted(path.name for path in project.iterdir()) == expected_names
