"""Calls a program's functions without blocking the event loop."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import copy_context
from functools import cache, partial
from typing import Any

_MAX_THREADS = 512


async def call_without_blocking(function: Callable[..., Any], /, *arguments: object, **keywords: object) -> Any:
    """Await `function` if it is async, and otherwise run it in a thread with the current context variables."""
    if inspect.iscoroutinefunction(function):
        return await function(*arguments, **keywords)
    call = partial(copy_context().run, function, *arguments, **keywords)
    result = await asyncio.get_running_loop().run_in_executor(_get_thread_pool(), call)
    return await result if inspect.isawaitable(result) else result


@cache
def _get_thread_pool() -> Executor:
    """Return a dedicated pool. The loop's default pool is small, and filling it would block DNS resolution."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, "ramet-tool")
