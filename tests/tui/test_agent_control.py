"""The agent tree, and the user's actions on any agent in it."""

import asyncio

import pytest

from ramet.providers.protocol import ProviderError
from ramet.testing import call
from ramet.text.formatting import format_cost
from ramet.tui.rendering.block_renderer import render_block
from tests.support.files import commit_files
from tests.support.script_steps import block_until_cancelled, exec_command, spawn_agent, wait_agent
from tests.tui.scripts import make_waiting_parent_script

pytestmark = pytest.mark.slow


async def test_tree_groups_agents_and_shows_their_cost(open_tui):
    scripts = {
        "/root": make_waiting_parent_script("busy", "quick", "broken"),
        "/root/busy": block_until_cancelled,
        "/root/quick": ["All **good**."],
        "/root/broken": [ProviderError("The request failed.")],
    }
    settings = {"agents.budget_usd": 2, "prices": {"custom:model": {"input": 1000, "output": 1000}}}
    async with open_tui(scripts, "Go.", settings=settings) as tui:
        await tui.wait_for_text(
            "Active 2", "Done 2", "○ root", "thinking", "✓ quick", "All good.", "✗ broken", "/$2.00"
        )
        await tui.submit_text("/agent b")
        await tui.wait_for_text("Ambiguous agent name b: it matches /root/busy, /root/broken.")
        await tui.press_keys("ctrl+c")
        await tui.submit_text("/agent br")
        await tui.wait_for_text("Follow up with /root/broken")
        await tui.press_keys("ctrl+t")
        await tui.wait_for_text_removed("Task from")
        assert "new line" not in tui.screen_text
        expected_cost = format_cost(tui.get_agent("/root/quick").totals.cost)
        await tui.wait_until(lambda: any("quick" in strip.text and expected_cost in strip.text for strip in tui.strips))


async def test_user_message_ends_root_wait(open_tui):
    async def root_script(view):
        yield [spawn_agent("a"), wait_agent()]
        assert "Change of plan." in view.text
        yield "Changed."

    async with open_tui({"/root": root_script, "/root/a": block_until_cancelled}, "Go.") as tui:
        await tui.wait_for_text("Steer /root", "Wait for mail")
        await tui.submit_text("Change of plan.")
        await tui.wait_for_text("Changed.", "Other agents are active")


async def test_child_receives_steering_queued_message_and_followup(open_tui):
    was_steered = asyncio.Event()

    async def child_script(view):
        await was_steered.wait()
        yield "First attempt."
        assert "A correction." in view.text
        yield "Corrected."
        assert "A queued message." in view.text
        assert "A follow-up." in view.text
        yield "Followed up."

    async with open_tui({"/root": make_waiting_parent_script("a"), "/root/a": child_script}, "Go.") as tui:
        await tui.wait_for_text("Active 2")
        await tui.press_keys("tab", "down", "enter")
        await tui.wait_for_text("Task from /root", "Steer /root/a")
        await tui.submit_text("A correction.")
        await tui.wait_for_text("not read yet")
        was_steered.set()
        await tui.wait_for_text("● Corrected.", "Follow up with /root/a")
        await tui.submit_text("/tell A queued message.")
        await tui.wait_for_text("not read yet")
        assert tui.get_agent("/root/a").status == "completed"
        await tui.submit_text("A follow-up.")
        await tui.wait_for_text("● Followed up.")


@pytest.mark.parametrize(
    ("key", "expected_states"),
    [
        ("escape", ["interrupted", "thinking", "thinking"]),
        ("ctrl+x", ["interrupted", "interrupted", "thinking"]),
        ("ctrl+c", ["suspended", "suspended", "suspended"]),
    ],
)
async def test_key_stops_agent_subtree_or_team(open_tui, key, expected_states):
    def get_states():
        agents = map(tui.get_agent, ("/root/a", "/root/a/b", "/root/c"))
        return [agent.activity or agent.status for agent in agents]

    scripts = {
        "/root": make_waiting_parent_script("a", "c"),
        "/root/a": make_waiting_parent_script("b"),
        "/root/*": block_until_cancelled,
    }
    async with open_tui(scripts, "Go.") as tui:
        await tui.wait_for_text("Active 4")
        await tui.wait_until(lambda: get_states() == ["waiting", "thinking", "thinking"])
        await tui.submit_text("/agent a")
        await tui.wait_for_text("Steer /root/a")
        await tui.press_keys(key)
        await tui.wait_until(lambda: get_states() == expected_states)


async def test_key_burst_sends_each_message_to_agent_selected_at_that_key(open_tui):
    def get_unread_texts(path):
        return [block.item.text for block in tui.get_transcript(path).unread_messages.values()]

    def count_thinking_agents():
        return sum(agent.activity == "thinking" for agent in tui.session.view.agents.values())

    scripts = {"/root": make_waiting_parent_script("a", "b", "c"), "/root/*": block_until_cancelled}
    async with open_tui(scripts, "Go.") as tui:
        await tui.wait_until(lambda: count_thinking_agents() == 3)
        await tui.wait_for_text("Active 4")
        tui.post_key_burst(
            "x", "ctrl+c", "alt+down", "1", "enter", "alt+down", "2", "enter", "tab", "down", "3", "4", "enter"
        )
        await tui.wait_until(lambda: get_unread_texts("/root/c"))
        assert [get_unread_texts(f"/root/{name}") for name in "abc"] == [["1"], ["2"], ["34"]]
        assert tui.get_agent("/root").activity == "waiting"


async def test_quit_requires_confirmation_when_agents_are_active(open_tui):
    async with open_tui({"/root": block_until_cancelled}, "Go.") as tui:
        await tui.wait_for_text("thinking")
        await tui.press_keys("ctrl+d")
        await tui.wait_for_text("Quit again to stop them")
        assert tui.app.return_code is None
        await tui.press_keys("ctrl+d")
        await tui.wait_until(lambda: tui.app.return_code == 0)


async def test_key_and_command_toggle_delegation_mode(open_tui):
    async with open_tui({}) as tui:
        await tui.press_keys("shift+tab")
        await tui.wait_for_text("· proactive", "Proactive: agents delegate")
        await tui.submit_text("/mode")
        await tui.wait_for_text("· explicit")


@pytest.mark.usefixtures("require_sandbox")
async def test_goal_command_keeps_the_root_working_until_it_passes(open_tui):
    async with open_tui({"/root": ["premature", exec_command("touch proof"), "done"]}) as tui:
        await tui.submit_text("/goal cat proof")
        await tui.wait_for_text("Goal met: `cat proof` passed.")


async def test_goal_off_clears_the_goal(open_tui):
    async with open_tui({"/root": block_until_cancelled}) as tui:
        await tui.submit_text("/goal false")
        await tui.wait_for_text("· goal")
        await tui.submit_text("/goal off")
        await tui.wait_for_text("The goal was cleared.")


async def test_merge_command_runs_the_check_unless_forced(open_tui, project, require_sandbox):
    commit_files(project, {"f": "base\n"})
    scripts = {
        "/root": [[spawn_agent("a", isolation="worktree", check="cat proof"), wait_agent()], "All done."],
        "/root/a": [exec_command("echo child > f"), "ok"],
    }
    async with open_tui(scripts, "Go.", settings={"agents.max_fix_attempts": 0}) as tui:
        await tui.wait_for_text("All done.")
        await tui.submit_text("/merge a")
        await tui.wait_for_text("The check `cat proof` of /root/a failed")
        assert (project / "f").read_text() == "base\n"
        await tui.submit_text("/merge a --force")
        await tui.submit_text("/agent a")
        await tui.wait_for_text("Merged f; its check was not run.")
        assert (project / "f").read_text() == "child\n"


async def test_large_team_adds_no_widgets_and_renders_only_visible_blocks(open_tui):
    task_names = [f"a{index}" for index in range(1000)]
    scripts = {"/root": make_waiting_parent_script(*task_names), "/root/*": block_until_cancelled}
    async with open_tui(scripts, settings={"agents.max_total": 1000}) as tui:
        initial_widget_count = len(tui.app.screen.query("*"))
        await tui.submit_text("Go.")
        await tui.wait_for_text("Active 1,001", "Spawn a999")
        render_block.cache_clear()
        await tui.press_keys("ctrl+o")
        await tui.wait_for_text("ctrl+o fold")
        assert 0 < render_block.cache_info().misses < 200
        await tui.press_keys("tab", "end")
        await tui.wait_for_text("Steer /root/a999", "○ a998")
        assert len(tui.app.screen.query("*")) == initial_widget_count


async def test_long_transcript_loads_its_end_first_and_the_rest_in_background(open_tui):
    scripts = {
        "/root": [[spawn_agent("a", "The start."), spawn_agent("b"), wait_agent(until="all")], "Finished."],
        "/root/a": [*(call("list_agents", path_prefix=f"/root/w{index}") for index in range(100)), "The end."],
        "/root/b": ["Ok."],
    }
    async with open_tui(scripts, "Go.") as tui:
        await tui.wait_for_text("Finished.")
        partial_transcript = tui.get_transcript("/root/a")
        assert partial_transcript.last_reply_text == "The end."
        assert len(partial_transcript.blocks) < 100
        tui.get_transcript("/root/b")  # This cancels the background load of /root/a.
        await tui.submit_text("/agent a")
        await tui.wait_until(lambda: len(tui.get_transcript("/root/a").blocks) > 100)
        await tui.press_keys("ctrl+home")
        await tui.wait_for_text("Task from /root", "The start.")
