"""Renders each type of transcript block, folded or unfolded."""

from functools import lru_cache

from ramet.conversation.attachments import format_text_with_labels
from ramet.conversation.items import ToolCall, ToolResult, UserMessage
from ramet.events.calls import format_call_arguments, get_call_verb, parse_call_arguments, summarize_call
from ramet.events.details import CommandDetails
from ramet.text.truncation import truncate_to_line
from ramet.tui.rendering.blocks import (
    Block,
    MarkdownBlock,
    MessageBlock,
    NoticeBlock,
    ReasoningBlock,
    Severity,
    ToolCallBlock,
)
from ramet.tui.rendering.diffs import render_diff, render_diff_stat
from ramet.tui.rendering.excerpts import render_excerpt, render_omission_marker, render_plain_excerpt, render_verbatim
from ramet.tui.rendering.markdown import render_markdown
from ramet.tui.rendering.styled_text import (
    ACCENT,
    BOLD,
    DIM,
    ERROR,
    ITALIC,
    MAIL,
    PLAIN,
    SUCCESS,
    WARNING,
    Line,
    Span,
    prefix_lines,
    wrap_text,
)

_FOLDED_PROMPT_LINES = 12
_FOLDED_MAIL_LINES = 4
_FOLDED_OUTPUT_LINES = 3
_FOLDED_DIFF_LINES = 16
_FOLDED_NOTICE_LINES = 8
_STREAMING_REASONING_LINES = 3
_MAX_SUMMARY_CHARS = 300

_MAIL_TITLES = {"NEW_TASK": "Task from", "MESSAGE": "Message from", "FINAL_ANSWER": "Answer from"}
_NOTICE_MARKERS: dict[Severity, Span] = {
    "debug": ("· ", DIM),
    "info": ("· ", DIM),
    "warning": ("! ", WARNING),
    "error": ("✗ ", ERROR),
}
_TOOLS_WITH_FOLDED_RESULT = ("interrupt_agent", "list_agents")
"""Their successful results repeat what the agent tree displays."""


@lru_cache(1024)
def render_block(block: Block, width: int, is_unfolded: bool) -> list[Line]:
    """Return the lines of `block`, including the blank line above it. The result is cached, so do not modify it."""
    match block:
        case MarkdownBlock():
            marker = "● " if block.is_first else "  "
            lines = prefix_lines(render_markdown(block.text, width - 2), (marker, PLAIN))
            return lines if block.is_continuation else [[], *lines]
        case ReasoningBlock():
            return [[], *prefix_lines(_render_reasoning(block, width - 2, is_unfolded), ("∴ ", DIM))]
        case MessageBlock():
            return [[], *_render_message(block, width, is_unfolded)]
        case ToolCallBlock(call=ToolCall(name="wait_agent"), result=ToolResult(is_error=False)) if not is_unfolded:
            return []  # The mail that ended the wait has its own block.
        case ToolCallBlock():
            indent = "  " if block.is_nested else ""
            lines = prefix_lines(_render_tool_call(block, width - len(indent), is_unfolded), (indent, PLAIN))
            return lines if block.follows_call else [[], *lines]
        case NoticeBlock(severity="debug") if not is_unfolded:
            return []
        case NoticeBlock():
            marker, style = _NOTICE_MARKERS[block.severity]
            lines = render_plain_excerpt(block.text, width - 2, style, None if is_unfolded else _FOLDED_NOTICE_LINES)
            return [[], *prefix_lines(lines, (marker, style))]


def _render_reasoning(block: ReasoningBlock, width: int, is_unfolded: bool) -> list[Line]:
    style = DIM + ITALIC
    if block.is_streaming:
        return wrap_text(" ".join(block.text.split()), width, style)[-_STREAMING_REASONING_LINES:]
    if is_unfolded:
        return render_plain_excerpt(block.text, width, style, None)
    return [[(truncate_to_line(block.text.replace("**", ""), 200), style)]]


def _render_message(block: MessageBlock, width: int, is_unfolded: bool) -> list[Line]:
    item = block.item
    text = format_text_with_labels(item)
    if isinstance(item, UserMessage):
        lines = render_plain_excerpt(text, width - 2, BOLD, None if is_unfolded else _FOLDED_PROMPT_LINES)
        if block.is_unread:
            lines.append([("not read yet", DIM)])
        return prefix_lines(lines, ("▌ ", ACCENT), repeat=True)
    title = [(f"◆ {_MAIL_TITLES[item.type]} ", MAIL), (item.sender, MAIL + BOLD)]
    if block.is_unread:
        title.append((" · not read yet", DIM))
    body = render_excerpt(text, width - 2, render_markdown, None if is_unfolded else _FOLDED_MAIL_LINES)
    return [title, *prefix_lines(body, ("│ ", MAIL), repeat=True)]


def _render_tool_call(block: ToolCallBlock, width: int, is_unfolded: bool) -> list[Line]:
    call = block.call
    title = [_get_result_icon(block.result), (get_call_verb(call.name), BOLD)]
    if call.name != "wait_agent":
        title.append((f" {summarize_call(call, _MAX_SUMMARY_CHARS)}", PLAIN))
    if block.diff:
        title += render_diff_stat(block.diff)
        body = render_diff(block.diff, width - 2, None if is_unfolded else _FOLDED_DIFF_LINES)
    elif is_unfolded:
        body = render_verbatim(format_call_arguments(call), width - 2, PLAIN)
        if block.result is not None:
            body += render_verbatim(block.result.text, width - 2, DIM)
    else:
        body = _render_call_preview(block, width - 2)
    return [title, *prefix_lines(body, ("  ", PLAIN))]


def _get_result_icon(result: ToolResult | None) -> Span:
    if result is None:
        return "○ ", WARNING
    return ("✗ ", ERROR) if result.is_error else ("✓ ", SUCCESS)


def _render_call_preview(block: ToolCallBlock, width: int) -> list[Line]:
    """Return the body of a folded call: its error, the message that it sent, or the last lines of its result."""
    result = block.result
    if result is not None and isinstance(block.details, CommandDetails):
        return _render_command_preview(result, block.details, width)
    if result is not None and result.is_error:
        return render_plain_excerpt(result.text, width, ERROR, _FOLDED_OUTPUT_LINES)
    message = parse_call_arguments(block.call).get("message")
    if isinstance(message, str):
        return [[(truncate_to_line(message, _MAX_SUMMARY_CHARS), DIM)]]
    if result is None or block.call.name in _TOOLS_WITH_FOLDED_RESULT:
        return []
    return _render_output_tail(result.text, width)


def _render_command_preview(result: ToolResult, details: CommandDetails, width: int) -> list[Line]:
    lines = _render_output_tail(result.text[details.output_offset :], width)
    status_parts = list(details.notes)
    if details.exit_code is None:
        status_parts.insert(0, f"Process running with session ID {details.session_id}")
    elif details.exit_code != 0:
        status_parts.insert(0, f"Process exited with code {details.exit_code}")
    if status_parts:
        status = truncate_to_line(" ".join(status_parts), _MAX_SUMMARY_CHARS)
        lines.append([(status, ERROR if result.is_error else DIM)])
    return lines


def _render_output_tail(output: str, width: int) -> list[Line]:
    output_lines = [line for line in output.split("\n") if line.strip()]
    lines: list[Line] = [[(line[: 2 * width], DIM)] for line in output_lines[-_FOLDED_OUTPUT_LINES:]]
    if len(output_lines) > _FOLDED_OUTPUT_LINES:
        lines.insert(0, render_omission_marker(len(output_lines) - _FOLDED_OUTPUT_LINES))
    return lines
