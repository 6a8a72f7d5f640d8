"""Exports spans over OTLP/HTTP. A slow, unreachable or unresponsive receiver never blocks the team."""

import asyncio
import logging
import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExportResult
from opentelemetry.util.re import parse_env_headers

logger = logging.getLogger(__name__)

_MAX_QUEUED_SPANS = 50_000
"""A team with many agents ends spans in bursts that would overflow the SDK's default queue."""
_FLUSH_IDLE_TIMEOUT_SECONDS = 4.0
"""Long enough for the only batch of a short run to resolve a host name and open a connection."""
_FLUSH_TIMEOUT_SECONDS = 10.0
_NULL_HANDLER = logging.NullHandler()


@asynccontextmanager
async def open_exporting_provider(url: str, environ: Mapping[str, str]) -> AsyncIterator[TracerProvider]:
    """Yield a private provider that exports to `url`. On exit, flush it and log one warning if spans were lost."""
    # The SDK logs every failed attempt. With this handler, those records appear only if logging is configured.
    logging.getLogger("opentelemetry").addHandler(_NULL_HANDLER)
    headers = environ.get("OTEL_EXPORTER_OTLP_TRACES_HEADERS") or environ.get("OTEL_EXPORTER_OTLP_HEADERS", "")
    exporter = _CountingExporter(url, headers=parse_env_headers(headers, liberal=True))
    processor = _CountingProcessor(exporter, max_queue_size=_MAX_QUEUED_SPANS)
    provider = TracerProvider(resource=_build_resource(environ), shutdown_on_exit=False)
    provider.add_span_processor(processor)
    try:
        yield provider
    finally:
        await asyncio.to_thread(_flush_provider, provider, exporter)
        lost_count = processor.ended_count - exporter.delivered_count
        if lost_count:
            host = urlsplit(url).netloc.rpartition("@")[2]
            logger.warning(
                "ramet: The trace receiver at %s did not accept %d of %d spans.",
                host,
                lost_count,
                processor.ended_count,
            )


class _CountingExporter(OTLPSpanExporter):
    delivered_count = 0

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        result = super().export(spans)
        if result is SpanExportResult.SUCCESS:
            self.delivered_count += len(spans)
        return result


class _CountingProcessor(BatchSpanProcessor):
    ended_count = 0

    def on_end(self, span: ReadableSpan) -> None:
        if span.context.trace_flags.sampled:
            self.ended_count += 1
        super().on_end(span)


def _build_resource(environ: Mapping[str, str]) -> Resource:
    service_name = environ.get("OTEL_SERVICE_NAME")
    if not service_name and "service.name=" in environ.get("OTEL_RESOURCE_ATTRIBUTES", ""):
        return Resource.create({})
    return Resource.create({"service.name": service_name or "ramet"})


def _flush_provider(provider: TracerProvider, exporter: _CountingExporter) -> None:
    """Shut down `provider`, waiting only while the receiver makes progress. The SDK would wait for every retry."""
    shutdown_thread = threading.Thread(target=provider.shutdown, name="ramet-tracing", daemon=True)
    shutdown_thread.start()
    deadline = time.monotonic() + _FLUSH_TIMEOUT_SECONDS
    previous_count = None
    while shutdown_thread.is_alive() and previous_count != exporter.delivered_count and time.monotonic() < deadline:
        previous_count = exporter.delivered_count
        shutdown_thread.join(_FLUSH_IDLE_TIMEOUT_SECONDS)
    if shutdown_thread.is_alive():
        exporter.shutdown()  # type: ignore[no-untyped-call]
