"""Starts, restarts and stops the embedded model servers."""

import asyncio
import logging
import os
import secrets
import sys
from pathlib import Path

from msgspec import Struct

from ramet.providers.local.child_process import ChildProcess, DownloadJob, ServerJob
from ramet.providers.local.model_defaults import get_model_defaults, validate_model
from ramet.providers.local.model_sources import GgufFile, find_model_file, parse_model_source
from ramet.providers.protocol import ProviderError

logger = logging.getLogger(__name__)

# A child inherits only allowlisted variables, because a provider's key can be in a variable of any name.
_RUNTIME_VARIABLES = ("PATH", "HOME", "TMPDIR", "LANG", "PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE", "PYTHONUTF8")
_RUNTIME_VARIABLE_PREFIXES = ("LC_", "LD_", "DYLD_")
_COMPUTE_VARIABLE_PREFIXES = ("OMP_", "GGML_", "CUDA_", "HIP_", "HSA_", "ROCR_", "VK_")
_DOWNLOAD_VARIABLE_PREFIXES = (
    *("HF_", "HUGGINGFACE_HUB_", "HUGGING_FACE_HUB_", "XDG_CACHE_HOME", "SSL_CERT_", "DO_NOT_TRACK"),
    *("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
)


class _RunningServer(Struct, frozen=True):
    base_url: str
    process: ChildProcess
    is_restart: bool


class LocalServerManager:
    """Runs one server per model on the loopback interface, until `close` is called or this process exits."""

    def __init__(self, home: Path) -> None:
        self.api_key = secrets.token_urlsafe(24)
        """The servers reject requests without this bearer token."""
        self._models_directory = home.absolute() / "models"
        self._start_tasks: dict[tuple[str, int | None], asyncio.Task[_RunningServer]] = {}
        self._processes: set[ChildProcess] = set()

    async def ensure_server(self, model: str, context_window: int | None) -> str:
        """Return the base URL of a server for `model`, after downloading, converting and starting it if necessary.

        Call this before each request; it is cheap while the server runs. A crashed server is restarted at a new URL.
        If the restarted server crashes too, this raises `ProviderError`, and the next call starts a new server.
        Cancelling a call does not cancel the start, which other callers may be waiting for.
        """
        key = (model, context_window)
        task = self._start_tasks.get(key)
        if task is None or (task.done() and (task.cancelled() or task.exception())):
            task = asyncio.create_task(self._start_server(model, context_window))
        elif task.done() and not task.result().process.is_running:
            task = asyncio.create_task(self._restart_server(task.result(), model, context_window))
        self._start_tasks[key] = task
        # Unlike `await task`, this propagates cancellation in neither direction.
        await asyncio.wait([task])
        if task.cancelled():
            raise ProviderError(f"The embedded server was closed while it was starting {model}.")
        return task.result().base_url

    async def close(self) -> None:
        """Stop all servers, downloads and conversions."""
        tasks = list(self._start_tasks.values())
        self._start_tasks.clear()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.gather(*map(self._stop_child, list(self._processes)))

    async def _start_server(self, model: str, context_window: int | None, is_restart: bool = False) -> _RunningServer:
        try:
            await asyncio.to_thread(validate_model, model)
            defaults = await asyncio.to_thread(get_model_defaults, model)
            model_path = await self._ensure_model_file(model)
            job = ServerJob(
                model_path=model_path,
                api_key=self.api_key,
                context_window=context_window or defaults.context_window,
                max_output_tokens=defaults.max_output_tokens,
            )
            # Busy-waiting threads would starve the agents' commands, and each other.
            environment = {"OMP_WAIT_POLICY": "passive"} | _filter_environment(_COMPUTE_VARIABLE_PREFIXES)
            error_prefix = f"The embedded server cannot load {model_path}"
            process, base_url = await self._run_child("server_main", job, environment, error_prefix)
        except OSError as error:
            raise ProviderError(f"Cannot start the embedded server for {model}: {error}") from error
        logger.debug("Serving %s at %s", model, base_url)
        return _RunningServer(base_url, process, is_restart)

    async def _restart_server(
        self, crashed_server: _RunningServer, model: str, context_window: int | None
    ) -> _RunningServer:
        exit_reason = crashed_server.process.format_exit_reason()
        logger.debug("The server for %s crashed: %s", model, exit_reason)
        await self._stop_child(crashed_server.process)
        if crashed_server.is_restart:
            raise ProviderError(
                f"The embedded server crashed twice on {model} ({exit_reason}). Try a smaller context_window or model."
            )
        return await self._start_server(model, context_window, is_restart=True)

    async def _ensure_model_file(self, model: str) -> str:
        source = await asyncio.to_thread(parse_model_source, model)
        existing_path = await asyncio.to_thread(find_model_file, source, self._models_directory)
        if existing_path:
            return str(existing_path)
        assert not isinstance(source, GgufFile)
        job = DownloadJob(source, str(self._models_directory), is_interactive=sys.stderr.isatty())
        environment = _filter_environment(_DOWNLOAD_VARIABLE_PREFIXES)
        process, model_path = await self._run_child("download_main", job, environment, f"Cannot prepare {model}")
        await self._stop_child(process)
        return model_path

    async def _run_child(
        self, module_name: str, job: Struct, environment: dict[str, str], error_prefix: str
    ) -> tuple[ChildProcess, str]:
        """Start a child and wait for its result. The child is left running only if it succeeds."""
        process = await ChildProcess.start_module(f"{__package__}.{module_name}", job, environment)
        self._processes.add(process)
        try:
            result = await process.read_result(_print_progress)
            if result is None:
                raise ProviderError(f"{error_prefix}: {process.format_exit_reason()}")
        except BaseException:
            await self._stop_child(process)
            raise
        return process, result

    async def _stop_child(self, process: ChildProcess) -> None:
        await process.stop_process()
        self._processes.discard(process)


def _filter_environment(extra_prefixes: tuple[str, ...]) -> dict[str, str]:
    prefixes = _RUNTIME_VARIABLE_PREFIXES + extra_prefixes
    return {
        name: value
        for name, value in os.environ.items()
        if name in _RUNTIME_VARIABLES or name.upper().startswith(prefixes)
    }


def _print_progress(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)
