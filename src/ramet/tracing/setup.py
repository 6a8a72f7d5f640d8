"""Selects a tracer provider and connects it to a team. OpenTelemetry is imported only if tracing is enabled."""

import sys
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from ramet.errors import SettingsError, build_missing_extra_error
from ramet.events.types import Event
from ramet.settings.config import Config
from ramet.store.team_store import TeamStore

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

SubscribeFunction = Callable[[Callable[[Event], None], None], Callable[[], None]]
"""Takes `on_event` and `on_delta`, and returns the function that unsubscribes them."""

_ENDPOINT_SETTING = "[tracing] endpoint"
_FULL_URL_VARIABLE = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
_BASE_URL_VARIABLE = "OTEL_EXPORTER_OTLP_ENDPOINT"
_TRACES_PATH = "/v1/traces"


def is_tracing_enabled(config: Config) -> bool:
    if config.environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return False
    return bool(config.settings.tracing.endpoint or _get_global_provider() or _find_endpoint_variable(config))


@asynccontextmanager
async def trace_events(config: Config, store: TeamStore, subscribe: SubscribeFunction) -> AsyncIterator[None]:
    """Create spans for the events that are published inside the block. Requires `is_tracing_enabled(config)`."""
    async with AsyncExitStack() as stack:
        provider = await _select_provider(config, stack)
        if provider:
            from ramet.tracing.span_builder import SpanBuilder

            builder = SpanBuilder(provider.get_tracer("ramet"), store, include_content=config.settings.tracing.content)
            stack.callback(builder.end_open_spans)
            stack.callback(subscribe(builder.apply_event, None))
        yield


async def _select_provider(config: Config, stack: AsyncExitStack) -> "TracerProvider | None":
    """Precedence: the `[tracing] endpoint` setting, the process's global provider, the `OTEL_*` variables.

    The variables may be intended for other programs, so an error in them disables tracing instead of failing the run.
    """
    if config.settings.tracing.endpoint:
        return await _open_otlp_provider(config, _ENDPOINT_SETTING, config.settings.tracing.endpoint, stack)
    global_provider = _get_global_provider()
    if global_provider:
        return global_provider
    environ = config.environ
    variable = _find_endpoint_variable(config)
    protocol = environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or environ.get("OTEL_EXPORTER_OTLP_PROTOCOL", "")
    try:
        if protocol.strip().lower() == "grpc":
            raise SettingsError(f"{variable} is for gRPC, and ramet sends OTLP over HTTP. Set {_ENDPOINT_SETTING}.")
        return await _open_otlp_provider(config, variable, environ[variable], stack)
    except SettingsError as error:
        config.notices.append(f"Tracing is off. {error}")
        return None


async def _open_otlp_provider(config: Config, source: str, endpoint: str, stack: AsyncExitStack) -> "TracerProvider":
    """`source` is the name of the setting or variable that holds `endpoint`."""
    url = _build_traces_url(source, endpoint)
    try:
        from ramet.tracing.exporter import open_exporting_provider
    except ImportError:
        raise build_missing_extra_error(source, "tracing") from None
    return await stack.enter_async_context(open_exporting_provider(url, config.environ))


def _build_traces_url(source: str, endpoint: str) -> str:
    try:
        parts = urlsplit(endpoint.strip())
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        # The message does not quote `endpoint`, which may contain a password.
        raise SettingsError(f"{source} must be a URL such as http://localhost:4318.")
    if source == _FULL_URL_VARIABLE:
        return parts.geturl()
    return parts._replace(path=parts.path.rstrip("/").removesuffix(_TRACES_PATH) + _TRACES_PATH).geturl()


def _find_endpoint_variable(config: Config) -> str:
    """Return the name of the `OTEL_*` variable that holds the effective endpoint, or an empty string."""
    exporter_names = config.environ.get("OTEL_TRACES_EXPORTER") or "otlp"
    if "otlp" not in exporter_names.lower():
        return ""
    variables = (_FULL_URL_VARIABLE, _BASE_URL_VARIABLE)
    return next((variable for variable in variables if config.environ.get(variable, "").strip()), "")


def _get_global_provider() -> "TracerProvider | None":
    """Return the provider that the embedding program has installed, if any."""
    if "opentelemetry.trace" not in sys.modules:  # Installing a provider requires this import.
        return None
    from opentelemetry.trace import NoOpTracerProvider, ProxyTracerProvider, get_tracer_provider

    provider = get_tracer_provider()
    return None if isinstance(provider, ProxyTracerProvider | NoOpTracerProvider) else provider
