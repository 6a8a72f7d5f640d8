"""Install the peers, run each workload on every program, and print the resources that each one used.

With no arguments, run every workload that has a goal, report which goals are met, and redraw the README's chart.
"""

import asyncio
from pathlib import Path
from typing import NamedTuple

import click

from benchmarks.chart import render_chart
from benchmarks.measure import Metrics, compare_programs, raise_open_file_limit
from benchmarks.peers import FRAMEWORKS
from benchmarks.workloads import WORKLOADS
from tests.support.cli_runner import PROVIDERS

CHART_PATH = Path(__file__).parents[1] / "docs/images/benchmark.svg"
COMPARED_METRICS = ("cpu_s", "wall_s", "memory_mb", "stored_mb", "billed_ktok")
PRINTED_METRICS = (*COMPARED_METRICS, "parent_billed_ktok", "requests")


class Goal(NamedTuple):
    workload: str
    peer_names: tuple[str, ...]
    min_ratios: Metrics
    """For each metric, the minimum of the best peer's value divided by ramet's."""


GOALS = [
    Goal("fanout:64", ("codex",), {"cpu_s": 15, "wall_s": 3, "memory_mb": 4, "stored_mb": 5, "billed_ktok": 2.5}),
    Goal("fanout:64", FRAMEWORKS, {"cpu_s": 4, "wall_s": 2}),
    Goal("fanout:512", ("codex",), {"cpu_s": 40, "wall_s": 12}),
    Goal("fork:64", ("codex",), {"cpu_s": 15, "stored_mb": 25, "billed_ktok": 1.15}),
    Goal("shell:16", ("codex",), {"cpu_s": 6}),
    Goal("pingpong:100", ("codex",), {"wall_s": 8}),
    Goal("review:8", ("codex",), {"billed_ktok": 2}),
    Goal("hello", ("codex",), {"wall_s": 1 / 1.5}),
]
RAMET_ONLY_WORKLOADS = ("fanout:2000", "fanout:10000", "script:500", "spawns:500")
DEFAULT_RUN_COUNT = 3
RUN_COUNTS = {"hello": 15, **dict.fromkeys(RAMET_ONLY_WORKLOADS, 1)}
"""Overrides for a workload that is short and noisy, or that takes too long to repeat."""

MetricsByProgram = dict[str, Metrics]
MetricsByWorkload = dict[str, MetricsByProgram]


def format_cell(value: object) -> str:
    return f"{value:.2f}".removesuffix(".00") if isinstance(value, float) else str(value)


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(format_cell, cells)), "|", flush=True)


def run_workload(workload: str, program_names: list[str], run_count: int) -> MetricsByProgram:
    results = asyncio.run(compare_programs(workload, program_names, run_count))
    for program_name, metrics in results.items():
        print_row(workload, program_name, *(metrics[metric] for metric in PRINTED_METRICS))
    return results


def compute_ratios(
    results: MetricsByProgram, peer_names: tuple[str, ...], ramet_names: list[str], metric: str
) -> list[float]:
    """Return the best peer's value of `metric` divided by the value of each of `ramet_names`."""
    best_peer_value = min(results[peer_name][metric] for peer_name in peer_names)
    return [best_peer_value / results[ramet_name][metric] for ramet_name in ramet_names]


def print_goal_report(results: MetricsByWorkload, ramet_names: list[str]) -> None:
    print_row("workload", "peers", "peer / ramet", *ramet_names, "goal", "")
    for goal in GOALS:
        for metric, min_ratio in goal.min_ratios.items():
            ratios = compute_ratios(results[goal.workload], goal.peer_names, ramet_names, metric)
            status = "met" if min(ratios) >= min_ratio else "MISSED"
            print_row(goal.workload, " or ".join(goal.peer_names), metric, *ratios, float(min_ratio), status)
    for name in ramet_names:
        small_team = results["fanout:2000"][name]
        large_team = results["fanout:10000"][name]
        cpu_ratio = (large_team["cpu_s"] / 10_000) / (small_team["cpu_s"] / 2000)
        script_tokens = results["script:500"][name]["parent_billed_ktok"]
        spawn_tokens = results["spawns:500"][name]["parent_billed_ktok"]
        print(f"\n{name}: fanout:10000 used {large_team['memory_mb']:.0f} MB (goal: under 600),", end=" ")
        print(f"and {cpu_ratio:.2f} times the CPU per agent of fanout:2000 (goal: 1.5).")
        print(
            f"The parent's billed tokens, script / spawn_agent calls: {script_tokens / spawn_tokens:.3f} (goal: 0.1)."
        )


def write_chart(results: MetricsByProgram, ramet_names: list[str]) -> None:
    peer_results = {name: metrics for name, metrics in results.items() if name not in ramet_names}
    title = "A root and 64 sub-agents, on a scripted model (less is better)"
    CHART_PATH.write_text(render_chart(title, {"ramet": results[ramet_names[0]], **peer_results}))


def list_default_peers() -> dict[str, list[str]]:
    """Return the peers for each workload that has a goal."""
    peers_by_workload: dict[str, list[str]] = {}
    for goal in GOALS:
        peers_by_workload.setdefault(goal.workload, []).extend(goal.peer_names)
    return peers_by_workload | {workload: [] for workload in RAMET_ONLY_WORKLOADS}


@click.command(help=f"{__doc__}\nA workload is KIND[:SIZE], where KIND is one of: {', '.join(WORKLOADS)}.")
@click.argument("workloads", nargs=-1)
@click.option(
    "--beside",
    "peer_names",
    multiple=True,
    type=click.Choice(["codex", *FRAMEWORKS]),
    help="A peer that also runs WORKLOADS.",
)
@click.option(
    "--wire", "wires", multiple=True, type=click.Choice(list(PROVIDERS)), help="ramet's model API. Default: all."
)
@click.option(
    "--runs", "run_count", type=click.IntRange(1), help="The number of runs for each median. Default: usually 3."
)
def main(
    workloads: tuple[str, ...], peer_names: tuple[str, ...], wires: tuple[str, ...], run_count: int | None
) -> None:
    raise_open_file_limit()
    ramet_names = [f"ramet:{wire}" for wire in wires or PROVIDERS]
    peers_by_workload = dict.fromkeys(workloads, peer_names) if workloads else list_default_peers()
    print_row("workload", "program", *PRINTED_METRICS)
    results: MetricsByWorkload = {}
    for workload, workload_peers in peers_by_workload.items():
        workload_run_count = run_count or RUN_COUNTS.get(workload, DEFAULT_RUN_COUNT)
        results[workload] = run_workload(workload, [*ramet_names, *workload_peers], workload_run_count)
    print()
    if not workloads:
        print_goal_report(results, ramet_names)
        write_chart(results["fanout:64"], ramet_names)
    elif peer_names:
        print_row("best peer / ramet, on ramet's worst wire", *COMPARED_METRICS)
        for workload, workload_results in results.items():
            ratios = [compute_ratios(workload_results, peer_names, ramet_names, metric) for metric in COMPARED_METRICS]
            print_row(workload, *map(min, ratios))


if __name__ == "__main__":
    main()
