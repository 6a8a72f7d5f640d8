"""An HTTP server on loopback, and a fake resolver for the sandbox's proxy."""

import asyncio
import socket
from contextlib import asynccontextmanager


class FileServer:
    """Serves `files` by request target, and records the head of each request."""

    def __init__(self, files):
        self.files = files
        self.requests = []
        self.port = None

    async def handle_connection(self, reader, writer):
        try:
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            self.requests.append(head)
            if head.startswith("CONNECT"):  # Acts as a proxy whose tunnel leads to this server.
                writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
                return await self.handle_connection(reader, writer)
            body = self.files.get(head.split()[1])
            status = b"404 Not Found" if body is None else b"200 OK"
            headers = b"Content-Type: text/html\r\nContent-Length: %d" % len(body or b"")
            writer.write(b"HTTP/1.0 %b\r\n%b\r\n\r\n%b" % (status, headers, body or b""))
            await writer.drain()
        finally:
            writer.close()


@asynccontextmanager
async def serve_files(files, tls_context=None):
    file_server = FileServer(files)
    async with await asyncio.start_server(file_server.handle_connection, "127.0.0.1", 0, ssl=tls_context) as server:
        file_server.port = server.sockets[0].getsockname()[1]
        yield file_server


def install_fake_resolver(monkeypatch, loopback_hosts):
    """Resolve `loopback_hosts` to 127.0.0.1, and no other name. Return the list of the names that are looked up."""
    queried_hosts = []

    async def resolve_host(host, port):
        queried_hosts.append(host)
        if host not in loopback_hosts:
            raise socket.gaierror(socket.EAI_NONAME, "unknown host")
        return ["127.0.0.1"]

    monkeypatch.setattr("ramet.sandbox.network.allowlist.resolve_host", resolve_host)
    return queried_hosts
