"""Inspects request bodies, and validates them against the `TypedDict`s of the vendors' SDKs."""

import collections.abc
import types
import typing
from functools import cache
from typing import get_args, get_origin

import typing_extensions
from typing_extensions import is_typeddict

CACHING_MODEL_BY_WIRE = {
    "responses": "openai:gpt-6.2-sol",
    "chat": "openai-chat:gpt-6.2-sol",
    "messages": "anthropic:claude-opus-5-6",
}
"""A model on each wire whose preset enables cache marks."""


def walk_objects(value):
    """Yield every JSON object in `value`, in document order."""
    if isinstance(value, dict):
        yield value
        value = list(value.values())
    if isinstance(value, list):
        for child in value:
            yield from walk_objects(child)


def find_values(body, *keys):
    """Return the values of `keys` at any depth of `body`, in document order."""
    return [json_object[key] for json_object in walk_objects(body) for key in keys if key in json_object]


def find_marked_objects(body):
    mark_keys = {"cache_control", "prompt_cache_breakpoint"}
    return [json_object for json_object in walk_objects(body) if mark_keys & json_object.keys()]


def assert_matches_sdk_types(wire, body):
    """Unknown keys are errors too. The SDKs are slow to import, so only the one for `wire` is loaded."""
    if wire == "responses":
        from openai.types.responses.response_create_params import ResponseCreateParamsStreaming as RequestParams
    elif wire == "chat":
        from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming as RequestParams
    else:
        from anthropic.types.message_create_params import MessageCreateParamsStreaming as RequestParams
    mismatch = _find_mismatch(body, RequestParams, "body")
    assert mismatch is None, mismatch


@cache
def _get_field_types(typed_dict):
    return typing_extensions.get_type_hints(typed_dict, include_extras=True)


def _find_mismatch(value, expected_type, path):
    """Return why `value` is not an instance of `expected_type`, or None."""
    origin = get_origin(expected_type)
    type_arguments = get_args(expected_type)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return _find_mismatch(value, type_arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        mismatches = [_find_mismatch(value, member_type, path) for member_type in type_arguments]
        return max(mismatches, key=len) if all(mismatches) else None
    if is_typeddict(expected_type) and isinstance(value, dict):
        field_types = _get_field_types(expected_type)
        required_keys = {key for key, field_type in field_types.items() if get_origin(field_type) is typing.Required}
        invalid_keys = (required_keys - value.keys()) | (value.keys() - field_types.keys())
        if invalid_keys:
            return f"{path}: missing or unknown {sorted(invalid_keys)}"
        children = [(child, field_types[key], f"{path}.{key}") for key, child in value.items()]
    elif origin in (list, collections.abc.Iterable, collections.abc.Sequence) and isinstance(value, list):
        children = [(child, type_arguments[0], f"{path}[{index}]") for index, child in enumerate(value)]
    elif origin is dict and isinstance(value, dict):
        children = [(child, type_arguments[1], f"{path}.{key}") for key, child in value.items()]
    elif origin is typing.Literal:
        return None if value in type_arguments else f"{path}: wrong value"
    else:
        return None if expected_type in (object, type(value)) else f"{path}: wrong type"
    return next(filter(None, (_find_mismatch(*child) for child in children)), None)
