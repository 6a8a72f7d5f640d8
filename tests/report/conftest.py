"""Fixtures that open a report in a headless browser."""

import asyncio

import pytest
from playwright.async_api import expect

from ramet import StoredTeam
from ramet.report.page import render_report
from tests.report.browser import BROWSER_PATHS, new_tab

expect.set_options(timeout=30_000)


@pytest.fixture
def page_errors():
    """The page's exceptions, console errors, and requests for anything but the report. It must end up empty."""
    errors = []
    yield errors
    assert not errors


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture
async def browser_page(browser_name, page_errors):
    if not BROWSER_PATHS[browser_name]:
        pytest.skip(f"{browser_name} is not on PATH")

    def record_console_error(message):
        if message.type == "error":
            page_errors.append(message.text)

    def record_unexpected_request(request):
        if not request.url.endswith("report.html") and not request.url.startswith("data:"):
            page_errors.append(request.url)

    async with new_tab(browser_name) as page:
        page.on("pageerror", lambda error: page_errors.append(str(error)))
        page.on("console", record_console_error)
        page.on("request", record_unexpected_request)
        yield page


@pytest.fixture
def open_report(browser_page, project, environ, tmp_path):
    """Opens the report of the project's last team, and returns the page."""
    report_path = tmp_path / "report.html"

    def write_report():
        with StoredTeam.find("last", project, environ) as stored_team:
            report_path.write_bytes(b"".join(render_report(stored_team)))

    async def open_page():
        await asyncio.to_thread(write_report)
        await browser_page.goto(report_path.as_uri())
        return browser_page

    return open_page
