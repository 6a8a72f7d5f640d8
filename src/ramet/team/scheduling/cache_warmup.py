"""Delays new agents until the first agent with the same prefix has written it to the provider's prompt cache."""

import asyncio
from collections.abc import Hashable, Sequence
from contextlib import suppress

from ramet.conversation.history import estimate_item_tokens
from ramet.conversation.items import Item
from ramet.team.state.agent import Agent
from ramet.team.state.history_cache import HistoryCache
from ramet.team.state.prompt_prefixes import PromptPrefixRegistry

_MIN_UNCACHED_TOKENS = 4096
"""With fewer uncached tokens than this, the saving does not justify the delay."""
_WARMUP_TIMEOUT_SECONDS = 10


class CacheWarmup:
    """The first agent with a given prefix is its leader. The followers wait until the leader's reply begins."""

    def __init__(self, histories: HistoryCache, prefixes: PromptPrefixRegistry) -> None:
        self._histories = histories
        self._prefixes = prefixes
        self._events_by_prefix: dict[Hashable, asyncio.Event] = {}
        self._leaders: dict[Agent, asyncio.Event] = {}
        self._followers: dict[Agent, asyncio.Event] = {}

    def register_agent(self, child: Agent, shared_items: Sequence[Item]) -> None:
        """Register a new agent. `shared_items` is its history before its task."""
        if self._estimate_uncached_tokens(child, shared_items) < _MIN_UNCACHED_TOKENS:
            return
        prefix_key = (child.spec.model, child.spec.prompt_prefix_id, hash(tuple(shared_items)))
        if prefix_key in self._events_by_prefix:
            self._followers[child] = self._events_by_prefix[prefix_key]
        else:
            cached_event = asyncio.Event()
            self._events_by_prefix[prefix_key] = cached_event
            self._leaders[child] = cached_event

    async def wait_for_leader(self, agent: Agent) -> None:
        cached_event = self._followers.pop(agent, None)
        if cached_event:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WARMUP_TIMEOUT_SECONDS):
                    await cached_event.wait()

    def release_followers(self, agent: Agent) -> None:
        """Call this when the agent's reply has begun, or when its request has failed or been cancelled."""
        cached_event = self._leaders.pop(agent, None)
        if cached_event:
            cached_event.set()

    def _estimate_uncached_tokens(self, child: Agent, shared_items: Sequence[Item]) -> int:
        """Estimate the tokens of the child's prefix that its parent has not already sent."""
        parent = child.parent
        assert parent
        parent_history = self._histories.get_history(parent)
        prefix_id = child.spec.prompt_prefix_id
        has_parent_prefix = child.spec.model == parent.spec.model and prefix_id == parent.spec.prompt_prefix_id
        if not has_parent_prefix or parent_history.last_reply_index is None:
            return self._prefixes.get_token_count(prefix_id) + sum(map(estimate_item_tokens, shared_items))
        for index, (item, parent_item) in enumerate(zip(shared_items, parent_history.items, strict=False)):
            if item != parent_item:
                return sum(map(estimate_item_tokens, shared_items[index:]))
        return 0
