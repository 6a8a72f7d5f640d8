"""What a program uses to declare its tools: `tool`, `read_only` and `RunContext`."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial, wraps
from typing import Any, Generic, TypeVar, cast, overload

from ramet.errors import SettingsError

_FunctionT = TypeVar("_FunctionT", bound=Callable[..., Any])
_DependenciesT = TypeVar("_DependenciesT", covariant=True)
_OPTIONS_ATTRIBUTE = "__ramet_tool_options__"


@dataclass(frozen=True)
class RunContext(Generic[_DependenciesT]):
    """The context of one tool call. A parameter with this annotation receives it, and is hidden from the model.

    Attributes:
        dependencies: The `dependencies` argument of `Team`. It is never stored or shown to a model.
        agent_path: The path of the calling agent, such as `/root/billing`.
        call_id: Unique across calls and teams, and the same after a restart. Use it as an idempotency key.
    """

    dependencies: _DependenciesT
    agent_path: str
    call_id: str


@dataclass(frozen=True)
class ToolOptions:
    name: str | None = None
    description: str | None = None
    requires_approval: bool = False
    timeout_seconds: float | None = None
    is_read_only: bool = False


@overload
def tool(
    function: _FunctionT,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: bool = False,
    timeout: float | None = None,
) -> _FunctionT: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: bool = False,
    timeout: float | None = None,
) -> Callable[[_FunctionT], _FunctionT]: ...
def tool(
    function: Callable[..., Any] | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    requires_approval: bool = False,
    timeout: float | None = None,
) -> Callable[..., Any]:
    """Set the options of a tool, as a decorator or as `tool(function, ...)`. A function without options needs neither.

    The result can still be called as a plain function. The options apply only when an agent calls it.

    Args:
        function: A function, a method or a `functools.partial`. It is not modified.
        name: The name that the model sees. Defaults to the function's name.
        description: Defaults to the docstring, without its `Args:` section.
        requires_approval: Whether each call must be approved before it runs.
        timeout: The seconds after which a call fails, not counting the wait for approval. An async function is
            cancelled. A synchronous function keeps running in its thread.
    """
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise SettingsError(f"timeout must be a positive number of seconds, not {timeout!r}.")
    options = {
        "name": name,
        "description": description,
        "requires_approval": requires_approval,
        "timeout_seconds": timeout,
    }
    decorate = partial(_wrap_with_options, {key: value for key, value in options.items() if value})
    return decorate if function is None else decorate(function)


def read_only(function: _FunctionT) -> _FunctionT:
    """Mark a tool as free of side effects, so that read-only agents get it even if their role does not list it."""
    target = _wrap_with_options({}, function) if inspect.ismethod(function) else function
    setattr(target, _OPTIONS_ATTRIBUTE, getattr(target, _OPTIONS_ATTRIBUTE, {}) | {"is_read_only": True})
    return target


def iterate_wrapped_callables(function: Any) -> Iterator[Any]:
    """Yield `function`, and then each callable that it wraps, as a `partial` or a decorator, outermost first."""
    while function is not None:
        yield function
        function = function.func if isinstance(function, partial) else getattr(function, "__wrapped__", None)


def get_tool_options(function: Callable[..., Any]) -> ToolOptions:
    """Combine the options of `function` and of the callables that it wraps. The outermost value takes precedence."""
    options: dict[str, Any] = {}
    for layer in iterate_wrapped_callables(function):
        options = getattr(layer, _OPTIONS_ATTRIBUTE, {}) | options
    return ToolOptions(**options)


def _wrap_with_options(options: dict[str, Any], function: _FunctionT) -> _FunctionT:
    if not callable(function):
        raise SettingsError(f"tool takes a function, not {function!r}. Pass its options by keyword.")

    def call_function(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    async def await_function(*arguments: Any, **keywords: Any) -> Any:
        return await function(*arguments, **keywords)

    wrapper = wraps(function)(await_function if inspect.iscoroutinefunction(function) else call_function)
    setattr(wrapper, _OPTIONS_ATTRIBUTE, getattr(function, _OPTIONS_ATTRIBUTE, {}) | options)
    return cast(_FunctionT, wrapper)
