"""Removes base64 data from the text of an MCP result, where it would cost tokens and tell the model nothing."""

import re
from collections.abc import Iterator

_BASE64 = re.compile(r"[A-Za-z0-9+/_\-\r\n]+={0,2}\s*")
_DATA_URL = re.compile(r"data:[^,\s]*;base64,(.+)", re.DOTALL)
_BINARY_BLOCK_TYPES = ("image", "audio", "blob")
_MIN_SUBSTRING_CHARS = 64
"""A shorter payload is replaced only where it is a complete string value, because it can occur in text by chance."""


class BinaryContentFilter:
    """Replaces the base64 payloads that occur in one result.

    Servers repeat their content blocks in `structuredContent`, and `structuredContent` as JSON in a text block.
    """

    def __init__(self, result: object) -> None:
        self._payloads = set(_find_payloads(result))

    def filter_value(self, value: object) -> object:
        """Return a copy of a JSON value in which every string that is a payload is replaced with a placeholder."""
        if isinstance(value, dict):
            return {key: self.filter_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.filter_value(item) for item in value]
        if isinstance(value, str) and value in self._payloads:
            return _format_placeholder(value)
        return value

    def filter_text(self, text: str) -> str:
        """Return `text` with every long payload, verbatim or JSON-escaped, replaced with a placeholder."""
        for payload in sorted(self._payloads, key=len, reverse=True):
            if len(payload) >= _MIN_SUBSTRING_CHARS:
                escaped = payload.replace("\r", "\\r").replace("\n", "\\n")
                for variant in {payload, escaped, escaped.replace("/", "\\/")}:
                    text = text.replace(variant, _format_placeholder(payload))
        return text


def count_decoded_bytes(payload: str) -> int:
    return len(payload.rstrip("=")) * 3 // 4


def _format_placeholder(payload: str) -> str:
    return f"[{count_decoded_bytes(payload):,} bytes of binary data]"


def _find_payloads(value: object) -> Iterator[str]:
    """Yield the base64 data of every image, audio clip, binary resource and data URL in a JSON value."""
    if isinstance(value, dict):
        payload = _get_binary_field(value)
        if isinstance(payload, str) and _BASE64.fullmatch(payload):
            yield payload
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _find_payloads(item)
    elif isinstance(value, str):
        data_url = _DATA_URL.fullmatch(value)
        if data_url:
            yield data_url[1]


def _get_binary_field(block: dict[str, object]) -> object:
    """Return the field that holds the data if `block` has the shape of binary MCP content, and otherwise None."""
    if "blob" in block and "uri" in block:
        return block["blob"]
    media_type = block.get("mimeType") or block.get("mime_type")
    has_binary_media_type = isinstance(media_type, str) and not media_type.startswith("text/")
    if has_binary_media_type or block.get("type") in _BINARY_BLOCK_TYPES:
        return block.get("data")
    return None
