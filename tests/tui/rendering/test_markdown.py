"""The splitting, rendering and highlighting of Markdown."""

import pytest

from ramet.tui.rendering.block_renderer import render_block
from ramet.tui.rendering.blocks import build_reply_blocks
from ramet.tui.rendering.markdown_chunks import split_markdown
from ramet.tui.rendering.styled_text import convert_to_spans, render_strip
from ramet.tui.rendering.syntax_highlighting import highlight_code, load_lexer

WIDTH = 40


def render_reply(text):
    lines = [line for block in build_reply_blocks(text) for line in render_block(block, WIDTH, False)]
    return [render_strip(WIDTH, line).text.rstrip() for line in lines]


@pytest.mark.slow
@pytest.mark.parametrize(("language", "code"), [("go", "func f()"), ("csharp", "class A"), ("json", "[1]")])
async def test_code_is_highlighted_by_each_kind_of_lexer(language, code):
    assert await load_lexer(language)
    assert any(style.color for _, style in convert_to_spans(highlight_code(code, language)))


def test_markdown_preserves_html_links_and_code_spacing():
    text = "Use Vec<T>,\nthen:\n\n3. [docs](http://d)\n   - `a_b`\n\n<div>\n\n```\n  x  = 1\n\ny\n```"
    assert render_reply(text) == [
        "",
        "● Use Vec<T>,",
        "  then:",
        "",
        "  3. docs (http://d)",
        "     • a_b",
        "",
        "  <div>",
        "",
        "      x  = 1",
        "",
        "    y",
    ]


@pytest.mark.parametrize("header", ["```python\n", "| a | b |\n|---|---|\n"])
def test_long_code_block_or_table_is_split_without_losing_rows_or_formatting(header):
    text = header + "".join(f"| *row{index}* | x |\n" for index in range(300))
    assert max(len(chunk.text) for chunk in split_markdown(text)) < len(text) / 4
    rows = [line for line in render_reply(text) if "row" in line]
    assert len(rows) == 300
    assert {"*" in row for row in rows} == {header.startswith("```")}


@pytest.mark.parametrize(
    "text",
    ["*" * 1400 + "word" + "*" * 1400, "> " * 30 + "word", "- " * 30 + "word", "[a]: word"],
    ids=["nested emphasis", "nested quotes", "nested lists", "link reference"],
)
def test_pathological_markdown_preserves_text(text):
    assert "word" in "".join(line.strip() for line in render_reply(text))


def test_complete_chunks_do_not_change_while_reply_streams():
    text = "One.\n\n```\ncode\n\nmore\n```\n\n- a\n\n  b\n\nEnd."
    final_chunks = list(split_markdown(text))
    assert len(final_chunks) == 4
    for length in range(len(text)):
        complete_chunks = list(split_markdown(text[:length]))[:-1]
        assert complete_chunks == final_chunks[: len(complete_chunks)]
