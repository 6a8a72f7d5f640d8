"""Images from the user, from files and from tools, in a running team."""

import os

import pytest
from PIL import Image as pillow

from ramet import Image, SettingsError, StoredTeam
from ramet.conversation.items import Reply, ToolResult
from ramet.events.types import Compacted, Notice
from ramet.testing import call
from tests.support.images import BLUE_PNG, RED_PNG, decode_bitmap, list_request_images, make_image_data
from tests.support.script_steps import spawn_agent, wait_agent
from tests.support.waiting import filter_events


def view_image(path):
    return call("view_image", path=path)


def make_image_script(*expected_images):
    async def run_script(view):
        assert list_request_images(view.request) == list(expected_images)
        yield "done"

    return run_script


async def test_prompt_images_are_stored_once_and_reach_forks_and_resumed_teams(open_team, project, environ):
    (project / "red.png").write_bytes(RED_PNG)
    (project / "blue shot.png").write_bytes(BLUE_PNG)
    scripts = {
        "/root": [[view_image("red.png"), spawn_agent("fork"), wait_agent()], "done"],
        "/root/fork": make_image_script(RED_PNG, BLUE_PNG),
    }
    async with open_team(scripts) as team:
        await team.run("Compare red.png with 'blue shot.png'.", images=[project / "red.png"])
    async with open_team({"/root": make_image_script(RED_PNG, BLUE_PNG, RED_PNG, BLUE_PNG)}, resume="last") as team:
        await team.run(images=[BLUE_PNG])
    with StoredTeam.find("last", project, environ) as stored_team:
        assert stored_team.store.database.read("SELECT count(*) FROM blobs") == [(2,)]


async def test_invalid_image_rejects_the_prompt(open_team):
    async with open_team({}) as team:
        with pytest.raises(SettingsError, match="Cannot use chart as an image"):
            await team.run("Look.", images=[Image(b"text", "chart")])
        assert team.list_prompts() == []


async def test_denied_or_invalid_files_are_neither_attached_nor_viewed(run_team, project):
    (project / "private.png").write_bytes(RED_PNG)
    (project / "link.png").symlink_to("private.png")
    (project / "text.png").write_text("text")
    os.mkfifo(project / "pipe.png")

    async def root_script(view):
        yield [view_image(name) for name in ("private.png", "link.png", "text.png", "pipe.png", "missing.png")]
        expected_errors = ["Cannot read private", "Cannot read link", "is not a PNG", "not a regular", "no such file"]
        assert all(error in output for error, output in zip(expected_errors, view.outputs, strict=True))
        assert view.request.attachment_data == {}
        yield "done"

    settings = {"deny_read": [str(project / "private.png")]}
    events = await run_team({"/root": root_script}, "See private.png, link.png and text.png.", settings=settings)
    assert len([event for event in filter_events(events, Notice) if "not attached" in event.text]) == 3


async def test_read_only_agent_views_a_scaled_image(run_team, project):
    (project / "wide.png").write_bytes(make_image_data(size=(4000, 20)))

    async def root_script(view):
        yield view_image("wide.png")
        assert view.output == "Read wide.png (scaled from 4000x20 to 2000x10)"
        assert [decode_bitmap(data).size for data in list_request_images(view.request)] == [(2000, 10)]
        yield "done"

    await run_team({"/root": root_script}, settings={"sandbox_mode": "read-only"})


async def test_python_tool_can_declare_an_image_result(run_team):
    def draw_chart() -> Image:
        """Draw."""
        return Image(RED_PNG)

    def draw_bitmap() -> pillow.Image:
        """Draw."""
        return pillow.new("RGB", (3, 2))

    async def root_script(view):
        yield [call("draw_chart"), call("draw_bitmap")]
        assert len(list_request_images(view.request)) == 2
        yield "done"

    await run_team({"/root": root_script}, tools=[draw_chart, draw_bitmap])


async def test_python_tool_returns_images_at_any_depth(run_team):
    def draw_charts():
        """Draw."""
        return {"charts": [Image(RED_PNG, "sales"), BLUE_PNG, pillow.new("RGB", (3, 2)), Image(b"text", "broken")]}

    async def root_script(view):
        yield call("draw_charts")
        assert view.output.startswith('{"charts":["[Image: sales]","[Image]","[Image]","[Image: broken]"]}')
        assert "Cannot use broken as an image" in view.output
        *files, bitmap_data = list_request_images(view.request)
        assert (files, decode_bitmap(bitmap_data).size) == ([RED_PNG, BLUE_PNG], (3, 2))
        yield "done"

    await run_team({"/root": root_script}, tools=[draw_charts])


@pytest.mark.slow
async def test_script_result_includes_the_images_of_its_calls(run_team, project, require_sandbox):
    (project / "red.png").write_bytes(RED_PNG)

    async def root_script(view):
        yield call("exec", code="await tools.view_image({path: 'red.png'})")
        assert list_request_images(view.request) == [RED_PNG]
        yield "done"

    await run_team({"/root": root_script})


async def test_program_as_root_sends_images_to_children(open_team, project):
    (project / "red.png").write_bytes(RED_PNG)
    async with open_team({"/root/*": make_image_script(BLUE_PNG, RED_PNG)}) as team:
        assert await team.ask("Compare with red.png", images=[BLUE_PNG]) == "done"


async def test_model_without_vision_is_told_what_was_left_out(open_team):
    async def root_script(view):
        assert "[Image: chart] was left out: your model does not accept images." in view.text
        assert view.request.attachment_data == {}
        yield "done"

    async with open_team({"/root": root_script}, settings={"providers.custom.vision": False}) as team:
        await team.run("Look.", images=[Image(RED_PNG, "chart")])
        notices = filter_events([event async for event in team.events()], Notice)
    assert any("does not accept images" in notice.text for notice in notices)


async def test_oldest_images_are_left_out_of_a_request_with_too_many(open_team):
    images = [Image(make_image_data((index, 0, 0)), f"image {index}") for index in range(3)]

    async def root_script(view):
        assert list_request_images(view.request) == [image.data for image in images[1:]]
        assert "[Image: image 0] was left out" in view.text
        yield "done"

    async with open_team({"/root": root_script}, settings={"providers.custom.max_images": 2}) as team:
        await team.run("Look.", images=images)


async def test_images_survive_compaction(open_team, project):
    green_png = make_image_data("green")
    (project / "blue.png").write_bytes(BLUE_PNG)
    (project / "green.png").write_bytes(green_png)

    async def root_script(view):
        yield view_image("blue.png")
        yield Reply("word " * 40_000, (view_image("green.png"),))
        yield "A summary."
        assert not any(isinstance(item, ToolResult) for item in view.request.items)
        assert sorted(list_request_images(view.request)) == sorted([RED_PNG, BLUE_PNG, green_png])
        yield "done"

    async with open_team({"/root": root_script}, settings={"context_window": 40_000}) as team:
        assert await team.run("Look.", images=[RED_PNG]) == "done"
        assert len(filter_events([event async for event in team.events()], Compacted)) == 1


async def test_images_that_exceed_the_context_window_are_left_out(open_team):
    async def root_script(view):
        assert 0 < len(list_request_images(view.request)) < 10
        assert "it does not fit in the context window" in view.text
        yield "done"

    async with open_team({"/root": root_script}, settings={"context_window": 20_000}) as team:
        await team.run("Look.", images=[RED_PNG] * 30)
