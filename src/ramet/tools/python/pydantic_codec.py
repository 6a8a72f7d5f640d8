"""Validation by Pydantic. This module is imported only for types that use Pydantic."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from inspect import Parameter, Signature
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

_MAX_REPORTED_ERRORS = 10


class PydanticCodec:
    def __init__(self, annotation: Any) -> None:
        with _convert_errors():
            self._adapter = TypeAdapter[Any](annotation)

    def build_schema(self) -> dict[str, Any]:
        with _convert_errors():
            return self._adapter.json_schema(schema_generator=_CompactSchemaGenerator)

    def decode_json(self, text: str) -> Any:
        with _convert_errors():
            return self._adapter.validate_json(text)

    def validate_value(self, value: object) -> None:
        with _convert_errors():
            self._adapter.validate_python(value)


def build_argument_collector(parameters: Sequence[Parameter]) -> Callable[..., dict[str, Any]]:
    """Return a function that has `parameters` and returns its arguments. Unlike a model, it accepts any names."""

    def collect_arguments(**arguments: Any) -> dict[str, Any]:
        return arguments

    collect_arguments.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    collect_arguments.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return collect_arguments


class _CompactSchemaGenerator(GenerateJsonSchema):
    """Omits the titles that only repeat a field's name, and a default that has no JSON form."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: object) -> bool:
        return False


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Raise the exceptions of `Codec`, without Pydantic's links and copies of the input."""
    try:
        yield
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, ['$', *details['loc']]))}: {details['msg']}"
            for details in error.errors()[:_MAX_REPORTED_ERRORS]
        ]
        raise ValueError("; ".join(problems)) from None
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise TypeError(error.message) from error
