from ramet.providers.local.provider import LocalProvider
from ramet.providers.presets import LOCAL_PROVIDER, build_profile
from tests.providers.fake_http_provider import make_request


class FakeServerManager:
    api_key = "server-key"

    def __init__(self, base_url):
        self.requested_servers = []
        self.is_closed = False
        self._base_url = base_url

    async def ensure_server(self, model, context_window):
        self.requested_servers.append((model, context_window))
        return self._base_url

    async def close(self):
        self.is_closed = True


async def test_local_provider_sends_chat_request_to_managed_server(server):
    manager = FakeServerManager(f"{server.url}/v1")
    provider = LocalProvider(manager, build_profile(LOCAL_PROVIDER, {}), 4096)
    completion = await provider.stream(make_request("local:a/b", effort="high"), server.record_progress)
    await provider.close()
    assert completion.reply.text == "Hello"
    assert manager.requested_servers == [("a/b", 4096)]
    assert manager.is_closed
    assert server.http_requests[0].path == "/v1/chat/completions"
    assert server.http_requests[0].headers["Authorization"] == "Bearer server-key"
    assert "reasoning_effort" not in server.request_bodies[0]


def test_local_profile_serializes_requests_without_idle_timeout():
    profile = build_profile(LOCAL_PROVIDER, {})
    assert profile.max_concurrent_requests == 1
    assert profile.idle_timeout_ms == 0
