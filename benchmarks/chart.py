"""Renders the README's SVG chart, with one panel for each metric and one bar for each program."""

from html import escape

from benchmarks.measure import Metrics

PANEL_HEADINGS = {"cpu_s": "CPU seconds", "wall_s": "Wall seconds", "memory_mb": "Memory, MB"}
DISPLAY_NAMES = {
    "codex": "Codex",
    "openai-agents": "OpenAI Agents SDK",
    "pydantic-ai": "Pydantic AI",
    "langgraph": "LangGraph",
}
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f } .title { font-weight: 600 }
.bar { fill: #afb8c1 } .ramet { fill: #1a7f37 } .page { fill: #fff }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .bar { fill: #59636e } .ramet { fill: #3fb950 } .page { fill: #0d1117 }
}"""
LABEL_WIDTH = 150
PANEL_WIDTH = 230
MAX_BAR_WIDTH = 165
ROW_HEIGHT = 26
HEADER_HEIGHT = 62


def render_chart(title: str, results: dict[str, Metrics]) -> str:
    program_names = sorted(results, key=lambda name: results[name]["cpu_s"])
    width = LABEL_WIDTH + PANEL_WIDTH * len(PANEL_HEADINGS)
    height = HEADER_HEIGHT + ROW_HEIGHT * len(program_names) + 8
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}">',
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{width}" height="{height}"/>',
        _render_text(10, 22, title, "title"),
    ]
    for row_index, name in enumerate(program_names):
        elements.append(_render_text(10, HEADER_HEIGHT + ROW_HEIGHT * row_index + 14, DISPLAY_NAMES.get(name, name)))
    for panel_index, (metric, heading) in enumerate(PANEL_HEADINGS.items()):
        values = {name: results[name][metric] for name in program_names}
        elements += _render_panel(LABEL_WIDTH + PANEL_WIDTH * panel_index, heading, values)
    return "\n".join([*elements, "</svg>\n"])


def _render_panel(x: int, heading: str, values: dict[str, float]) -> list[str]:
    elements = [_render_text(x, HEADER_HEIGHT - 10, heading)]
    max_value = max(values.values())
    for row_index, (name, value) in enumerate(values.items()):
        y = HEADER_HEIGHT + ROW_HEIGHT * row_index
        bar_width = max(1, round(MAX_BAR_WIDTH * value / max_value))
        css_class = "ramet" if name == "ramet" else "bar"
        label = f"{value:.0f}" if value >= 20 else f"{value:.2f}"
        elements.append(f'<rect class="{css_class}" x="{x}" y="{y}" width="{bar_width}" height="18" rx="2"/>')
        elements.append(_render_text(x + bar_width + 6, y + 14, label))
    return elements


def _render_text(x: int, y: int, text: str, css_class: str = "") -> str:
    return f'<text class="{css_class}" x="{x}" y="{y}">{escape(text)}</text>'
