"""A model server on loopback whose replies come from a Python function, or from a script for each agent."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from aiohttp import web

from ramet.conversation.items import ToolCall
from ramet.testing import View
from tests.support.script_steps import make_reply_script
from tests.support.wire_formats import WireRequest, render_response

ROUTES = {"/v1/responses": "responses", "/v1/chat/completions": "chat", "/v1/messages": "messages"}


@dataclass
class HttpErrorResponse:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    error: dict[str, str] = field(default_factory=dict)
    """Fields of the error body, such as `message` and `code`."""

    def build_response(self):
        error_type = "rate_limit_error" if self.status == 429 else "invalid_request_error"
        error = {"type": error_type, "message": f"scripted failure {self.status}"} | self.error
        return web.json_response({"type": "error", "error": error}, status=self.status, headers=self.headers)


@dataclass
class TruncatedResponse:
    """A reply whose stream ends before its first item is complete."""

    reply: str | list[ToolCall]


@dataclass
class RawStreamResponse:
    """A response body as bytes. With `hangs`, the connection then stays open until the client closes it."""

    chunks: list[bytes]
    hangs: bool = False
    sent: asyncio.Event = field(default_factory=asyncio.Event)
    dropped: asyncio.Event = field(default_factory=asyncio.Event)

    async def write_response(self, http_request):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            with suppress(ConnectionError):
                await response.prepare(http_request)
                for chunk in self.chunks:
                    await response.write(chunk)
                self.sent.set()
                if self.hangs:
                    await asyncio.Event().wait()
        finally:
            self.dropped.set()
        return response


WireStep = str | ToolCall | list[ToolCall] | HttpErrorResponse | TruncatedResponse | RawStreamResponse
ResponseHandler = Callable[[WireRequest], Awaitable[WireStep]]


class ModelServer:
    """Serves the replies of `handler`, rejects malformed conversations, and counts tokens as a prefix cache does.

    A token is four bytes. A prefix is cached once a reply to it has begun, and never expires.
    """

    def __init__(self, handler):
        self.handler = handler
        self.failures = []
        self.request_count = 0
        self.tokens = 0
        self.cached_tokens = 0
        self.in_flight = 0
        self.peak_in_flight = 0
        self._cached_prefix_hashes = set()

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 30)
        app.add_routes(web.post(path, self._handle_request) for path in ROUTES)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.1, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    @property
    def billed_tokens(self):
        """Input tokens, with cached ones at a tenth of the price."""
        return self.tokens - 0.9 * self.cached_tokens

    def _count_tokens(self, request):
        """Add `request` to the totals, and return the hash of each of its prefixes."""
        prefix_hashes = []
        prefix_hash = 0
        for segment in request.iterate_segments():
            prefix_hash = hash((prefix_hash, segment))
            prefix_hashes.append(prefix_hash)
            request.tokens += len(segment) // 4
            if prefix_hash in self._cached_prefix_hashes:
                request.cached_tokens = request.tokens
        self.request_count += 1
        self.tokens += request.tokens
        self.cached_tokens += request.cached_tokens
        return prefix_hashes

    async def _call_handler(self, request):
        self.in_flight += 1
        self.peak_in_flight = max(self.peak_in_flight, self.in_flight)
        try:
            validation_error = request.find_validation_error()
            assert not validation_error, f"{request.agent}: {validation_error}"
            return await self.handler(request)
        except Exception as error:
            self.failures.append(error)
            return HttpErrorResponse(400)
        finally:
            self.in_flight -= 1

    async def _handle_request(self, http_request):
        request = WireRequest(ROUTES[http_request.path], msgspec.json.decode(await http_request.read()))
        prefix_hashes = self._count_tokens(request)
        step = await self._call_handler(request)
        if isinstance(step, HttpErrorResponse):
            return step.build_response()
        self._cached_prefix_hashes.update(prefix_hashes)
        if isinstance(step, RawStreamResponse):
            return await step.write_response(http_request)
        if isinstance(step, TruncatedResponse):
            chunks = render_response(request, step.reply)[:3]
        else:
            chunks = render_response(request, [step] if isinstance(step, ToolCall) else step)
        content_type = "text/event-stream" if request.body.get("stream") else "application/json"
        return web.Response(body=b"".join(chunks), content_type=content_type)


class WireView(View):
    """The `View` of a script that is served over HTTP. Its `request` is a `WireRequest`."""

    last_calls = ()

    @property
    def text(self):
        return self.request.text

    @property
    def outputs(self):
        return [self.request.results[tool_call.id] for tool_call in self.last_calls]

    def get_mail(self, mail_type):
        return [mail for mail in self.request.mail if (mail.type, mail.recipient) == (mail_type, self.path)]


Script = list[WireStep] | Callable[[WireView], AsyncIterator[WireStep]]


class ScriptHandler:
    """A `ResponseHandler` that takes scripts by agent path, as `ScriptedModel` does. Each request consumes one step."""

    def __init__(self, scripts):
        self._views = {path: WireView(None) for path in scripts}
        self._steps = {}
        for path, script in scripts.items():
            generate_steps = script if callable(script) else make_reply_script(*script)
            self._steps[path] = generate_steps(self._views[path])

    async def __call__(self, request):
        assert request.agent in self._steps, f"{request.agent} made a request, and has no script"
        view = self._views[request.agent]
        view.request = request
        step = await asyncio.shield(anext(self._steps[request.agent], None))
        assert step is not None, f"{request.agent} made a request after the end of its script"
        if isinstance(step, ToolCall | list):
            view.last_calls = [step] if isinstance(step, ToolCall) else step
        return step

    async def assert_finished(self):
        for path, steps in self._steps.items():
            assert self._views[path].request, f"{path} never ran"
            assert await anext(steps, None) is None, f"{path} stopped before the end of its script"
