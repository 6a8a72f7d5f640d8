"""Converts an `output_type` to a JSON Schema, and an answer to an instance of that type."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar, cast

from ramet.errors import AgentFailed, SettingsError
from ramet.events.agent_spec import JsonSchema
from ramet.team.state.agent_registry import AgentRegistry

_T = TypeVar("_T")


def build_output_schema(output_type: Any) -> JsonSchema | None:
    """Return the schema of any type that Pydantic or msgspec supports, or None for `str`."""
    if output_type is str:
        return None
    from ramet.tools.python.codecs import create_type_codec  # Deferred, because most answers are text.

    try:
        return create_type_codec(output_type).build_schema()
    except (NameError, TypeError, ValueError) as error:
        raise SettingsError(f"{output_type!r} cannot be an output_type: {error}") from error


def parse_answer(output_type: type[_T], answer: str) -> _T:
    """Return `answer` as an instance of `output_type`. Raise `AgentFailed` if the type's own validation rejects it."""
    if output_type is str:
        return cast(_T, answer)
    from ramet.tools.python.codecs import create_type_codec, format_validation_error

    try:
        return cast(_T, create_type_codec(output_type).decode_json(answer))
    except Exception as error:
        raise AgentFailed(f"The answer is not valid: {format_validation_error(error)}") from error


@contextmanager
def validate_answers(agents: AgentRegistry, path: str, output_type: Any) -> Iterator[None]:
    """Within the block, an answer of the agent at `path` that `output_type` rejects goes back to its model."""
    validator = partial(parse_answer, output_type)
    validators = agents.answer_validators.setdefault(path, [])
    validators.append(validator)
    try:
        yield
    finally:
        validators.remove(validator)
