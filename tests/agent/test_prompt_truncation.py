"""Servers that truncate a long prompt without an error."""

import pytest

from ramet import AgentFailed, Team
from ramet.conversation.history import estimate_item_tokens, estimate_prefix_tokens
from ramet.conversation.items import Reply, Usage
from ramet.events.types import Compacted
from ramet.providers.protocol import Completion
from ramet.testing import call
from tests.support.waiting import filter_events

PAGE_COUNT = 12


def read_page(number: int) -> str:
    """Read a page."""
    return f"page {number} " + "words " * 500


class PageReadingModel:
    """Reports `count_tokens(estimate)` input tokens. Its answer is the estimate for its last request."""

    def __init__(self, count_tokens):
        self._count_tokens = count_tokens
        self._page_count = 0

    async def stream(self, request, listener):
        estimate = estimate_prefix_tokens(request.prompt_prefix) + sum(map(estimate_item_tokens, request.items))
        if "Your context is full" in request.items[-1].text:
            reply = Reply("A summary.")
        elif self._page_count < PAGE_COUNT:
            self._page_count += 1
            reply = Reply(calls=(call("read_page", number=self._page_count),))
        else:
            reply = Reply(str(estimate))
        return Completion(reply, Usage(input_tokens=self._count_tokens(estimate), output_tokens=1))


@pytest.fixture
def read_pages(project, environ):
    async def run_model(count_tokens, **settings):
        """Return the estimated size of the last request, and the number of compactions."""
        model = PageReadingModel(count_tokens)
        async with Team(model, tools=[read_page], directory=project, environ=environ, settings=settings) as team:
            answer = await team.run("Go.")
            return int(answer), len(filter_events([event async for event in team.events()], Compacted))

    return run_model


@pytest.mark.parametrize("window", [4096, 6000])
async def test_truncation_makes_later_requests_fit(read_pages, window):
    last_request_tokens, compaction_count = await read_pages(lambda estimate: min(estimate, window))
    assert compaction_count > 0
    assert last_request_tokens <= window


@pytest.mark.parametrize(
    "count_tokens",
    [lambda estimate: 0, lambda estimate: 100, lambda estimate: estimate * 3 // 5],
    ids=["no usage", "constant usage", "efficient tokenizer"],
)
async def test_low_usage_figures_are_not_truncation(read_pages, count_tokens):
    _, compaction_count = await read_pages(count_tokens)
    assert compaction_count == 0


async def test_window_too_small_for_the_prompt_prefix_fails_the_turn(read_pages):
    with pytest.raises(AgentFailed, match="truncates prompts to 2,048 tokens"):
        await read_pages(lambda estimate: 2048, prompts={"system": "words " * 2000})
