"""An OTLP/HTTP receiver on the loopback interface."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


@dataclass
class ReceivedSpan:
    name: str
    trace_id: bytes
    id: bytes
    parent_id: bytes
    links: list[bytes]
    attributes: dict
    start_ns: int
    end_ns: int
    has_error: bool
    status_message: str


@dataclass
class TraceReceiver:
    url: str = ""
    status: int | None = 200
    """The HTTP status of each response. With None, the receiver never responds."""
    spans: list[ReceivedSpan] = field(default_factory=list)
    requests: list[web.Request] = field(default_factory=list)
    raw_bodies: bytes = b""
    service_name: str = ""

    def find_spans(self, name, agent=None):
        """Return the spans called `name`, optionally only those of `agent`, in chronological order."""
        matches = [
            span
            for span in self.spans
            if span.name == name and agent in (None, span.attributes.get("gen_ai.agent.name"))
        ]
        return sorted(matches, key=lambda span: (span.start_ns, span.end_ns))

    def get_span(self, name, agent=None):
        """Return the only match of `find_spans`."""
        (span,) = self.find_spans(name, agent)
        return span

    async def handle_request(self, request):
        body = await request.read()
        self.requests.append(request)
        if self.status is None:
            await asyncio.Event().wait()
        self.raw_bodies += body
        for batch in ExportTraceServiceRequest.FromString(body).resource_spans:
            self.service_name = _decode_attributes(batch.resource)["service.name"]
            self.spans += [_decode_span(span) for scope in batch.scope_spans for span in scope.spans]
        return web.Response(status=self.status)


@asynccontextmanager
async def run_receiver():
    receiver = TraceReceiver()
    app = web.Application(client_max_size=20 << 20)
    app.router.add_post("/{path:.*}", receiver.handle_request)
    runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    try:
        yield receiver
    finally:
        await runner.cleanup()


def _decode_span(span):
    return ReceivedSpan(
        name=span.name,
        trace_id=span.trace_id,
        id=span.span_id,
        parent_id=span.parent_span_id,
        links=[link.span_id for link in span.links],
        attributes=_decode_attributes(span),
        start_ns=span.start_time_unix_nano,
        end_ns=span.end_time_unix_nano,
        has_error=span.status.code == span.status.STATUS_CODE_ERROR,
        status_message=span.status.message,
    )


def _decode_attributes(message):
    return {attribute.key: _decode_value(attribute.value) for attribute in message.attributes}


def _decode_value(value):
    field_name = value.WhichOneof("value")
    if field_name == "array_value":
        return [_decode_value(element) for element in value.array_value.values]
    return getattr(value, field_name)
