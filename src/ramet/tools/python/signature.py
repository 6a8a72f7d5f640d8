"""Reads the name, the docstring and the parameters of a tool's function."""

import inspect
import re
from collections.abc import Callable
from functools import partial
from inspect import Parameter
from types import SimpleNamespace
from typing import Any, get_args, get_origin, get_type_hints

from ramet.tools.python.declarations import RunContext, iterate_wrapped_callables


class FunctionSignature:
    """A function as the model sees it: without bound arguments and `RunContext` parameters."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raises `NameError`, `TypeError` or `ValueError` if a parameter is unusable."""
        layers = list(iterate_wrapped_callables(function))
        self._innermost = layers[-1]
        self.parameters: list[Parameter] = []
        """Keyword-only, and with resolved annotations."""
        self.context_names: list[str] = []
        signature = inspect.signature(function)
        self._return_annotation = signature.return_annotation
        bound_names = {name for layer in layers if isinstance(layer, partial) for name in layer.keywords}
        for parameter in signature.parameters.values():
            if parameter.name not in bound_names:
                self._add_parameter(parameter)

    def resolve_return_type(self) -> Any:
        """Return `Any` for a name that exists only for type checkers, because a result needs no schema."""
        try:
            return self._resolve_annotation(self._return_annotation)
        except NameError:
            return Any

    def _add_parameter(self, parameter: Parameter) -> None:
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise TypeError(f"its parameter {parameter} cannot be passed by name.")
        # The type of the dependencies need not exist at run time.
        is_context = bool(re.match(r"(\w+\.)?RunContext\[", str(parameter.annotation)))
        annotation = RunContext if is_context else self._resolve_annotation(parameter.annotation)
        if any(RunContext in (part, get_origin(part)) for part in (annotation, *get_args(annotation))):
            self.context_names.append(parameter.name)
        else:
            self.parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY, annotation=annotation))

    def _resolve_annotation(self, annotation: Any) -> Any:
        if annotation is Parameter.empty:
            return Any
        holder = SimpleNamespace(__annotations__={"value": annotation})
        module = inspect.getmodule(self._innermost)
        namespace = getattr(self._innermost, "__globals__", vars(module) if module else {})
        return get_type_hints(holder, namespace, include_extras=True)["value"]


def get_function_attribute(function: Callable[..., Any], name: str) -> str:
    """Return `__name__` or `__doc__`, or "". A `partial`, and a wrapper that has copied from one, have neither."""
    layers = list(iterate_wrapped_callables(function))
    for index, layer in enumerate(layers):
        wraps_nameless_callable = index + 1 < len(layers) and not hasattr(layers[index + 1], "__name__")
        if isinstance(layer, partial):
            value = vars(layer).get(name)
        else:
            value = None if wraps_nameless_callable else getattr(layer, name, None)
        if value:
            return str(value)
    return inspect.getdoc(layers[-1]) or "" if name == "__doc__" else ""
