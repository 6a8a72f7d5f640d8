"""Renders the single-line bars: the team's totals, the selected agent's heading, and the key hints."""

from collections.abc import Iterable
from pathlib import Path

from textual.strip import Strip

from ramet.events.agent_spec import ROOT
from ramet.events.projection import AgentView, TeamView, UsageTotals
from ramet.text.formatting import format_cache_hit_rate, format_cost, format_count, format_duration, join_names
from ramet.tui.rendering.agent_labels import format_model_name, format_total_cost
from ramet.tui.rendering.styled_text import (
    ACCENT,
    BOLD,
    DIM,
    ERROR,
    PLAIN,
    SUCCESS,
    WARNING,
    Line,
    join_within_width,
    measure_width,
    render_strip,
)

KeyHint = tuple[str, str]
"""A key and the description of its action."""

_GAUGE_WIDTH = 6
_BUDGET_WARNING_FRACTION = 0.8


def render_team_bar(view: TeamView, is_attached: bool, width: int) -> Strip:
    """Render the directory, the delegation mode and the sandbox mode on the left, and the usage on the right."""
    opened_event = view.opened_event
    assert opened_event is not None
    usage_fields = _render_usage_fields(view.totals, opened_event.budget_tokens, opened_event.budget_usd)
    right = join_within_width(width * 2 // 3, usage_fields)
    max_left_width = width - measure_width(right) - 2

    sandbox_mode = view.agents[ROOT].spec.permissions.mode
    product_field: Line = [("ramet", SUCCESS + BOLD)]
    mode_fields: list[Line] = [[("attached", ACCENT)]] if is_attached else []
    if view.agents[ROOT].spec.check:
        mode_fields.append([("goal", ACCENT)])
    mode_fields.append([("proactive", ACCENT) if view.proactive else ("explicit", DIM)])
    mode_fields.append([(sandbox_mode, ERROR if sandbox_mode == "danger-full-access" else DIM)])

    directory = opened_event.directory
    for directory_label in (directory.replace(f"{Path.home()}/", "~/", 1), Path(directory).name):
        left = join_within_width(width, [product_field, [(directory_label, PLAIN)], *mode_fields])
        if measure_width(left) <= max_left_width:
            return render_strip(width, left, right)
    # Not every field fits. The order is reversed because the sandbox mode has the highest priority.
    return render_strip(width, join_within_width(max_left_width, [*reversed(mode_fields), product_field]), right)


def render_agent_bar(agent: AgentView, now: float, width: int) -> Strip:
    spec = agent.spec
    fields: list[Line] = [
        [(" ".join(filter(None, [format_model_name(agent), spec.effort])), DIM)],
        [(format_duration(agent.get_elapsed_seconds(now)), DIM)],
    ]
    for usage_field in _render_usage_fields(agent.totals):
        fields.append([(text, DIM) for text, _ in usage_field])
    if spec.after:
        fields.append([(f"after {join_names(spec.after, 3)}", DIM)])
    if spec.path != ROOT:
        fields.append([(f"{spec.nickname}, {spec.role}", DIM)])
    left: Line = [(spec.path, BOLD)]
    right = join_within_width(width - measure_width(left) - 3, fields)
    rule = "─" * (width - measure_width(left) - measure_width(right) - 2)
    return render_strip(width, [*left, (f" {rule} ", DIM), *right])


def render_key_hints(hints: Iterable[KeyHint], width: int) -> Line:
    return join_within_width(width, ([(key, PLAIN), (f" {description}", DIM)] for key, description in hints), "   ")


def _render_usage_fields(
    totals: UsageTotals, budget_tokens: int | None = None, budget_usd: float | None = None
) -> list[Line]:
    usage = totals.usage
    fields: list[Line] = []
    if budget_tokens:
        label = f"{format_count(usage.total_tokens)}/{format_count(budget_tokens)} tokens"
        fields.append([*_render_gauge(usage.total_tokens / budget_tokens), (label, PLAIN)])
    elif usage.total_tokens:
        fields.append([(f"{format_count(usage.total_tokens)} tokens", PLAIN)])
    if budget_usd:
        label = f"{format_total_cost(totals)}/{format_cost(budget_usd)}"
        fields.append([*_render_gauge((totals.cost or 0) / budget_usd), (label, PLAIN)])
    elif totals.cost:
        fields.append([(format_total_cost(totals), PLAIN)])
    if usage.total_tokens:
        fields.append([(f"{format_cache_hit_rate(usage.cached_tokens, usage.input_tokens)} cached", DIM)])
    return fields


def _render_gauge(used_fraction: float) -> Line:
    if used_fraction >= 1:
        style = ERROR
    elif used_fraction >= _BUDGET_WARNING_FRACTION:
        style = WARNING
    else:
        style = SUCCESS
    filled_width = min(_GAUGE_WIDTH, round(used_fraction * _GAUGE_WIDTH))
    return [("━" * filled_width, style), ("─" * (_GAUGE_WIDTH - filled_width) + " ", DIM)]
