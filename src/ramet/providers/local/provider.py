"""The provider `local`, which sends Chat Completions requests to an embedded server."""

from typing import Protocol

from msgspec.structs import replace

from ramet.providers.http.client import HttpClient
from ramet.providers.http.endpoint import build_endpoint
from ramet.providers.http.exchange_log import ExchangeLog
from ramet.providers.http.provider import HttpProvider
from ramet.providers.presets import LOCAL_PROVIDER, ProviderProfile, get_model_id
from ramet.providers.protocol import Completion, ProgressCallback, Request


class ServerManager(Protocol):
    """The part of `LocalServerManager` that the provider uses."""

    @property
    def api_key(self) -> str: ...

    async def ensure_server(self, model: str, context_window: int | None) -> str:
        """Start a server for `model` unless one is running, and return its base URL."""

    async def close(self) -> None: ...


class LocalProvider:
    """The `Provider` for all local models. It owns `server_manager`, and closes it."""

    def __init__(
        self,
        server_manager: ServerManager,
        profile: ProviderProfile,
        context_window: int | None,
        exchange_log: ExchangeLog | None = None,
    ) -> None:
        self._server_manager = server_manager
        self._profile = profile
        self._context_window = context_window
        self._exchange_log = exchange_log
        self._clients: list[HttpClient] = []
        self._provider_by_model_and_url: dict[tuple[str, str], HttpProvider] = {}

    async def stream(self, request: Request, listener: ProgressCallback) -> Completion:
        base_url = await self._server_manager.ensure_server(get_model_id(request.model), self._context_window)
        key = (request.model, base_url)
        if key not in self._provider_by_model_and_url:
            self._provider_by_model_and_url[key] = self._open_http_provider(request.model, base_url)
        return await self._provider_by_model_and_url[key].stream(request, listener)

    async def close(self) -> None:
        try:
            for client in self._clients:
                await client.close()
        finally:
            await self._server_manager.close()

    def _open_http_provider(self, model: str, base_url: str) -> HttpProvider:
        headers = {"Authorization": f"Bearer {self._server_manager.api_key}"}
        profile = replace(self._profile, base_url=base_url, env_key="", headers=headers, env_headers={})
        # The environment is empty, so that no proxy is used.
        endpoint = build_endpoint(LOCAL_PROVIDER, profile, environ={}, has_explicit_url=True)
        client = HttpClient(endpoint, profile, self._exchange_log)
        self._clients.append(client)
        return HttpProvider(client, model, profile)
