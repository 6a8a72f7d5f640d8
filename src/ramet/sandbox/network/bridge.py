"""Runs the proxy's listener and the port forwarding of a supervisor while it has commands."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING

from ramet.sandbox.backends.base import SandboxBackend
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.job import Job
from ramet.sandbox.network.namespace import NetworkNamespace, forward_listening_ports
from ramet.sandbox.network.streams import Connection, serve_connections
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.supervisor_client import SupervisorClient

if TYPE_CHECKING:
    from ramet.sandbox.network.proxy import AllowlistProxy


class _Bridge:
    """Without a `namespace`, the commands share this machine's loopback interface."""

    def __init__(self, namespace: NetworkNamespace | None) -> None:
        self.jobs: list[Job] = []
        self.proxy_port = 0
        self._namespace = namespace
        self._listener: socket.socket | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._is_started = False
        self._start_lock = asyncio.Lock()

    async def start(self, proxy: "AllowlistProxy | None", forwards_ports: bool) -> None:
        async with self._start_lock:
            if self._is_started:
                return
            if proxy:
                self._listener = await self._namespace.create_socket() if self._namespace else socket.socket()
                self._listener.bind(("127.0.0.1", 0))
                self._listener.listen()
                self.proxy_port = self._listener.getsockname()[1]
                handle = partial(proxy.handle_connection, find_job=self._find_job, connect_inside=self._connect_inside)
                self._tasks.append(asyncio.create_task(serve_connections(self._listener, handle)))
            if self._namespace and forwards_ports:
                forwarding = forward_listening_ports(self._namespace, self.proxy_port, self._add_notice)
                self._tasks.append(asyncio.create_task(forwarding))
            self._is_started = True

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if self._listener:
            self._listener.close()

    def _find_job(self, token: str) -> Job:
        """A request without the credentials of the proxy URL is attributed to the most recent command."""
        return next((job for job in self.jobs if job.host_approvals.token == token), self.jobs[-1])

    async def _connect_inside(self, port: int) -> Connection:
        if self._namespace is None or port == self.proxy_port:
            raise OSError(errno.ECONNREFUSED, "no server in the sandbox has this port")
        return await self._namespace.connect_to_port(port)

    def _add_notice(self, notice: str) -> None:
        for job in self.jobs:
            job.add_notice(notice)


class NetworkBridges:
    """The bridges of one team's supervisors."""

    def __init__(self, config: SandboxConfig) -> None:
        self._bridges: dict[SupervisorClient, _Bridge] = {}
        self._proxy: AllowlistProxy | None = None
        if config.allowed_domains:
            # Deferred, because most teams have no allowlist.
            from ramet.sandbox.network import allowlist, proxy

            host_allowlist = allowlist.HostAllowlist(config.allowed_domains, config.find_host_rule)
            self._proxy = proxy.AllowlistProxy(host_allowlist, config.environ)

    @asynccontextmanager
    async def connect_job(
        self,
        job: Job,
        supervisor: SupervisorClient,
        environment: dict[str, str],
        backend: SandboxBackend,
        policy: SandboxPolicy,
    ) -> AsyncIterator[int]:
        """Serve `job` during the block, and add the proxy's variables to `environment`. Yield its port, or 0."""
        if not policy.is_confined or policy.allows_network or policy.uses_separate_supervisor:
            yield 0
            return
        if supervisor not in self._bridges:
            namespace = NetworkNamespace(supervisor) if backend.has_network_namespace else None
            self._bridges[supervisor] = _Bridge(namespace)
        bridge = self._bridges[supervisor]
        bridge.jobs.append(job)
        try:
            await bridge.start(self._proxy, forwards_ports=policy.mode != "read-only")
            if self._proxy:
                environment |= self._proxy.build_variables(bridge.proxy_port, job.host_approvals.token, environment)
            yield bridge.proxy_port
        finally:
            if bridge.jobs == [job]:
                await self._bridges.pop(supervisor).close()
            bridge.jobs.remove(job)
