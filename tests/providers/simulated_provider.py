"""A provider with scripted errors and latency, behind a real `ModelRouter`."""

import asyncio
import random
from pathlib import Path

from ramet.conversation.items import Reply, Usage
from ramet.providers.protocol import (
    Completion,
)
from ramet.providers.router import ModelRouter
from ramet.settings.providers import ProviderSettings
from ramet.settings.schema import Settings
from tests.providers.fake_http_provider import make_request
from tests.providers.virtual_clock import get_loop_time


class SimulatedProvider:
    """`get_error(provider, agent)` returns the exception for a request, or None to accept it."""

    def __init__(self, get_error=lambda provider, agent: None, latency_seconds=0.05, **provider_settings):
        self.accept_times = []
        self.error_times = []
        self.accepted_agents = []
        self.in_flight_count = 0
        self.peak_in_flight = 0
        self._get_error = get_error
        self._latency_seconds = latency_seconds
        self._rng = random.Random(1)
        settings = Settings(providers={"simulated": ProviderSettings(**provider_settings)})
        self._router = ModelRouter(settings, Path(), {}, {"simulated": self})

    async def stream(self, request, listener):
        await asyncio.sleep(self._rng.uniform(0.002, 0.005))
        error = self._get_error(self, request.agent)
        if error:
            self.error_times.append(get_loop_time())
            raise error
        self.accept_times.append(get_loop_time())
        self.accepted_agents.append(request.agent)
        self.in_flight_count += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight_count)
        try:
            await asyncio.sleep(self._latency_seconds * self._rng.uniform(0.5, 1.5))
        finally:
            self.in_flight_count -= 1
        return Completion(Reply("ok"), Usage())

    async def send_request(self, agent=0):
        return await self._router.request_completion(make_request("simulated:any", agent=agent), lambda *_: None)

    async def run_agents(self, agent_count, requests_per_agent=1):
        """Return the completion or the exception of each agent's last request."""

        async def run_agent(agent):
            for _ in range(requests_per_agent):
                completion = await self.send_request(agent)
            return completion

        return await asyncio.gather(*map(run_agent, range(agent_count)), return_exceptions=True)


def assert_all_completed(outcomes):
    assert [outcome for outcome in outcomes if not isinstance(outcome, Completion)] == []
