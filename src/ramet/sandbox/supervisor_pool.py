"""Shares supervisors between jobs, because starting one costs several times as much as a short command."""

import asyncio
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager

from msgspec import Struct

from ramet.sandbox.backends.base import SandboxBackend
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.protected_paths.monitor import ReadOnlyMounts
from ramet.sandbox.protected_paths.snapshot import get_inode_id
from ramet.sandbox.supervisor_client import SupervisorClient

_MAX_IDLE_SUPERVISORS = 8


class PooledSupervisor(Struct):
    client: SupervisorClient
    read_only_mounts: ReadOnlyMounts
    """The protected paths that were mounted read-only when the supervisor started."""
    job_count: int = 0


class SupervisorPool:
    """Jobs with equal policies share a supervisor, so one command can connect to a server that another started."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._supervisors: dict[Hashable, PooledSupervisor] = {}
        """The supervisors that accept new jobs, least recently used first."""
        self._running_clients: set[SupervisorClient] = set()
        """Also includes the supervisors that have been closed and have not exited yet."""

    @contextmanager
    def acquire_supervisor(
        self, backend: SandboxBackend, policy: SandboxPolicy, read_only_mounts: ReadOnlyMounts
    ) -> Iterator[PooledSupervisor]:
        """Provide a supervisor for one job. If other jobs are using it, its mounts can differ from those requested."""
        supervisor = self._get_or_start_supervisor(backend, policy, read_only_mounts)
        supervisor.job_count += 1
        try:
            yield supervisor
        finally:
            supervisor.job_count -= 1
            self._evict_idle_supervisors()

    async def close(self) -> None:
        """Terminate every supervisor, and wait until all have exited."""
        for client in self._running_clients:
            client.close()
        await asyncio.gather(*(client.wait_closed() for client in self._running_clients))

    def _get_or_start_supervisor(
        self, backend: SandboxBackend, policy: SandboxPolicy, read_only_mounts: ReadOnlyMounts
    ) -> PooledSupervisor:
        key = _build_pool_key(policy)
        supervisor = self._supervisors.pop(key, None)
        # A supervisor with outdated mounts is replaced only when idle, because its jobs may include servers. Until
        # then, the protected-path monitor covers the paths that it has not mounted.
        if supervisor and supervisor.read_only_mounts != read_only_mounts and not supervisor.job_count:
            supervisor.client.close()
        if supervisor is None or supervisor.client.is_closed:
            client = SupervisorClient(backend.build_confinement(policy, read_only_mounts), self._environment)
            supervisor = PooledSupervisor(client, read_only_mounts)
            self._running_clients = {other for other in self._running_clients if not other.has_exited}
            self._running_clients.add(client)
        self._supervisors[key] = supervisor
        return supervisor

    def _evict_idle_supervisors(self) -> None:
        idle_keys = [key for key, supervisor in self._supervisors.items() if not supervisor.job_count]
        for key in idle_keys[:-_MAX_IDLE_SUPERVISORS]:
            self._supervisors.pop(key).client.close()


def _build_pool_key(policy: SandboxPolicy) -> Hashable:
    if not policy.is_confined:
        return None
    # A mount refers to an inode, not to a name, so a directory that is replaced needs a new supervisor.
    return (policy, *map(get_inode_id, (*policy.writable_paths, *policy.readable_paths)))
