"""Extends msgspec to unions of dataclasses and other untagged record types, at any depth.

Such a union, and a record that contains one, is replaced by a custom type, which msgspec passes to a hook.
"""

import dataclasses
import operator
from functools import cache, reduce
from types import GenericAlias, UnionType
from typing import (
    Annotated,
    Any,
    NotRequired,
    Required,
    TypedDict,
    Union,
    get_args,
    get_origin,
    get_type_hints,
    is_typeddict,
)

import msgspec

from ramet.tools.argument_schemas import reject_unsupported_type
from ramet.tools.python.annotations import is_record_type, iterate_components

_PLACEHOLDER_SCHEMA = {"type": "null"}


class _CustomType(type):
    """The metaclass of a replacement. Its values are those of any of `members`."""

    members: tuple[Any, ...]

    def __instancecheck__(cls, instance: object) -> bool:
        return True  # msgspec checks the result of `convert_custom_value`, which has already validated it.


def replace_record_unions(annotation: Any) -> Any:
    """Return an equivalent of `annotation` that msgspec supports, given the hooks in this module."""
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is Annotated:
        return Annotated[(replace_record_unions(arguments[0]), *arguments[1:])]
    if isinstance(annotation, GenericAlias):
        return GenericAlias(origin, tuple(map(replace_record_unions, arguments)))
    members = _list_members(annotation)
    if _is_record_union(annotation) or any(map(_has_record_union_field, members)):
        return _CustomType("CustomType", (), {"members": members})
    return reduce(operator.or_, map(replace_record_unions, members)) if len(members) > 1 else annotation


def build_schema_components(root_type: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the schema of a result of `replace_record_unions`, and the definitions to which it refers."""
    member_schemas: dict[Any, dict[str, Any]] = {}

    def build_custom_schema(custom_type: type) -> dict[str, Any]:
        member_types = map(_get_decodable_type, _get_members(custom_type))
        schemas = [member_schemas.setdefault(member_type, _PLACEHOLDER_SCHEMA) for member_type in member_types]
        return {"anyOf": schemas} if len(schemas) > 1 else schemas[0]

    # Each pass finds further members, and uses the references of those that the previous pass found.
    while True:
        previous_schemas = dict(member_schemas)
        types = [root_type, *previous_schemas]
        (schema, *schemas), definitions = msgspec.json.schema_components(types, schema_hook=build_custom_schema)
        member_schemas.update(zip(previous_schemas, schemas, strict=True))
        if member_schemas == previous_schemas:
            return schema, definitions


def convert_custom_value(custom_type: type, value: Any) -> Any:
    """Convert `value` to the valid member whose field names differ least from its keys."""
    keys = set(value) if isinstance(value, dict) else set()

    def count_differences(member: Any) -> tuple[int, int]:
        field_names = set(get_type_hints(member)) if is_record_type(member) else set()
        return len(keys - field_names), len(field_names - keys)

    members = sorted(_get_members(custom_type), key=count_differences)
    if dataclasses.is_dataclass(value) and type(value) in members:
        return value
    # A member that would drop keys must not accept a value that a better match has rejected.
    min_unknown_key_count = count_differences(members[0])[0]
    problems = []
    for member in members:
        if count_differences(member)[0] == min_unknown_key_count:
            try:
                return _convert_to_member(value, member)
            except (msgspec.ValidationError, ValueError) as error:
                problems.append(f"as {getattr(member, '__name__', member)}: {error}")
    raise ValueError(f"Invalid {'; '.join(problems)}")


def _convert_to_member(value: Any, member: Any) -> Any:
    decodable_type = _get_decodable_type(member)
    result = msgspec.convert(value, decodable_type, strict=False, from_attributes=True, dec_hook=convert_custom_value)
    return member(**result) if is_typeddict(decodable_type) else result


def _get_members(custom_type: type) -> tuple[Any, ...]:
    if not isinstance(custom_type, _CustomType):
        reject_unsupported_type(custom_type)
    return custom_type.members


@cache
def _get_decodable_type(member: Any) -> Any:
    """For a record that contains a record union, return a `TypedDict` of the arguments of its constructor."""
    if not _has_record_union_field(member):
        return replace_record_unions(member)
    annotations = get_type_hints(member, include_extras=True)
    field_types = {}
    for name, is_required in _list_fields(member):
        annotation = annotations[name]
        if get_origin(annotation) in (Required, NotRequired):
            (annotation,) = get_args(annotation)
        field_type = replace_record_unions(annotation)
        field_types[name] = field_type if is_required else NotRequired[field_type]
    arguments_type = TypedDict(member.__name__, field_types)  # type: ignore[misc]
    has_generated_docstring = (member.__doc__ or "").startswith(f"{member.__name__}(")
    arguments_type.__doc__ = None if has_generated_docstring else member.__doc__
    return arguments_type


def _list_fields(record_type: Any) -> list[tuple[str, bool]]:
    """Return the name of each field, and whether it is required."""
    if is_typeddict(record_type):
        return [(name, name in record_type.__required_keys__) for name in record_type.__annotations__]
    return [
        (field.name, field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING)
        for field in dataclasses.fields(record_type)
        if field.init
    ]


def _list_members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def _is_record_union(annotation: Any) -> bool:
    """msgspec itself decodes a union of tagged structs."""
    records = list(filter(is_record_type, _list_members(annotation)))
    are_tagged = all(issubclass(record, msgspec.Struct) and record.__struct_config__.tag for record in records)
    return len(records) > 1 and not are_tagged


def _has_record_union_field(annotation: Any) -> bool:
    is_supported = is_record_type(annotation) and (dataclasses.is_dataclass(annotation) or is_typeddict(annotation))
    return is_supported and any(map(_is_record_union, iterate_components(annotation)))
