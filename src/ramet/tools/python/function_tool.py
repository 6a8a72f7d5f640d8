"""Converts a program's Python function to a tool."""

import asyncio
import inspect
import json
import logging
import re
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

from msgspec.structs import replace

from ramet.conversation.items import ToolSpec
from ramet.errors import Refused, SettingsError
from ramet.images.image import Image
from ramet.settings.rules.types import Rule, ToolGlob
from ramet.system.threads import call_without_blocking
from ramet.text.encoding import replace_lone_surrogates
from ramet.tools.argument_schemas import build_usage_error, normalize_arguments, simplify_arguments_schema
from ramet.tools.definition import Tool, ToolOutput
from ramet.tools.python.annotations import has_constraints
from ramet.tools.python.codecs import create_arguments_codec, create_type_codec, format_validation_error
from ramet.tools.python.declarations import RunContext, get_tool_options
from ramet.tools.python.docstrings import parse_docstring
from ramet.tools.python.signature import FunctionSignature, get_function_attribute
from ramet.tools.result_serialization import serialize_result

logger = logging.getLogger(__name__)


class CallIdentity(Protocol):
    """What a Python tool needs from its caller."""

    @property
    def agent_path(self) -> str: ...

    @property
    def unique_call_id(self) -> str: ...


def get_tool_name(function: Callable[..., Any]) -> str:
    """Return the name that the model sees. Raise `SettingsError` if providers would reject it."""
    name = get_tool_options(function).name or get_function_attribute(function, "__name__")
    if not callable(function) or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise SettingsError(
            f"{function!r} cannot be a tool: it needs a name of at most 64 letters, digits and _. "
            "To name a function, use tool(function, name=...)."
        )
    return name


def build_function_tool(function: Callable[..., Any], dependencies: object = None) -> Tool[CallIdentity]:
    """Build a tool from the name, docstring and annotations of `function`. Raises `SettingsError` if they are unusable.

    An exception in `function` becomes an error result. A synchronous function runs in a thread.
    """
    name = get_tool_name(function)
    try:
        adapter = _FunctionAdapter(name, function, dependencies)
    except (NameError, TypeError, ValueError) as error:
        raise SettingsError(f"{name} cannot be a tool: {error}") from error
    return Tool(
        spec=adapter.spec,
        parse_arguments=adapter.parse_arguments,
        handler=adapter.execute_call,
        location="team",
        capability="external",
        is_allowed_when_read_only=adapter.options.is_read_only,
    )


def build_approval_rules(functions: Iterable[Callable[..., Any]]) -> list[Rule]:
    """Return a rule that asks before each call of a tool with `requires_approval`. No rule can override it."""
    names = [get_tool_name(function) for function in functions if get_tool_options(function).requires_approval]
    return [Rule("ask", ToolGlob(name), "requires_approval", f"the tool {name}") for name in names]


class _FunctionAdapter:
    """Validates the arguments of one function, calls it, and serializes its result."""

    def __init__(self, name: str, function: Callable[..., Any], dependencies: object) -> None:
        self.options = get_tool_options(function)
        self._function = function
        self._dependencies = dependencies
        self._signature = FunctionSignature(function)
        self._arguments_codec = create_arguments_codec(self._signature.parameters)
        return_type = self._signature.resolve_return_type()
        self._result_codec = create_type_codec(return_type) if has_constraints(return_type) else None
        description, descriptions = parse_docstring(inspect.cleandoc(get_function_attribute(function, "__doc__")))
        schema = simplify_arguments_schema(self._arguments_codec.build_schema())
        for parameter_name in descriptions.keys() & schema["properties"].keys():
            schema["properties"][parameter_name].setdefault("description", descriptions[parameter_name])
        self.spec = ToolSpec(name, self.options.description or description or name, schema)

    def parse_arguments(self, raw_arguments: dict[str, Any]) -> dict[str, Any]:
        schema = self.spec.parameters
        try:
            arguments = self._arguments_codec.decode_json(json.dumps(normalize_arguments(raw_arguments, schema)))
        except Exception as error:
            if not isinstance(error, ValueError):
                logger.exception("A validator of the tool %s raised an exception", self.spec.name)
            raise build_usage_error(replace_lone_surrogates(format_validation_error(error)), schema) from None
        return dict(arguments)

    async def execute_call(self, caller: CallIdentity, arguments: dict[str, Any]) -> ToolOutput:
        name = self.spec.name
        for parameter_name in self._signature.context_names:
            arguments[parameter_name] = RunContext(self._dependencies, caller.agent_path, caller.unique_call_id)
        timeout = asyncio.timeout(self.options.timeout_seconds)
        try:
            async with timeout:
                result = await call_without_blocking(partial(self._function, **arguments))
            return self._build_output(result)
        except Refused:
            raise
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A `CancelledError` is the function's own failure unless the turn's task is being cancelled.
            task = asyncio.current_task()
            if task and task.cancelling():
                raise
            if timeout.expired():
                message = f"{name} timed out after {self.options.timeout_seconds:g} s. It may have had its effect."
            else:
                message = f"{name} raised {type(error).__name__}: {error}"
            logger.exception("The tool %s failed", name)
            raise Refused(replace_lone_surrogates(message)) from error

    def _build_output(self, result: object) -> ToolOutput:
        if self._result_codec:
            try:
                self._result_codec.validate_value(result)
            except ValueError as error:
                raise ValueError(f"it ran, but its result violates its return annotation: {error}") from error
        if isinstance(result, str):
            return ToolOutput(replace_lone_surrogates(result))
        images: list[Image] = []
        output = ToolOutput.from_value(serialize_result(result, images))
        return replace(output, images=tuple(images))
