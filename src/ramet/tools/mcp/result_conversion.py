"""Converts the result of an MCP tool call to text and images for the model, and a value for scripts."""

from base64 import b64decode
from collections.abc import Callable
from typing import Any

import msgspec
from msgspec.structs import replace

from ramet.images.image import Image
from ramet.text.encoding import MAX_MESSAGE_CHARS, parse_json
from ramet.text.truncation import truncate_middle
from ramet.tools.definition import ToolOutput
from ramet.tools.mcp.binary_content import BinaryContentFilter, count_decoded_bytes


def convert_result(result: dict[str, Any], redact_secrets: Callable[[str], str]) -> ToolOutput:
    """Convert a `CallToolResult` in its JSON form. `redact_secrets` is applied to the text of an error."""
    structured_content = result.get("structuredContent")
    text = _format_content(result["content"], structured_content)
    images = tuple(filter(None, map(_extract_image, result["content"])))
    if result.get("isError"):
        message = truncate_middle(redact_secrets(text), MAX_MESSAGE_CHARS) or "The tool failed."
        return replace(ToolOutput.from_error(message), images=images)
    text = truncate_middle(text, MAX_MESSAGE_CHARS) if text.strip() else "The tool returned nothing."
    is_oversized = len(_encode_json(structured_content)) > MAX_MESSAGE_CHARS
    return ToolOutput(text, value=None if is_oversized else structured_content, images=images)


def _extract_image(block: dict[str, Any]) -> Image | None:
    """Return the image of an image block or an embedded resource. Invalid base64 gives an image without data."""
    match block:
        case {"type": "image", "data": str(payload)}:
            name = ""
        case {"resource": {"uri": name, "blob": payload, "mimeType": str(media_type)}} if _is_image_type(media_type):
            pass
        case _:
            return None
    try:
        return Image(b64decode(f"{payload.rpartition(',')[2]}==", altchars=b"-_"), name)
    except ValueError:
        return Image(b"", name)


def _is_image_type(media_type: str) -> bool:
    return media_type.startswith("image/")


def _format_content(blocks: list[dict[str, Any]], structured_content: object) -> str:
    """Join the blocks. `structured_content` is appended unless a text block already represents it."""
    binary_filter = BinaryContentFilter([blocks, structured_content])
    parts = [_format_block(block) for block in blocks]
    texts = [block["text"] for block in blocks if block["type"] == "text"]
    if structured_content is not None and not _is_represented(structured_content, texts):
        parts.append(_encode_json(binary_filter.filter_value(structured_content)))
    return binary_filter.filter_text("\n".join(parts)).strip("\n")


def _is_represented(structured_content: object, texts: list[str]) -> bool:
    """Return whether `texts` hold the same value. The Python SDK wraps a value that is no object in `result`."""
    values = [_parse_json_or_text(text) for text in texts]
    match structured_content:
        case {"result": result, **other_fields} if not other_fields and result in (*texts, *values, texts, values):
            return True
    return structured_content in values


def _parse_json_or_text(text: str) -> object:
    try:
        return parse_json(text)
    except ValueError:
        return text


def _format_block(block: dict[str, Any]) -> str:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "resource", "resource": {"uri": uri, "text": text}}:
            return f"[Resource {uri}]\n{text}"
        case {"type": "resource", "resource": {"uri": uri, "blob": payload} as resource}:
            return _format_binary_block(f"Resource {uri}", resource.get("mimeType", "binary"), payload)
        case {"type": "resource_link", "uri": uri, "name": name}:
            return f"[Link to {name}: {uri}] {block.get('description', '')}".rstrip()
        case _:
            label = block["type"].capitalize()
            return _format_binary_block(label, block.get("mimeType", "binary"), block.get("data", ""))


def _format_binary_block(label: str, media_type: str, payload: str) -> str:
    suffix = "" if _is_image_type(media_type) else ", which cannot be shown"
    return f"[{label}: {media_type}, {count_decoded_bytes(payload):,} bytes{suffix}]"


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()
