"""Reads a response body with an idle timeout, a size limit and optional batching."""

import asyncio
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

import aiohttp

from ramet.providers.http.response_record import ResponseRecord
from ramet.providers.protocol import ProviderError, TransientError

MAX_RESPONSE_BYTES = 256 << 20

_UNBATCHED_READ_COUNT = 10
"""The first reads are never delayed, so that batching adds no latency to a short reply."""
_BATCH_BYTES = 16 << 10
_BATCH_DELAY_SECONDS = 0.05
_DRAIN_TIMEOUT_SECONDS = 0.25
_KEEP_ALIVE_TIMEOUT_FACTOR = 4
"""A model that reasons silently sends only keep-alives, so these are accepted for several idle timeouts."""


class ResponseStream:
    """Reads the body of `response` into `record`, extending `idle_timeout` by `idle_timeout_seconds` after each chunk.

    While `should_batch_reads()` is true, small chunks are read in batches.
    """

    def __init__(
        self,
        response: aiohttp.ClientResponse,
        record: ResponseRecord,
        idle_timeout: asyncio.Timeout,
        idle_timeout_seconds: float | None,
        should_batch_reads: Callable[[], bool],
    ) -> None:
        self._response = response
        self._record = record
        self._idle_timeout = idle_timeout
        self._idle_timeout_seconds = idle_timeout_seconds
        self._should_batch_reads = should_batch_reads
        self._loop = asyncio.get_running_loop()
        self._next_reschedule_at = 0.0
        self._last_chunk_at = self._loop.time()
        self._last_progress_at = self._last_chunk_at
        self._byte_count = 0
        self._read_count = 0
        self._has_small_chunks = False

    async def read_chunk(self) -> bytes:
        """Return the next chunk, or b"" at the end of the body."""
        if self._has_small_chunks and self._should_batch_reads():
            self._delay_next_read()
        chunk = await self._response.content.readany()
        self._record.add_chunk(chunk)
        self._byte_count += len(chunk)
        if self._byte_count > MAX_RESPONSE_BYTES:
            raise ProviderError(f"the response exceeds the limit of {MAX_RESPONSE_BYTES:,} bytes")
        self._read_count += 1
        self._has_small_chunks = self._read_count > _UNBATCHED_READ_COUNT and len(chunk) < _BATCH_BYTES
        # Rescheduling a timer is expensive, so the deadline gets a 1% margin and moves only when that has elapsed.
        now = self._loop.time()
        self._last_chunk_at = now
        if self._idle_timeout_seconds and now >= self._next_reschedule_at:
            self._next_reschedule_at = now + self._idle_timeout_seconds / 100
            self._idle_timeout.reschedule(self._next_reschedule_at + _BATCH_DELAY_SECONDS + self._idle_timeout_seconds)
        return chunk

    def check_progress(self, *, has_reply_data: bool) -> None:
        """Record whether the last chunk was part of the reply. Raise `TransientError` after too many keep-alives."""
        if has_reply_data:
            self._last_progress_at = self._last_chunk_at
        elif self._idle_timeout_seconds:
            timeout_seconds = _KEEP_ALIVE_TIMEOUT_FACTOR * self._idle_timeout_seconds
            if self._last_chunk_at - self._last_progress_at > timeout_seconds:
                raise TransientError(f"the server sent only keep-alives for {timeout_seconds:g} s (idle_timeout_ms)")

    async def drain_body(self) -> None:
        """Read the rest of the body, so that the connection can be reused. Waits only briefly, and never raises."""
        self._idle_timeout.reschedule(None)
        if self._response.content.is_eof():
            return
        with suppress(aiohttp.ClientError, OSError):
            async with asyncio.timeout(_DRAIN_TIMEOUT_SECONDS):
                while chunk := await self._response.content.readany():
                    self._record.add_chunk(chunk)

    def _delay_next_read(self) -> None:
        """Let data accumulate in the kernel's buffer: waking up for a token costs far more than reading it.

        Pausing the transport would not work, because the TLS layer keeps reading. Linux wakes a blocked reader when
        its `SO_RCVLOWAT` is lowered.
        """
        transport = self._response.connection and self._response.connection.transport
        if sys.platform == "linux" and transport and not transport.is_closing():
            connection_socket = transport.get_extra_info("socket")
            _set_receive_low_watermark(connection_socket, _BATCH_BYTES)
            self._loop.call_later(_BATCH_DELAY_SECONDS, _set_receive_low_watermark, connection_socket, 1)


def _set_receive_low_watermark(connection_socket: socket.socket | None, byte_count: int) -> None:
    if connection_socket:
        # The socket may be closed, for which uvloop raises ValueError.
        with suppress(OSError, ValueError):
            connection_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, byte_count)
