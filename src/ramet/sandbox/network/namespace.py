"""Access from ramet to the private network namespace of a supervisor.

A socket stays in the namespace where it was created, so the supervisor only creates sockets, and ramet uses them.
"""

import asyncio
import os
import socket
from contextlib import suppress

from ramet.sandbox.job import NoticeCallback
from ramet.sandbox.network.streams import Connection, relay_connections, serve_connections
from ramet.sandbox.supervisor_client import SupervisorClient

_POLL_INTERVAL_SECONDS = 0.5
_MAX_FORWARDED_PORTS = 32
_MIN_EPHEMERAL_PORT = 32_768
_LISTEN_STATE = b"0A"


class NetworkNamespace:
    def __init__(self, supervisor: SupervisorClient) -> None:
        self._supervisor = supervisor

    async def create_socket(self, request: bytes = b"4") -> socket.socket:
        """Return a TCP socket. `request` is b"4" or b"6", for the IP version."""
        return socket.socket(fileno=await self._supervisor.request_descriptor(request))

    async def connect_to_port(self, port: int) -> Connection:
        """Connect to a server on a loopback address of the namespace. Raises `OSError` if there is none."""
        with suppress(OSError):
            return await self._connect_to_address(b"4", "127.0.0.1", port)
        return await self._connect_to_address(b"6", "::1", port)

    async def list_listening_ports(self) -> set[int]:
        ports = set()
        for request in (b"t", b"T"):
            with suppress(OSError):  # IPv6 can be disabled.
                fd = await self._supervisor.request_descriptor(request)
                ports |= await asyncio.to_thread(_read_listening_ports, fd)
        return ports

    async def _connect_to_address(self, request: bytes, address: str, port: int) -> Connection:
        client_socket = await self.create_socket(request)
        try:
            client_socket.setblocking(False)
            await asyncio.get_running_loop().sock_connect(client_socket, (address, port))
        except BaseException:
            client_socket.close()
            raise
        return Connection(*await asyncio.open_connection(sock=client_socket))


async def forward_listening_ports(namespace: NetworkNamespace, excluded_port: int, add_notice: NoticeCallback) -> None:
    """Until cancelled, make each server in `namespace` reachable at the same port of this machine's 127.0.0.1."""
    tasks: dict[int, asyncio.Task[None]] = {}
    async with asyncio.TaskGroup() as task_group:
        while True:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            ports = sorted(await namespace.list_listening_ports() - {excluded_port})[:_MAX_FORWARDED_PORTS]
            for port in tasks.keys() - ports:
                tasks.pop(port).cancel()
            for port in ports - tasks.keys():
                tasks[port] = task_group.create_task(_forward_port(namespace, port, add_notice))


async def _forward_port(namespace: NetworkNamespace, port: int, add_notice: NoticeCallback) -> None:
    async def forward_connection(client: Connection) -> None:
        await relay_connections(client, await namespace.connect_to_port(port))

    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        if port < _MIN_EPHEMERAL_PORT:  # Test suites listen on ephemeral ports, which no user opens.
            reason = os.strerror(error.errno or 0)
            add_notice(f"The user cannot reach the server on port {port} ({reason} outside the sandbox).")
        return
    with listener:
        await serve_connections(listener, forward_connection)


def _read_listening_ports(fd: int) -> set[int]:
    """Parse and close a descriptor of /proc/net/tcp or /proc/net/tcp6."""
    with os.fdopen(fd, "rb") as table_file:
        rows = [line.split() for line in table_file]
    return {int(row[1].rpartition(b":")[2], 16) for row in rows if row[3] == _LISTEN_STATE}
