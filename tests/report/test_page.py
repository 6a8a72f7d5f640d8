"""The report in a real browser."""

import asyncio
from pathlib import Path

import pytest
from playwright.async_api import expect

from ramet.conversation.items import Reply, ToolCall
from ramet.providers.protocol import ProviderError
from ramet.testing import call
from tests.report.locators import get_segment_center, locate_row
from tests.support.script_steps import apply_patch, spawn_agent, wait_agent

pytestmark = pytest.mark.slow

MARKUP = "</script><script>window.ran=1</script><!--<script><img src=x onerror=window.ran=1>&amp;$style"
CONTROL_CHARACTERS = "\u2028\0\x1b[2J\u202e"
ESCAPED_CONTROL_CHARACTERS = r"\u2028\x00\x1b[2J\u202e"
MINUS = "\N{MINUS SIGN}"

COUNT_PIXELS_SCRIPT = """async (propertyName) => {
    await new Promise(requestAnimationFrame);
    const plot = document.getElementById("plot");
    const hexColor = getComputedStyle(plot).getPropertyValue(propertyName);
    const expected = [1, 3, 5].map((index) => parseInt(hexColor.slice(index, index + 2), 16));
    const { data } = plot.getContext("2d").getImageData(0, 0, plot.width, plot.height);
    let count = 0;
    for (let offset = 0; offset < data.length; offset += 4) {
        const hasColor = expected.every((value, channel) => Math.abs(data[offset + channel] - value) < 3);
        if (hasColor && data[offset + 3] > 100) count++;
    }
    return count;
}"""


async def count_pixels(page, color_name):
    """Count the pixels of the plot that have the color of the custom property `--{color_name}`."""
    return await page.evaluate(COUNT_PIXELS_SCRIPT, f"--{color_name}")


async def test_report_supports_tooltip_zoom_filters_files_and_search(run_team, open_report, project):
    async def run_build() -> str:
        """Run for long enough that the pointer can hit the call's segment."""
        await asyncio.sleep(0.5)
        return "x" * 6000 + " Needle (a.k.a. pin)"

    (project / "old.txt").write_text("one\n-- two\n")
    patch_call = apply_patch('*** Update File: old.txt\n one\n--- two\n+2\n+3\n*** Add File: a "b".txt\n+new')
    scripts = {
        "/root": [[spawn_agent("builder"), spawn_agent("broken")], wait_agent(until="all"), "done"],
        "/root/builder": [patch_call, call("run_build"), "built"],
        "/root/broken": [ProviderError("no such model")],
    }
    await run_team(scripts, "Build it.", tools=[run_build])
    page = await open_report()
    await expect(page.locator("h1")).to_have_text("Build it.")
    await expect(page.locator("#rows .name")).to_have_text(["root", "builder", "broken"])
    await expect(locate_row(page, "/root/builder").locator(".metric").last).to_have_text("unknown")
    for color_scheme in ("light", "dark"):
        await page.emulate_media(color_scheme=color_scheme)
        await page.screenshot()  # This waits for a frame, which dispatches the media query's change event.
        for color_name in ("tool", "waiting", "critical", "task", "result"):
            assert await count_pixels(page, color_name), (color_scheme, color_name)

    call_center = await get_segment_center(page, "/root/builder", "run_build")
    await page.mouse.move(*call_center)
    await expect(page.locator("#tooltip")).to_contain_text("on the critical path")
    await page.mouse.click(*call_center)
    await expect(page.locator(".target summary")).to_contain_text("run_build")
    await page.get_by_text("more characters").click()
    await expect(page.locator(".target")).to_contain_text("Needle")

    assert await count_pixels(page, "task")
    await page.mouse.dblclick(*call_center)
    await page.get_by_label("Zoom in").click()
    assert not await count_pixels(page, "task")
    await page.get_by_role("button", name="Fit").click()
    assert await count_pixels(page, "task")

    await page.get_by_label("Critical agents only").check()
    await expect(page.locator("#rows .name")).to_have_text(["root", "builder"])
    await page.get_by_label("Critical agents only").uncheck()

    await page.get_by_role("tab", name="Files").click()
    await expect(page.locator(".file")).to_have_text(
        [f'a "b".txt+1{MINUS}0by /root/builder', f"old.txt+2{MINUS}1by /root/builder"]
    )
    await page.get_by_text("old.txt", exact=True).click()
    await expect(page.locator("#files .removed")).to_have_text("--- two")

    await page.get_by_role("searchbox").fill("needle (a.k")
    await expect(page.locator("#matches h2")).to_have_text("1 match in 1 agent")
    await expect(page.locator("#rows .name")).to_have_text(["builder"])
    await page.locator(".match").click()
    await expect(page.locator(".target mark")).to_be_in_viewport()
    await page.get_by_role("searchbox").fill("")
    await locate_row(page, "/root/broken").locator(".name").click()
    await expect(page.locator(".entry.failed")).to_contain_text("no such model")


async def test_untrusted_text_is_not_interpreted_as_html(run_team, open_report):
    def echo_text(text: str) -> str:
        """Return the text."""
        return text

    text = MARKUP + CONTROL_CHARACTERS
    expected_text = MARKUP + ESCAPED_CONTROL_CHARACTERS
    file_name = "<img src=x onerror=window.ran=1>"
    calls = (
        call("echo_text", text=text),
        ToolCall("malformed", text, text),
        apply_patch(f"*** Add File: {file_name}\n+{MARKUP}"),
    )
    scripts = {
        "/root": [Reply(text, calls, reasoning=text), spawn_agent("a", text), wait_agent(), "done"],
        "/root/a": [text],
    }
    await run_team(scripts, text, tools=[echo_text])
    page = await open_report()
    await page.evaluate("for (const details of document.querySelectorAll('details')) details.open = true")
    await expect(page.locator(".entry.call pre").nth(1)).to_have_text(expected_text)
    for kind in ("user", "reply", "result"):
        await expect(page.locator(f".entry.{kind} .text").first).to_have_text(expected_text)
    await expect(page.locator(".file .path")).to_have_text(file_name)
    await expect(page.locator("#files .added")).to_have_text(f"+{MARKUP}")
    await page.get_by_role("searchbox").fill("<script>")
    await expect(page.locator("#matches h2")).to_contain_text("in 2 agents")
    await locate_row(page, "/root/a").locator(".name").hover()
    await expect(page.locator("#tooltip")).to_contain_text(MARKUP)
    assert (await page.title()).startswith(MARKUP)
    assert await page.evaluate("[window.ran, document.images.length, document.scripts.length]") == [None, 0, 4]


async def test_content_security_policy_blocks_requests(run_team, open_report, page_errors):
    connection_count = 0

    def count_connection(reader, writer):
        nonlocal connection_count
        connection_count += 1
        writer.close()

    await run_team({"/root": ["done"]})
    page = await open_report()
    assert not page_errors
    async with await asyncio.start_server(count_connection, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/"
        await page.evaluate("(url) => fetch(url, { method: 'POST', mode: 'no-cors' }).catch(() => {})", url)
    assert connection_count == 0
    assert "Content Security Policy" in page_errors[0]
    page_errors.clear()


async def test_large_team_has_few_row_elements_and_every_agent_is_reachable(open_team, open_report, environ):
    async def child_script(view):
        yield "long " * 500 if view.task == "task 617" else f"answer to {view.task}."

    async with open_team({"/root/*": child_script}, max_total=1000) as team:
        await team.map("task {}".format, range(1000))
    (Path(environ["RAMET_HOME"]) / "config.toml").write_text("[prices.model]\ninput = 0\noutput = 1000\n")
    page = await open_report()
    assert 10 < await page.locator("#rows .row").count() < 40
    await page.locator("#agent-list").evaluate("(list) => (list.scrollTop = list.scrollHeight)")
    await locate_row(page, "/root/agent_1000").locator(".name").click()
    await page.keyboard.press("ArrowUp")
    await expect(page.locator(".entry.reply")).to_contain_text("answer to task 998.")

    await page.get_by_role("button", name="Cost").click()
    await expect(page.locator("#rows .name").first).to_have_text("agent_618")
    await expect(page.locator("#rows .metric").nth(3)).to_contain_text("$0.6")

    await page.get_by_role("searchbox").fill("answer to")
    await expect(page.locator("#matches h2")).to_have_text("999 matches in 999 agents")
    await page.get_by_role("button", name="799 more").click()
    await expect(page.locator(".match")).to_have_count(400)
