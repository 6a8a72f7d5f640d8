"""The rendering of transcript blocks, without a screen."""

import asyncio

import pytest
from hypothesis import given, settings, strategies

from ramet.conversation.items import Mail, ToolCall, ToolResult, UserMessage
from ramet.events.details import CommandDetails
from ramet.text.formatting import format_count
from ramet.tui.rendering.block_renderer import render_block
from ramet.tui.rendering.blocks import MessageBlock, NoticeBlock, ReasoningBlock, ToolCallBlock, build_reply_blocks
from ramet.tui.rendering.styled_text import render_strip, sanitize_text
from ramet.tui.rendering.syntax_highlighting import load_lexer, take_pending_languages

SPECIAL_FRAGMENTS = [
    *("\n", "\n\n", "```", "```py\n", "- ", "1. ", "> ", "# ", "|a|b|\n|-|-|\n", "|", "**", "[", "](", ")", "<", ">"),
    *("&#27;", "&#13;", "\x1b", "\r", "\t", "    ", "日本", "🎉", "@@ -1 +1 @@\n", "diff ", "+", "Output:\n"),
]
TEXTS = strategies.lists(strategies.sampled_from(SPECIAL_FRAGMENTS) | strategies.text(max_size=5), max_size=30)


@pytest.mark.slow
@settings(max_examples=100, deadline=None, database=None)
@given(TEXTS.map("".join), strategies.integers(12, 90), strategies.booleans())
def test_every_block_fills_its_width_and_has_no_control_characters(text, width, is_unfolded):
    for language in take_pending_languages():
        asyncio.run(load_lexer(language))
    call = ToolCall("1", "exec_command", text)
    result = ToolResult("1", text)
    details = CommandDetails(exit_code=1, session_id=None, notes=(text,), output_offset=0)
    blocks = [
        *build_reply_blocks(text),
        ReasoningBlock(text),
        ReasoningBlock(text, is_streaming=True),
        NoticeBlock(text),
        MessageBlock(1, UserMessage(text)),
        MessageBlock(1, Mail("MESSAGE", "/root", "/root/a", text)),
        ToolCallBlock(1, call, result=result),
        ToolCallBlock(1, call, result=result, details=details),
        ToolCallBlock(1, call, is_nested=True, result=result, diff=text),
    ]
    for block in blocks:
        for line in render_block(block, width, is_unfolded):
            strip = render_strip(width, line)
            assert strip.cell_length == width
            assert sanitize_text(strip.text) == strip.text
            assert "\n" not in strip.text


@pytest.mark.parametrize(
    ("exit_code", "session_id", "notes", "expected_status_lines"),
    [
        (0, None, (), []),
        (0, None, ("A note.",), ["A note."]),
        (3, None, ("A note.",), ["Process exited with code 3 A note."]),
        (None, 7, (), ["Process running with session ID 7"]),
    ],
)
def test_folded_command_takes_output_and_status_from_details(exit_code, session_id, notes, expected_status_lines):
    header = "A header in any format\n"
    result = ToolResult("1", f"{header}Output:\nvalue\n", is_error=bool(exit_code))
    details = CommandDetails(exit_code=exit_code, session_id=session_id, notes=notes, output_offset=len(header))
    block = ToolCallBlock(1, ToolCall("1", "exec_command", '{"cmd": "make"}'), result=result, details=details)
    _, title, *body = (render_strip(60, line).text.strip() for line in render_block(block, 60, False))
    assert title.endswith("Run make")
    assert body == ["Output:", "value", *expected_status_lines]


def test_token_count_fits_its_column():
    counts = [999, 999_949, 999_950, 999_949_999, 2_500_000_000]
    assert [format_count(count) for count in counts] == ["999", "999.9k", "1.0M", "999.9M", "2.5B"]
