"""A loopback model server that sends queued responses, and a client for it."""

import json
from collections import deque

from aiohttp import web

from ramet.conversation.items import PromptPrefix, ToolSpec, UserMessage
from ramet.providers.presets import PRESETS
from ramet.providers.protocol import Request
from ramet.providers.router import ModelRouter
from ramet.settings.providers import ProviderSettings
from ramet.settings.schema import Settings
from tests.providers.stream_events import encode_sse, make_reply_events

API_KEY = "sk-test-0123456789abcdef"
OPENAI_ENVIRON = {"OPENAI_API_KEY": API_KEY}
ANTHROPIC_ENVIRON = {"ANTHROPIC_API_KEY": API_KEY}
PROVIDER_BY_WIRE = {"responses": "openai", "chat": "openai-chat", "messages": "anthropic"}
NO_RETRIES = {"max_retries": 0}

_PROMPT_PREFIX = PromptPrefix("Be brief.", (ToolSpec("run", "Runs it.", {"type": "object", "properties": {}}),))
_WIRE_BY_PATH_SUFFIX = {"responses": "responses", "completions": "chat", "messages": "messages"}


def make_request(model, items=None, **fields):
    """`model` is `PROVIDER:MODEL`, or a wire name, which selects an unlisted model on that wire."""
    if model in PROVIDER_BY_WIRE:
        model = f"{PROVIDER_BY_WIRE[model]}:any"
    fields = {"agent": "/root", "prompt_prefix": _PROMPT_PREFIX} | fields
    return Request(model=model, items=items or [UserMessage("Hi")], **fields)


def make_error_response(status, /, message="No.", **fields):
    """The response requests a retry delay of only 1 ms."""
    return web.json_response({"error": {"message": message} | fields}, status=status, headers={"retry-after-ms": "1"})


async def start_stream(http_request, events):
    """Send the response headers and `events`, and return the response with its stream still open."""
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(http_request)
    await response.write(encode_sse(events))
    return response


class FakeHttpProvider:
    """Each entry of `responses` is a list of events, bytes, a response or a handler. The default reply is "Hello"."""

    def __init__(self, home, ssl_context=None):
        self.responses = deque()
        self.request_bodies = []
        self.http_requests = []
        self.peer_addresses = set()
        self.progress_events = []
        self._home = home
        self._ssl_context = ssl_context
        self._routers = []

    async def __aenter__(self):
        app = web.Application(client_max_size=1 << 26)
        app.router.add_route("*", "/{path:.*}", self._handle_request)
        self._runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05, access_log=None)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024, ssl_context=self._ssl_context).start()
        scheme = "https" if self._ssl_context else "http"
        self.url = f"{scheme}://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception_info):
        for router in self._routers:
            await router.close()
        await self._runner.cleanup()

    def open_router(self, environ=None, **provider_settings):
        """Return a router on which every preset has an API key, this server's URL and `provider_settings`."""
        provider_settings = {"base_url": f"{self.url}/v1"} | provider_settings
        settings = Settings(providers=dict.fromkeys(PRESETS, ProviderSettings(**provider_settings)))
        api_keys = {preset.env_key: API_KEY for preset in PRESETS.values() if preset.env_key}
        router = ModelRouter(settings, self._home, api_keys | (environ or {}))
        self._routers.append(router)
        return router

    def record_progress(self, kind, text):
        self.progress_events.append((kind, text))

    async def request_completion(self, model, items=None, *, router=None, settings=None, environ=None, **fields):
        """Send a request through `router`, or else through a new router with `settings` and `environ`."""
        router = router or self.open_router(environ, **settings or {})
        return await router.request_completion(make_request(model, items, **fields), self.record_progress)

    async def capture_body(self, *arguments, **options):
        """Call `request_completion`, and return the body of the last HTTP request."""
        await self.request_completion(*arguments, **options)
        return self.request_bodies[-1]

    async def _handle_request(self, http_request):
        self.http_requests.append(http_request)
        self.peer_addresses.add(http_request.transport.get_extra_info("peername"))
        self.request_bodies.append(json.loads((await http_request.read()).decode()))
        if self.responses:
            response = self.responses.popleft()
        else:
            response = make_reply_events(_WIRE_BY_PATH_SUFFIX[http_request.path.rpartition("/")[2]])
        if isinstance(response, list):
            response = encode_sse(response)
        if isinstance(response, bytes):
            return web.Response(body=response, content_type="text/event-stream")
        if isinstance(response, web.StreamResponse):
            return response
        return await response(http_request)
