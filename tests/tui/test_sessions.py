"""Suspended teams, changes of settings, stored teams, and teams that run in another process."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from ramet.control.server import serve
from ramet.providers.protocol import AccountError
from ramet.testing import call
from tests.support.script_steps import block_until_cancelled, spawn_agent, wait_agent
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


async def test_team_resumes_after_exceeded_budget_is_raised(open_tui):
    scripts = {"/root": [call("list_agents"), "Finished."]}
    async with open_tui(scripts, "Go.", settings={"agents.budget_tokens": 1}) as tui:
        await tui.wait_for_text("budget_tokens is 1", "Enter resumes.", "/1 tokens")
        await tui.submit_text("/set agents.budget_tokens=lots")
        await tui.wait_until(lambda: tui.prompt_input.text == "/set agents.budget_tokens=lots")
        await tui.press_keys("ctrl+c")
        await tui.submit_text("/set agents.budget_tokens=50000")
        await tui.wait_for_text("/50.0k tokens")
        await tui.press_keys("enter")
        await tui.wait_for_text("Finished.")


async def test_team_bar_shows_sandbox_mode_when_screen_is_narrow(open_tui):
    settings = {"sandbox_mode": "danger-full-access", "agents.budget_tokens": 5_000_000}
    async with open_tui({"/root": ["Ok."]}, "Go.", settings=settings, size=(72, 24)) as tui:
        await tui.wait_for_text("Ok.", "cached")
        assert "danger-full-access" in tui.strips[0].text


async def test_invalid_api_key_suspends_team_and_shows_reason(open_tui):
    async with open_tui({"/root": [AccountError("The key was refused."), "Finished."]}, "Go.") as tui:
        await tui.wait_for_text("The key was refused.", "Enter resumes.")
        await tui.press_keys("enter")
        await tui.wait_for_text("Finished.")


async def test_redraw_does_not_raise_during_shutdown(open_tui):
    async def redraw_continuously(main_screen):
        while True:
            main_screen.redraw_now()
            await asyncio.sleep(0)

    async with open_tui({"/root": ["Ok."]}, "Go.") as tui:
        await tui.wait_for_text("Ok.")
        redraw_task = asyncio.create_task(redraw_continuously(tui.app.main_screen))
    redraw_task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await redraw_task


async def test_setting_changes_before_first_prompt(open_tui):
    async with open_tui({"/root": ["Ok."]}) as tui:
        await tui.press_keys("shift+tab")
        await tui.submit_text("/set sandbox_mode=read-only")
        await tui.wait_for_text("proactive · read-only")
        await tui.submit_text("Go.")
        await tui.wait_for_text("Ok.")


async def test_changed_setting_does_not_override_mode_of_other_teams(open_tui, open_team):
    async with open_team({"/root": ["Documented."]}, proactive=True) as team:
        await team.run("Write the docs.")
    async with open_tui({}) as tui:
        await tui.submit_text("/set agents.max_depth=2")
        await tui.wait_for_text("Set agents.max_depth=2.")
        await tui.press_keys("ctrl+r")
        await tui.wait_for_text("Write the docs.")
        await tui.press_keys("enter")
        await tui.wait_for_text("Documented.")
        assert tui.session.view.proactive


async def test_picked_team_stays_suspended_until_enter(open_tui, open_team):
    async with open_team({"/root": block_until_cancelled}) as team:
        await team.start("Fix the parser.")
        await wait_until(lambda: team.model.requests)
    async with open_team({"/root": ["Documented."]}) as team:
        await team.run("Write the docs.")
    async with open_tui({"/root": ["Fixed."]}) as tui:
        await tui.press_keys("ctrl+r")
        await tui.wait_for_text("Fix the parser.", "suspended", "Write the docs.")
        await tui.press_keys(*"pa")
        await tui.paste_text("rser.\n")
        await tui.wait_for_text("│ parser.")
        await tui.wait_for_text_removed("Write the docs.")
        await tui.press_keys("enter")
        await tui.wait_for_text("▌ Fix the parser.", "This team has unfinished work.")
        assert tui.get_agent("/root").activity == "suspended"
        await tui.press_keys("enter")
        await tui.wait_for_text("Fixed.")
        await tui.submit_text("/new")
        await tui.wait_for_text("What shall we work on?")
        assert "Fixed." not in tui.screen_text


async def test_attached_team_receives_messages_and_keeps_running_after_detach(open_tui, open_team):
    scripts = {"/root": [[spawn_agent("a"), wait_agent()], "Steered."], "/root/a": block_until_cancelled}
    async with open_team(scripts) as team, serve(team):
        await team.start("Go.")
        async with open_tui({}, team_directory=team.team_directory) as tui:
            await tui.wait_for_text("attached", "Active 2", "Wait for mail")
            await tui.submit_text("Hello.")
            await tui.wait_for_text("Steered.")
            await tui.press_keys("ctrl+c")
            await tui.wait_for_text("again to stop the team")
            await tui.press_keys("ctrl+d")
            await tui.wait_until(lambda: tui.app.return_code == 0)
        assert team.view.agents["/root/a"].activity == "thinking"


async def test_message_reopens_team_when_its_process_has_ended(open_tui, open_team):
    team_directory_future = asyncio.Future()
    should_close = asyncio.Event()

    async def run_external_team():
        async with open_team({"/root": ["External reply."]}) as team, serve(team):
            await team.run("Go.")
            team_directory_future.set_result(team.team_directory)
            await should_close.wait()

    async with asyncio.TaskGroup() as task_group:
        task_group.create_task(run_external_team())
        async with open_tui({"/root": ["Local reply."]}, team_directory=await team_directory_future) as tui:
            await tui.wait_for_text("attached", "External reply.")
            should_close.set()
            await tui.wait_for_text("Your next message reopens it here.")
            await tui.submit_text("More.")
            await tui.wait_for_text("External reply.", "Local reply.")
            assert "attached" not in tui.screen_text


async def test_setting_is_refused_when_another_process_has_reopened_team(open_tui, open_team):
    async with AsyncExitStack() as exit_stack:
        team = await exit_stack.enter_async_context(open_team({"/root": ["Ok."]}))
        await exit_stack.enter_async_context(serve(team))
        await team.run("Go.")
        async with open_tui({}, team_directory=team.team_directory) as tui:
            await exit_stack.aclose()
            await tui.wait_for_text("process has ended")
            async with open_team({}, resume=team.id) as reopened_team, serve(reopened_team):
                await tui.submit_text("/set agents.budget_usd=1")
                await tui.wait_for_text("another process runs this team")
