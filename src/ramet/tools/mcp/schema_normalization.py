"""Normalizes a server's input schema to one that providers accept. One invalid schema would fail every request.

Normalization only loosens a schema. The server still validates the arguments.
"""

from typing import Any

Schema = dict[str, Any]

_MAX_DEPTH = 24
_JSON_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_TYPE_ALIASES = {
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "str": "string",
    "dict": "object",
    "list": "array",
}
_COMBINATOR_KEYWORDS = ("allOf", "anyOf", "oneOf")
_SCHEMA_MAP_KEYWORDS = ("properties", "$defs", "definitions")
_ROOT_KEYWORDS = ("description", *_SCHEMA_MAP_KEYWORDS)
_COUNT_KEYWORDS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUND_KEYWORDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_VALUE_TYPES_BY_KEYWORD: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(("description", "title", "format", "x-mcp-header"), (str,)),
    **dict.fromkeys(_COUNT_KEYWORDS, (int,)),
    **dict.fromkeys(_BOUND_KEYWORDS, (int, float)),
    **dict.fromkeys(("default", "const"), (str, int, float, bool, list, dict)),
    "uniqueItems": (bool,),
    "additionalProperties": (bool,),
}
"""The keywords that are copied unchanged if their value has one of these types.

`pattern` is not among them: providers support different regular expressions, and reject a whole request over one.
"""


def normalize_input_schema(raw_schema: object) -> Schema:
    """Return an object schema that has `properties`, and no combinator or reference at its root."""
    schema = _normalize_schema(raw_schema, _MAX_DEPTH)
    properties, required_names = _collect_properties(schema, schema, _MAX_DEPTH)
    root: Schema = {"type": "object"}
    root |= {keyword: schema[keyword] for keyword in _ROOT_KEYWORDS if keyword in schema}
    root["properties"] = properties
    required_names = [name for name in dict.fromkeys(required_names) if name in properties]
    if required_names:
        root["required"] = required_names
    if "additionalProperties" in schema and properties == schema.get("properties", {}):
        root["additionalProperties"] = schema["additionalProperties"]
    _remove_unresolved_references(root, root)
    return root


def _normalize_schema(raw_schema: object, remaining_depth: int) -> Schema:
    """Return the keywords that are useful to a model, each in its JSON Schema 2020-12 form."""
    if not isinstance(raw_schema, dict) or not remaining_depth:
        return {}
    schema = _normalize_type(raw_schema.get("type"))
    schema |= {keyword: value for keyword, value in raw_schema.items() if _is_valid_plain_keyword(keyword, value)}
    if isinstance(raw_schema.get("$ref"), str):
        schema["$ref"] = raw_schema["$ref"]
    if _is_nonempty_list(raw_schema.get("enum")):
        schema["enum"] = raw_schema["enum"]
    child_depth = remaining_depth - 1
    for keyword in _SCHEMA_MAP_KEYWORDS:
        if isinstance(raw_schema.get(keyword), dict):
            schema[keyword] = {
                name: _normalize_schema(child, child_depth) for name, child in raw_schema[keyword].items()
            }
    for keyword in _COMBINATOR_KEYWORDS:
        if _is_nonempty_list(raw_schema.get(keyword)):
            schema[keyword] = [_normalize_schema(child, child_depth) for child in raw_schema[keyword]]
    if isinstance(raw_schema.get("additionalProperties"), dict):
        schema["additionalProperties"] = _normalize_schema(raw_schema["additionalProperties"], child_depth)
    if "items" in raw_schema or "array" in schema.get("type", ()):
        items = raw_schema.get("prefixItems", raw_schema.get("items"))
        schema["items"] = _normalize_schema({"anyOf": items} if isinstance(items, list) else items, child_depth)
    if isinstance(raw_schema.get("required"), list):
        schema["required"] = list(dict.fromkeys(name for name in raw_schema["required"] if isinstance(name, str)))
    return schema


def _is_valid_plain_keyword(keyword: str, value: Any) -> bool:
    if type(value) not in _VALUE_TYPES_BY_KEYWORD.get(keyword, ()):
        return False
    return keyword not in _COUNT_KEYWORDS or value >= 0


def _is_nonempty_list(value: object) -> bool:
    return isinstance(value, list) and bool(value)


def _normalize_type(raw_type: object) -> Schema:
    """Return a schema with only the `type` keyword, or an empty schema if any of the type names is unknown."""
    raw_names = raw_type if isinstance(raw_type, list) else [raw_type]
    lowercase_names = [str(name).lower() for name in raw_names]
    names = list(dict.fromkeys(_TYPE_ALIASES.get(name, name) for name in lowercase_names))
    if not names or not set(names).issubset(_JSON_TYPES):
        return {}
    return {"type": names if len(names) > 1 else names[0]}


def _collect_properties(schema: Schema, root: Schema, remaining_depth: int) -> tuple[Schema, list[str]]:
    """Return the properties of `schema` and of its subschemas, and the names that every alternative requires."""
    properties = dict(schema.get("properties", {}))
    required_names = list(schema.get("required", ()))
    if not remaining_depth:
        return properties, required_names
    subschemas_by_keyword = {keyword: schema.get(keyword, []) for keyword in _COMBINATOR_KEYWORDS}
    referenced_schema = _resolve_reference(schema.get("$ref", ""), root)
    if referenced_schema:
        subschemas_by_keyword["allOf"] = [*subschemas_by_keyword["allOf"], referenced_schema]
    for keyword, subschemas in subschemas_by_keyword.items():
        # Halving the depth bounds the work for a schema that refers to itself in several branches.
        branches = [_collect_properties(subschema, root, remaining_depth // 2) for subschema in subschemas]
        for branch_properties, branch_required_names in branches:
            for name, field in branch_properties.items():
                properties[name] = _build_union(properties[name], field) if name in properties else field
            for name in branch_required_names:
                if keyword == "allOf" or all(name in names for _, names in branches):
                    required_names.append(name)
    return properties, required_names


def _build_union(first: Schema, second: Schema) -> Schema:
    if first == second:
        return first
    alternatives = first["anyOf"] if first.keys() == {"anyOf"} else [first]
    return {"anyOf": [*alternatives, second]}


def _resolve_reference(reference: str, root: Schema) -> Schema | None:
    """Resolve a reference to a definition at the root. Providers follow no other kind of reference."""
    match reference.split("/"):
        case ["#", "$defs" | "definitions" as keyword, name]:
            definition: Schema | None = root.get(keyword, {}).get(name)
            return definition
    return None


def _remove_unresolved_references(schema: Schema, root: Schema) -> None:
    if "$ref" in schema and _resolve_reference(schema["$ref"], root) is None:
        del schema["$ref"]
    children = [schema.get("items"), schema.get("additionalProperties")]
    children += [child for keyword in _COMBINATOR_KEYWORDS for child in schema.get(keyword, ())]
    children += [child for keyword in _SCHEMA_MAP_KEYWORDS for child in schema.get(keyword, {}).values()]
    for child in children:
        if isinstance(child, dict):
            _remove_unresolved_references(child, root)
