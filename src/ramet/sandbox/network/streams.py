"""Serves and relays TCP connections."""

import asyncio
import socket
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

_CHUNK_BYTES = 2**18
_ACCEPT_RETRY_SECONDS = 0.1


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter


async def serve_connections(listener: socket.socket, handle: Callable[[Connection], Awaitable[None]]) -> None:
    """Call `handle` for each connection, until cancelled. The caller closes `listener`."""

    async def serve_connection(client_socket: socket.socket) -> None:
        with suppress(OSError, EOFError):
            connection = Connection(*await asyncio.open_connection(sock=client_socket))
            try:
                await handle(connection)
            finally:
                connection.writer.close()

    listener.setblocking(False)
    async with asyncio.TaskGroup() as task_group:
        while True:
            try:
                client_socket, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # For example, this process has no free descriptor.
                await asyncio.sleep(_ACCEPT_RETRY_SECONDS)
            else:
                task_group.create_task(serve_connection(client_socket))


async def relay_connections(client: Connection, server: Connection, max_request_bytes: int | None = None) -> None:
    """Copy data in both directions until `server` has sent everything, and close `server`."""
    request_task = asyncio.create_task(_copy_stream(client.reader, server.writer, max_request_bytes))
    try:
        await _copy_stream(server.reader, client.writer, None)
    finally:
        request_task.cancel()
        server.writer.close()


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, max_bytes: int | None) -> None:
    remaining_bytes = sys.maxsize if max_bytes is None else max_bytes
    try:
        while remaining_bytes and not writer.is_closing():
            data = await reader.read(min(remaining_bytes, _CHUNK_BYTES))
            if writer.is_closing():
                return
            if not data:
                if writer.can_write_eof():
                    writer.write_eof()
                return
            remaining_bytes -= len(data)
            writer.write(data)
            await writer.drain()
    except OSError:
        writer.close()
