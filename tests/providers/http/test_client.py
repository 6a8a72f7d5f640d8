"""Connections, timeouts, truncated streams and error messages."""

import asyncio
import socket

import pytest
from aiohttp import web

from ramet.conversation.items import UserMessage
from ramet.providers.protocol import AccountError, ProviderError, TransientError, UnreachableError
from tests.providers.fake_http_provider import (
    API_KEY,
    NO_RETRIES,
    PROVIDER_BY_WIRE,
    FakeHttpProvider,
    make_error_response,
    start_stream,
)
from tests.providers.stream_events import encode_sse, make_reply_events
from tests.support.tls import create_tls_context


async def test_stream_truncated_at_any_offset_raises_transient_error(server, wire):
    events = make_reply_events(wire, calls=[("c", "run", "{}")])
    # A Chat Completions stream is complete without its final [DONE].
    stream = encode_sse(events[:-1] if wire == "chat" else events)
    router = server.open_router(**NO_RETRIES)
    for length in [*range(0, len(stream), 37), len(stream) - 1]:
        server.responses.append(stream[:length])
        with pytest.raises(TransientError, match="ended before the reply was complete"):
            await server.request_completion(wire, router=router)


@pytest.mark.slow
async def test_retries_resend_same_body_and_notify_listener(server):
    async def disconnect_mid_stream(http_request):
        response = await start_stream(http_request, make_reply_events("chat", ["Discarded"])[:2])
        http_request.transport.close()
        return response

    server.responses += [disconnect_mid_stream, make_error_response(503), make_error_response(429)]
    assert (await server.request_completion("chat")).reply.text == "Hello"
    kinds = [kind for kind, _ in server.progress_events]
    assert kinds[-9:] == ["retrying", "throttled", "released"] * 2 + ["began", "text", "text"]
    assert kinds.count("retrying") == 3
    assert server.request_bodies == [server.request_bodies[0]] * 4


@pytest.mark.parametrize("event_count", [0, 2])
async def test_idle_timeout_expires_before_or_during_stream(server, event_count):
    async def stall_response(http_request):
        if event_count:
            await start_stream(http_request, make_reply_events("chat")[:event_count])
        await asyncio.Future()

    server.responses.append(stall_response)
    with pytest.raises(TransientError, match="idle_timeout_ms"):
        await server.request_completion("chat", settings=NO_RETRIES | {"idle_timeout_ms": 50})


@pytest.mark.slow
async def test_idle_timeout_restarts_after_each_chunk(server):
    text = "abcdefghijklmnop"

    async def stream_slowly(http_request):
        response = await start_stream(http_request, [])
        for event in make_reply_events("chat", text):
            await asyncio.sleep(0.05)
            await response.write(encode_sse([event]))
        return response

    server.responses.append(stream_slowly)
    completion = await server.request_completion("chat", settings=NO_RETRIES | {"idle_timeout_ms": 800})
    assert completion.reply.text == text


async def test_complete_reply_is_returned_when_server_leaves_stream_open(server):
    async def leave_stream_open(http_request):
        await start_stream(http_request, make_reply_events("responses"))
        await asyncio.Future()

    server.responses.append(leave_stream_open)
    assert (await server.request_completion("responses", settings=NO_RETRIES)).reply.text == "Hello"


async def test_cancellation_closes_connection(server):
    stream_started = asyncio.Event()
    connection_closed = asyncio.Event()

    async def stall_response(http_request):
        await start_stream(http_request, make_reply_events("chat")[:2])
        stream_started.set()
        try:
            await asyncio.Future()
        finally:
            connection_closed.set()

    server.responses.append(stall_response)
    request_task = asyncio.create_task(server.request_completion("chat"))
    await stream_started.wait()
    request_task.cancel()
    await connection_closed.wait()
    assert request_task.cancelled()


async def test_connection_is_reused_across_errors_and_models(server, wire):
    router = server.open_router()
    server.responses += [make_error_response(500), lambda request: start_stream(request, make_reply_events(wire))]
    for model_id in "abc":
        await server.request_completion(f"{PROVIDER_BY_WIRE[wire]}:{model_id}", router=router)
    assert len(server.request_bodies) == 4
    assert len(server.peer_addresses) == 1


async def test_connection_count_is_unlimited(server):
    request_count = 120
    barrier = asyncio.Barrier(request_count)

    async def respond_when_all_connected(http_request):
        await barrier.wait()
        return await start_stream(http_request, make_reply_events("chat"))

    server.responses += [respond_when_all_connected] * request_count
    router = server.open_router(connect_timeout_ms=60_000)
    await asyncio.gather(*(server.request_completion("chat", router=router) for _ in range(request_count)))
    assert len(server.peer_addresses) == request_count


async def test_large_body_is_sent_complete_with_content_length(server):
    text = "x" * 3_000_000
    body = await server.capture_body("chat", [UserMessage(text)])
    assert body["messages"][1]["content"] == text
    assert server.http_requests[-1].content_length > len(text)
    assert "transfer-encoding" not in server.http_requests[-1].headers


async def test_not_found_error_suggests_chat_wire_unless_model_is_missing(server):
    server.responses += [make_error_response(404, "Not Found"), make_error_response(404, "The model x does not exist.")]
    with pytest.raises(ProviderError, match="use -m openai-chat:MODEL"):
        await server.request_completion("responses")
    with pytest.raises(ProviderError, match=r"/v1/responses\)$"):
        await server.request_completion("responses")


async def test_error_message_is_one_short_line_without_api_key(server):
    server.responses.append(make_error_response(400, f"Unknown\nfield \x1b[2J\ud800 {API_KEY}" + "x" * 9000))
    with pytest.raises(ProviderError, match=r"^openai: HTTP 400: Unknown field .* \[hidden\]x") as raised:
        await server.request_completion("responses")
    assert str(raised.value).isprintable()
    assert len(str(raised.value)) < 700
    assert len(server.request_bodies) == 1


@pytest.mark.parametrize("api_key", [API_KEY, "e"])
async def test_account_error_redacts_key_and_names_its_variable(server, api_key):
    server.responses.append(make_error_response(401, f"Bad key {api_key}."))
    with pytest.raises(AccountError, match=r"Bad key \[hidden\]\. Check OPENAI_API_KEY"):
        await server.request_completion("responses", environ={"OPENAI_API_KEY": api_key})
    assert len(server.request_bodies) == 1


@pytest.mark.parametrize("status", [301, 307, 308])
async def test_redirect_is_not_followed(server, status):
    server.responses.append(web.Response(status=status, headers={"location": f"{server.url}/v2/messages"}))
    with pytest.raises(ProviderError, match=r"redirects to .*/v2/messages"):
        await server.request_completion("messages")
    assert len(server.http_requests) == 1


async def test_html_response_raises_content_type_error(server):
    server.responses.append(web.Response(text="<p>Log in</p>", content_type="text/html"))
    with pytest.raises(ProviderError, match="text/html, not with an event stream"):
        await server.request_completion("chat")


async def test_json_error_with_status_200_is_classified(server):
    server.responses.append(make_error_response(200, code="invalid_api_key"))
    with pytest.raises(AccountError):
        await server.request_completion("chat")


async def test_unreachable_error_shows_url_without_secrets(server):
    # A socket that is bound but not listening refuses connections.
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound_socket.getsockname()[1]}"
        settings = NO_RETRIES | {"base_url": f"http://me:hunter2@{address}/v1?key=hunter3"}
        expected_message = f"^ollama: cannot reach http://{address}/v1/chat/completions: "
        with pytest.raises(UnreachableError, match=expected_message) as raised:
            await server.request_completion("ollama:any", settings=settings)
    assert "hunter" not in str(raised.value)


async def test_proxy_is_used_except_for_loopback(server):
    environ = {"HTTP_PROXY": server.url}
    await server.request_completion("chat", settings={"base_url": "http://model.invalid/v1"}, environ=environ)
    assert server.http_requests[-1].raw_path == "http://model.invalid/v1/chat/completions"
    await server.request_completion("chat", environ=environ)
    assert server.http_requests[-1].raw_path == "/v1/chat/completions"


async def test_private_certificate_requires_ssl_cert_file(tmp_path):
    ssl_context, trust_environ = create_tls_context(tmp_path)
    async with FakeHttpProvider(tmp_path, ssl_context) as server:
        with pytest.raises(ProviderError, match=r"not trusted.*SSL_CERT_FILE"):
            await server.request_completion("chat")
        with pytest.raises(AccountError, match="Cannot read the certificates"):
            await server.request_completion("chat", environ={"SSL_CERT_FILE": str(tmp_path / "missing")})
        assert (await server.request_completion("chat", environ=trust_environ)).reply.text == "Hello"


@pytest.mark.parametrize("keep_alive", [b": keep-alive\n\n", b'event: ping\ndata: {"type": "ping"}\n\n'])
async def test_stream_of_only_keep_alives_times_out(server, keep_alive):
    async def send_keep_alives(http_request):
        response = await start_stream(http_request, [])
        while True:
            await response.write(keep_alive)
            await asyncio.sleep(0.01)

    server.responses.append(send_keep_alives)
    with pytest.raises(TransientError, match="idle_timeout_ms"):
        await server.request_completion("messages", settings=NO_RETRIES | {"idle_timeout_ms": 50})
