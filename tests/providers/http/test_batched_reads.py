"""Many concurrent slow responses, which the client reads in batches."""

import asyncio

import pytest
import uvloop

from tests.providers.fake_http_provider import FakeHttpProvider, start_stream
from tests.providers.stream_events import encode_sse, make_reply_events
from tests.support.tls import create_tls_context

pytestmark = pytest.mark.slow

REQUEST_COUNT = 20
TEXT_DELTAS = [f"{index} " for index in range(40)]
CONNECTION_ENDINGS = {
    "keep-alive": lambda http_request, response: None,
    "closed": lambda http_request, response: response.force_close(),
    "aborted-after-last-event": lambda http_request, response: http_request.transport.close(),
}


async def send_concurrent_requests(directory, wire, scheme, ending):
    """Return the reply texts and the loop's unhandled errors. A second round reuses the connections of the first."""
    barrier = asyncio.Barrier(REQUEST_COUNT)
    reply_texts = set()
    loop_errors = []
    asyncio.get_running_loop().set_exception_handler(lambda _, context: loop_errors.append(context))

    async def stream_slowly(http_request):
        response = await start_stream(http_request, [])
        await barrier.wait()
        for event in make_reply_events(wire, TEXT_DELTAS):
            await asyncio.sleep(0.002)
            await response.write(encode_sse([event]))
        CONNECTION_ENDINGS[ending](http_request, response)
        return response

    ssl_context, trust_environ = create_tls_context(directory) if scheme == "https" else (None, None)
    async with FakeHttpProvider(directory, ssl_context) as server:
        router = server.open_router(trust_environ, max_retries=0, connect_timeout_ms=60_000, idle_timeout_ms=60_000)
        for _ in range(2):
            server.responses += [stream_slowly] * REQUEST_COUNT
            requests = [server.request_completion(wire, router=router) for _ in range(REQUEST_COUNT)]
            reply_texts |= {completion.reply.text for completion in await asyncio.gather(*requests)}
    return reply_texts, loop_errors


@pytest.mark.parametrize("ending", CONNECTION_ENDINGS)
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("run_loop", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def test_batched_reads_return_complete_replies_for_any_connection_ending(tmp_path, run_loop, wire, scheme, ending):
    reply_texts, loop_errors = run_loop(send_concurrent_requests(tmp_path, wire, scheme, ending))
    assert reply_texts == {"".join(TEXT_DELTAS)}
    assert loop_errors == []
