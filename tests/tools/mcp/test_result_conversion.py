"""The conversion of structured results and schemas for the model."""

import pytest

from ramet.tools.mcp.result_conversion import convert_result
from ramet.tools.mcp.schema_normalization import normalize_input_schema


@pytest.mark.parametrize(
    ("texts", "structured_content", "expected_text"),
    [
        (["Found 1 row."], {"rows": [7]}, 'Found 1 row.\n{"rows":[7]}'),
        (['{"rows": [7]}'], {"rows": [7]}, '{"rows": [7]}'),
        (["seven"], {"result": "seven"}, "seven"),
        (["7", "8"], {"result": [7, 8]}, "7\n8"),
    ],
)
def test_structured_content_is_appended_unless_text_has_same_value(texts, structured_content, expected_text):
    result = {"content": [{"type": "text", "text": text} for text in texts], "structuredContent": structured_content}
    assert convert_result(result, str).text == expected_text


def test_pattern_keyword_is_dropped_and_parameter_of_that_name_is_kept():
    schema = normalize_input_schema({"properties": {"pattern": {"type": "string", "pattern": r"\p{L}+"}}})
    assert schema["properties"] == {"pattern": {"type": "string"}}
