"""Routes each request to the provider of its model."""

import logging
from collections.abc import Mapping
from contextlib import AsyncExitStack, nullcontext
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ramet.conversation.items import Usage
from ramet.errors import RametError, Refused, SettingsError
from ramet.providers.http.endpoint import Endpoint, build_endpoint
from ramet.providers.http.sdk_variables import SDK_VARIABLE_NAMES
from ramet.providers.image_fallback import ImageFallbackProvider
from ramet.providers.model_resolution import ModelNameResolver
from ramet.providers.outage import OutageMonitor
from ramet.providers.presets import LOCAL_PROVIDER, PRESETS, build_profile, get_model_id, get_provider_name
from ramet.providers.pricing import PriceTable
from ramet.providers.protocol import AccountError, Completion, ModelInfo, ProgressCallback, Provider, Request
from ramet.providers.rate_limiter import AdaptiveRateLimiter
from ramet.providers.retry import request_with_retries
from ramet.settings.schema import Settings
from ramet.text.redaction import find_secret_values

if TYPE_CHECKING:
    from ramet.providers.http.client import HttpClient
    from ramet.providers.http.exchange_log import ExchangeLog
    from ramet.providers.shared_limits import SharedLimits

logger = logging.getLogger(__name__)


class _Route(Struct, frozen=True):
    provider: Provider
    rate_limiter: AdaptiveRateLimiter
    outage_monitor: OutageMonitor
    max_retries: int


class ModelRouter:
    """Resolves model names and sends requests. A team has one, so its agents share connections and rate limiters.

    `custom_providers` maps provider names to a program's `Provider` objects. They need no API key, and their requests
    are retried like any other.
    """

    def __init__(
        self,
        settings: Settings,
        home: Path,
        environ: Mapping[str, str],
        custom_providers: Mapping[str, Provider] | None = None,
        shared_limits: "SharedLimits | None" = None,
    ) -> None:
        self.shared_limits = shared_limits
        self._settings = settings
        self._home = home
        self._environ = environ
        self._custom_providers = dict(custom_providers or {})
        self._name_resolver = ModelNameResolver(settings, environ, self._custom_providers)
        self._price_table = PriceTable(settings, home)
        self._info_by_model: dict[str, ModelInfo] = {}
        self._route_by_model: dict[str, _Route] = {}
        self._endpoint_by_provider: dict[str, Endpoint] = {}
        self._rate_limiter_by_provider: dict[str, AdaptiveRateLimiter] = {}
        self._outage_monitor_by_provider: dict[str, OutageMonitor] = {}
        self._client_by_provider: dict[str, HttpClient] = {}
        self._local_provider: Provider | None = None
        self._exit_stack = AsyncExitStack()
        self._exchange_log = self._open_exchange_log(Path(settings.log_http)) if settings.log_http else None

    def resolve_default_model(self) -> tuple[str, str | None]:
        """Return the user's model as `PROVIDER:MODEL`, and a notice if the model or the provider was inferred."""
        return self._name_resolver.resolve_default_model()

    def qualify_model_name(self, name: str, parent_model: str) -> str:
        """Return `PROVIDER:MODEL` for a `name` that the user configured for a child of an agent on `parent_model`."""
        return self._name_resolver.qualify_model_name(name, parent_model)

    def resolve_child_model(self, name: str, parent_model: str) -> str:
        """Return `PROVIDER:MODEL` for a `name` that an agent requested for its child.

        Raise `Refused` unless the provider is the parent's or appears in the user's settings. A local model must
        itself be the parent's or appear in the settings.
        """
        try:
            return self._name_resolver.resolve_child_model(name, parent_model)
        except RametError as error:
            raise Refused(str(error)) from None

    def validate_model(self, model: str) -> None:
        """Raise `AccountError` for a missing API key and `SettingsError` for invalid settings. Uses no network."""
        provider_name = get_provider_name(model)
        if self._is_local(model):
            from ramet.providers.local import model_defaults  # Deferred, as is all of the `local` extra.

            model_defaults.validate_model(get_model_id(model))
        elif provider_name not in self._custom_providers:
            self.get_endpoint(provider_name)

    def get_endpoint(self, provider_name: str) -> Endpoint:
        """Return the endpoint of an HTTP provider. Raises the same errors as `validate_model`."""
        if provider_name not in self._endpoint_by_provider:
            if provider_name not in self._name_resolver.provider_names:
                raise SettingsError(f"Unknown provider {provider_name!r}. Add a [providers.{provider_name}] table.")
            user_settings = self._settings.providers.get(provider_name)
            self._endpoint_by_provider[provider_name] = build_endpoint(
                provider_name,
                build_profile(provider_name, self._settings.providers),
                self._environ,
                has_explicit_url=bool(user_settings and user_settings.base_url),
            )
        return self._endpoint_by_provider[provider_name]

    def get_model_info(self, model: str) -> ModelInfo:
        """Return the properties of `model`. The user's settings take precedence over the built-in data."""
        if model not in self._info_by_model:
            self._info_by_model[model] = self._load_model_info(model)
        return self._info_by_model[model]

    def compute_cost(self, model: str, usage: Usage) -> float | None:
        """Return the cost of one request in US dollars, or None if the price is unknown."""
        return self._price_table.compute_cost(model, usage)

    @cached_property
    def secret_variables(self) -> frozenset[str]:
        """The names of all environment variables that hold a provider's credentials, including unused providers."""
        variable_names: set[str | None] = set(SDK_VARIABLE_NAMES)
        for provider_settings in (*PRESETS.values(), *self._settings.providers.values()):
            variable_names.add(provider_settings.env_key)
            variable_names.update((provider_settings.env_headers or {}).values())
        return frozenset(filter(None, variable_names))

    async def request_completion(self, request: Request, listener: ProgressCallback) -> Completion:
        """Return a complete reply, after any retries and rate-limit delays, or raise `ProviderError`.

        Cancellation closes the request's connection immediately.
        """
        logger.debug("Requesting %s for %s with %d items", request.model, request.agent, len(request.items))
        try:
            route = self._route_by_model.get(request.model) or self._open_route(request.model)
            async with self.shared_limits.hold_permit(listener) if self.shared_limits else nullcontext():
                return await request_with_retries(
                    route.provider, request, listener, route.rate_limiter, route.outage_monitor, route.max_retries
                )
        except SettingsError as error:
            # As with a missing API key, no agent can continue until the user intervenes.
            raise AccountError(str(error)) from None

    async def close(self) -> None:
        """Close all connections and stop the local model servers. A later request opens them again."""
        self._route_by_model.clear()
        self._client_by_provider.clear()
        self._local_provider = None
        await self._exit_stack.aclose()

    def _is_local(self, model: str) -> bool:
        return get_provider_name(model) == LOCAL_PROVIDER and LOCAL_PROVIDER not in self._custom_providers

    def _load_model_info(self, model: str) -> ModelInfo:
        if self._is_local(model):
            from ramet.providers.local import model_defaults

            info = replace(model_defaults.get_model_info(get_model_id(model)), has_price=True)
        else:
            info = self._price_table.get_model_info(model)
        profile = build_profile(model, self._settings.providers)
        known_limits = filter(None, [info.context_window, profile.max_context_tokens])
        info = replace(
            info,
            context_window=self._settings.context_window or min(known_limits, default=None),
            edit_tool=profile.edit_tool if self._settings.edit_tool == "auto" else self._settings.edit_tool,
        )
        if profile.small is not None:
            info = replace(info, is_small=profile.small)
        return replace(info, has_vision=profile.vision, max_images=profile.max_images or info.max_images)

    def _open_exchange_log(self, directory: Path) -> "ExchangeLog":
        from ramet.providers.http.exchange_log import ExchangeLog

        return ExchangeLog(directory, find_secret_values(self._environ, secret_names=self.secret_variables))

    def _open_route(self, model: str) -> _Route:
        provider_name = get_provider_name(model)
        profile = build_profile(provider_name, self._settings.providers)
        if provider_name not in self._rate_limiter_by_provider:
            self._rate_limiter_by_provider[provider_name] = AdaptiveRateLimiter(
                max_in_flight=profile.max_concurrent_requests, timeout_seconds=profile.rate_limit_timeout_ms / 1000
            )
            self._outage_monitor_by_provider[provider_name] = OutageMonitor(profile.outage_timeout_ms / 1000)
        if provider_name in self._custom_providers:
            provider = self._custom_providers[provider_name]
        elif provider_name == LOCAL_PROVIDER:
            provider = self._open_local_provider()
        else:
            provider = self._open_http_provider(model)
        rate_limiter = self._rate_limiter_by_provider[provider_name]
        route = _Route(provider, rate_limiter, self._outage_monitor_by_provider[provider_name], profile.max_retries)
        self._route_by_model[model] = route
        return route

    def _open_http_provider(self, model: str) -> Provider:
        provider_name = get_provider_name(model)
        endpoint = self.get_endpoint(provider_name)
        profile = build_profile(model, self._settings.providers)
        # Deferred to the first request, because importing aiohttp is slow.
        from ramet.providers.http.client import HttpClient
        from ramet.providers.http.provider import HttpProvider

        if provider_name not in self._client_by_provider:
            client = HttpClient(endpoint, profile, self._exchange_log)
            self._client_by_provider[provider_name] = client
            self._exit_stack.push_async_callback(client.close)
        return ImageFallbackProvider(HttpProvider(self._client_by_provider[provider_name], model, profile))

    def _open_local_provider(self) -> Provider:
        if self._local_provider is None:
            # Deferred to the first request, because importing aiohttp is slow.
            from ramet.providers.local.provider import LocalProvider
            from ramet.providers.local.server_manager import LocalServerManager

            profile = build_profile(LOCAL_PROVIDER, self._settings.providers)
            server_manager = LocalServerManager(self._home)
            provider = LocalProvider(server_manager, profile, self._settings.context_window, self._exchange_log)
            self._local_provider = provider
            self._exit_stack.push_async_callback(provider.close)
        return self._local_provider
