"""Renders user messages, notes and mail as the text that a model receives."""

from ramet.conversation.items import InputItem, Mail, Note, UserMessage
from ramet.text.lazy_pattern import compile_lazily

# A model may read any of these characters as a line break, and ignores whitespace and zero-width characters.
_LINE_BREAKS = r"\n\r\v\f\x1c-\x1e\x85\u2028\u2029"
_INVISIBLE_CHARACTER = rf"(?:[^\S{_LINE_BREAKS}]|[\u200b-\u200f\u2060\ufeff])"
_HEADER = r"(?:Message Type|Task name|Sender|Payload):|\[ramet\]|<subagent_notification>"
_HEADER_LINE_START_PATTERN = compile_lazily(rf"(?<![^{_LINE_BREAKS}])(?={_INVISIBLE_CHARACTER}*(?i:{_HEADER}))")


def escape_envelope_headers(text: str) -> str:
    """Prefix a backslash to each line that could be mistaken for an envelope header or for the start of a note."""
    return _HEADER_LINE_START_PATTERN.sub(r"\\", text)


def render_input_item(item: InputItem) -> str:
    """Return the item's text in its envelope. Text from an agent or a tool is escaped, so that it forges no item."""
    match item:
        case UserMessage() | Note(topic="notification"):
            return item.text
        case Note(topic="tool_output" | "skill"):
            return f"[tool output] {escape_envelope_headers(item.text)}"
        case Note(topic="transcript"):
            return f"[transcript] {escape_envelope_headers(item.text)}"
        case Note():
            return f"[ramet] {escape_envelope_headers(item.text)}"
        case Mail():
            headers = f"Message Type: {item.type}\nTask name: {item.recipient}\nSender: {item.sender}"
            return f"{headers}\nPayload:\n{escape_envelope_headers(item.text)}"
