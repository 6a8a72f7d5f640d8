"""Calls whose inferred types mypy and pyright must agree on. This file is checked, not run."""

from dataclasses import dataclass
from pathlib import Path
from typing import assert_type

from ramet import Delta, Event, SharedLimits, Team
from ramet.providers import Completion, ProgressCallback, Reply, Request, Usage


@dataclass
class Summary:
    purpose: str


class ConstantProvider:
    async def stream(self, request: Request, listener: ProgressCallback) -> Completion:
        listener("text", request.prompt_prefix.system)
        return Completion(Reply(text="42"), Usage(output_tokens=1))


def run_blocking() -> None:
    limits = SharedLimits(max_concurrent_requests=8, budget_usd=5)
    team = Team(ConstantProvider(), limits=limits)
    assert_type(team.run_sync("Go."), str)
    assert_type(team.run_sync("Go.", output_type=Summary), Summary)
    assert_type(limits.cost_usd, float)


async def stream_run(team: Team) -> None:
    stream = team.stream("Go.", output_type=list[Summary])
    async for item in stream:
        assert_type(item, Delta | Event)
    assert_type(stream.output, list[Summary])
    assert_type(team.stream().output, str)


async def delegate_tasks(team: Team, paths: list[Path]) -> None:
    assert_type(await team.ask("Go.", key=1, check="true"), str)
    summaries = await team.map(
        lambda path: f"Summarise {path.name}.",
        paths,
        output_type=Summary,
        key=lambda path: path.name,
        check=lambda path: f"test -e {path.name}",
        on_result=lambda path, summary: print(path.name, summary.purpose),
        progress=True,
        isolation="worktree",
    )
    assert_type(summaries, list[Summary])
