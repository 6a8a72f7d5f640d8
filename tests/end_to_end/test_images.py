"""Images through the real command, in the requests that the provider receives."""

import asyncio
import json
import sys
from pathlib import Path

from ramet.testing import call
from tests.mcp_server.mcp_host import connect_host, get_payloads
from tests.providers.wire_formats.request_bodies import assert_matches_sdk_types
from tests.support.harness import parametrize_wire_formats
from tests.support.images import BLUE_PNG, RED_PNG, count_images_in_body, make_image_data
from tests.support.model_server import HttpErrorResponse


@parametrize_wire_formats
async def test_images_from_options_and_view_image_reach_the_provider(harness, wire):
    green_png = make_image_data("green")
    for name, data in [("red.png", RED_PNG), ("blue.png", BLUE_PNG), ("green.png", green_png)]:
        (harness.workspace / name).write_bytes(data)
    first_request_received = asyncio.Event()
    message_sent = asyncio.Event()

    async def root_script(view):
        assert count_images_in_body(view.request.body, RED_PNG) == 1
        first_request_received.set()
        await message_sent.wait()
        yield call("view_image", path="blue.png")
        assert [count_images_in_body(view.request.body, data) for data in (RED_PNG, BLUE_PNG, green_png)] == [1, 1, 1]
        assert_matches_sdk_types(wire, view.request.body)
        yield "done"

    await harness.start_exec({"/root": root_script}, "Look.", "-i", "red.png")
    await first_request_received.wait()
    assert (await harness.cli.run("send", "--last", "/root", "And this.", "--image", "green.png")).exit_code == 0
    message_sent.set()
    assert (await harness.wait_for_exit()).stdout.strip() == "done"


@parametrize_wire_formats
async def test_image_from_mcp_tool_reaches_the_provider_and_survives_resume(harness, wire):
    (harness.workspace / "red.png").write_bytes(RED_PNG)
    (harness.workspace / "blue.png").write_bytes(BLUE_PNG)
    arguments = [str(Path(__file__).parents[1] / "tools/mcp/screenshot_server.py"), str(harness.workspace / "red.png")]
    harness.cli.settings = (
        f"[mcp_servers.screen]\ncommand = {json.dumps(sys.executable)}\nargs = {json.dumps(arguments)}"
    )

    async def resumed_script(view):
        assert [count_images_in_body(view.request.body, data) for data in (RED_PNG, BLUE_PNG)] == [1, 1]
        assert_matches_sdk_types(wire, view.request.body)
        yield "done"

    await harness.run_and_assert_done({"/root": [call("mcp__screen__take_screenshot"), "done"]}, "Look.")
    await harness.run_and_assert_done({"/root": resumed_script}, "Compare.", "-i", "blue.png", resume=True)


async def test_invalid_image_option_is_an_input_error(harness):
    (harness.workspace / "cut.png").write_bytes(RED_PNG[:-20])
    result = await harness.run_exec({}, "Look.", "-i", "cut.png")
    assert result.exit_code == 2
    assert "Cannot use cut.png as an image: it is damaged or truncated" in result.stderr


async def test_rejected_image_is_replaced_with_the_provider_message(harness):
    (harness.workspace / "red.png").write_bytes(RED_PNG)
    bodies = []

    async def reject_images(request):
        bodies.append(request.body)
        if count_images_in_body(request.body, RED_PNG):
            return HttpErrorResponse(400, error={"message": "unknown variant `image_url`, expected `text`"})
        return "done"

    await harness.run_and_assert_done(reject_images, "Look at red.png.")
    assert len(bodies) == 2
    assert "[Image: red.png] was left out: the provider rejected it" in json.dumps(bodies[1])


async def test_path_in_a_task_from_an_mcp_host_is_attached(harness):
    (harness.workspace / "red.png").write_bytes(RED_PNG)
    harness.cli.write_config()

    async def count_images(request):
        return f"Images: {count_images_in_body(request.body, RED_PNG)}"

    harness.server.handler = count_images
    async with connect_host(harness.cli) as host:
        blocks = await host.call_tool("spawn_agent", task_name="viewer", message="Describe red.png.")
        assert (get_payloads(blocks) or get_payloads(await host.call_tool("wait_agent"))) == ["Images: 1"]
