"""The errors after which `HttpProvider` resends a request without using a retry."""

import pytest
from aiohttp import web

from ramet.providers.protocol import ProviderError, TransientError
from tests.providers.fake_http_provider import NO_RETRIES, make_error_response

REASONING_WITH_TOOLS_MESSAGE = "Function tools with reasoning_effort are not supported in /v1/chat/completions."


async def close_connection(http_request):
    http_request.transport.close()
    return web.Response()


async def test_request_is_resent_once_when_keep_alive_connection_was_closed(server):
    router = server.open_router(**NO_RETRIES)
    await server.request_completion("responses", router=router)
    server.responses.append(close_connection)
    assert (await server.request_completion("responses", router=router)).reply.text == "Hello"
    assert "retrying" not in dict(server.progress_events)
    server.responses += [close_connection] * 2
    with pytest.raises(TransientError, match="closed the connection without a response"):
        await server.request_completion("responses", router=router)


@pytest.mark.parametrize("message", ["Corrupted thought signature.", REASONING_WITH_TOOLS_MESSAGE])
async def test_each_recoverable_error_type_has_its_own_resend(server, message):
    router = server.open_router(**NO_RETRIES)
    await server.request_completion("chat", router=router)
    server.responses += [close_connection, make_error_response(400, message)]
    assert (await server.request_completion("chat", router=router)).reply.text == "Hello"
    server.responses += [make_error_response(400, message), close_connection, make_error_response(400, message)]
    with pytest.raises(ProviderError, match=message):
        await server.request_completion("chat", router=router)


async def test_default_effort_becomes_none_when_model_rejects_reasoning_with_tools(server):
    model = "openai-chat:gpt-6-sol"
    router = server.open_router()
    server.responses.append(make_error_response(400, REASONING_WITH_TOOLS_MESSAGE))
    for _ in range(2):
        assert (await server.request_completion(model, router=router)).reply.text == "Hello"
    assert [body.get("reasoning_effort") for body in server.request_bodies] == [None, "none", "none"]
    server.responses.append(make_error_response(400, REASONING_WITH_TOOLS_MESSAGE))
    with pytest.raises(ProviderError, match="provider `openai`"):
        await server.request_completion(model, router=router, effort="high")
