"""Renders a model's Markdown as styled lines. HTML is displayed literally, and a link as its text and its URL."""

from collections.abc import Iterator
from itertools import accumulate

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode
from rich import box
from rich.cells import chop_cells
from rich.style import Style
from rich.table import Column, Table
from rich.text import Text

from ramet.tui.rendering.styled_text import (
    ACCENT,
    BOLD,
    DIM,
    ITALIC,
    LAYOUT_CONSOLE,
    MIN_WRAP_WIDTH,
    PLAIN,
    Line,
    convert_to_spans,
    prefix_lines,
    sanitize_text,
    wrap_rich_text,
    wrap_text,
)
from ramet.tui.rendering.syntax_highlighting import highlight_code

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"]).disable(["image", "reference"])
_INLINE_STYLES = {
    "strong": BOLD,
    "em": ITALIC,
    "s": Style(strike=True),
    "code_inline": ACCENT,
    "link": Style(underline=True),
}
_MAX_NESTING_DEPTH = 18
_MIN_COLUMN_WIDTH = 8


def render_markdown(text: str, width: int) -> list[Line]:
    """Render `text` in `width` cells.

    Text that nests beyond `_MAX_NESTING_DEPTH` is displayed literally: the parser would drop its content or overflow
    the stack.
    """
    tokens = _PARSER.parse(sanitize_text(text))
    depth_changes = (child.nesting for token in tokens for child in token.children or [token])
    if max(accumulate(depth_changes), default=0) > _MAX_NESTING_DEPTH:
        return wrap_text(text, width)
    return _render_nodes(SyntaxTreeNode(tokens).children, width)


def _render_nodes(nodes: list[SyntaxTreeNode], width: int, *, is_tight: bool = False) -> list[Line]:
    """Render block-level nodes, separated by blank lines unless `is_tight`."""
    lines: list[Line] = []
    for node in nodes:
        if lines and not is_tight:
            lines.append([])
        lines += _render_node(node, width)
    return lines


def _render_node(node: SyntaxTreeNode, width: int) -> list[Line]:
    match node.type:
        case "heading":
            style = BOLD + ACCENT if node.tag in ("h1", "h2") else BOLD
            return wrap_rich_text(_render_inline(node, style), width)
        case "bullet_list" | "ordered_list":
            return list(_render_list(node, width))
        case "blockquote":
            return prefix_lines(_render_nodes(node.children, width - 2), ("▎ ", DIM), repeat=True)
        case "fence" | "code_block":
            return prefix_lines(_render_code(node, width - 2), ("  ", PLAIN))
        case "table":
            return _render_table(node, width)
        case "hr":
            return [[("─" * width, DIM)]]
        case _:
            return wrap_rich_text(_render_inline(node), width)


def _render_list(node: SyntaxTreeNode, width: int) -> Iterator[Line]:
    for number, item in enumerate(node.children, int(node.attrs.get("start", 1))):
        marker = f"{number}. " if node.type == "ordered_list" else "• "
        lines = _render_nodes(item.children, width - len(marker), is_tight=True)
        yield from prefix_lines(lines or [[]], (marker, DIM))


def _render_inline(node: SyntaxTreeNode, style: Style = PLAIN) -> Text:
    text = Text(style=style)
    for child in node.children:
        if child.type in ("softbreak", "hardbreak"):
            text.append("\n")
        elif child.type in ("text", "code_inline"):
            # The parser has decoded character references, which can produce control characters.
            text.append(sanitize_text(child.content), _INLINE_STYLES.get(child.type))
        else:
            child_text = _render_inline(child, _INLINE_STYLES.get(child.type, PLAIN))
            text.append_text(child_text)
            if child.type == "link" and child.attrs["href"] != child_text.plain:
                text.append(f" ({child.attrs['href']})", DIM)
    return text


def _render_code(node: SyntaxTreeNode, width: int) -> Iterator[Line]:
    code = node.content.removesuffix("\n")
    language = node.info.partition(" ")[0].lower()
    highlighted_lines = list(highlight_code(code, language).split(allow_blank=True))
    for line in highlighted_lines[: code.count("\n") + 1]:
        row_lengths = [len(row) for row in chop_cells(line.plain, max(MIN_WRAP_WIDTH, width))]
        for row in line.divide(list(accumulate(row_lengths[:-1]))):
            yield convert_to_spans(row)


def _render_table(node: SyntaxTreeNode, width: int) -> list[Line]:
    header, *rows = (row.children for section in node.children for row in section.children)
    if _MIN_COLUMN_WIDTH * len(header) > width:  # The columns would be unreadable, so each cell gets a labelled line.
        labelled_cells = (
            Text.assemble(_render_inline(header_cell, BOLD), ": ", _render_inline(cell))
            for row in rows
            for header_cell, cell in zip(header, row, strict=True)
        )
        return wrap_rich_text(Text("\n").join(labelled_cells), width)
    table = Table(*map(_build_column, header), box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, border_style=DIM)
    for row in rows:
        table.add_row(*map(_render_inline, row))
    lines = LAYOUT_CONSOLE.render_lines(table, LAYOUT_CONSOLE.options.update_width(width), pad=False)
    return [[(segment.text, segment.style or PLAIN) for segment in line] for line in lines]


def _build_column(header_cell: SyntaxTreeNode) -> Column:
    is_right_aligned = "right" in str(header_cell.attrs.get("style"))
    return Column(_render_inline(header_cell), overflow="fold", justify="right" if is_right_aligned else "left")
