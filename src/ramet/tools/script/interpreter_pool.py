"""Starts interpreter processes, and retains idle ones for later scripts."""

import asyncio
import logging
import os
import sys
from contextlib import AsyncExitStack, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from weakref import WeakValueDictionary

from ramet.errors import Refused
from ramet.sandbox.piped_process import PipedProcess
from ramet.workspace.agent_workspace import AgentWorkspace

_logger = logging.getLogger(__name__)

MAX_MEMORY_BYTES = 256 * 2**20
MAX_CPU_SECONDS = 10

_MAX_IDLE_INTERPRETERS = 16
"""For all pools together."""
_START_TIMEOUT_SECONDS = 60
_IDLE_TIMEOUT_SECONDS = 60

_all_expiry_tasks: set[asyncio.Task[None]] = set()
_pools = WeakValueDictionary[object, "InterpreterPool"]()


def get_interpreter_pool(workspace: AgentWorkspace, tool_names: tuple[str, ...]) -> "InterpreterPool":
    """Return the pool that is shared by agents with the same sandbox policy and the same tools."""
    return _pools.setdefault((workspace.policy, tool_names), InterpreterPool())


class InterpreterPool:
    """A set of interchangeable idle interpreters. Closing the sandbox terminates them."""

    def __init__(self) -> None:
        self._expiry_tasks: dict[PipedProcess, asyncio.Task[None]] = {}
        """By idle interpreter, least recently used first."""
        self._acquire_lock = asyncio.Lock()

    async def acquire_interpreter(self, workspace: AgentWorkspace) -> PipedProcess:
        """Return an interpreter that is ready for a script. The caller must close it or pass it to `try_release`.

        Interpreters start one at a time, because most scripts release theirs sooner than another could start.
        """
        async with self._acquire_lock:
            if not self._expiry_tasks:
                return await _start_interpreter(workspace)
            interpreter, expiry_task = self._expiry_tasks.popitem()
            expiry_task.cancel()
            return interpreter

    def try_release(self, interpreter: PipedProcess) -> bool:
        """Take ownership of an interpreter whose script has finished. Return False if too many are already idle."""
        if len(_all_expiry_tasks) >= _MAX_IDLE_INTERPRETERS:
            return False
        expiry_task = asyncio.create_task(_wait_for_exit_or_idle_timeout(interpreter))
        self._expiry_tasks[interpreter] = expiry_task
        _all_expiry_tasks.add(expiry_task)
        expiry_task.add_done_callback(lambda _: self._evict_if_idle(interpreter, expiry_task))
        return True

    def _evict_if_idle(self, interpreter: PipedProcess, expiry_task: asyncio.Task[None]) -> None:
        _all_expiry_tasks.discard(expiry_task)
        if self._expiry_tasks.get(interpreter) is expiry_task:
            del self._expiry_tasks[interpreter]
            interpreter.close()


async def _start_interpreter(workspace: AgentWorkspace) -> PipedProcess:
    _logger.debug("Starting a script interpreter")
    async with AsyncExitStack() as stack:
        interpreter = await stack.enter_async_context(await workspace.spawn_process(_build_interpreter_argv()))
        try:
            async with asyncio.timeout(_START_TIMEOUT_SECONDS):
                await interpreter.stdout.readline()
        except TimeoutError:
            message = f"The script did not run: its interpreter did not start within {_START_TIMEOUT_SECONDS} s."
            raise Refused(message) from None
        stack.pop_all()
    return interpreter


async def _wait_for_exit_or_idle_timeout(interpreter: PipedProcess) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(_IDLE_TIMEOUT_SECONDS):
            await interpreter.wait()


@cache
def _build_interpreter_argv() -> list[str]:
    """The source code is passed in arguments, because its files may be hidden from the sandbox."""
    library_spec = find_spec("_quickjs")
    assert library_spec and library_spec.origin
    library_directory = Path(library_spec.origin).parent
    main_source = Path(__file__).with_name("interpreter_main.py").read_text("utf-8")
    prelude_source = Path(__file__).with_name("prelude.js").read_text("utf-8")
    python_argv = [os.path.realpath(sys.executable), "-I", "-S", "-c", main_source]
    return [*python_argv, str(library_directory), prelude_source, str(MAX_CPU_SECONDS), str(MAX_MEMORY_BYTES)]
