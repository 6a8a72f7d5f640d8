"""Starts jobs under their policies, each in a pooled supervisor and under the protected-path monitor."""

import asyncio
import logging
import os
import shutil
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from ramet.errors import Refused
from ramet.sandbox.backends.base import SandboxBackend
from ramet.sandbox.backends.selection import find_trusted_program, select_backend
from ramet.sandbox.config import SandboxConfig
from ramet.sandbox.denied_paths import DeniedPathFinder
from ramet.sandbox.environment import build_command_environment
from ramet.sandbox.hints import find_hint
from ramet.sandbox.history.guard import HistoryGuard
from ramet.sandbox.job import Job, NoticeCallback
from ramet.sandbox.network.bridge import NetworkBridges
from ramet.sandbox.package_caches import PackageCaches
from ramet.sandbox.piped_process import PipedProcess
from ramet.sandbox.policy import SandboxPolicy
from ramet.sandbox.protected_paths.monitor import MonitoredCommand, ProtectedPathMonitor, ReadOnlyMounts
from ramet.sandbox.protected_paths.quarantine import Quarantine
from ramet.sandbox.supervisor_client import SupervisorClient
from ramet.sandbox.supervisor_pool import SupervisorPool
from ramet.sandbox.temporary_directories import ShortAliases
from ramet.sandbox.write_guard import WriteGuard

_logger = logging.getLogger(__name__)

_MAX_PIPED_LINE_BYTES = 2**24
_KILL_TIMEOUT_SECONDS = 0.5
_UNCONFINED_BACKEND = SandboxBackend()


class JobLauncher:
    """Runs the commands of one team.

    `agent_roots` is a live view of the directories that agents work in, which are never searched for `bash` or `bwrap`.
    """

    def __init__(
        self, config: SandboxConfig, agent_roots: Collection[Path], denied_path_finder: DeniedPathFinder
    ) -> None:
        self._denied_path_finder = denied_path_finder
        self._config = config
        self._agent_roots = agent_roots
        self._environment = build_command_environment(config)
        self._backend: SandboxBackend | None = None
        self._backend_lock = asyncio.Lock()
        self._quarantine = Quarantine(config.home)
        self._monitor = ProtectedPathMonitor(config.home, self._quarantine, config.notify_user)
        self._history_guard = HistoryGuard(config.home)
        self._package_caches = PackageCaches(config.environ)
        self._network_bridges = NetworkBridges(config)
        self._short_aliases = ShortAliases()
        self._supervisor_pool = SupervisorPool(self._environment)
        self._job_tasks: dict[Job, asyncio.Task[None]] = {}
        self._is_closed = False

    @cached_property
    def bash_path(self) -> str:
        """The absolute path of bash. Raises `Refused` if it is not installed."""
        path = find_trusted_program("bash", self._environment, self._agent_roots)
        path = path or shutil.which("bash", path=os.defpath)
        if not path:
            raise Refused("Commands cannot run, because bash is not on the PATH. Install bash.")
        return path

    @cached_property
    def approved_variables(self) -> Mapping[str, str]:
        """The variables that only a command which the user has approved receives."""
        environment = build_command_environment(self._config, is_approved=True)
        return {name: value for name, value in environment.items() if name not in self._environment}

    async def get_backend(self) -> SandboxBackend:
        """Return the backend, which the first call selects. Raises `Refused`, with the fix, if none works."""
        async with self._backend_lock:
            if self._backend is None:
                self._backend = await select_backend(self._config, self._environment, self._agent_roots)
        return self._backend

    def launch_job(
        self,
        argv: Sequence[str],
        policy: SandboxPolicy,
        cwd: Path,
        streams: Sequence[int],
        add_notice: NoticeCallback,
        variables: Mapping[str, str] = {},
    ) -> Job:
        """Start `argv`, whose first item is an absolute path, with `variables` added to its environment.

        The job takes ownership of `streams`, the descriptors of its standard input, output and error. If the command
        cannot start, `Job.wait_until_started` raises the error.
        """
        job = Job(streams, add_notice)
        environment = {**self._environment, **variables, "PWD": str(cwd)}
        self._job_tasks[job] = asyncio.create_task(self._run_job(job, argv, policy, cwd, environment))
        return job

    async def spawn_process(self, argv: Sequence[str], policy: SandboxPolicy, cwd: Path) -> PipedProcess:
        """Start `argv` with pipes as its standard streams. Raises `Refused` if it cannot start."""
        process = PipedProcess(_MAX_PIPED_LINE_BYTES)
        await process.start(partial(self.launch_job, argv, policy, cwd))
        return process

    def refuse_new_jobs(self) -> None:
        self._is_closed = True

    async def close(self) -> None:
        """Terminate all jobs and supervisors, and refuse later jobs."""
        self.refuse_new_jobs()
        for job in self._job_tasks:
            job.kill()
        if self._job_tasks:
            await asyncio.wait(self._job_tasks.values(), timeout=_KILL_TIMEOUT_SECONDS)
        await asyncio.gather(self._supervisor_pool.close(), *self._job_tasks.values())
        if self._backend:
            self._backend.close()
        self._short_aliases.remove_all()
        await self._history_guard.close(self._config.notify_user)
        await self._quarantine.remove_expired_entries()

    async def _run_job(
        self, job: Job, argv: Sequence[str], policy: SandboxPolicy, cwd: Path, environment: dict[str, str]
    ) -> None:
        try:
            backend = await self.get_backend() if policy.is_confined else _UNCONFINED_BACKEND
            backend.check_policy(policy)
            job.find_hint = partial(find_hint, policy=policy, backend=backend)
            if policy.is_confined:
                policy = replace(policy, denied_paths=await self._denied_path_finder.find_denied_paths(policy))
                job.write_guard = WriteGuard(policy)
            self._create_directories(policy)
            await self._prepare_environment(environment, argv, cwd, backend, policy)
            async with (
                self._acquire_guarded_supervisor(job, backend, policy, _mentions_git(argv)) as supervisor,
                self._network_bridges.connect_job(job, supervisor, environment, backend, policy) as proxy_port,
            ):
                for notice in backend.list_notices(policy, is_traced=job.trace_fd is not None):
                    job.add_notice(notice)
                terminal_path = os.ttyname(job.streams[0]) if os.isatty(job.streams[0]) else None
                ruleset = backend.get_command_ruleset(policy, terminal_path)
                await supervisor.run_job(job, backend.wrap_command(argv, policy, proxy_port), environment, cwd, ruleset)
        except Refused as error:
            job.set_start_error(error)
        except (OSError, UnicodeError) as error:
            job.set_start_error(Refused(f"The command could not be started: {error}."))
        finally:
            await job.prepare_end()
            del self._job_tasks[job]
            job.mark_ended()
            _logger.debug("%s in %s (%s) ended with exit code %s", argv[0], cwd, policy.mode, job.exit_code)

    async def _prepare_environment(
        self,
        environment: dict[str, str],
        argv: Sequence[str],
        cwd: Path,
        backend: SandboxBackend,
        policy: SandboxPolicy,
    ) -> None:
        """Add the variables for temporary files, package caches and git to `environment`."""
        environment["TMPDIR"] = str(self._short_aliases.get_short_path(policy.temporary_directory))
        if policy.is_confined and policy.cache_directory and not policy.uses_separate_supervisor:
            await self._package_caches.seed_caches(policy, " ".join(argv[1:]), cwd)
            environment |= self._package_caches.build_variables(policy.cache_directory, environment)
            environment |= _build_git_variables(environment, backend)

    @asynccontextmanager
    async def _acquire_guarded_supervisor(
        self, job: Job, backend: SandboxBackend, policy: SandboxPolicy, mentions_git: bool
    ) -> AsyncIterator[SupervisorClient]:
        """Provide a supervisor for `job`, and guard the history and the protected paths until the block exits."""

        def add_notice(notice: str) -> None:
            job.add_notice(notice)
            self._config.notify_user(notice)

        protected_paths = self._monitor.discover_paths(policy, force_search=mentions_git) if policy.is_confined else []
        async with self._history_guard.guard_command(policy, protected_paths, add_notice):
            if self._is_closed:
                raise Refused("The command did not run, because the team has stopped.")
            with self._acquire_monitored_supervisor(job, backend, policy, mentions_git) as supervisor:
                yield supervisor

    @contextmanager
    def _acquire_monitored_supervisor(
        self, job: Job, backend: SandboxBackend, policy: SandboxPolicy, mentions_git: bool
    ) -> Iterator[SupervisorClient]:
        """Provide a supervisor for `job`, and monitor the protected paths until the block exits."""
        read_only_mounts: ReadOnlyMounts = {}
        if backend.supports_read_only_mounts:
            read_only_mounts = self._monitor.find_mountable_paths(policy)
        with self._supervisor_pool.acquire_supervisor(backend, policy, read_only_mounts) as supervisor:
            if backend.needs_monitor and policy.writable_roots:
                command = MonitoredCommand(policy, supervisor.read_only_mounts, mentions_git, job.add_notice)
                job.check_protected_paths = partial(self._monitor.check_command, command)
                with self._monitor.monitor_confined_command(command):
                    yield supervisor.client
            elif not policy.is_confined:
                with self._monitor.monitor_unconfined_command(job.add_notice):
                    yield supervisor.client
            else:
                yield supervisor.client

    def _create_directories(self, policy: SandboxPolicy) -> None:
        for directory in (
            policy.home,
            self._config.shared_directory,
            policy.temporary_directory,
            policy.cache_directory,
        ):
            if directory and not directory.is_dir():
                directory.mkdir(mode=0o700, parents=True, exist_ok=True)


def _build_git_variables(environment: Mapping[str, str], backend: SandboxBackend) -> dict[str, str]:
    """Return the variables that append the sandbox's git settings to those in `environment`."""
    # Automatic maintenance would outlive `git commit` as a background job, and delete objects.
    settings = {"gc.auto": "0", "maintenance.auto": "false"}
    if backend.denies_git_config_writes:
        settings["branch.autoSetupMerge"] = "false"  # Otherwise `git switch` fails to record the upstream branch.
    count_text = environment.get("GIT_CONFIG_COUNT", "")
    first_index = int(count_text) if count_text.isdecimal() else 0
    variables = {"GIT_CONFIG_COUNT": str(first_index + len(settings))}
    for index, (key, value) in enumerate(settings.items(), first_index):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables


def _mentions_git(argv: Sequence[str]) -> bool:
    """Return whether the arguments contain "git" or ".ramet", which suggests that they affect protected paths."""
    return any("git" in argument or ".ramet" in argument for argument in argv[1:])
