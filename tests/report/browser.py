"""Starts a headless browser, for the tests and the report benchmark."""

import os
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright

BROWSER_PATHS = {
    "chromium": shutil.which("chromium") or shutil.which("chromium-browser"),
    "firefox": shutil.which("firefox-esr") or shutil.which("firefox"),
}
_OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]


async def _launch_browser(playwright, browser_name):
    path = BROWSER_PATHS[browser_name]
    if browser_name == "firefox":  # This channel drives an unmodified Firefox, through WebDriver BiDi.
        return await playwright.firefox.launch(executable_path=path, channel="moz-firefox")
    # Chromium's sandbox does not run as root.
    is_root = os.geteuid() == 0
    return await playwright.chromium.launch(executable_path=path, args=_OFFLINE_FLAGS, chromium_sandbox=not is_root)


@asynccontextmanager
async def new_tab(browser_name="chromium"):
    """Yield a page in a new headless browser process."""
    async with async_playwright() as playwright:
        browser = await _launch_browser(playwright, browser_name)
        yield await browser.new_page(viewport={"width": 1400, "height": 700})
        await browser.close()
