"""Limits and budgets, with a model that does not stop by itself."""

import json
from collections import Counter

import pytest

from ramet.events.types import AgentCreated
from ramet.testing import call
from tests.support import error_responses
from tests.support.harness import parametrize_wire_formats
from tests.support.script_steps import spawn_agent, wait_agent

MAX_CONCURRENT = 3
PRICES = '[prices."openai:scripted"]\ninput = 10\noutput = 10\n'
"""A dollar is 100,000 tokens."""


class RequestCountingHandler:
    """Runs five children of six requests each, and records the tokens that the server charged."""

    def __init__(self):
        self.charged = []

    async def __call__(self, request):
        self.charged.append((request.agent, request.tokens, request.cached_tokens))
        if request.agent != "/root":
            return call("list_agents") if len(request.results) < 5 else "ok"
        if not request.results:
            return [spawn_agent(f"w{index}") for index in range(5)]
        return "done" if len(request.mail) == 5 else wait_agent(until="all")

    @property
    def totals(self):
        return [tokens + 10 for _, tokens, _ in self.charged]


@pytest.mark.parametrize(
    ("setting", "low", "high"), [("max_requests", 9, 99), ("budget_tokens", 20_000, 10**6), ("budget_usd", 0.2, 10)]
)
async def test_limit_suspends_team_until_raised(harness, setting, low, high):
    harness.cli.settings = f"{PRICES}[agents]\nmax_concurrent = {MAX_CONCURRENT}\n{setting} = {low}"
    handler = RequestCountingHandler()
    result = await harness.run_exec(handler, "Go.", "--json")
    assert result.exit_code == 3 and setting in result.error_line and "ramet exec resume" in result.error_line
    assert setting in result.events[-1]["suspended"]
    assert not [event for event in result.events if event["type"] == "turn_ended"]
    if setting == "max_requests":
        assert len(handler.charged) == low
    else:
        assert sum(handler.totals) - MAX_CONCURRENT * max(handler.totals) < 20_000 <= sum(handler.totals)

    request_count = len(handler.charged)
    resumed_result = await harness.run_exec(handler, None, resume=True)
    assert (resumed_result.exit_code, resumed_result.stdout, len(handler.charged)) == (
        3,
        "",
        request_count,
    ) and setting in resumed_result.error_line

    await harness.run_and_assert_done(handler, None, "-c", f"agents.{setting}={high}", resume=True)
    assert len(handler.charged) == 5 * 6 + 3, "A completed request was repeated."


async def test_budget_flag_persists_after_resume(harness):
    handler = RequestCountingHandler()
    assert (await harness.run_exec(handler, "Go.", "-c", "agents.budget_tokens=10000")).exit_code == 3
    resumed_result = await harness.run_exec(handler, None, resume=True)
    assert resumed_result.exit_code == 3 and "budget_tokens" in resumed_result.error_line


async def test_budget_applies_when_server_reports_no_usage(harness):
    async def reply_without_usage(request):
        return error_responses.make_rewritten_stream(request, [call("list_agents")], rb'"usage":', b'"unused":')

    result = await harness.run_exec(
        reply_without_usage, "Go.", "-c", "agents.budget_tokens=10000", "-c", "agents.max_requests=40"
    )
    assert result.exit_code == 3 and "budget_tokens" in result.error_line


@parametrize_wire_formats
async def test_agent_usage_equals_reported_usage(harness):
    handler = RequestCountingHandler()
    await harness.run_and_assert_done(handler)
    tree = json.loads((await harness.cli.run("tree", "--last", "--json")).stdout)
    for agent in [*tree["agents"], tree]:
        charges = [(tokens, cached) for path, tokens, cached in handler.charged if path == agent.get("path", path)]
        usage = agent["usage"]
        assert (usage["input_tokens"], usage["cached_tokens"]) == tuple(map(sum, zip(*charges, strict=True)))
        assert (agent["requests"], usage["output_tokens"], agent["cost_usd"]) == (len(charges), 10 * len(charges), None)


async def test_dollar_budget_is_refused_without_price(harness):
    result = await harness.run_exec({}, "Go.", "-c", "agents.budget_usd=5")
    assert result.exit_code == 2 and "budget_usd" in result.error_line and not harness.server.request_count


async def test_spawn_on_unpriced_model_is_refused_under_dollar_budget(harness):
    harness.cli.settings = f"{PRICES}[agents]\nbudget_usd = 5"

    async def root_script(view):
        yield spawn_agent("a", model="priceless")
        assert view.output.startswith("Error: ") and "budget_usd" in view.output
        yield "done"

    await harness.run_and_assert_done({"/root": root_script})


async def test_default_limits_are_four_levels_and_200_agents(harness):
    refusals = Counter()

    async def spawn_four_children(request):
        if not request.results:
            return [spawn_agent(name, fork_turns="none") for name in "abcd"]
        refusals.update(
            setting for setting in ("max_depth", "max_total") for text in request.results.values() if setting in text
        )
        return "done"

    await harness.run_and_assert_done(spawn_four_children)
    paths = [event.agent for event in harness.load_events(AgentCreated)]
    assert len(paths) == 1 + 200 and max(path.count("/") - 1 for path in paths) == 4
    assert refusals.keys() == {"max_depth", "max_total"}
