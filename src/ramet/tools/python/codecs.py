"""Selects the library that validates a program's types: Pydantic if they use it, and otherwise msgspec."""

from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from inspect import Parameter
from typing import Any, Protocol

from ramet.tools.python.annotations import iterate_components, requires_msgspec, requires_pydantic
from ramet.tools.python.msgspec_codec import MsgspecArgumentsCodec, MsgspecCodec


class Codec(Protocol):
    """The JSON form of one type. The program's own validators can raise any exception."""

    def build_schema(self) -> dict[str, Any]:
        """Return the JSON Schema of the type. Raise `TypeError` if it has none."""

    def decode_json(self, text: str) -> Any:
        """Return an instance of the type. Raise `ValueError` if `text` is not valid."""

    def validate_value(self, value: object) -> None:
        """Raise `ValueError` if the Python object `value` violates the type."""


def create_type_codec(annotation: Any) -> Codec:
    """Return the codec of `annotation`. Raise `TypeError` if one of its constraints cannot be enforced."""
    if not _uses_pydantic([annotation]):
        return MsgspecCodec(annotation)
    from ramet.tools.python.pydantic_codec import PydanticCodec

    return PydanticCodec(annotation)


def create_arguments_codec(parameters: Sequence[Parameter]) -> Codec:
    """Return a codec that decodes a JSON object to a dict of keyword arguments. Raise as `create_type_codec` does."""
    field_defaults = [parameter.default for parameter in parameters if _is_pydantic_field(parameter.default)]
    if not _uses_pydantic([*(parameter.annotation for parameter in parameters), *field_defaults]):
        return MsgspecArgumentsCodec(parameters)
    from ramet.tools.python.pydantic_codec import PydanticCodec, build_argument_collector

    return PydanticCodec(build_argument_collector(parameters))


def format_validation_error(error: Exception) -> str:
    """Return the text for the model. Only a `ValueError` is meaningful without the name of its class."""
    return str(error) if isinstance(error, ValueError) else f"A validator raised {type(error).__name__}: {error}"


def _is_pydantic_field(default: object) -> bool:
    return type(default).__name__ == "FieldInfo"


def _uses_pydantic(annotations: Iterable[Any]) -> bool:
    components = [component for annotation in annotations for component in iterate_components(annotation)]
    pydantic_components = list(filter(requires_pydantic, components))
    if not pydantic_components:
        return False
    example = pydantic_components[0]
    for component in components:
        if requires_msgspec(component):
            raise TypeError(f"{component!r} needs msgspec and {example!r} needs Pydantic. Use only one of the two.")
    for component in pydantic_components:
        component_type = component if isinstance(component, type) else type(component)
        if any(base.__module__.startswith("pydantic.v1") for base in component_type.__mro__):
            raise TypeError(f"{component!r} is from Pydantic 1. Use Pydantic 2.")
    if not find_spec("pydantic") or not find_spec("pydantic_core"):
        raise TypeError(f"{example!r} needs Pydantic 2, which is not installed.")
    return True
