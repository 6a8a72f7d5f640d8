"""Finding a step, a file or a match in the report, with a mouse, a keyboard and a touch screen, in two browsers."""

import asyncio
import re

import pytest
from playwright.async_api import expect

from ramet.testing import call
from tests.report.locators import get_segment_center, locate_row
from tests.support.script_steps import apply_patch, exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.slow

in_both_browsers = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])

LONG_DIRECTORY = "packages/" + "long_directory_name/" * 2 + "source"
SET_SEGMENT_TIMES_SCRIPT = """(times) => {
    const timeUnit = TOTAL_DURATION / getPlotWidth();
    agents[0].segments = agents[0].segments.filter(({ label }) => label in times);
    for (const segment of agents[0].segments) {
        [segment.start, segment.end] = times[segment.label].map((x) => x * timeUnit);
    }
}"""
DISPATCH_PINCH_SCRIPT = """(list) => {
    const { left, top } = document.getElementById("plot").getBoundingClientRect();
    list.setPointerCapture = () => {}; // The browser refuses to capture a synthetic pointer.
    function dispatch(type, pointerId, x) {
        const init = { pointerId, isPrimary: pointerId === 1, buttons: 1, clientX: left + x, clientY: top + 10 };
        list.dispatchEvent(new PointerEvent(type, { pointerType: "touch", ...init }));
    }
    dispatch("pointerdown", 1, 100);
    dispatch("pointerdown", 2, 140);
    dispatch("pointermove", 1, 80);
    dispatch("pointermove", 2, 160);
}"""


async def is_text_clipped(locator):
    return await locator.evaluate_all("(elements) => elements.some((each) => each.scrollWidth > each.clientWidth)")


async def wait_briefly() -> str:
    """Make the run longer than the smallest time range that the timeline shows."""
    await asyncio.sleep(0.1)
    return "ok"


@in_both_browsers
@pytest.mark.usefixtures("require_sandbox")
async def test_click_on_approval_wait_opens_its_call(run_team, open_report):
    async def deny(request):
        await asyncio.sleep(0.5)  # The pointer must be able to hit the segment.
        return False

    commit_call = exec_command("git commit", sandbox_permissions="require_escalated", justification="To commit.")
    await run_team({"/root": [commit_call, "done"]}, approve=deny)
    page = await open_report()
    await page.mouse.click(*await get_segment_center(page, "/root", "exec_command git commit", "awaiting_approval"))
    await expect(page.locator(".target.failed summary")).to_contain_text("git commit")

    await locate_row(page, "/root").locator(".name").click()
    await page.get_by_role("tab", name="Critical path").click()
    await page.locator(".step", has_text="Awaiting approval").click()
    await expect(page.locator(".target.failed summary")).to_contain_text("git commit")
    await expect(page.locator(".target")).to_be_focused()


@in_both_browsers
async def test_click_prefers_failed_call_to_quick_neighbour(run_team, open_report):
    def succeed() -> str:
        """Succeed."""
        return "ok"

    def fail() -> str:
        """Fail."""
        raise ValueError("broken")

    steps = [[call("succeed"), call("fail")], call("wait_briefly"), "done"]
    await run_team({"/root": steps}, tools=[succeed, fail, wait_briefly])
    page = await open_report()
    for failed_call_end in (101, 104):  # Pixels. The failed call is narrow, and then wide enough to hit exactly.
        await page.evaluate(SET_SEGMENT_TIMES_SCRIPT, {"succeed": (100, 100.2), "fail": (100.2, failed_call_end)})
        await locate_row(page, "/root").locator(".name").click()
        await expect(page.locator(".target")).to_have_count(0)
        await page.mouse.click(*await get_segment_center(page, "/root", "fail"))
        await expect(page.locator(".target.failed .title")).to_have_text("fail")


@in_both_browsers
async def test_long_names_are_distinguishable_and_revert_is_reported(run_team, open_team, open_report):
    agent_names = [f"review_the_authentication_middleware_of_the_service_{suffix}" for suffix in ("east", "west")]
    scripts = {"/root": [[*map(spawn_agent, agent_names), wait_agent(until="all")], "done"]}
    for agent_name in agent_names:
        scripts[f"/root/{agent_name}"] = [apply_patch(f"*** Add File: {LONG_DIRECTORY}/{agent_name[-4:]}.py\n+1"), "ok"]
    await run_team(scripts)
    page = await open_report()
    await expect(page.locator("#rows .end")).to_have_text(["root", "ce_east", "ce_west"])
    assert await is_text_clipped(page.locator("#rows .start"))
    assert not await is_text_clipped(page.locator("#rows .end, #rows .name"))
    await page.get_by_role("tab", name="Files").click()
    await expect(page.locator(".file .path")).to_have_text([f"{LONG_DIRECTORY}/east.py", f"{LONG_DIRECTORY}/west.py"])
    assert not await is_text_clipped(page.locator(".file .path, .file .line"))

    async with open_team({}, resume="last") as team:
        await team.revert()
    page = await open_report()
    await page.get_by_role("tab", name="Files").click()
    await expect(page.locator("#files")).to_contain_text("west.py were reverted")


@in_both_browsers
async def test_narrow_screen_shows_transcript_and_pinch_zooms(run_team, open_report, browser_page):
    scripts = {"/root": [[spawn_agent("a"), wait_agent()], "done"]}
    scripts["/root/a"] = [call("wait_briefly"), "line\n" * 200 + "needle"]
    await run_team(scripts, tools=[wait_briefly])
    await browser_page.set_viewport_size({"width": 390, "height": 700})
    page = await open_report()
    heading = page.locator("#transcript .panel-header")
    await page.locator("#agent-list").evaluate(DISPATCH_PINCH_SCRIPT)
    assert await page.evaluate("TOTAL_DURATION / getVisibleDuration()") == pytest.approx(2)

    await locate_row(page, "/root/a").locator(".name").click()
    await expect(heading).to_be_in_viewport(ratio=1)
    await expect(heading).to_contain_text(re.compile(r"/root/a.*\dm?s · 2 requests · 1 call · [\d.,k]+ tokens"))
    await page.get_by_role("tab", name="Timeline").click()
    await expect(locate_row(page, "/root/a")).to_be_visible()

    await page.get_by_role("searchbox").fill("needle")
    await page.locator(".match").last.click()
    await expect(page.locator(".target mark")).to_be_in_viewport()
    await expect(heading).to_be_in_viewport(ratio=1)
    assert not await is_text_clipped(page.locator("html, #tabs"))


@in_both_browsers
async def test_search_works_by_keyboard_and_clearing_keeps_position(run_team, open_report):
    scripts = {"/root": [[spawn_agent("a", "x\n" * 100), wait_agent()], "done"], "/root/a": ["needle"]}
    await run_team(scripts, "line\n" * 100)
    page = await open_report()
    await page.keyboard.press("/")
    await page.keyboard.type("needle")
    for key, position, agent in [("Enter", 1, "/root"), ("Enter", 2, "/root/a"), ("Shift+Enter", 1, "/root")]:
        await page.keyboard.press(key)
        await expect(page.locator("#match-position")).to_have_text(f"{position} of 2")
        await expect(page.locator("#transcript h2")).to_have_text(agent)
        await expect(page.locator(".target")).to_be_focused()

    await page.keyboard.press("Escape")
    await expect(page.locator("#transcript mark")).to_have_count(0)
    await expect(page.locator(".target")).to_be_focused()
    await expect(page.locator(".target")).to_be_in_viewport()

    await page.get_by_role("searchbox").fill("done")
    await expect(page.locator("#matches")).to_be_visible()
    await page.get_by_role("searchbox").fill("")
    await expect(page.locator(".target")).to_be_in_viewport()
