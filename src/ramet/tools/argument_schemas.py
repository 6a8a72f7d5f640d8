"""The schema form, the tolerance and the usage message that built-in tools and Python tools have in common."""

from typing import Any, NoReturn

import msgspec

from ramet.errors import Refused


def inline_root_reference(schema: dict[str, Any], definitions: dict[str, Any]) -> dict[str, Any]:
    """Return a complete schema without a top-level reference, which providers reject, or a top-level title."""
    schema = dict(schema)
    definitions = dict(definitions)
    reference = schema.pop("$ref", None)
    if reference:
        name = reference.rpartition("/")[2]
        is_recursive = f'"{reference}"'.encode() in msgspec.json.encode(definitions)
        schema = dict(definitions[name] if is_recursive else definitions.pop(name))
    schema.pop("title", None)
    if definitions:
        schema["$defs"] = definitions
    return schema


def reject_unsupported_type(python_type: type) -> NoReturn:
    raise ValueError(f"{python_type.__name__} has no JSON form. Make it a dataclass, a TypedDict or a msgspec Struct.")


def simplify_arguments_schema(schema: dict[str, Any]) -> dict[str, Any]:
    """Remove what only costs tokens."""
    required_names = schema.get("required", [])
    properties = {
        name: field if name in required_names else _simplify_optional_field(field)
        for name, field in schema["properties"].items()
    }
    simplified_schema = schema | {"properties": properties, "required": required_names}
    simplified_schema.pop("additionalProperties", None)
    return simplified_schema


def normalize_arguments(raw_arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Treat null as an absent optional argument, and convert a number for a string parameter."""
    arguments = {}
    for name, value in raw_arguments.items():
        if value is not None or name in schema["required"]:
            expects_string = schema["properties"].get(name, {}).get("type") == "string"
            arguments[name] = _convert_number_to_string(value) if expects_string else value
    return arguments


def build_usage_error(problem: str, schema: dict[str, Any]) -> Refused:
    usages = [
        _format_parameter(name, field, name in schema["required"]) for name, field in schema["properties"].items()
    ]
    return Refused(f"{problem}. The parameters are: {', '.join(usages) or 'none'}.")


def _simplify_optional_field(field: dict[str, Any]) -> dict[str, Any]:
    """Remove the null alternative, because null is treated as absent, and remove an empty default."""
    alternatives = [alternative for alternative in field.get("anyOf", ()) if alternative != {"type": "null"}]
    if len(alternatives) == 1:
        field = alternatives[0] | {key: value for key, value in field.items() if key != "anyOf"}
    if "enum" in field and all(isinstance(choice, str) for choice in field["enum"]):
        field = {"type": "string"} | field
    return {key: value for key, value in field.items() if key != "default" or value not in (None, False, "")}


def _convert_number_to_string(value: object) -> object:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else value


def _format_parameter(name: str, field: dict[str, Any], is_required: bool) -> str:
    type_name = "|".join(map(str, field["enum"])) if "enum" in field else field.get("type", "any")
    return f"{name} ({type_name}, required)" if is_required else f"{name} ({type_name})"
