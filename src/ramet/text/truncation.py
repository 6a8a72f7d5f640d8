"""Estimates the size of text, and fits text and lists into size limits."""

from collections.abc import Sequence

BYTES_PER_TOKEN = 4

_DESCRIPTION_CHAR_LIMITS = (1024, 400, 200, 120, 60)
_SEPARATOR_BYTES = 2


def estimate_tokens(text: str) -> int:
    """Estimate the token count from the UTF-8 length, without a tokenizer."""
    byte_count = len(text) if text.isascii() else len(text.encode())
    return byte_count // BYTES_PER_TOKEN


def truncate_middle(text: str, max_chars: int) -> str:
    """Keep at most `max_chars` characters from the head and the tail, around a marker that counts the omitted ones."""
    if len(text) <= max_chars:
        return text
    side_length = max_chars // 2
    head = text[:side_length]
    tail = text[len(text) - side_length :]
    return f"{head}\n[… {len(text) - 2 * side_length:,} characters left out …]\n{tail}"


def truncate_to_line(text: str, max_chars: int) -> str:
    """Return the start of `text` as one line of at most `max_chars` characters, with whitespace collapsed."""
    scan_length = max_chars * 4  # Bounds the cost for very long text.
    line = " ".join(text[:scan_length].split())
    if len(line) <= max_chars and len(text) <= scan_length:
        return line
    return line[: max_chars - 1] + "…"


def format_entries_within_limit(entries: Sequence[tuple[str, str]], max_bytes: int) -> list[str] | None:
    """Format one list line for each `(label, description)`, with the longest descriptions that fit in `max_bytes`.

    Returns None if even the shortest descriptions do not fit.
    """
    for max_description_chars in _DESCRIPTION_CHAR_LIMITS:
        lines = []
        remaining_bytes = max_bytes
        for label, description in entries:
            line = f"- {label}: {truncate_to_line(description, max_description_chars)}"
            remaining_bytes -= _count_entry_bytes(line)
            if remaining_bytes < 0:
                break
            lines.append(line)
        else:
            return lines
    return None


def take_labels_within_limit(labels: Sequence[str], max_bytes: int) -> list[str]:
    """Return the longest prefix of `labels` that fits in `max_bytes`, including separators."""
    remaining_bytes = max_bytes
    for index, label in enumerate(labels):
        remaining_bytes -= _count_entry_bytes(label)
        if remaining_bytes < 0:
            return list(labels[:index])
    return list(labels)


def _count_entry_bytes(text: str) -> int:
    return len(text.encode()) + _SEPARATOR_BYTES
