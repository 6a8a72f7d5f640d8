"""The `open_tui` fixture, which runs the UI headlessly on a team in the test's event loop."""

import asyncio
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
from textual.events import Key, Paste

from ramet.control.team_process import TeamLauncher
from ramet.control.team_process_main import serve_team
from ramet.testing import ScriptedModel
from ramet.tui.app import RametApp
from ramet.tui.team_session import TeamSession
from tests.support.waiting import wait_until

TIMEOUT_SECONDS = 30


class TuiDriver:
    """Sends input to the app and reads its screen. `now` is the fake clock of the approval delay."""

    def __init__(self, session, home, initial_prompt):
        self.now = 0.0
        self.app = RametApp(session, home, initial_prompt, clock=lambda: self.now)
        self.layout = self.app.main_screen.main_layout
        self.prompt_input = self.layout.prompt_input
        self.pilot = None

    @property
    def session(self):
        return self.app.main_screen.session

    @property
    def strips(self):
        return self.app.screen._compositor.render_strips()

    @property
    def segments(self):
        return [segment for strip in self.strips for segment in strip]

    @property
    def screen_text(self):
        return "\n".join(strip.text for strip in self.strips)

    def get_agent(self, path):
        return self.session.view.agents[path]

    def get_transcript(self, path):
        return self.session.transcripts.get_transcript(path)

    def find_text(self, text):
        """Return the `(x, y)` of the first occurrence of `text` on the screen."""
        for y, strip in enumerate(self.strips):
            if text in strip.text:
                return strip.text.index(text), y
        raise AssertionError(f"{text!r} is not on the screen:\n{self.screen_text}")

    async def press_keys(self, *keys):
        await self.pilot.press(*keys)

    def post_key_burst(self, *keys):
        """Deliver `keys` at once, as a slow connection does."""
        for key in keys:
            self.app.post_message(Key(key, key if len(key) == 1 else None))

    async def paste_text(self, text):
        self.app.post_message(Paste(text))
        await self.pilot.pause()

    async def submit_text(self, text):
        await self.paste_text(text)
        await self.press_keys("enter")

    async def click_text(self, text):
        await self.pilot.click(offset=self.find_text(text))

    async def wait_until(self, condition):
        try:
            await wait_until(condition, TIMEOUT_SECONDS)
        except TimeoutError:
            raise AssertionError(f"Timed out after {TIMEOUT_SECONDS} s. The screen:\n{self.screen_text}") from None

    async def wait_for_text(self, *texts):
        await self.wait_until(lambda: all(text in self.screen_text for text in texts))

    async def wait_for_text_removed(self, text):
        await self.wait_until(lambda: text not in self.screen_text)


@asynccontextmanager
async def run_team_in_task(arguments, connection, callbacks):
    task = asyncio.create_task(serve_team(arguments, connection, callbacks.on_notice))
    try:
        yield
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.fixture
def open_tui(project, environ):
    """`model` is a dict of scripts or a provider. The team shares the test's loop, so scripts can await its events."""

    @asynccontextmanager
    async def open_driver(model, initial_prompt=None, *, size=(120, 36), team_directory=None, tools=(), settings=None):
        is_scripted = isinstance(model, dict)
        async with ScriptedModel(model if is_scripted else {}) as scripted_model:
            team_arguments = {"model": scripted_model if is_scripted else model, "tools": tools}
            launcher = TeamLauncher(project, settings or {}, environ, team_arguments, run_team_in_task)
            session = await TeamSession.open_team(launcher, team_directory)
            driver = TuiDriver(session, Path(environ["RAMET_HOME"]), initial_prompt)
            try:
                async with driver.app.run_test(size=size) as driver.pilot:
                    yield driver
                    driver.app.workers.cancel_all()  # A real exit does this before it removes the widgets.
            finally:
                await driver.app.main_screen.close_session()

    return open_driver
