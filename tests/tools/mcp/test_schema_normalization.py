"""Normalization of input schemas and sanitization of names."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from jsonschema import Draft202012Validator

from ramet.tools.mcp.schema_normalization import normalize_input_schema
from ramet.tools.mcp.tool_conversion import sanitize_names

STRING = {"type": "string"}
NUMBER = {"type": "number"}
KEYWORDS = ["type", "properties", "items", "required", "anyOf", "allOf", "$ref", "$defs", "enum", "maxItems", "a"]
ARBITRARY_SCHEMAS = st.recursive(
    st.sampled_from([None, True, -1, 1.5, "object", "array", "Int", "a", "#", "#/$defs/a"]),
    lambda children: st.lists(children, max_size=3) | st.dictionaries(st.sampled_from(KEYWORDS), children, max_size=5),
)


def test_valid_schema_is_unchanged():
    schema = {
        "type": "object",
        "properties": {
            "type": {"type": ["string", "null"], "enum": ["a", None], "description": "Which", "default": "a"},
            "tree": {"$ref": "#/$defs/Tree"},
        },
        "required": ["tree"],
        "additionalProperties": False,
        "$defs": {"Tree": {"type": "array", "items": {"$ref": "#/$defs/Tree"}, "maxItems": 2}},
    }
    assert normalize_input_schema(schema) == schema


@pytest.mark.parametrize(
    ("field", "expected"),
    [
        (True, {}),
        ({"type": "array"}, {"type": "array", "items": {}}),
        ({"type": "array", "items": [STRING, NUMBER]}, {"type": "array", "items": {"anyOf": [STRING, NUMBER]}}),
        ({"type": "float", "required": True, "exclusiveMinimum": True, "description": None}, NUMBER),
        ({"type": "any", "enum": []}, {}),
        ({"$ref": "https://example.com/schema.json"}, {}),
    ],
)
def test_invalid_field_is_normalized(field, expected):
    schema = {"$schema": "http://json-schema.org/draft-04/schema#", "properties": {"a": field}, "required": ["gone"]}
    assert normalize_input_schema(schema) == {"type": "object", "properties": {"a": expected}}


def test_root_combinators_and_references_become_one_object():
    by_name = {"properties": {"key": STRING, "name": STRING}, "required": ["key", "name"]}
    by_number = {"properties": {"key": NUMBER}, "required": ["key"]}
    schema = normalize_input_schema({"oneOf": [{"$ref": "#/$defs/a"}, by_number], "$defs": {"a": by_name}})
    assert schema["properties"] == {"key": {"anyOf": [STRING, NUMBER]}, "name": STRING}
    assert schema["required"] == ["key"]


@pytest.mark.slow
@given(ARBITRARY_SCHEMAS)
def test_any_input_becomes_valid_object_schema(raw_schema):
    for schema in (
        normalize_input_schema(raw_schema),
        normalize_input_schema({"properties": {"a": raw_schema}, "$defs": {"a": raw_schema}, "allOf": [raw_schema]}),
    ):
        Draft202012Validator.check_schema(schema)
        assert schema["type"] == "object"
        assert not schema.keys() & {"anyOf", "oneOf", "allOf", "enum", "$ref"}


@pytest.mark.slow
@given(st.lists(st.text("a._é", max_size=3) | st.text("ab", min_size=63, max_size=66)))
def test_sanitized_names_are_valid_and_distinct(original_names):
    names = sanitize_names(original_names)
    assert len(set(names)) == len(original_names)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in names)
    assert {name for name in original_names if re.fullmatch(r"[ab_]{1,64}", name)} <= set(names)
