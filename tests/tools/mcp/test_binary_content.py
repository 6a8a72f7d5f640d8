"""Base64 data in an MCP result never reaches the model as text."""

import base64
import json

import pytest

from ramet.tools.mcp.result_conversion import convert_result

PAYLOAD = base64.b64encode(bytes(range(256)) * 3).decode()
BINARY_BLOCKS = [
    {"type": "image", "data": PAYLOAD, "mimeType": "image/png"},
    {"type": "audio", "data": PAYLOAD, "mimeType": "audio/wav"},
    {"type": "resource", "resource": {"uri": "file:///a.zip", "blob": PAYLOAD}},
]


def convert(content, structured_content, **fields):
    return convert_result({"content": content, "structuredContent": structured_content, **fields}, str)


@pytest.mark.parametrize("block", BINARY_BLOCKS, ids=lambda block: block["type"])
@pytest.mark.parametrize("placement", ["block", "structured_only", "json_text", "error"])
def test_binary_block_in_structured_content_is_replaced(block, placement):
    value = {"result": [block], "width": 640}
    content = {"structured_only": [], "json_text": [{"type": "text", "text": json.dumps(value)}]}
    output = convert(content.get(placement, [block]), value, isError=placement == "error")
    assert PAYLOAD[:16] not in output.text
    assert "[768 bytes of binary data]" in output.text
    assert "640" in output.text


def test_payload_is_replaced_under_any_key_and_retained_for_scripts():
    value = {"screenshot": PAYLOAD}
    output = convert(BINARY_BLOCKS[:1], value)
    assert output.text.endswith('{"screenshot":"[768 bytes of binary data]"}')
    assert output.value == value


def test_data_url_is_replaced():
    output = convert([], {"icon": f"data:image/png;base64,{PAYLOAD}"})
    assert output.text == '{"icon":"data:image/png;base64,[768 bytes of binary data]"}'


def test_text_data_is_retained():
    value = {"data": "abcd", "file": {"mimeType": "text/plain", "data": "hello"}}
    assert json.loads(convert([], value).text) == value
