"""Sends one streaming HTTP request, and converts every network or HTTP failure to a `ProviderError`."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import TYPE_CHECKING

import aiohttp
from yarl import URL

from ramet.providers.error_classification import StaleConnectionError, classify_http_error
from ramet.providers.http.endpoint import Endpoint
from ramet.providers.http.response_record import ResponseRecord
from ramet.providers.http.response_stream import ResponseStream
from ramet.providers.http.sse import SseParser
from ramet.providers.http.ssl_context import create_ssl_context
from ramet.providers.presets import ProviderProfile
from ramet.providers.protocol import (
    AccountError,
    Completion,
    ProgressCallback,
    ProviderError,
    TransientError,
    UnreachableError,
)
from ramet.providers.wire_formats.response_decoder import ResponseDecoder
from ramet.text.encoding import escape_unprintable
from ramet.text.redaction import SecretRedactor
from ramet.text.truncation import truncate_to_line

if TYPE_CHECKING:
    from ramet.providers.http.exchange_log import ExchangeLog

logger = logging.getLogger(__name__)

_MAX_ERROR_BODY_BYTES = 64 << 10
_MAX_ERROR_MESSAGE_CHARS = 600
_ERROR_BODY_TIMEOUT_SECONDS = 5
_MAX_SINGLE_WRITE_BYTES = 120 << 10
_FIRST_CONNECT_TIMEOUT_SECONDS = 5
_CONNECT_TIMEOUT_SECONDS = 30
_STALE_CONNECTION_SECONDS = 1
"""A disconnect this soon after sending means that the server had already closed the keep-alive connection."""
_BATCHED_READ_THRESHOLD = 16
"""With more requests in flight, response bodies are read in batches."""
_KEEP_ALIVE_EVENT = re.compile(rb'\s*\{\s*"type":\s*"(ping|keepalive)"')
_CHAT_WIRE_HINT = '. For a server that has only Chat Completions, use -m openai-chat:MODEL, or wire = "chat".'


class HttpClient:
    """The connection pool for one endpoint, shared by all its models and agents."""

    def __init__(self, endpoint: Endpoint, profile: ProviderProfile, exchange_log: "ExchangeLog | None") -> None:
        self._endpoint = endpoint
        self._exchange_log = exchange_log
        self._redactor = SecretRedactor(endpoint.secrets)
        self._url = _parse_endpoint_url(endpoint)
        self._proxy_url = URL(endpoint.proxy) if endpoint.proxy else None
        self._idle_timeout_seconds = profile.idle_timeout_ms / 1000 or None
        self._first_connect_timeout = _build_connect_timeout(profile, _FIRST_CONNECT_TIMEOUT_SECONDS)
        self._connect_timeout = _build_connect_timeout(profile, _CONNECT_TIMEOUT_SECONDS)
        self._has_server_responded = False
        self._in_flight_count = 0
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, ssl=create_ssl_context(endpoint)),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def send_request(
        self, agent: str, body_chunks: list[bytes], decoder: ResponseDecoder, listener: ProgressCallback
    ) -> Completion:
        """POST `body_chunks` for `agent`, and feed the response to `decoder`.

        The message of a raised `ProviderError` is a single line with the request id, if there is one, and no secret.
        """
        if self._exchange_log is None:
            return await self._run_exchange(body_chunks, decoder, listener, ResponseRecord(keeps_body=False))
        async with self._exchange_log.log_exchange(self._endpoint, agent, body_chunks) as record:
            return await self._run_exchange(body_chunks, decoder, listener, record)

    async def _run_exchange(
        self, body_chunks: list[bytes], decoder: ResponseDecoder, listener: ProgressCallback, record: ResponseRecord
    ) -> Completion:
        self._in_flight_count += 1
        try:
            async with asyncio.timeout(self._idle_timeout_seconds) as idle_timeout:
                async with await self._post_body(body_chunks) as response:
                    self._has_server_responded = True
                    record.status = response.status
                    record.headers = response.headers
                    logger.debug("%s responded with HTTP %d", self._endpoint.provider_name, response.status)
                    return await self._read_completion(response, record, decoder, listener, idle_timeout)
        except ProviderError as error:
            provider_error = error
        except (aiohttp.ClientError, OSError) as error:
            provider_error = self._classify_network_error(error, is_idle_timeout=idle_timeout.expired())
        finally:
            self._in_flight_count -= 1
        provider_error.args = (self._format_error_message(provider_error, record.find_request_id()),)
        raise provider_error from None

    async def _post_body(self, body_chunks: list[bytes]) -> aiohttp.ClientResponse:
        body_size = sum(map(len, body_chunks))
        sent_at = time.monotonic()
        try:
            return await self._session.post(
                self._url,
                data=b"".join(body_chunks) if body_size <= _MAX_SINGLE_WRITE_BYTES else _iterate_chunks(body_chunks),
                headers=self._endpoint.headers | {"content-length": str(body_size)},
                proxy=self._proxy_url,
                allow_redirects=False,
                timeout=self._connect_timeout if self._has_server_responded else self._first_connect_timeout,
            )
        except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionResetError) as error:
            is_immediate = time.monotonic() - sent_at < _STALE_CONNECTION_SECONDS
            if self._has_server_responded and is_immediate and not isinstance(error, aiohttp.ClientConnectorError):
                route = self._endpoint.display_route
                raise StaleConnectionError(f"{route} closed the connection without a response") from error
            raise

    async def _read_completion(
        self,
        response: aiohttp.ClientResponse,
        record: ResponseRecord,
        decoder: ResponseDecoder,
        listener: ProgressCallback,
        idle_timeout: asyncio.Timeout,
    ) -> Completion:
        if response.status != 200:
            raise await self._read_error_response(response, record)
        stream = ResponseStream(response, record, idle_timeout, self._idle_timeout_seconds, self._should_batch_reads)
        non_event_body = await _decode_events(stream, decoder, listener)
        completion = decoder.build_completion()
        if completion:
            await stream.drain_body()
            return completion
        if non_event_body.strip() and response.content_type != "text/event-stream":
            raise self._classify_non_stream_response(response, non_event_body)
        raise TransientError("the response stream ended before the reply was complete")

    def _should_batch_reads(self) -> bool:
        return self._in_flight_count > _BATCHED_READ_THRESHOLD

    async def _read_error_response(self, response: aiohttp.ClientResponse, record: ResponseRecord) -> ProviderError:
        if 300 <= response.status < 400:
            location = response.headers.get("location", "another address").partition("?")[0]
            return ProviderError(
                f"{self._endpoint.display_url} redirects to {location}. Redirects are not followed, to protect your "
                "key and prompt. If you trust that address, use it as the base URL."
            )
        body = await _read_error_body(response)
        record.add_chunk(body)
        error = classify_http_error(response.status, response.headers, body)
        if response.status in (404, 405):
            lacks_responses_api = self._url.name == "responses" and b"model" not in body.lower()
            hint = _CHAT_WIRE_HINT if lacks_responses_api else ""
            error.args = (f"{error} (at {self._endpoint.display_url}){hint}",)
        return error

    def _classify_non_stream_response(self, response: aiohttp.ClientResponse, body: bytes) -> ProviderError:
        if b'"error"' in body and response.content_type == "application/json":
            return classify_http_error(None, response.headers, body)
        return ProviderError(
            f"{self._endpoint.display_url} responded with {response.content_type}, not with an event stream. "
            "Check base_url and wire."
        )

    def _classify_network_error(self, error: Exception, *, is_idle_timeout: bool) -> ProviderError:
        route = self._endpoint.display_route
        if is_idle_timeout:
            return TransientError(f"{route} sent no data for {self._idle_timeout_seconds:g} s (idle_timeout_ms)")
        match error:
            case aiohttp.ClientConnectorCertificateError():
                return ProviderError(
                    f"the certificate of {route} is not trusted. For a private authority, set SSL_CERT_FILE. "
                    f"{error.certificate_error}"
                )
            case aiohttp.ConnectionTimeoutError():
                cause = "connection timed out (connect_timeout_ms)"
            case aiohttp.ClientHttpProxyError():
                cause = f"the proxy responded with {error.status} {error.message}"
            case aiohttp.ClientConnectorError(os_error=ConnectionRefusedError()):
                cause = "connection refused"
            case aiohttp.ClientConnectorError():
                cause = error.os_error.strerror or str(error.os_error)
            case aiohttp.InvalidURL():
                return AccountError(f"{route} is not a valid URL")
            case aiohttp.ClientResponseError():
                return TransientError(f"{route} sent an invalid HTTP response")
            case _:
                return TransientError(f"the connection to {route} was lost before the reply was complete")
        error_class = TransientError if self._has_server_responded else UnreachableError
        return error_class(f"cannot reach {route}: {cause}")

    def _format_error_message(self, error: ProviderError, request_id: str | None) -> str:
        # Redaction comes first, because it would not match a truncated secret.
        redacted_message = self._redactor.redact(str(error))
        message = escape_unprintable(truncate_to_line(redacted_message, _MAX_ERROR_MESSAGE_CHARS))
        if request_id:
            message = f"{message.rstrip('.')} (request id {self._redactor.redact(request_id)})"
        if isinstance(error, AccountError) and self._endpoint.env_key:
            message = f"{message.rstrip('.')}. Check {self._endpoint.env_key} and its account."
        return f"{self._endpoint.provider_name}: {message}"


async def _iterate_chunks(chunks: list[bytes]) -> AsyncIterator[bytes]:
    for chunk in chunks:
        yield chunk


async def _decode_events(stream: ResponseStream, decoder: ResponseDecoder, listener: ProgressCallback) -> bytes:
    """Feed events to `decoder` until it is finished. Return the start of the body if it had no event, else b""."""
    parser = SseParser()
    body_start = b""
    has_events = False
    while chunk := await stream.read_chunk():
        events = parser.feed_chunk(chunk)
        stream.check_progress(has_reply_data=not all(map(_KEEP_ALIVE_EVENT.match, events)))
        for event_data in events:
            if not has_events:
                has_events = True
                listener("began", "")
            decoder.feed_event(event_data)
            if decoder.is_finished:
                return b""
        if not has_events and len(body_start) < _MAX_ERROR_BODY_BYTES:
            body_start += chunk
    return b"" if has_events else body_start


async def _read_error_body(response: aiohttp.ClientResponse) -> bytes:
    """Read as much of the body as arrives within the size and time limits."""
    body = b""
    with suppress(aiohttp.ClientError, TimeoutError):
        async with asyncio.timeout(_ERROR_BODY_TIMEOUT_SECONDS):
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) >= _MAX_ERROR_BODY_BYTES:
                    break
    return body


def _build_connect_timeout(profile: ProviderProfile, default_seconds: float) -> aiohttp.ClientTimeout:
    connect_seconds = profile.connect_timeout_ms / 1000 if profile.connect_timeout_ms else default_seconds
    return aiohttp.ClientTimeout(total=None, connect=connect_seconds)


def _parse_endpoint_url(endpoint: Endpoint) -> URL:
    try:
        return URL(endpoint.url)
    except ValueError:
        raise AccountError(f"{endpoint.provider_name}: {endpoint.display_url} is not a valid URL.") from None
