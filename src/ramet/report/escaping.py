"""Prepares untrusted text for display in the report."""

from ramet.text.encoding import escape_control_characters
from ramet.text.truncation import truncate_middle

MAX_TEXT_CHARS = 200_000


def truncate_and_escape(text: str) -> str:
    """Truncate `text` to `MAX_TEXT_CHARS` and escape its control characters.

    A browser hides control characters, and applies the bidirectional ones to the text that follows them.
    """
    return escape_control_characters(truncate_middle(text, MAX_TEXT_CHARS))
