"""`ramet tree`: shows a team's agents with their state and usage."""

import time
from collections.abc import Iterator, Sequence

import click

from ramet.api.stored_team import StoredTeam
from ramet.api.team_lookup import TeamDirectory
from ramet.cli import console, options
from ramet.cli.team_arguments import add_team_argument
from ramet.events.agent_spec import ROOT, get_parent_path
from ramet.events.projection import AgentView, TeamView, UsageTotals
from ramet.text.formatting import format_cache_hit_rate, format_cost, format_count, format_duration, join_names
from ramet.text.truncation import truncate_to_line

_MAX_INDENTED_DEPTH = 8
_MAX_DETAIL_CHARS = 100
_HEADER_ROW = ("agent", "state", "model", "time", "tokens", "cached", "cost", "")
_NUMERIC_COLUMNS = range(3, 7)


@click.command("tree")
@add_team_argument()
@options.directory_option
@options.json_option
def show_tree(team_directory: TeamDirectory, as_json: bool) -> None:
    """Show the state, token usage and cost of each agent."""
    with StoredTeam(team_directory) as stored_team:
        view = stored_team.view()
        is_live = stored_team.is_live
    now = time.time()
    if as_json:
        agent_records = [_build_agent_record(agent, now) for agent in view.walk()]
        team_record = {"id": team_directory.id, "live": is_live, **_build_usage_record(view.totals)}
        console.print_json({**team_record, "agents": agent_records})
    else:
        console.print_lines([f"team {team_directory.id}{' (live)' if is_live else ''}"])
        console.print_lines(console.format_table(_build_rows(view, now), right_aligned_columns=_NUMERIC_COLUMNS))


def _build_agent_record(agent: AgentView, now: float) -> dict[str, object]:
    spec = agent.spec
    return {
        "path": spec.path,
        "parent": get_parent_path(spec.path),
        "thread_id": spec.thread_id,
        "nickname": spec.nickname,
        "role": spec.role,
        "model": spec.model,
        "sandbox": spec.permissions.mode,
        "after": spec.after,
        "status": agent.status,
        "phase": agent.phase,
        "activity": agent.activity,
        "detail": agent.detail,
        "seconds": round(agent.get_elapsed_seconds(now), 3),
        "tool_calls": agent.tool_call_count,
        **_build_usage_record(agent.totals),
    }


def _build_usage_record(totals: UsageTotals) -> dict[str, object]:
    return {"requests": totals.requests, "usage": totals.usage, "cost_usd": totals.cost}


def _build_rows(view: TeamView, now: float) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [_HEADER_ROW]
    for label, agent in _walk_with_labels(view):
        status = "failed" if agent.phase == "failed" else agent.status
        duration = format_duration(agent.get_elapsed_seconds(now))
        detail = truncate_to_line(agent.detail, _MAX_DETAIL_CHARS)
        if agent.spec.after:
            label += f" (after {join_names([path.rpartition('/')[2] for path in agent.spec.after], 3)})"
        rows.append((label, agent.activity or status, agent.spec.model, duration, *_format_usage(agent.totals), detail))
    rows.append(("total", "", "", "", *_format_usage(view.totals), ""))
    return rows


def _walk_with_labels(view: TeamView) -> Iterator[tuple[str, AgentView]]:
    """Yield each agent with its name and tree guides. Below `_MAX_INDENTED_DEPTH`, the depth replaces more guides."""
    child_indents = {ROOT: ""}
    for agent in view.walk():
        path = agent.spec.path
        parent_path = get_parent_path(path)
        if parent_path is None:
            yield path, agent
            continue
        indent = child_indents[parent_path]
        depth = path.count("/") - 1
        if depth > _MAX_INDENTED_DEPTH:
            connector = f"[{depth}] "
            child_indents[path] = indent
        elif view.agents[parent_path].children[-1] is agent:
            connector = "└ "
            child_indents[path] = f"{indent}  "
        else:
            connector = "├ "
            child_indents[path] = f"{indent}│ "
        yield indent + connector + path.rpartition("/")[2], agent


def _format_usage(totals: UsageTotals) -> tuple[str, str, str]:
    usage = totals.usage
    cache_hit_rate = format_cache_hit_rate(usage.cached_tokens, usage.input_tokens)
    return format_count(usage.total_tokens), cache_hit_rate, format_cost(totals.cost)
