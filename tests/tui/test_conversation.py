"""The input and the root's transcript."""

import asyncio
import sys

import pytest
from rich.cells import cell_len

from ramet.conversation.items import Reply, Usage, UserMessage
from ramet.providers.protocol import Completion, ProviderError
from ramet.testing import call
from tests.support.script_steps import apply_patch, block_until_cancelled, exec_command, spawn_agent, wait_agent

pytestmark = pytest.mark.slow

ANSI_RED = 1
ANSI_GREEN = 2


def make_recording_script(received_prompts, prompt_count):
    async def run_script(view):
        for index in range(prompt_count):
            user_messages = [item for item in view.request.items if isinstance(item, UserMessage)]
            received_prompts.append(user_messages[-1].text)
            yield f"Received {index + 1}."

    return run_script


def read_file(path: str) -> str:
    """Read a file."""
    return "\n".join(f"line {index} of {path}" for index in range(10))


class StreamingProvider:
    """Streams the `(kind, text)` pairs in `deltas`, and completes the reply on None."""

    def __init__(self):
        self.deltas = asyncio.Queue()

    async def stream(self, request, listener):
        while True:
            delta = await self.deltas.get()
            if delta is None:
                return Completion(Reply("The complete answer."), Usage(1000, 750, 0, 200))
            listener(*delta)


async def test_streaming_reply_renders_markdown_and_is_replaced_by_stored_reply(open_tui):
    provider = StreamingProvider()
    async with open_tui(provider, "Go.") as tui:
        provider.deltas.put_nowait(("reasoning", "Let me think"))
        await tui.wait_for_text("Let me think")
        provider.deltas.put_nowait(("text", "# Plan\n\n- a **bold** step"))
        await tui.wait_for_text("● Plan", "• a bold step")
        provider.deltas.put_nowait(None)
        await tui.wait_for_text("The complete answer.", "1.2k tokens", "75% cached")
        assert "Plan" not in tui.screen_text


async def test_tool_call_is_folded_until_clicked_or_all_are_unfolded(open_tui):
    scripts = {"/root": [call("read_file", path="a.py"), call("read_file", path="b.py"), "Seen."]}
    async with open_tui(scripts, "Go.", tools=[read_file], size=(100, 50)) as tui:
        await tui.wait_for_text("✓ read_file a.py", "… 7 more lines", "line 9 of a.py", "Seen.")
        assert "line 0" not in tui.screen_text
        await tui.click_text("read_file a.py")
        await tui.wait_for_text("line 0 of a.py")
        assert "line 0 of b.py" not in tui.screen_text
        await tui.press_keys("ctrl+o")
        await tui.wait_for_text("line 0 of b.py")


async def test_folded_command_shows_output_and_only_nonzero_exit_code(open_tui, require_sandbox):
    scripts = {"/root": [exec_command("expr 40 + 2"), exec_command("expr 50 + 3; exit 7"), "Ok."]}
    async with open_tui(scripts, "Go.") as tui:
        await tui.wait_for_text("✓ Run expr 40 + 2", "  42 ", "✗ Run expr 50 + 3", "  53 ", "exited with code 7", "Ok.")
        assert "code 0" not in tui.screen_text
        assert "Output:" not in tui.screen_text


async def test_patch_renders_as_colored_diff_with_line_numbers(open_tui, project):
    (project / "a.sql").write_text("keep\n-- old\n")
    scripts = {"/root": [apply_patch("*** Update File: a.sql\n@@\n keep\n--- old\n+new"), "Ok."]}
    async with open_tui(scripts, "Go.") as tui:
        await tui.wait_for_text("Edit a.sql  +1 -1", "2 - -- old", "2 + new")
        colors = {segment.text: segment.style.color.number for segment in tui.segments if segment.style.color}
        assert (colors["-- old"], colors["new"]) == (ANSI_RED, ANSI_GREEN)


async def test_code_is_highlighted_without_further_input(open_tui):
    async with open_tui({"/root": ["```lua\nlocal x = 1\n```\n\n```nonesuch\nplain\n```"]}, "Go.") as tui:
        await tui.wait_for_text("local x = 1", "plain")
        await tui.wait_until(lambda: any(segment.text == "local" and segment.style.color for segment in tui.segments))


async def test_multiline_input_and_paste_are_sent_and_restored_from_history(open_tui):
    pasted_text = "\x1b[31mlog\n" * 5000
    received_prompts = []
    async with open_tui({"/root": make_recording_script(received_prompts, 2)}) as tui:
        await tui.press_keys("a", "ctrl+j", "b", "backslash", "enter", "c", "enter")
        await tui.wait_for_text("Received 1.")
        await tui.paste_text(pasted_text.replace("\n", "\r"))
        await tui.wait_for_text("[text 1: 5,001 lines]")
        await tui.press_keys("!", "enter")
        await tui.wait_for_text("Received 2.")
    assert received_prompts == ["a\nb\nc", f"{pasted_text}!"]
    async with open_tui({}) as tui:
        await tui.press_keys("x", "up", "up")
        assert tui.prompt_input.expanded_text == "a\nb\nc"
        await tui.press_keys("down", "down")
        assert tui.prompt_input.expanded_text == "x"


async def test_key_burst_is_handled_in_order(open_tui):
    received_prompts = []
    async with open_tui({"/root": make_recording_script(received_prompts, 1)}) as tui:
        tui.post_key_burst("a", "b", "backspace", "c", "enter", "d")
        await tui.wait_for_text("Received 1.")
        assert received_prompts == ["ac"]
        assert tui.prompt_input.text == "d"


async def test_undo_restores_input(open_tui):
    async with open_tui({}) as tui:
        await tui.press_keys("a", "b", "ctrl+u")
        assert tui.prompt_input.text == ""
        await tui.press_keys("ctrl+underscore")
        assert tui.prompt_input.text == "ab"


async def test_rejected_text_is_restored_to_input(open_tui):
    received_prompts = []
    async with open_tui({"/root": make_recording_script(received_prompts, 1)}) as tui:
        await tui.submit_text("/nope then")
        await tui.wait_for_text("Unknown command /nope.")
        assert tui.prompt_input.text == "/nope then"
        await tui.press_keys("ctrl+c")
        await tui.submit_text("/root/a is a path")
        await tui.wait_for_text("Received 1.")
    assert received_prompts == ["/root/a is a path"]


async def test_failed_turn_shows_error_and_enter_retries(open_tui):
    async with open_tui({"/root": [ProviderError("The model is unavailable."), "Recovered."]}, "Go.") as tui:
        await tui.wait_for_text("The model is unavailable.", "Enter retries.")
        await tui.press_keys("enter")
        await tui.wait_for_text("Recovered.")


async def test_scroll_position_is_stable_when_transcript_grows(open_tui):
    has_scrolled = asyncio.Event()

    async def root_script(view):
        yield Reply("\n\n".join(f"Paragraph {index}." for index in range(500)), (call("list_agents"),))
        await has_scrolled.wait()
        yield "The end."

    async with open_tui({"/root": root_script}, "Go.") as tui:
        await tui.wait_for_text("Paragraph 499.", "List agents")
        await tui.press_keys("ctrl+home", "pagedown")
        await tui.wait_for_text("Paragraph 20.", "ctrl+end newest")
        expected_strips = tui.layout.transcript_view.strips
        has_scrolled.set()
        await tui.wait_for_text("Write to /root")
        assert tui.layout.transcript_view.strips == expected_strips
        await tui.press_keys("ctrl+end")
        await tui.wait_for_text("The end.")


async def test_drag_and_copy_command_set_clipboard(open_tui):
    async with open_tui({"/root": ["one **two** three"]}, "Go.") as tui:
        await tui.wait_for_text("one two three")
        x, y = tui.find_text("two three")
        await tui.pilot.mouse_down(offset=(x, y))
        await tui.pilot.hover(offset=(100, y))
        await tui.pilot.mouse_up(offset=(100, y))
        await tui.wait_until(lambda: tui.app.clipboard == "two three")
        await tui.submit_text("/copy")
        await tui.wait_until(lambda: tui.app.clipboard == "one **two** three")


async def test_progress_bar_on_stderr_occupies_one_line(open_tui):
    async with open_tui({"/root": block_until_cancelled}, "Go.") as tui:
        await tui.wait_for_text("thinking")
        print("Downloading a model.\n\rweights  10%|#  |\rweights  60%|## |", end="", file=sys.stderr)
        await tui.wait_for_text("Downloading a model.", "weights  60%")
        print("\rweights  70%|## |", end="", file=sys.stderr)
        await tui.press_keys("ctrl+c")
        await tui.wait_for_text("· weights  70%", "Enter resumes.")
        assert tui.screen_text.count("weights") == 1


async def test_markup_and_control_characters_from_models_and_tools_are_escaped(open_tui):
    untrusted = "[@click=app.quit]x[/] [red]y \x1b]8;;http://e\x07 \x9b2J \u202e"
    markdown = f"{untrusted}\n\n[z](http://e) <b>b</b> &#x202e; <http://e/%1b[2J>\n\n```python\n{untrusted}\n```"

    def echo_text(text: str) -> str:
        """Return the text."""
        return text

    calls = [call("echo_text", text=untrusted), call(untrusted), spawn_agent("a", untrusted), wait_agent()]
    scripts = {"/root": [calls, markdown], "/root/a": [untrusted]}
    async with open_tui(scripts, untrusted, tools=[echo_text], size=(160, 70)) as tui:
        await tui.wait_for_text("z (http://e) <b>b</b> \\u202e", "[@click=app.quit]x[/] [red]y \\x1b]8;;http://e\\x07")
        for key, expected_text in (("ctrl+o", "ctrl+o fold"), ("ctrl+t", "↑↓"), ("ctrl+r", "Resume a team")):
            await tui.press_keys(key)
            await tui.wait_for_text(expected_text, "[@click=app.quit]x[/]")
            for segment in tui.segments:
                assert segment.text.isprintable()
                assert not segment.style or not (segment.style.link or "@click" in segment.style.meta)


async def test_layout_fits_80_by_24_with_wide_characters_and_no_color(open_tui, monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")
    wide_text = "日本語🎉" * 30
    scripts = {"/root": [[spawn_agent("a"), wait_agent()], f"{wide_text}終"], "/root/a": [wide_text]}
    async with open_tui(scripts, wide_text, size=(80, 24)) as tui:
        await tui.wait_for_text("終", "Done 2", "✓ a", "Write to /root", "f1 help")
        assert [cell_len(strip.text) for strip in tui.strips] == [80] * 24
        colors = [segment.style.color for segment in tui.segments if segment.style and segment.text.strip()]
        assert all(color is None or color.is_default for color in colors)
        await tui.press_keys("f1")
        await tui.wait_for_text("Interrupt the selected agent and its descendants")
        await tui.press_keys("escape")
        await tui.pilot.resize_terminal(20, 6)
        await tui.pilot.resize_terminal(80, 24)
        await tui.wait_for_text("終")
